"""The interface of a task. Its methods are pure functions of one environment."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from jax import Array

from rma2_jax.scene.episode import Episode, Noise, RawState
from rma2_jax.scene.model import ObjectModel

Observation = dict[str, Array]

# The observation groups that a real robot has. The others exist only in simulation.
DEPLOYABLE_GROUPS = ("agent", "object", "goal", "depth")


class Physics(NamedTuple):
    """One draw of the randomized quantities."""

    scale: Array  # multiplies the object's size
    density: Array  # multiplies the object's density
    friction: Array
    disturbance: Array  # m/s²
    noise: Noise


class Assistance(NamedTuple):
    """The shares of episodes that have a training start. With none, starts are the test's."""

    held: float = 0.0
    scattered: float = 0.0


class Task(Protocol):
    """Starts, observations, reward and success."""

    models: Sequence[ObjectModel]

    def sample(self, key: Array, model: Array, physics: Physics, assist: Assistance) -> Episode:
        """An episode with the given model."""

    def observe(self, episode: Episode, state: RawState) -> Observation:
        """The groups `agent`, `object`, `goal`, `privileged`, and `progress` for the critic."""

    def rewards(self, episode: Episode, state: RawState) -> dict[str, Array]:
        """The named terms, whose sum is the reward for reaching `state`."""

    def success(self, episode: Episode, state: RawState) -> Array:
        """Whether `state` solves the episode."""

    def masses(self, episode: Episode) -> Array:
        """The bodies' masses [K]."""
