"""Many SAPIEN environments, stepped together by worker processes."""

import sys
from typing import NamedTuple

import msgspec
import numpy as np

from rma2_jax.scene.episode import Array, Episode
from rma2_jax.sim import protocol
from rma2_jax.sim.pool import Pool

_WORKER = [sys.executable, "-W", "ignore", "-m", "rma2_jax.sim.worker"]


class Reading(NamedTuple):
    """The simulator's report."""

    state: Array  # [B, width], for `unpack_state`
    depth: Array  # [B, pixels, cameras × pixels], with no pixels unless the set-up asks for depth


class Simulator(Pool):
    """Environments never reset themselves, and each must be reset before the first step.

    `reset` and `step` return at once, and take effect in order; `read` waits for them. Each
    call is about one group, of `num_envs` environments.
    """

    def __init__(self, setup: protocol.Setup, num_workers: int = 0, timeout: float = 0) -> None:
        shape, scenes = (setup.groups, setup.num_envs), setup.num_scenes
        text = msgspec.json.encode(setup).decode()
        super().__init__(_WORKER, text, setup.record, shape, scenes, num_workers, timeout)

    def reset(self, mask: np.ndarray, episodes: Episode, group: int = 0) -> None:
        """Starts `episodes[i]` wherever `mask[i]` is set, and leaves the others as they are."""
        fields = episodes.bodies._asdict()
        if hardware := episodes.hardware:
            fields |= {"drives": hardware.drives, "skew": hardware.skew}
        self._send(protocol.RESET, group, reset=mask, joints=episodes.joints, **fields)

    def step(self, targets: np.ndarray, forces: np.ndarray, group: int = 0) -> None:
        """Holds joint `targets` [B, J] and `forces` [B, K, 3] on the bodies for one step."""
        self._send(protocol.STEP, group, targets=targets, forces=forces)

    def reweigh(self, factors: np.ndarray, group: int = 0) -> None:
        """Multiplies the masses of each environment's bodies by `factors` [B], in mid-episode."""
        self._send(protocol.REWEIGH, group, factor=factors)

    def rebuild(self) -> None:
        """Makes every group's scenes anew, as they were before the first reset."""
        for group in range(self.groups):
            self._send(protocol.REBUILD, group)

    def read(self, group: int = 0) -> Reading:
        """The state once everything asked for has happened."""
        return Reading(*self._receive(group, *Reading._fields))
