"""Episodes from a task's own distribution of starts and goals."""

import enum
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.goals.ranges import Ranges, draw_physics, widen
from rma2_jax.scene.episode import Episode
from rma2_jax.tasks.base import Assistance, Task

Sampler = Callable[..., Episode]
_BLOCK = 128  # Episodes are drawn this many at a time, so that one compiled program serves.


class Stream(enum.IntEnum):
    """Separate families of random keys: no evaluation episode is ever a training one."""

    TEACHER = 0
    ADAPTER = 1
    EVALUATION = 2
    TUNING = 3
    GYMNASIUM = 4


class Outcome(NamedTuple):
    """A finished episode."""

    number: int
    model: int
    success: bool  # at any step
    length: int
    total_reward: float = 0.0
    broken: bool = False
    own: bool = True  # It was played by the policy that is being trained, and not by an opponent.


class EpisodeSource(Protocol):
    """Hands out episodes, numbered from 0."""

    def propose(self, count: int, step: int) -> tuple[np.ndarray, Episode]:
        """The numbers and the data of the next `count` episodes, at training step `step`."""

    def update(self, outcomes: Iterable[Outcome], notes: Any = ()) -> dict[str, float]:
        """Takes in outcomes and what opponents noted, and returns any metrics of its own."""

    def reset(self) -> None:
        """Drops all that is in flight."""


def spread(numbers: np.ndarray) -> np.ndarray:
    """A draw from [0, 1) for each episode. The golden ratio spreads any run of them evenly."""
    return numbers * 0.6180339887498949 % 1


def batched(draw: Callable[[Array, Array, Array, Any], Episode]) -> Sampler:
    """A compiled function from (key, numbers, their models, their bounds, assist) to episodes."""

    def sample(key: Array, number: Array, *others: Any) -> Episode:
        return draw(jax.random.fold_in(key, number), *others)

    return jax.jit(jax.vmap(sample, (None, 0, 0, 0, None)))


def fitted(
    task: Task, largest: np.ndarray, keys: Array, model: Array, bounds: Array, assist: Any
) -> Episode:
    """An episode whose objects are within the `largest` scales, and within the robot's payload."""
    model = model % len(task.models)
    bounds = bounds.at[0].set(jnp.minimum(task.size * bounds[0], jnp.asarray(largest)[model]))
    physics = draw_physics(keys[0], bounds, task.robot.num_joints)
    heaviest = task.lifts * task.masses(task.sample(keys[1], model, physics, assist)).max()
    density = physics.density / jnp.maximum(heaviest / task.robot.limits.payload, 1.0)
    return task.sample(keys[1], model, physics._replace(density=density), assist)


def make_sampler(task: Task) -> Sampler:
    """The task's own episodes."""

    def draw(key: Array, model: Array, bounds: Array, assist: Any) -> Episode:
        physics_key, task_key = jax.random.split(key)
        physics = draw_physics(physics_key, bounds, task.robot.num_joints)
        return task.sample(task_key, model % len(task.models), physics, assist)

    return batched(draw)


class FixedGoals:
    """An episode is a function of the seed, the stream, its number and the curriculum's progress.

    The ranges widen linearly from nominal over `curriculum_steps`, as of the step at which a block
    of episodes is first drawn on. `own_assistance` gives the task's own help at that step.
    A checkpoint keeps `started` and `state`.
    """

    state: Any = None  # What a subclass has learned from outcomes, as JSON can hold it.

    def __init__(
        self,
        sampler: Sampler,
        ranges: Ranges,
        seed: int,
        stream: int,
        assist: Assistance = Assistance(),
        curriculum_steps: int = 0,
        own_assistance: Callable[[int], Any] = lambda _: None,
    ) -> None:
        self.sampler, self._ranges = sampler, ranges
        self._assist, self._curriculum_steps = assist, curriculum_steps
        self._own_assistance = own_assistance
        self._key = jax.random.fold_in(jax.random.key(seed), stream)
        self._held: tuple[int, Episode] | None = None
        self.started = 0

    def propose(self, count: int, step: int) -> tuple[np.ndarray, Episode]:
        """The numbers and the data of the next `count` episodes, at training step `step`."""
        first, self.started = self.started, self.started + count
        numbers = range(first // _BLOCK, max(-(-self.started // _BLOCK), first // _BLOCK + 1))
        episodes, *more = (self._block(number, step) for number in numbers)
        if more:
            episodes = jax.tree.map(lambda *parts: np.concatenate(parts), episodes, *more)
        wanted = slice(first % _BLOCK, first % _BLOCK + count)
        return np.arange(first, self.started), jax.tree.map(lambda rows: rows[wanted], episodes)

    def update(self, outcomes: Iterable[Outcome], notes: Any = ()) -> dict[str, float]:
        """Outcomes change nothing here."""
        return {}

    def reset(self) -> None:
        """Episodes that were drawn ahead are drawn again."""
        self._held = None

    def _bounds(self, numbers: np.ndarray, step: int) -> np.ndarray:
        fraction = min(step / self._curriculum_steps, 1.0) if self._curriculum_steps else 1.0
        return widen(self._ranges, fraction)[None].repeat(len(numbers), 0)

    def _models(self, numbers: np.ndarray) -> np.ndarray:
        """Models take turns, so each gets an equal share and neighbours cost alike to simulate."""
        return numbers

    def _assistance(self) -> Assistance:
        return self._assist

    def arguments(self, block: int, step: int) -> tuple[Any, ...]:
        """What the sampler draws a block of episodes from."""
        numbers = np.arange(block * _BLOCK, (block + 1) * _BLOCK, dtype=np.int32)
        assist = self._assistance()._replace(own=self._own_assistance(step))
        return self._key, numbers, self._models(numbers), self._bounds(numbers, step), assist

    def _block(self, block: int, step: int) -> Episode:
        if self._held is None or self._held[0] != block:
            self._held = block, jax.device_get(self.sampler(*self.arguments(block, step)))
        return self._held[1]
