"""The one collection loop, which every phase, the evaluation and recordings run.

Groups of environments take turns: while the actor steps one, the workers simulate the other.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from rma2_jax.agents.agent import Weights
from rma2_jax.envs.group import EnvGroup
from rma2_jax.goals.fixed import EpisodeSource, Outcome
from rma2_jax.learning import ppo
from rma2_jax.rollout.actor import Actor, ActorState, Result, Transition
from rma2_jax.rollout.packing import pack_on_host, unpack_on_host
from rma2_jax.rollout.timer import Timer


class Rollout(NamedTuple):
    """Transitions, and the episodes that ended in them."""

    transitions: Transition
    ahead: Transition | None  # [1, B, ...] the next rollout's first, if the actor looks ahead
    outcomes: list[Outcome]  # but for those of episodes that were cut short

    @property
    def steps(self) -> int:
        """How many of its actions are carried out."""
        return int((~self.transitions.done).sum())

    def for_learning(self) -> Rollout:
        """Only the arrays that an update reads."""
        ahead = self.ahead and self.ahead._replace(notes=())
        return Rollout(self.transitions._replace(notes=()), ahead, [])

    def as_batch(self, prepare: Callable[[Any], Any] = dict) -> ppo.Batch:
        """PPO's view, if it looked ahead and kept observations, outputs and log probabilities."""
        both = jax.tree.map(lambda *rows: jnp.concatenate(rows), self.transitions, self.ahead)
        observations, outputs, log_probs = both.kept
        return ppo.Batch(
            inputs=prepare(observations),
            actions=outputs[:-1],
            log_probs=log_probs[:-1],
            rewards=jnp.stack(list(both.rewards.values())).sum(0)[1:],
            valid=both.own[:-1] & ~both.done[:-1] & ~both.broken[1:],
            final=both.terminated[1:],
        )

    def summary(self) -> dict[str, Any]:
        """The agent's reward terms per step, and the means over its episodes that ended."""
        seen = self.transitions
        steps = max((seen.own & ~seen.done).sum(), 1)
        summary = {f"reward/{name}": term.sum() / steps for name, term in seen.rewards.items()}
        if outcomes := [outcome for outcome in self.outcomes if outcome.own]:
            summary["success_rate"] = np.mean([outcome.success for outcome in outcomes])
            summary["episode_return"] = np.mean([outcome.total_reward for outcome in outcomes])
            summary["episode_length"] = np.mean([outcome.length for outcome in outcomes])
        return summary | {"broken_episodes": seen.broken.sum()}


class Collector:
    """Steps a simulator's `groups`, by default all, and carries episodes from call to call."""

    def __init__(
        self, simulator: Any, actor: Actor, source: EpisodeSource, groups: Iterable[int] = ()
    ) -> None:
        self._simulator, self._actor, self._source = simulator, actor, source
        self.groups = [EnvGroup(simulator, index) for index in groups or range(simulator.groups)]

    def collect(
        self, weights: Weights, length: int, rng: Generator, step: int, timer: Timer
    ) -> Rollout:
        """Takes `length` steps. `step` tells the source of episodes how far training has come."""
        with timer("sample"):
            for group in (group for group in self.groups if not group.episodes):
                self._restart(group, np.ones(len(group.numbers), bool), step)
        transitions, outcomes = [], []
        for group in self.groups * length:
            group.state, result = self._step(group, weights, rng, timer)
            with timer("act"):
                self._simulator.step(*result.command, group.index)
                outcomes += self._outcomes(group, result)
                transitions.append(result.transition)
            with timer("sample"):
                self._restart(group, result.transition.done, step)
        if not self._actor.config.looks_ahead:
            return Rollout(self._join(transitions), None, outcomes)
        ahead = [self._step(group, weights, rng, timer)[1].transition for group in self.groups]
        return Rollout(self._join(transitions), self._join(ahead), outcomes)

    def _step(
        self, group: EnvGroup, weights: Weights, rng: Generator, timer: Timer
    ) -> tuple[ActorState, Result]:
        """Waits for a group's reading, and acts on it. It changes nothing."""
        with timer("simulate"):
            reading = self._simulator.read(group.index)
        with timer("act"):
            state = group.state or self._actor.init(reading.state)
            key = rng.integers(2**32, size=2, dtype=np.uint32)
            given = pack_on_host((group.episodes, group.numbers, reading, key))
            state, packed = self._actor.step(weights, state, given)
            result = unpack_on_host(packed)
            result.finite.check()
            return state, result

    def _join(self, turns: list[Transition]) -> Transition:
        """From the groups' turns to [T, B, ...]."""
        shape = len(turns) // len(self.groups), len(self.groups) * self._simulator.num_envs
        return jax.tree.map(lambda *x: np.concatenate(x).reshape(*shape, *x[0].shape[1:]), *turns)

    def _restart(self, group: EnvGroup, done: np.ndarray, step: int) -> None:
        group.restart(done, self._source, step)

    def _outcomes(self, group: EnvGroup, result: Result) -> list[Outcome]:
        (successes, ages, rewards, cut), seen = result.tally.T, result.transition
        models, whole = group.episodes.bodies.model[:, 0], seen.done & (cut == 0)
        totals = successes > 0, ages.astype(int), rewards
        columns = group.numbers, models, *totals, seen.broken, seen.own
        return [Outcome(*row) for row in zip(*(c[whole].tolist() for c in columns), strict=True)]
