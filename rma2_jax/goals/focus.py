"""Gives more episodes to the objects on which the policy fails."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rma2_jax.goals.fixed import FixedGoals, Outcome, spread

_RATE = 0.02  # of the running mean of an object's failures


class FocusedGoals(FixedGoals):
    """A `share` of the episodes draw one of `count` models, in proportion to its failure rate."""

    def __init__(self, *args: Any, share: float, count: int) -> None:
        super().__init__(*args)
        self._share, self.state = share, [0.5] * count

    def _models(self, numbers: np.ndarray) -> np.ndarray:
        draws, bounds = spread(numbers) / self._share, np.cumsum(self.state)
        drawn = np.searchsorted(bounds, draws * bounds[-1])
        return np.where(draws < 1, drawn, numbers).astype(np.int32)

    def update(self, outcomes: Iterable[Outcome], notes: Any = ()) -> dict[str, float]:
        """Updates the failure rates, and returns their mean, in which all objects count alike."""
        for outcome in outcomes:
            self.state[outcome.model] += _RATE * (1 - outcome.success - self.state[outcome.model])
        return {"focus/mean_success": 1 - float(np.mean(self.state))}
