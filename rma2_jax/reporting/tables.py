"""The table of results, and its forms as CSV and LaTeX. Names stay text in both."""

import collections
import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rma2_jax.evaluation.intervals import pooled, wilson_interval
from rma2_jax.reporting.groups import Group, Report

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "×": r"\texttimes{}",
    **{character: "{" + character + "}" for character in "[]*-`'\""},
}


class Row(NamedTuple):
    """One group under one protocol. Rates are from 0 to 1, over the seeds' episodes together."""

    run: str
    task: str
    method: str
    protocol: str
    seeds: int
    episodes: int
    success_rate: float
    ci95_low: float
    ci95_high: float
    worst_seed: float
    best_seed: float
    episode_length: float
    training_steps: int
    training_minutes: float

    @property
    def success(self) -> str:
        """In %, with its interval."""
        rate, low, high = (100 * x for x in (self.success_rate, self.ci95_low, self.ci95_high))
        return f"{rate:.1f} ({low:.1f}–{high:.1f})"


def _row(name: str, protocol: str, reports: Sequence[Report]) -> Row:
    solved, tried = pooled(reports)
    rates, counts = ([report[key] for report in reports] for key in ("success_rate", "episodes"))
    return Row(
        name,
        reports[0]["task"],
        reports[0]["method"],
        protocol,
        len(reports),
        tried,
        solved / tried,
        *wilson_interval(solved, tried),
        min(rates),
        max(rates),
        float(np.average([report["episode_length"] for report in reports], weights=counts)),
        round(np.mean([sum(report["training_steps"].values()) for report in reports])),
        float(np.mean([report["training_seconds"] for report in reports])) / 60,
    )


def results(groups: Iterable[Group]) -> list[Row]:
    """A row for each group and each thing that was measured of it."""
    return [_row(group.name, *measured) for group in groups for measured in group.reports.items()]


def by_object(reports: Iterable[Report]) -> dict[str, tuple[int, int]]:
    """Each object's successes and episodes."""
    grouped = collections.defaultdict(list)
    for report in reports:
        for name, result in report["per_object"].items():
            grouped[name].append(result)
    return {name: pooled(results) for name, results in grouped.items()}


def as_csv(rows: Iterable[Row]) -> str:
    """A text that a spreadsheet would take for a formula gets an apostrophe before it."""

    def cell(value: object) -> object:
        if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value):
            return f"'{value}"
        return round(value, 4) if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text).writerows([Row._fields, *(map(cell, row) for row in rows)])
    return text.getvalue()


def _latex(text: str) -> str:
    return "".join(_LATEX.get(c, c if c.isprintable() else " ") for c in text)


def as_latex(rows: Sequence[Row]) -> str:
    """A tabular that needs no package. Each protocol heads its rows."""
    lines = [r"\begin{tabular}{lllrrr}", r"\hline"]
    lines.append(r"Run & Task & Method & Seeds & Episodes & Success, \% (95\% CI) \\")
    for protocol in dict.fromkeys(row.protocol for row in rows):
        heading = rf"\multicolumn{{6}}{{p{{0.9\linewidth}}}}{{\itshape {_latex(protocol)}}} \\"
        lines += [r"\hline", heading]
        for row in (row for row in rows if row.protocol == protocol):
            cells = *map(_latex, row[:3]), row.seeds, row.episodes, row.success.replace("–", "--")
            lines.append(" & ".join(map(str, cells)) + r" \\")
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])
