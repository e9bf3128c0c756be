"""Environments that a simulator steps together, and the episodes that they are playing."""

from typing import Any

import jax
import numpy as np

from rma2_jax.goals.fixed import EpisodeSource


class EnvGroup:
    """The simulator's group of that `index`. Its arrays are on the host."""

    def __init__(self, simulator: Any, index: int = 0) -> None:
        self._simulator, self.index = simulator, index
        self.numbers = np.zeros(simulator.num_envs, np.int32)
        self.episodes: Any = None
        self.state: Any = None  # What the caller's step carries over.

    def restart(self, mask: np.ndarray, source: EpisodeSource, step: int = 0) -> None:
        """Gives new episodes to the environments that `mask` marks: at first, to all."""
        if mask.any():
            self.numbers[mask], fresh = source.propose(int(mask.sum()), step)
            self.episodes = self.episodes or jax.tree.map(np.empty_like, fresh)
            jax.tree.map(lambda held, new: held.__setitem__(mask, new), self.episodes, fresh)
            self._simulator.reset(mask, self.episodes, self.index)
