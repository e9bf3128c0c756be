"""Writes a report. The page is one file with no script, and no name ever enters a figure."""

import base64
import functools
import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib import colormaps, colors
from matplotlib.figure import Figure

from rma2_jax.errors import InputError
from rma2_jax.reporting import figures, groups, tables
from rma2_jax.reporting.groups import Group
from rma2_jax.runs import workdir as workdirs

SUFFIXES = (".html", ".csv", ".tex")
_CURVES = (  # (title, metric, x axis)
    ("Training success, by steps", "success_rate", figures.STEPS),
    ("Training success, by time", "success_rate", figures.MINUTES),
    ("Return of an episode", "episode_return", figures.STEPS),
    ("The adapter's squared error", "adapter/error", figures.PHASE_STEPS),
    ("The policy's entropy", "ppo/entropy", figures.STEPS),
    ("Steps per second", "steps_per_second", figures.STEPS),
    ("Alice's goals that are valid", "self_play/valid_goals", figures.STEPS),
    ("Alice's goals that are lifted", "self_play/lifted", figures.STEPS),
)


def write(places: Iterable[str], out: Path) -> str:
    """Writes the kind of file that the suffix names, and says what is in it."""
    found, suffix = groups.find(places), out.suffix.lower()
    rows = tables.results(found)
    if suffix != ".html" and not rows:
        raise InputError("none of these runs has an evaluation yet, so there is no table")
    forms: dict[str, Callable[..., str]] = {
        ".csv": tables.as_csv,
        ".tex": tables.as_latex,
        ".html": functools.partial(_html, found),
    }
    with workdirs.replacing(out) as partial:
        # Without the mark, Excel takes UTF-8 for a code page.
        encoding = "utf-8-sig" if suffix == ".csv" else "utf-8"
        partial.write_bytes(forms[suffix](rows).encode(encoding, "replace"))
    waiting = sum(not run.reports for group in found for run in group.runs)
    runs = sum(len(group.runs) for group in found)
    note = f", {waiting} not yet evaluated" if waiting else ""
    return f"{out}: {runs} runs in {len(found)} groups{note}"


def _image(draw: Callable[..., None], *arguments: Any) -> str:
    figure, file = Figure(figsize=(4.2, 3)), io.BytesIO()
    draw(figure.add_axes((0.16, 0.17, 0.8, 0.8)), *arguments)
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


@functools.cache
def _style(percent: int) -> str:
    fill = colors.to_hex(colormaps["viridis"](percent / 100))
    return f"background:{fill};color:{'#000' if percent > 60 else '#fff'}"


def _html(found: Sequence[Group], rows: Sequence[tables.Row]) -> str:
    measured: dict[str, dict[str, Any]] = {}  # by protocol, group and object
    for group in found:
        for protocol, reports in group.reports.items():
            if len(objects := tables.by_object(reports)) > 1:
                measured.setdefault(protocol, {})[group.name] = objects
    grids = [(n, p, figures.egad_grid(o)) for p in measured for n, o in measured[p].items()]
    flags = [group.flags for group in found]
    values = {name: [own.get(name, "") for own in flags] for own in flags for name in own}
    loader = jinja2.PackageLoader("rma2_jax", "reporting")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return environment.get_template("page.html.jinja").render(
        groups=[(group, figures.colour(index)) for index, group in enumerate(found)],
        rows=rows,
        curves=[
            (title, _image(figures.draw_curves, found, metric, against))
            for title, metric, against in _CURVES
            if any(metric in run.metrics for group in found for run in group.runs)
        ],
        objects=[(p, columns, _hardest_first(columns.values())) for p, columns in measured.items()],
        egad=[
            (name, protocol, _image(figures.draw_egad, grid))
            for name, protocol, grid in grids
            if np.isfinite(grid).any()
        ],
        differing={name: texts for name, texts in values.items() if len(set(texts)) > 1},
        shared={name: texts[0] for name, texts in values.items() if len(set(texts)) == 1},
        style=_style,
    )


def _hardest_first(columns: Iterable[dict[str, tuple[int, int]]]) -> list[str]:
    rates: dict[str, list[float]] = {}
    for objects in columns:
        for name, (solved, tried) in objects.items():
            rates.setdefault(name, []).append(solved / tried)
    return sorted(rates, key=lambda name: (sum(rates[name]) / len(rates[name]), name))
