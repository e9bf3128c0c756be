"""Keeps whole episodes of a trial, step by step."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from rma2_jax.errors import InputError
from rma2_jax.goals import self_play
from rma2_jax.goals.fixed import EpisodeSource, FixedGoals, Outcome, Stream
from rma2_jax.scene.episode import Episode, RawState, unpack_state
from rma2_jax.tasks.base import Assistance
from rma2_jax.training.agent import Weights
from rma2_jax.training.evaluation import rollouts
from rma2_jax.training.rigs import SapienRig
from rma2_jax.training.rollout import Collector, Lane
from rma2_jax.training.ticks import Result, Sight, Ticker
from rma2_jax.training.trial import Trial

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
    """It has one lane, and adds a recording to `finished` for each episode that ends."""

    def __init__(
        self, env: Any, trial: Trial, source: EpisodeSource, reweigh: tuple[int, float] | None
    ) -> None:
        agent, self._names = trial.experiment.agent, trial.rig.names

        def keep(weights: Weights, sight: Sight) -> Any:
            inputs, groups = sight.decision.inputs, dict(sight.observation)
            del groups["depth"]
            true_z = agent.encode(weights.policy, inputs)
            return sight.reading, groups, inputs["z"], true_z, sight.action

        plan = dataclasses.replace(trial.plan, keep=keep)
        super().__init__(env, Ticker(trial.rig, agent, plan), source)
        bodies = cast(SapienRig, trial.rig).num_bodies
        longest = max(trial.rig.horizon * bodies, trial.config.alice_steps)
        self._recent: collections.deque[Any] = collections.deque(maxlen=longest + 1)
        self._reweigh = reweigh
        self._began: dict[int, Episode] = {}
        self.finished: list[Recording] = []

    def _restart(self, lane: Lane, step: int) -> None:
        super()._restart(lane, step)
        for i in (lane.ages == 0).nonzero()[0].tolist():
            self._began[i] = jax.tree.map(lambda column, i=i: column[i].copy(), lane.episodes)
        if self._reweigh:
            factors = np.where(lane.ages == self._reweigh[0], self._reweigh[1], 1)
            self._env.reweigh(factors)
            lane.episodes.bodies.density.T[:] *= factors
            if hasattr(goal := lane.episodes.goal, "mass"):  # The encoder is told of it.
                goal.mass.T[:] *= factors

    def _account(self, lane: Lane, result: Result) -> list[Outcome]:
        outcomes = super()._account(lane, result)
        self._recent.append(
            jax.tree.leaves(seen := (result.seen.kept, sum(result.seen.rewards.values())))
        )
        for i, outcome in zip(lane.ended.nonzero()[0].tolist(), outcomes, strict=True):
            ticks = list(self._recent)[-outcome.length - 1 :]
            columns = [np.array([row[i] for row in leaf]) for leaf in zip(*ticks, strict=True)]
            (reading, *others, actions), rewards = jax.tree.unflatten(
                jax.tree.structure(seen), columns
            )
            about = outcome.number, self._names[outcome.model], outcome.success, self._began[i]
            steps = unpack_state(reading.state), reading.depth, *others, actions[:-1], rewards[1:]
            self.finished.append(Recording._make([*about, *steps]))
        return outcomes


def _stream(
    trial: Trial, source: EpisodeSource, count: int, reweigh: tuple[int, float] | None = None
) -> Iterator[Recording]:
    """Recordings without end, in the order in which their episodes began."""
    if trial.config.backend != "sapien":
        raise InputError("only episodes in our own simulator can be recorded")
    waiting: dict[int, Recording] = {}
    number = 0
    with trial.open(count, depth=True) as env:
        recorder = _Recorder(env, trial, source, reweigh)
        for rollout in rollouts(recorder, trial.weights):
            source.hear(rollout.outcomes, rollout.ticks.notes)
            waiting |= {recording.number: recording for recording in recorder.finished}
            recorder.finished.clear()
            while number in waiting:
                yield waiting.pop(number)
                number += 1


def record(
    trial: Trial, count: int, reweigh: tuple[int, float] | None = None
) -> Iterator[Recording]:
    """The first episodes of an evaluation. `reweigh` is a step, and a factor on the masses."""
    if count > MAX_EPISODES:
        raise InputError(f"at most {MAX_EPISODES:,} episodes can be recorded at once")
    if reweigh and not (reweigh[0] >= 1 and 0 < reweigh[1] < np.inf):
        raise InputError(f"reweigh={reweigh} must be a step from 1, and a factor above 0")
    return itertools.islice(_stream(trial, trial.source(), count, reweigh), count)


def games(trial: Trial, count: int) -> Iterator[tuple[Recording, Recording]]:
    """Alice's turn and then Bob's, without end. `count` only sizes the simulator."""
    config, rig, rivalry = trial.config, trial.rig, trial.experiment.rivalry
    assert rivalry
    starts = FixedGoals(
        self_play.alice_sampler(rivalry.task, rig.sampler),
        rig.ranges[trial.ranges],
        config.seed,
        Stream.EVALUATION,
        Assistance(config.held_starts, config.scattered_starts),
    )
    game = self_play.SelfPlay(
        rivalry.task, starts, self_play.Rules(config.alice_steps, 1, 0, False)
    )
    alices: collections.OrderedDict[bytes, Recording] = collections.OrderedDict()
    idle = 0
    for turn in _stream(trial, game, count):
        if turn.episode.turn.player == self_play.Player.BOB:
            idle = 0
            yield alices.pop(turn.episode.seed.tobytes()), turn
            continue
        alices[turn.episode.seed.tobytes()], idle = turn, idle + 1
        if len(alices) > _PATIENCE:
            alices.popitem(last=False)
        if idle == _PATIENCE:
            raise InputError(f"Alice set no valid goal in {_PATIENCE:,} turns")
