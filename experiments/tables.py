"""Turns a folder of `<column>/<row>_seed<n>.json` evaluations into tables and a heat map.

python experiments/tables.py experiments/results/table1
"""

import collections
import json
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rma2_jax.training.evaluation import wilson_interval

BUDGET_FILE = "budget.json"
UNTUNED = "rma2_before_phase_3"
NOT_APPLICABLE = {("no_oe", "peg"), ("oracle", "egad")}  # One peg has no identity; EGAD, no rows.
_COLUMNS = {"ycb": "YCB", "egad": "EGAD", "faucet": "Faucet, generated", "peg": "Peg"}
# Success in % from Table 1 of Liang, Ellis and Henriques, in the order of the columns.
_PAPER = {
    "oracle": (75.4, None, 76.2, 55.4),
    "dr": (0.3, 1.0, 48.9, 45.6),
    "dr_vision": (35.2, 35.5, 14.7, 0.0),
    "adr": (1.6, 3.0, 51.8, 14.0),
    "no_oe": (70.4, 88.1, 57.6, None),
    "no_va": (68.1, 87.5, 47.0, 48.4),
    "rma2": (73.8, 90.5, 62.7, 51.6),
    UNTUNED: (None,) * 4,
}
_EGAD_NAME = re.compile(r"([A-Z])(\d\d)_\d+")
_EGAD_BIN = 5

Report = dict[str, Any]


def _pooled(reports: Iterable[Report]) -> tuple[int, int]:
    counts = [(round(r["success_rate"] * r["episodes"]), r["episodes"]) for r in reports]
    return sum(solved for solved, _ in counts), sum(tried for _, tried in counts)


def _cell(reports: Sequence[Report], paper: float | None) -> str:
    theirs = "" if paper is None else f" [{paper}]"
    if not reports:
        return f"–{theirs}"
    solved, tried = _pooled(reports)
    low, high = (100 * bound for bound in wilson_interval(solved, tried))
    return f"{100 * solved / tried:.1f} ({low:.1f}–{high:.1f}) ×{len(reports)}{theirs}"


def _markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _by_object(reports: Iterable[Report]) -> dict[str, list[Report]]:
    grouped = collections.defaultdict(list)
    for report in reports:
        for name, result in report["per_object"].items():
            grouped[name].append(result)
    return grouped


def _per_object(rows: dict[str, list[Report]]) -> str:
    columns = {row: _by_object(reports) for row, reports in rows.items() if reports}
    lines = [
        [
            re.sub(r"([^\w -])", r"\\\1", name),
            *(f"{100 * np.divide(*_pooled(column[name])):.0f}" for column in columns.values()),
        ]
        for name in sorted(next(iter(columns.values())))
    ]
    return _markdown(["Object", *(f"`{row}`" for row in columns)], lines)


def egad_grid(reports: Iterable[Report]) -> np.ndarray:
    """Success in % by [grasp difficulty, shape complexity], both binned. NaN has no object."""
    counts = np.zeros((2, 5, 5))
    for name, results in _by_object(reports).items():
        if match := _EGAD_NAME.fullmatch(name):
            place = ord(match[1]) - ord("A"), int(match[2])
            counts[:, *np.minimum(np.array(place) // _EGAD_BIN, 4)] += _pooled(results)
    return 100 * counts[0] / np.where(counts[1] > 0, counts[1], np.nan)


def _heat_map(rows: dict[str, list[Report]], path: Path) -> None:
    figure = Figure(figsize=(1 + 4 * len(rows), 4), layout="constrained")
    for axes, (row, reports) in zip(
        figure.subplots(1, len(rows), squeeze=False)[0], rows.items(), strict=True
    ):
        image = axes.imshow(grid := egad_grid(reports), vmin=0, vmax=100, origin="lower")
        for y, x in np.argwhere(np.isfinite(grid)):
            colour = "black" if grid[y, x] > 60 else "white"
            axes.text(x, y, f"{grid[y, x]:.0f}", ha="center", va="center", color=colour)
        axes.set_xticks(range(5), ["0–4", "5–9", "10–14", "15–19", "20–25"])
        axes.set_yticks(range(5), ["A–E", "F–J", "K–O", "P–T", "U–Z"])
        axes.set(title=row, xlabel="Shape complexity", ylabel="Grasp difficulty")
    figure.colorbar(image, ax=figure.axes, label="Success on EGAD, %")
    figure.savefig(path, dpi=90)


def write(folder: Path) -> str:
    """Writes table.md and, where there are results for them, ycb.md and egad.png."""
    results = {
        column: {
            row: [
                json.loads(p.read_bytes())
                for p in sorted(folder.glob(f"{column}/{row}_seed*.json"))
            ]
            for row in _PAPER
        }
        for column in _COLUMNS
    }
    rows = [
        [f"`{row}`", *(_cell(results[c][row], x) for c, x in zip(_COLUMNS, paper, strict=True))]
        for row, paper in _PAPER.items()
        if any(results[column][row] for column in _COLUMNS)
    ]
    table = "Success in % (95% interval over the pooled episodes) × seeds [the paper's].\n\n"
    table += _markdown(["Method", *_COLUMNS.values()], rows)
    (folder / "table.md").write_text(table, encoding="utf-8")
    if any(results["ycb"].values()):
        text = "Success in % on each YCB object.\n\n" + _per_object(results["ycb"])
        (folder / "ycb.md").write_text(text, encoding="utf-8")
    if drawn := {
        row: results["egad"][row] for row in ("rma2", "dr_vision") if results["egad"][row]
    }:
        _heat_map(drawn, folder / "egad.png")
    return table


if __name__ == "__main__":
    print(write(Path(sys.argv[1])))
