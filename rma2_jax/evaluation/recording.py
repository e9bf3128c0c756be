"""Keeps whole episodes of an evaluation, step by step."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from rma2_jax.agents.agent import Decision, Weights
from rma2_jax.envs.advance import TimeStep
from rma2_jax.envs.group import EnvGroup
from rma2_jax.errors import InputError
from rma2_jax.evaluation.evaluator import rollouts
from rma2_jax.evaluation.setup import EvalSetup
from rma2_jax.goals.fixed import EpisodeSource, Outcome
from rma2_jax.goals.sources import GoalConfig
from rma2_jax.rollout.actor import Actor, Result
from rma2_jax.rollout.collector import Collector
from rma2_jax.scene.episode import Episode, RawState
from rma2_jax.self_play.game import Player, SelfPlay
from rma2_jax.tasks.base import Assistance

Reweigh = tuple[int, float] | None  # a step, and the factor that the masses then get
MAX_EPISODES = 10_000
_PATIENCE = 2000  # turns of Alice's in a row that set no valid goal


class Recording(NamedTuple):
    """An episode of T steps. What has T + 1 rows begins with the start."""

    number: int
    name: str  # of its first object
    success: bool
    episode: Episode  # how it began, with its physics and its goal
    state: RawState  # [T + 1, ...]
    depth: np.ndarray  # [T + 1, 32, 32] metres
    observations: dict[str, np.ndarray]  # [T + 1, ...] every group but the image's features
    z: np.ndarray  # [T + 1, width] that the policy was given
    true_z: np.ndarray  # [T + 1, width] the encoder's
    actions: np.ndarray  # [T, size]
    rewards: np.ndarray  # [T]


class _Recorder(Collector):
    """It has one group, and adds a recording to `finished` for each episode that ends."""

    def __init__(
        self, simulator: Any, setup: EvalSetup, source: EpisodeSource, reweigh: Reweigh
    ) -> None:
        def keep(weights: Weights, step: TimeStep, decision: Decision, action: Any) -> Any:
            groups = {group: x for group, x in step.observation.items() if group != "depth"}
            true_z = setup.agent.encode(weights.policy, decision.inputs)
            return step.reading, groups, decision.inputs["z"], true_z, action

        self._env, config = setup.env, dataclasses.replace(setup.rollout, keep=keep)
        super().__init__(simulator, Actor(setup.env, setup.agent, config), source)
        self._reweigh, self.finished = reweigh, list[Recording]()
        # For each environment: how its episode began, and that episode's steps.
        self._began: dict[int, Episode] = {}
        self._steps: list[list[Any]] = [[] for _ in range(simulator.num_envs)]

    def _restart(self, group: EnvGroup, done: np.ndarray, step: int) -> None:
        super()._restart(group, done, step)
        for i in done.nonzero()[0].tolist():
            self._began[i] = jax.tree.map(lambda column, i=i: column[i].copy(), group.episodes)
        if self._reweigh:
            when, factor = self._reweigh
            factors = np.array([factor if len(steps) == when else 1 for steps in self._steps])
            self._simulator.reweigh(factors)
            group.episodes.bodies.density.T[:] *= factors
            if hasattr(goal := group.episodes.goal, "mass"):  # The encoder is told of it.
                goal.mass.T[:] *= factors

    def _outcomes(self, group: EnvGroup, result: Result) -> list[Outcome]:
        outcomes, seen = super()._outcomes(group, result), result.transition
        leaves, structure = jax.tree.flatten((seen.kept, sum(seen.rewards.values())))
        for steps in self._steps:
            steps.append(leaves)
        for i, outcome in zip(seen.done.nonzero()[0].tolist(), outcomes, strict=True):
            columns = [np.array([x[i] for x in leaf]) for leaf in zip(*self._steps[i], strict=True)]
            (reading, *others, actions), rewards = jax.tree.unflatten(structure, columns)
            about = outcome.number, self._env.names[outcome.model], outcome.success, self._began[i]
            states = self._env.unpack(reading.state), reading.depth
            fields = [*about, *states, *others, actions[:-1], rewards[1:]]
            self.finished.append(Recording._make(fields))
            self._steps[i].clear()
        return outcomes


def _stream(
    setup: EvalSetup, source: EpisodeSource, count: int, reweigh: Reweigh = None
) -> Iterator[Recording]:
    """Recordings without end, in the order in which their episodes began."""
    if (setup.config.backend or setup.world.config.backend) != "sapien":
        raise InputError("only episodes in our own simulator can be recorded")
    waiting: dict[int, Recording] = {}
    number = 0
    with setup.open(count, depth=True) as simulator:
        recorder = _Recorder(simulator, setup, source, reweigh)
        for rollout in rollouts(recorder, setup.weights):
            source.update(rollout.outcomes, rollout.transitions.notes)
            waiting |= {recording.number: recording for recording in recorder.finished}
            recorder.finished.clear()
            while number in waiting:
                yield waiting.pop(number)
                number += 1


def record(setup: EvalSetup, count: int, reweigh: Reweigh = None) -> Iterator[Recording]:
    """The first episodes of an evaluation."""
    if count > MAX_EPISODES:
        raise InputError(f"at most {MAX_EPISODES:,} episodes can be recorded at once")
    if reweigh and not (reweigh[0] >= 1 and 0 < reweigh[1] < np.inf):
        raise InputError(f"reweigh={reweigh} must be a step from 1, and a factor above 0")
    return itertools.islice(_stream(setup, setup.source(), count, reweigh), count)


def games(setup: EvalSetup, count: int) -> Iterator[tuple[Recording, Recording]]:
    """Alice's turn and then Bob's, without end. `count` only sizes the simulator."""
    assert setup.opponents
    goals = GoalConfig.of(setup.checkpoint.settings)
    starts = setup.source(Assistance(goals.held_starts, goals.scattered_starts))
    rules = setup.opponents.config.replace(goals_per_episode=1, past_opponents=0)
    game = SelfPlay(setup.opponents.task, starts, rules)
    alices: collections.OrderedDict[bytes, Recording] = collections.OrderedDict()
    idle = 0
    for turn in _stream(setup, game, count):
        if turn.episode.turn.player == Player.BOB:
            idle = 0
            yield alices.pop(turn.episode.seed.tobytes()), turn
            continue
        alices[turn.episode.seed.tobytes()], idle = turn, idle + 1
        if len(alices) > _PATIENCE:
            alices.popitem(last=False)
        if idle == _PATIENCE:
            raise InputError(f"Alice set no valid goal in {_PATIENCE:,} turns")
