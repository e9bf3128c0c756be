"""The one collection loop: both phases and the evaluation run it.

A tick observes every environment and picks its action, in one compiled call. An episode's last
observation takes a tick of its own, whose action is dropped; the next tick starts a new episode.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.goals.fixed import EpisodeSource
from rma2_jax.scene.episode import Episode
from rma2_jax.tasks.base import Observation
from rma2_jax.training.agent import Agent, Decision, Weights
from rma2_jax.training.rigs import Rig
from rma2_jax.training.timer import Timer

Tree = Any
TEST_EPISODE_STEPS = 200
_SANE = 1e5  # A raw state with a larger entry, or a NaN, means that the physics has blown up.


@dataclasses.dataclass(frozen=True)
class Plan:
    """How to act, when episodes end, and what to keep of each tick."""

    latent: str
    temperature: float
    horizons: tuple[int, ...]  # Successive rounds of the object set take these in turn.
    successes: int  # An episode ends early once it has had this many successful steps.
    keep: Callable[[Weights, Observation, Decision], Tree] = lambda *_: ()


class Outcome(NamedTuple):
    """A finished episode."""

    number: int
    model: int
    success: bool  # at any step
    length: int
    total_reward: float
    broken: bool


class Rollout(NamedTuple):
    """Ticks [T, B, ...], and the episodes that ended in them."""

    kept: Tree
    rewards: dict[str, np.ndarray]  # for arriving at the tick's state; 0 at an episode's first
    last: np.ndarray  # The episode ended here.
    broken: np.ndarray  # The state was not usable, which also ends the episode.
    outcomes: list[Outcome]

    @property
    def steps(self) -> int:
        """How many of the ticks' actions are carried out."""
        return int((~self.last).sum())


class _Memory(NamedTuple):
    history: Array
    action: Array
    disturbance: Array


class _Result(NamedTuple):
    command: tuple[Array, ...]
    rewards: dict[str, Array]
    success: Array
    broken: Array
    kept: Tree


class Collector:
    """Steps the env that `rig` opened, and carries unfinished episodes over from call to call."""

    def __init__(self, env: Any, rig: Rig, agent: Agent, source: EpisodeSource, plan: Plan) -> None:
        self._env, self._rig, self._agent = env, rig, agent
        self._source, self._plan = source, plan
        self._compiled_tick = jax.jit(self._tick)
        count = env.num_envs
        self._ended, self._successes = np.ones(count, bool), np.zeros(count, int)
        self._numbers, self._ages = np.zeros(count, int), np.zeros(count, np.int32)
        self._returns = np.zeros(count)
        self._episodes: Any = None
        self._memory: Any = None
        self._command: tuple[np.ndarray, ...]

    def collect(self, weights: Weights, ticks: int, key: Array, step: int, timer: Timer) -> Rollout:
        """Runs `ticks` ticks. `step` tells the source of episodes how far training has come."""
        rows, outcomes = [], []
        for tick in range(ticks):
            reading = self._advance(step, timer)
            with timer("act"):
                if self._memory is None:
                    self._memory = self._blank_memory(reading)
                self._memory, result = self._compiled_tick(
                    weights, self._memory, self._episodes, reading, self._ages, key, tick
                )
                result = jax.tree.map(np.asarray, result)
                self._command = result.command
                outcomes += self._account(result)
                rows.append((result.kept, result.rewards, self._ended, result.broken))
        kept, rewards, last, broken = jax.tree.map(lambda *column: np.stack(column), *rows)
        return Rollout(kept, rewards, last, broken, outcomes)

    def _advance(self, step: int, timer: Timer) -> Any:
        """Carries out the last tick's actions, and restarts the episodes that it ended."""
        ended = self._ended
        with timer("simulate"):
            if not ended.all():
                self._env.step(*self._command)
        with timer("sample"):  # The workers step meanwhile.
            if ended.any():
                self._numbers[ended], fresh = self._source.propose(int(ended.sum()), step)
                if self._episodes is None:
                    self._episodes = jax.tree.map(np.empty_like, fresh)
                jax.tree.map(lambda held, new: held.__setitem__(ended, new), self._episodes, fresh)
                self._env.reset(ended, self._episodes)
            self._ages = np.where(ended, 0, self._ages + 1)
        with timer("simulate"):
            return self._env.read()

    def _account(self, result: _Result) -> list[Outcome]:
        plan, running = self._plan, self._ages > 0
        self._successes = running * (self._successes + result.success)
        self._returns = running * (self._returns + sum(result.rewards.values()))
        horizon = np.take(plan.horizons, self._numbers // len(self._rig.names), mode="wrap")
        self._ended = (self._ages >= horizon) | (self._successes >= plan.successes) | result.broken
        models = self._episodes.bodies.model[:, 0]
        columns = (
            self._numbers,
            models,
            self._successes > 0,
            self._ages,
            self._returns,
            result.broken,
        )
        return [
            Outcome(*row) for row in zip(*(c[self._ended].tolist() for c in columns), strict=True)
        ]

    def _blank_memory(self, reading: Any) -> _Memory:
        def blank() -> _Memory:
            count = self._env.num_envs
            history = self._agent.empty_history(
                jax.vmap(self._rig.observe)(self._episodes, reading)
            )
            return _Memory(
                history, jnp.zeros((count, self._rig.action_size)), jnp.zeros((count, 3))
            )

        return jax.tree.map(
            lambda s: jax.device_put(np.zeros(s.shape, s.dtype)), jax.eval_shape(blank)
        )

    def _tick(
        self,
        weights: Weights,
        memory: _Memory,
        episodes: Episode,
        reading: Any,
        ages: Array,
        key: Array,
        tick: Array,
    ) -> tuple[_Memory, _Result]:
        plan, rig = self._plan, self._rig
        sane = (jnp.abs(reading.state) < _SANE).all(-1)
        reading = _blank_unless(sane, reading)
        memory = _blank_unless(ages > 0, memory)
        observation = jax.vmap(rig.observe)(episodes, reading)
        decision = self._agent.act(
            weights,
            observation,
            memory.history,
            memory.action,
            jax.random.fold_in(key, tick),
            plan.latent,
            plan.temperature,
        )
        action = jax.vmap(rig.action)(decision.output)
        command, disturbance = jax.vmap(rig.command)(
            episodes, reading, action, memory.disturbance, ages
        )
        rewards, success = jax.vmap(rig.judge)(episodes, reading)
        result = _Result(
            command=command,
            rewards=_blank_unless(sane & (ages > 0), rewards),
            success=sane & success,
            broken=~sane,
            kept=plan.keep(weights, observation, decision),
        )
        return _Memory(decision.history, action, disturbance), result


def _blank_unless(mask: Array, tree: Tree) -> Tree:
    def blank(x: Array) -> Array:
        return jnp.where(mask.reshape(-1, *[1] * (x.ndim - 1)), x, jnp.zeros_like(x))

    return jax.tree.map(blank, tree)
