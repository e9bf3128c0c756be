"""The manual curriculum that self-play is compared with: goals get harder as they are solved."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rma2_jax.goals.fixed import FixedGoals, Outcome
from rma2_jax.tasks.base import Assistance, Difficulty

_HARDEST = Difficulty(distance=1.0, rotation=1.0, lifting=0.5, stacking=0.5)
_LEVELS = 10  # Each parameter takes this many steps from zero to its hardest.
_WINDOW = 200
_PASS = 0.6


class CurriculumGoals(FixedGoals):
    """After each window of episodes of which enough were solved, the next parameter grows."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.state = {"level": 0, "tried": 0, "solved": 0}

    def _assistance(self) -> Assistance:
        count = len(_HARDEST)
        levels = np.minimum((self.state["level"] + np.arange(count)[::-1]) // count, _LEVELS)
        return self._assist._replace(difficulty=Difficulty(*(levels / _LEVELS * _HARDEST).tolist()))

    def update(self, outcomes: Iterable[Outcome], notes: Any = ()) -> dict[str, float]:
        """Raises the difficulty, and returns it."""
        for outcome in outcomes:
            level, tried, solved = (self.state[name] for name in ("level", "tried", "solved"))
            tried, solved = tried + 1, solved + outcome.success
            if tried == _WINDOW:
                level, tried, solved = level + (solved > _PASS * _WINDOW), 0, 0
            self.state = {"level": level, "tried": tried, "solved": solved}
        return {f"curriculum/{k}": v for k, v in self._assistance().difficulty._asdict().items()}
