"""The one collection loop: every phase and the evaluation run it.

A tick observes every environment and picks its action, in one compiled call. An episode's last
observation takes a tick of its own, whose action is dropped; the next tick starts a new episode.
Lanes take turns: while one is ticked, the workers simulate the other.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from rma2_jax.goals.fixed import EpisodeSource, Outcome
from rma2_jax.scene.episode import Episode
from rma2_jax.tasks.base import Observation
from rma2_jax.training.agent import Agent, Decision, Weights
from rma2_jax.training.rigs import Rig
from rma2_jax.training.rivals import Rivalry
from rma2_jax.training.timer import Timer

Tree = Any
_SANE = 1e5  # A raw state with a larger entry, or a NaN, means that the physics has blown up.


@dataclasses.dataclass(frozen=True)
class Plan:
    """How to act, when episodes end, and what to keep of each tick."""

    latent: str
    temperature: float
    horizons: tuple[int, ...]  # Steps per object. Rounds of the object set take these in turn.
    successes: int  # An episode ends early once it has had this many successful steps.
    keep: Callable[[Weights, Observation, Decision], Tree] = lambda *_: ()
    # Cuts each environment's first episode to a length of its own. Else all would stay in phase,
    # and a short rollout would hold only beginnings or only ends.
    staggered: bool = False
    # Also observes the state that each rollout ends in, without acting on it.
    looks_ahead: bool = False
    rivalry: Rivalry | None = None  # Under self-play, it plays the turns that are not the agent's.


class Ticks(NamedTuple):
    """What ticks [T, B, ...] saw."""

    kept: Tree
    rewards: dict[str, Any]  # for arriving at the tick's state; 0 at an episode's first
    broken: Any  # The state was not usable, which also ends the episode.
    final: Any  # The task is over, which does too.
    own: Any  # The agent acted, and not a rival.
    notes: Tree  # the rivalry's


class Rollout(NamedTuple):
    """Ticks, and the episodes that ended in them."""

    ticks: Ticks
    last: np.ndarray  # [T, B] The episode ended here.
    ahead: Ticks | None  # [1, B, ...] the next rollout's first, if the plan looks ahead
    outcomes: list[Outcome]

    @property
    def steps(self) -> int:
        """How many of the ticks' actions are carried out."""
        return int((~self.last).sum())


class _Memory(NamedTuple):
    history: Array
    action: Array
    disturbance: Array
    state: Array


class _Result(NamedTuple):
    command: tuple[Array, ...]
    success: Array
    seen: Ticks


class _Lane:
    """The episodes in flight in one lane of the env."""

    def __init__(self, index: int, count: int) -> None:
        self.index = index
        self.ended, self.successes = np.ones(count, bool), np.zeros(count, int)
        self.numbers, self.ages = np.zeros(count, int), np.zeros(count, np.int32)
        self.returns: np.ndarray = np.zeros(count)
        self.episodes: Any = None
        self.memory: Any = None


