"""Tables and a plot of what `compare.py` measured."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

Results = dict[str, Any]

_STACKS = {"peer": "Peer", "matched": "Ours, matched", "defaults": "Ours, defaults"}
_PHASES = {"teacher": "1", "adapter": "2"}
_RUNS = {"peer": "Peer, tuned", "cold": "Ours, empty caches", "warm": "Ours, warm caches"}
_STAGES = ("simulate", "act", "sample", "learn", "other")
_COLOURS = ("#8c8c8c", "#7fb2d9", "#1f6fb2")


def best_workers(results: Results) -> int:
    """The worker count at which the peer is fastest."""
    return int(max(results["peer_workers"], key=results["peer_workers"].get))


def _rates(results: Results, stack: str, phase: str, kind: str = "end_to_end") -> list[int]:
    return [each[stack]["phases"][phase][kind] for each in results["throughput"]["rounds"]]


def _finishes(results: Results, run: str) -> list[Results]:
    return results["race"][run][-1:] if run == "peer" else results["race"][run]


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return f"## {title}\n\n" + "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _throughput(results: Results) -> str:
    rows = []
    for phase, number in _PHASES.items():
        for stack, name in _STACKS.items():
            kinds = ("simulator", "learner", "end_to_end")
            rates = [f"{median(_rates(results, stack, phase, kind)):,.0f}" for kind in kinds]
            pairs = zip(_rates(results, stack, phase), _rates(results, "peer", phase), strict=True)
            ratios = [ours / theirs for ours, theirs in pairs]
            spread = f"{median(ratios):.1f}× ({min(ratios):.1f}–{max(ratios):.1f})"
            rows.append([number, name, *rates, "" if stack == "peer" else spread])
    header = ("Phase", "Stack", "Simulator alone", "Learner alone", "End to end", "Ratio (range)")
    return _table("Steps per second", header, rows)


def _race(results: Results) -> str:
    (peer,), rows = _finishes(results, "peer"), []
    for run, name in _RUNS.items():
        for end in _finishes(results, run):
            ratio = f"{'' if peer['passed'] else 'over '}{peer['seconds'] / end['seconds']:.1f}×"
            rows.append(
                [
                    f"{name}, seed {end.get('seed', 0)}",
                    end.get("seconds_to_first_update", ""),
                    end["seconds"],
                    f"{end['steps']:,}",
                    f"{end['success_rate']:.1%} of {end['episodes']:,}",
                    "did not arrive" if not end["passed"] else "" if run == "peer" else ratio,
                ]
            )
    header = ("Run", "First update, s", "Finished, s", "Steps", "Success in stock", "Sooner by")
    return _table("Time to 90%", header, rows)


def _scaling(results: Results) -> str:
    rows = [
        [
            f"{axis.capitalize()}: {int(size):,}",
            f"{point['end_to_end']:,}",
            f"{point['megabytes'] / 1000:.2f}",
            *(f"{point['share'][stage]:.0%}" for stage in _STAGES),
        ]
        for axis, sweep in results["scaling"].items()
        for size, point in sweep.items()
    ]
    return _table("Scaling", ("Setting", "Steps/s", "GB", *map(str.capitalize, _STAGES)), rows)


def tables(results: Results) -> str:
    """Markdown. Rates and ratios are medians over the rounds."""
    sweep, shares = results["peer_workers"], results["throughput"]["physx_share"]
    return "\n".join(
        [
            f"# Benchmarks on {results['cores']} cores of {results['cpu']}\n",
            _race(results),
            _throughput(results),
            _table("The peer's workers", ["Workers", *sweep], [["Steps/s", *sweep.values()]]),
            _table(
                "Workers' CPU time inside PhysX",
                [_STACKS[stack] for stack in shares],
                [[f"{share:.0%}" for share in shares.values()]],
            ),
            _scaling(results),
        ]
    )


def plot(results: Results, path: Path) -> None:
    """The comparison above, and the scaling below."""
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    top, bottom = figure.subplots(2, 3)
    seconds = {n: median(e["seconds"] for e in _finishes(results, r)) for r, n in _RUNS.items()}
    if not _finishes(results, "peer")[0]["passed"]:
        seconds = {"Peer, stopped\nshort of 90%": seconds.pop(_RUNS["peer"]), **seconds}
    panels = {"Seconds to 90% in stock PickCube-v0": seconds} | {
        f"Phase {number}, steps/s": {
            n: median(_rates(results, s, phase)) for s, n in _STACKS.items()
        }
        for phase, number in _PHASES.items()
    }
    for axes, (title, bars) in zip(top, panels.items(), strict=True):
        axes.bar_label(axes.barh(*zip(*bars.items(), strict=True), color=_COLOURS), fmt=" {:,.0f}")
        axes.set(title=title, xlim=(0, 1.2 * max(bars.values())), xticks=[], frame_on=False)
        axes.invert_yaxis()
    for axes, (axis, sweep) in zip(bottom, results["scaling"].items(), strict=True):
        sizes, memory = [int(size) for size in sweep], axes.twinx()
        for side, key, label, colour in (
            (axes, "end_to_end", "Steps/s", _COLOURS[2]),
            (memory, "megabytes", "Memory, MB", "#c46a1f"),
        ):
            values = [point[key] for point in sweep.values()]
            side.semilogx(sizes, values, "o-", color=colour)
            side.set_ylabel(label, color=colour)
            side.set_ylim(0, 1.15 * max(values) * (2 if side is memory else 1))
        axes.set(xlabel=axis.capitalize(), xticks=sizes)
        axes.tick_params("x", labelrotation=45)
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_locator=NullLocator())
    figure.savefig(path, dpi=90)
