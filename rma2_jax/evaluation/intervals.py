"""Confidence intervals of success rates."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

_Z95 = 1.959964


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a proportion."""
    centre = successes + _Z95**2 / 2
    half = _Z95 * math.sqrt(successes * (trials - successes) / trials + _Z95**2 / 4)
    total = trials + _Z95**2
    return max((centre - half) / total, 0.0), min((centre + half) / total, 1.0)


def pooled(reports: Iterable[Mapping[str, Any]]) -> tuple[int, int]:
    """The successes and the episodes of several evaluations together."""
    counts = [(round(r["success_rate"] * r["episodes"]), r["episodes"]) for r in reports]
    return sum(solved for solved, _ in counts), sum(tried for _, tried in counts)
