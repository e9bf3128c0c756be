"""Turns a folder of `<column>/<row>_seed<n>.json` evaluations into tables and a heat map.

python experiments/tables.py experiments/results/table1
"""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from rma2_jax.agents.methods import METHODS
from rma2_jax.evaluation.intervals import pooled, wilson_interval
from rma2_jax.reporting.figures import draw_egad, egad_grid
from rma2_jax.reporting.tables import by_object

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
}

Report = dict[str, Any]


def _cell(reports: Sequence[Report], paper: float | None) -> str:
    theirs = "" if paper is None else f" [{paper}]"
    if not reports:
        return f"–{theirs}"
    solved, tried = pooled(reports)
    low, high = (100 * bound for bound in wilson_interval(solved, tried))
    return f"{100 * solved / tried:.1f} ({low:.1f}–{high:.1f}) ×{len(reports)}{theirs}"


def _markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _per_object(rows: dict[str, list[Report]]) -> str:
    columns = {row: by_object(reports) for row, reports in rows.items() if reports}
    lines = [
        [
            re.sub(r"([^\w -])", r"\\\1", name),
            *(f"{100 * column[name][0] / column[name][1]:.0f}" for column in columns.values()),
        ]
        for name in sorted(next(iter(columns.values())))
    ]
    return _markdown(["Object", *(f"`{row}`" for row in columns)], lines)


def _heat_map(rows: dict[str, list[Report]], path: Path) -> None:
    figure = Figure(figsize=(1 + 4 * len(rows), 4), layout="constrained")
    for axes, (row, reports) in zip(
        figure.subplots(1, len(rows), squeeze=False)[0], rows.items(), strict=True
    ):
        draw_egad(axes, egad_grid(by_object(reports)))
        axes.set_title(row)
    figure.colorbar(axes.images[0], ax=figure.axes, label="Success on EGAD, %")
    figure.savefig(path, dpi=90)


def write(folder: Path) -> str:
    """Writes table.md and, where there are results for them, ycb.md and egad.png."""
    papers = dict.fromkeys((*_PAPER, *METHODS, UNTUNED), (None,) * len(_COLUMNS)) | _PAPER
    results = {
        column: {
            row: [
                json.loads(p.read_bytes())
                for p in sorted(folder.glob(f"{column}/{row}_seed*.json"))
            ]
            for row in papers
        }
        for column in _COLUMNS
    }
    rows = [
        [f"`{row}`", *(_cell(results[c][row], x) for c, x in zip(_COLUMNS, paper, strict=True))]
        for row, paper in papers.items()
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
