"""The one collection loop: every phase, the evaluation and recordings run it.

An episode's last observation takes a tick of its own, whose action is dropped; the next tick starts
a new episode. Lanes take turns: while one is ticked, the workers simulate the other.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.random import Generator

from rma2_jax.goals.fixed import EpisodeSource, Outcome
from rma2_jax.training.agent import Weights
from rma2_jax.training.ticks import Memory, Result, Ticker, Ticks
from rma2_jax.training.timer import Timer

Tree = Any


class Rollout(NamedTuple):
    """Ticks, and the episodes that ended in them."""

    ticks: Ticks
    last: np.ndarray  # [T, B] The episode ended here.
    ahead: Ticks | None  # [1, B, ...] the next rollout's first, if the plan looks ahead
    outcomes: list[Outcome]  # but for those of episodes that were cut short

    @property
    def steps(self) -> int:
        """How many of the ticks' actions are carried out."""
        return int((~self.last).sum())

    def for_learning(self) -> "Rollout":
        """Only the arrays that an update reads."""
        ahead = self.ahead and self.ahead._replace(notes=())
        return Rollout(self.ticks._replace(notes=()), self.last, ahead, [])


class Lane:
    """The episodes in flight in one lane of the env."""

    def __init__(self, index: int, count: int, staggered: bool) -> None:
        self.index = index
        self.ended, self.successes = np.ones(count, bool), np.zeros(count, int)
        self.numbers, self.ages = np.zeros(count, int), np.zeros(count, np.int32)
        self.cut: np.ndarray = np.full(count, staggered)
        self.returns: np.ndarray = np.zeros(count)
        self.episodes: Any = None
        self.memory: Any = None


class Collector:
    """Steps an env's `lanes`, by default all, and carries unfinished episodes from call to call."""

    def __init__(
        self, env: Any, ticker: Ticker, source: EpisodeSource, lanes: Iterable[int] = ()
    ) -> None:
        self._env, self._ticker, self._source, self._plan = env, ticker, source, ticker.plan
        self.lanes = [
            Lane(index, env.num_envs, ticker.plan.staggered) for index in lanes or range(env.lanes)
        ]

    def collect(
        self, weights: Weights, ticks: int, rng: Generator, step: int, timer: Timer
    ) -> Rollout:
        """Runs `ticks` ticks. `step` tells the source of episodes how far training has come."""
        if self.lanes[0].episodes is None:
            with timer("sample"):
                for lane in self.lanes:
                    self._restart(lane, step)
        seen, last, outcomes = [], [], []
        for lane in self.lanes * ticks:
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
            ahead = self._join([self._turn(n, weights, rng, timer)[1].seen for n in self.lanes])
        return Rollout(self._join(seen), self._join(last), ahead, outcomes)

    def _turn(
        self, lane: Lane, weights: Weights, rng: Generator, timer: Timer
    ) -> tuple[Memory, Result]:
        """Waits for a lane's state, and ticks it. It changes nothing."""
        with timer("simulate"):
            reading = self._env.read(lane.index)
        with timer("act"):
            memory = lane.memory or self._ticker.blank_memory(lane.episodes, reading)
            key = rng.integers(2**32, size=2, dtype=np.uint32)
            memory, result = self._ticker.tick(
                weights, memory, lane.episodes, reading, lane.ages, key
            )
            result = jax.device_get(result)
            result.finite.check()
            return memory, result

    def _join(self, turns: list[Tree]) -> Tree:
        """From the lanes' turns to [T, B, ...]."""
        shape = len(turns) // len(self.lanes), len(self.lanes) * self._env.num_envs
        return jax.tree.map(lambda *x: np.concatenate(x).reshape(*shape, *x[0].shape[1:]), *turns)

    def _restart(self, lane: Lane, step: int) -> None:
        """Gives new episodes to the environments whose last one has ended."""
        ended = lane.ended
        if ended.any():
            lane.numbers[ended], fresh = self._source.propose(int(ended.sum()), step)
            if lane.episodes is None:
                lane.episodes = jax.tree.map(np.empty_like, fresh)
            jax.tree.map(lambda held, new: held.__setitem__(ended, new), lane.episodes, fresh)
            self._env.reset(ended, lane.episodes, lane.index)
        lane.ages = np.where(ended, 0, lane.ages + 1)

    def _account(self, lane: Lane, result: Result) -> list[Outcome]:
        plan, rig, running, seen = self._plan, self._ticker.rig, lane.ages > 0, result.seen
        lane.successes = running * (lane.successes + result.success)
        lane.returns = running * (lane.returns + sum(seen.rewards.values()))
        horizon = np.array(plan.horizons)[lane.numbers // len(rig.names) % len(plan.horizons)]
        horizon *= rig.num_objects(lane.episodes)
        horizon = np.where(lane.cut, 1 + lane.numbers % horizon, horizon)
        ended = (lane.ages >= horizon) | (lane.successes >= plan.successes) | seen.final
        if plan.rivalry:
            ended = plan.rivalry.ends(lane.episodes, lane.ages, ended)
        lane.ended = ended | seen.broken
        whole, lane.cut = lane.ended & ~lane.cut, lane.cut & ~lane.ended
        models, solved = lane.episodes.bodies.model[:, 0], lane.successes > 0
        columns = lane.numbers, models, solved, lane.ages, lane.returns, seen.broken, seen.own
        return [Outcome(*row) for row in zip(*(c[whole].tolist() for c in columns), strict=True)]
