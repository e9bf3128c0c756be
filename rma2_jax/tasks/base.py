"""The interface of a task. Its methods are pure functions of one environment."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from rma2_jax.scene.episode import Bodies, Episode, Noise, RawState
from rma2_jax.scene.model import Model

_Tree = TypeVar("_Tree")
Observation = dict[str, Array]

TOP_FRICTION = 1.1

# The observation groups that a real robot has. The others exist only in simulation.
DEPLOYABLE_GROUPS = ("agent", "object", "goal", "depth")


class Physics(NamedTuple):
    """One draw of the randomized quantities."""

    scale: Array  # multiplies the object's size
    density: Array  # multiplies the object's density
    friction: Array
    disturbance: Array  # m/s²
    noise: Noise

    def episode(self, key: Array, joints: Array, bodies: Bodies, goal: Any) -> Episode:
        """An episode with this disturbance, which `key` seeds, and this noise."""
        return Episode(jax.random.key_data(key), joints, bodies, self.disturbance, self.noise, goal)


class Assistance(NamedTuple):
    """The shares of episodes that have a training start. With none, starts are the test's."""

    held: float = 0.0
    scattered: float = 0.0


class Task(Protocol):
    """Starts, observations, reward and success."""

    top_friction: float  # of the training range

    @property
    def models(self) -> Sequence[Model]:
        """The object set."""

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


def falloff(x: Array) -> Array:
    """1 at zero, and towards 0 beyond one."""
    return 1 - jnp.tanh(x)


def choose(condition: Array, one: _Tree, other: _Tree) -> _Tree:
    """`jnp.where` for whole trees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), one, other)


def pay(success: Array, terms: dict[str, Array]) -> dict[str, Array]:
    """The reward's terms, of which success takes the place with 1."""
    return {name: term * ~success for name, term in terms.items()} | {"success": 1.0 * success}
