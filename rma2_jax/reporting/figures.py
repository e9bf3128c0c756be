"""Training curves across seeds, and the heat map of EGAD."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes

from rma2_jax.reporting.groups import Group

STEPS, PHASE_STEPS, MINUTES = "Steps, all phases", "Steps of its phase", "Minutes"
_POINTS = 60
_EGAD_NAME = re.compile(r"([A-Z])(\d\d)_\d+")
_EGAD_BIN = 5
Columns = Mapping[str, np.ndarray]


def colour(index: int) -> str:
    """A group's colour. The first ten are the easiest to tell apart."""
    return colors.to_hex(colormaps["tab20"](index * 2 % 20 + index // 10 % 2))


def total_steps(metrics: Columns) -> np.ndarray:
    """Steps since the start of the first phase, since `step` counts each phase from zero."""
    steps, begins = metrics["step"], metrics["phase"][1:] != metrics["phase"][:-1]
    return steps + np.append(0, np.cumsum(begins * steps[:-1]))


def draw_curves(axes: Axes, groups: Sequence[Group], metric: str, against: str = STEPS) -> None:
    """Each group's mean over its seeds, in a band from the lowest seed to the highest."""
    for index, group in enumerate(groups):
        curves = []
        for run in (run for run in group.runs if metric in run.metrics):
            metrics = run.metrics
            borrowed = int(run.flags.get("steps", 0)) * (metrics["phase"][0] != "teacher")
            x = {
                STEPS: borrowed + total_steps(metrics),
                PHASE_STEPS: metrics["step"],
                MINUTES: metrics["wall_time"] / 60,
            }[against]
            points = np.column_stack([x, metrics[metric]])[np.isfinite(metrics[metric])]
            parts = np.array_split(points, min(len(points), _POINTS))
            curves.append(np.array([part.mean(0) for part in parts]).T)
        if curves:
            x = np.linspace(min(c[0, 0] for c in curves), max(c[0, -1] for c in curves), _POINTS)
            seeds = np.ma.masked_invalid([np.interp(x, c[0], c[1], np.nan, np.nan) for c in curves])
            axes.fill_between(x, seeds.min(0), seeds.max(0), color=colour(index), alpha=0.2, lw=0)
            axes.plot(x, seeds.mean(0), color=colour(index), marker="o" * (not np.ptp(x)))
    axes.set_xlabel(against)
    if against != MINUTES:
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    axes.locator_params(nbins=5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)


def egad_grid(objects: Mapping[str, tuple[int, int]]) -> np.ndarray:
    """Success in % by [grasp difficulty, shape complexity], both binned. NaN has no object."""
    counts = np.zeros((2, 5, 5))
    for name, solved_and_tried in objects.items():
        if match := _EGAD_NAME.fullmatch(name):
            place = ord(match[1]) - ord("A"), int(match[2])
            counts[:, *np.minimum(np.array(place) // _EGAD_BIN, 4)] += solved_and_tried
    return 100 * counts[0] / np.where(counts[1] > 0, counts[1], np.nan)


def draw_egad(axes: Axes, grid: np.ndarray) -> None:
    """The grid, with each square's figure on it."""
    axes.imshow(grid, vmin=0, vmax=100, origin="lower")
    for y, x in np.argwhere(np.isfinite(grid)).tolist():
        ink = "black" if grid[y, x] > 60 else "white"
        axes.text(x, y, f"{grid[y, x]:.0f}", ha="center", va="center", color=ink)
    axes.set_xticks(range(5), ["0–4", "5–9", "10–14", "15–19", "20–25"])
    axes.set_yticks(range(5), ["A–E", "F–J", "K–O", "P–T", "U–Z"])
    axes.set(xlabel="Shape complexity", ylabel="Grasp difficulty")
