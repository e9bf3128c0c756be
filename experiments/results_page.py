"""Rewrites docs/results.md from the files in experiments/results and a template.

python experiments/results_page.py
"""

import json
import math
import statistics
from pathlib import Path
from typing import Any

import jinja2

_HERE = Path(__file__).resolve().parent
PAGE = _HERE.parent / "docs" / "results.md"
_Z = statistics.NormalDist().inv_cdf(0.975)

Report = dict[str, Any]


def read(name: str) -> Report:
    """A result file, by its path in experiments/results without the suffix."""
    return json.loads((_HERE / "results" / f"{name}.json").read_bytes())


def success(report: Report) -> str:
    """A success rate in %, with its 95% Wilson interval.

    The report's own bounds are rounded already, and rounding them again can change the last digit.
    """
    rate, prior = report["success_rate"], _Z**2 / report["episodes"]
    spread = math.sqrt(prior * rate * (1 - rate) + prior**2 / 4)
    low, high = (abs(rate + prior / 2 + side) / (1 + prior) for side in (-spread, spread))
    return f"{100 * rate:.1f} ({100 * low:.1f}–{100 * high:.1f})"


def steps(*reports: Report) -> str:
    """The training steps of all phases of these runs together, in millions."""
    return f"{sum(sum(report['training_steps'].values()) for report in reports) / 1e6:.1f}M"


def families(report: Report) -> list[tuple[float, str]]:
    """The success rate of each family of generated faucets, with its name, lowest first."""
    members: dict[str, list[Report]] = {}
    for name, row in report["per_object"].items():
        members.setdefault(name.rpartition("_")[0], []).append(row)
    return sorted(
        (statistics.fmean([r["success_rate"] for r in rows], [r["episodes"] for r in rows]), name)
        for name, rows in members.items()
    )


def build() -> str:
    """The text of the page."""
    jinja = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    jinja.globals |= {"read": read, "steps": steps, "families": families}
    jinja.filters |= {
        "success": success,
        "median": statistics.median,
        "fixed": lambda value, places=0: f"{float(value):,.{places}f}",
        "percent": lambda share: f"{share:.0%}",
    }
    return jinja.from_string((_HERE / "results.md.jinja").read_text(encoding="utf-8")).render()


if __name__ == "__main__":
    PAGE.write_text(build(), encoding="utf-8")