class Collector:
    """Steps the env that `rig` opened, and carries unfinished episodes over from call to call."""

    def __init__(self, env: Any, rig: Rig, agent: Agent, source: EpisodeSource, plan: Plan) -> None:
        self._env, self._rig, self._agent = env, rig, agent
        self._source, self._plan = source, plan
        self._compiled_tick = jax.jit(self._tick)
        self._second_round = source.started + env.lanes * env.num_envs
        self._lanes = [_Lane(index, env.num_envs) for index in range(env.lanes)]

    def collect(
        self, weights: Weights, ticks: int, rng: Generator, step: int, timer: Timer
    ) -> Rollout:
        """Runs `ticks` ticks. `step` tells the source of episodes how far training has come."""
        if self._lanes[0].episodes is None:
            with timer("sample"):
                for lane in self._lanes:
                    self._restart(lane, step)
        seen, last, outcomes = [], [], []
        for lane in self._lanes * ticks:
            lane.memory, result = self._turn(lane, weights, rng, timer)
            with timer("act"):
                self._env.step(*result.command, lane.index)
                outcomes += self._account(lane, result)
                seen.append(result.seen)
                last.append(lane.ended)
            with timer("sample"):
                self._restart(lane, step)
        ahead = None
        if self._plan.looks_ahead:
            ahead = self._join([self._turn(n, weights, rng, timer)[1].seen for n in self._lanes])
        return Rollout(self._join(seen), self._join(last), ahead, outcomes)

    def _turn(
        self, lane: _Lane, weights: Weights, rng: Generator, timer: Timer
    ) -> tuple[_Memory, _Result]:
        """Waits for a lane's state, and ticks it. It changes nothing."""
        with timer("simulate"):
            reading = self._env.read(lane.index)
        with timer("act"):
            memory = lane.memory or self._blank_memory(lane, reading)
            key = rng.integers(2**32, size=2, dtype=np.uint32)
            memory, result = self._compiled_tick(
                weights, memory, lane.episodes, reading, lane.ages, key
            )
            return memory, jax.device_get(result)

    def _join(self, turns: list[Tree]) -> Tree:
        """From the lanes' turns to [T, B, ...]."""
        shape = len(turns) // self._env.lanes, self._env.lanes * self._env.num_envs
        return jax.tree.map(lambda *x: np.concatenate(x).reshape(*shape, *x[0].shape[1:]), *turns)

    def _restart(self, lane: _Lane, step: int) -> None:
        """Gives new episodes to the environments whose last one has ended."""
        ended = lane.ended
        if ended.any():
            lane.numbers[ended], fresh = self._source.propose(int(ended.sum()), step)
            if lane.episodes is None:
                lane.episodes = jax.tree.map(np.empty_like, fresh)
            jax.tree.map(lambda held, new: held.__setitem__(ended, new), lane.episodes, fresh)
            self._env.reset(ended, lane.episodes, lane.index)
        lane.ages = np.where(ended, 0, lane.ages + 1)

    def _account(self, lane: _Lane, result: _Result) -> list[Outcome]:
        plan, running, seen = self._plan, lane.ages > 0, result.seen
        lane.successes = running * (lane.successes + result.success)
        lane.returns = running * (lane.returns + sum(seen.rewards.values()))
        horizon = np.take(plan.horizons, lane.numbers // len(self._rig.names), mode="wrap")
        horizon *= self._rig.num_objects(lane.episodes)
        if plan.staggered:
            horizon = np.where(
                lane.numbers < self._second_round, 1 + lane.numbers % horizon, horizon
            )
        ended = (lane.ages >= horizon) | (lane.successes >= plan.successes) | seen.final
        if plan.rivalry:
            ended = plan.rivalry.ends(lane.episodes, lane.ages, ended)
        lane.ended = ended | seen.broken
        models, solved = lane.episodes.bodies.model[:, 0], lane.successes > 0
        columns = lane.numbers, models, solved, lane.ages, lane.returns, seen.broken, seen.own
        return [
            Outcome(*row) for row in zip(*(c[lane.ended].tolist() for c in columns), strict=True)
        ]

    def _blank_memory(self, lane: _Lane, reading: Any) -> _Memory:
        def blank() -> _Memory:
            count = self._env.num_envs
            history = self._agent.empty_history(jax.vmap(self._rig.observe)(lane.episodes, reading))
            action = jnp.zeros((count, self._rig.action_size))
            return _Memory(history, action, jnp.zeros((count, 3)), reading.state)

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
    ) -> tuple[_Memory, _Result]:
        plan, rig, key = self._plan, self._rig, jax.random.wrap_key_data(key)
        sane = (jnp.abs(reading.state) < _SANE).all(-1)
        reading = _blank_unless(sane, reading)
        memory = _blank_unless(ages > 0, memory)
        observation = jax.vmap(rig.observe)(episodes, reading)
        decision = self._agent.act(
            weights, observation, memory.history, memory.action, key, plan.latent, plan.temperature
        )
        output, own, notes = decision.output, jnp.ones_like(sane), cast(Tree, ())
        if plan.rivalry:
            output, own, notes = plan.rivalry.act(
                weights, decision, episodes, reading.state, ages, key
            )
        action = jax.vmap(rig.action)(output)
        command, disturbance = jax.vmap(rig.command)(
            episodes, reading, action, memory.disturbance, ages
        )
        verdict = jax.vmap(rig.judge)(episodes, memory.state, reading)
        rewards, success, final = _blank_unless(sane & (ages > 0), verdict)
        kept = plan.keep(weights, observation, decision)
        seen = Ticks(kept, _blank_unless(own, rewards), ~sane, final, own, notes)
        memory = _Memory(decision.history, action, disturbance, reading.state)
        return memory, _Result(command, success, seen)


def _blank_unless(mask: Array, tree: Tree) -> Tree:
    def blank(x: Array) -> Array:
        return jnp.where(mask.reshape(-1, *[1] * (x.ndim - 1)), x, jnp.zeros_like(x))

    return jax.tree.map(blank, tree)
