"""Automatic domain randomization (OpenAI, arXiv 1910.07113): bounds follow success."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rma2_jax.goals.fixed import FixedGoals, Outcome, spread
from rma2_jax.goals.ranges import RANGES, Ranges, widen

# A bound is this many steps from nominal to the training range's, which it never passes.
_LEVELS = 10
_BUFFER = 50


class AdrGoals(FixedGoals):
    """Half of the episodes pin one quantity to a bound, and report to that bound's buffer.

    A full buffer widens or narrows its bound by a step if its mean is outside `thresholds`.
    """

    def __init__(self, *args: Any, thresholds: tuple[float, float]) -> None:
        super().__init__(*args)
        self._thresholds = thresholds
        self._movable = np.argwhere(np.not_equal(self._ranges, RANGES["nominal"]))
        self._levels, self._tried, self._solved = np.zeros((3, len(Ranges._fields), 2), int)

    def _pinned(self, numbers: np.ndarray) -> np.ndarray:
        """Each episode's row of the movable bounds, or one past them. Models play no part in it."""
        return (2 * len(self._movable) * spread(numbers)).astype(int)

    def _bounds(self, numbers: np.ndarray, step: int) -> np.ndarray:
        present = widen(self._ranges, self._levels / _LEVELS)
        bounds, rows = np.tile(present, (len(numbers), 1, 1)), self._pinned(numbers)
        pinned = (rows < len(self._movable)).nonzero()[0]
        quantity, side = self._movable[rows[pinned]].T
        bounds[pinned, quantity] = present[quantity, side, None]
        return bounds

    def update(self, outcomes: Iterable[Outcome], notes: Any = ()) -> dict[str, float]:
        """Moves the bounds, and returns them by name."""
        narrow, widen_above = self._thresholds
        for outcome in outcomes:
            if (row := self._pinned(np.array(outcome.number))) < len(self._movable):
                bound = tuple(self._movable[row])
                self._tried[bound] += 1
                self._solved[bound] += outcome.success
                if self._tried[bound] == _BUFFER:
                    mean = self._solved[bound] / _BUFFER
                    level = self._levels[bound] + int(mean > widen_above) - int(mean < narrow)
                    self._levels[bound] = min(max(level, 0), _LEVELS)
                    self._tried[bound] = self._solved[bound] = 0
        present = widen(self._ranges, self._levels / _LEVELS)
        return {
            f"adr/{Ranges._fields[quantity]}_{('low', 'high')[side]}": present[quantity, side]
            for quantity, side in self._movable
        }

    @property
    def state(self) -> Any:
        """The bounds and their buffers."""
        return np.stack([self._levels, self._tried, self._solved]).tolist()

    @state.setter
    def state(self, stored: Any) -> None:
        self._levels, self._tried, self._solved = np.array(stored)
