"""RMA²'s phases, each for one seed. They say how to collect a rollout, and how to learn from it."""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpy.random import Generator

from rma2_jax.goals.fixed import Stream
from rma2_jax.learning import ppo
from rma2_jax.learning.regression import Replay
from rma2_jax.tasks.base import Observation
from rma2_jax.training.agent import Weights
from rma2_jax.training.experiment import AdapterSample, Experiment, Learned
from rma2_jax.training.rollout import Rollout
from rma2_jax.training.sources import training_source
from rma2_jax.training.team import Update
from rma2_jax.training.ticks import Plan, Sight

Metrics = dict[str, Any]

_ADAPTER_ROLLOUT = 3200  # samples, if that takes a sensible number of ticks
_ADAPTER_MINIBATCH = 256
_REPLAY_SAMPLES = 60_000
_SAMPLES_PER_CALL = 32_768  # Bounds the memory of an update, however many environments there are.


class Lesson(NamedTuple):
    """An update, and the batches that there are for it."""

    update: Update
    times: int  # Seeds and hosts learn in step, as often as the one with the fewest can.
    batch: Callable[[], Any]  # takes the next


class Phase(abc.ABC):
    """What the training loop needs to know."""

    name: str
    stream: Stream
    tuned = False  # The student acts, and not the teacher.
    plan: Plan

    def __init__(self, experiment: Experiment, seed: int, steps: int) -> None:
        self._experiment, self._config = experiment, experiment.config
        self.seed, self.steps, self.ticks = seed, steps, self._config.rollout_steps
        self.solvers = {steps: self._config.last_solver}  # Each is used until its step.
        self.source = training_source(experiment, seed, self.stream)

    def start(self, learned: Learned) -> Learned:
        """The state in which the phase begins."""
        return learned

    def forget(self) -> None:  # noqa: B027
        """Drops whatever a checkpoint does not keep."""

    @abc.abstractmethod
    def lessons(self, rollout: Rollout, rng: Generator) -> tuple[list[Lesson], Metrics]:
        """What there is to learn after a rollout."""


def _mixed_horizons(experiment: Experiment) -> tuple[int, ...]:
    """Some episodes are as long as a test's. Were all, the hopeless ones would swamp the data."""
    return (experiment.rig.horizon, *[experiment.config.episode_steps] * 3)


def _batch(rollout: Rollout, prepare: Callable[[Observation], Observation] = dict) -> ppo.Batch:
    """PPO's view of a rollout that kept observations, outputs and their log probabilities."""
    both = jax.tree.map(lambda *rows: jnp.concatenate(rows), rollout.ticks, rollout.ahead)
    observations, outputs, log_probs = both.kept
    return ppo.Batch(
        inputs=prepare(observations),
        actions=outputs[:-1],
        log_probs=log_probs[:-1],
        rewards=jnp.stack(list(both.rewards.values())).sum(0)[1:],
        valid=both.own[:-1] & ~rollout.last & ~both.broken[1:],
        final=both.final[1:],
    )


def _ppo_plan(
    experiment: Experiment, latent: str, horizons: tuple[int, ...], keep: Callable[..., Any]
) -> Plan:
    """Turns of self-play fall out of step by themselves, and must not be cut short."""
    rivalry, successes = experiment.rivalry, experiment.config.episode_successes
    return Plan(latent, 1.0, horizons, successes, keep, not rivalry, True, rivalry)


class TeacherPhase(Phase):
    """Phase 1: PPO trains the policy, the encoder and the dictionaries together."""

    name, stream = "teacher", Stream.TEACHER

    def __init__(self, experiment: Experiment, seed: int) -> None:
        config = experiment.config
        super().__init__(experiment, seed, config.steps)
        self.solvers |= {round(self.steps * (1 - config.final_share)): config.solver}
        self.plan = _ppo_plan(experiment, "true", (config.episode_steps,), self._keep)

    @staticmethod
    def _keep(_: Weights, sight: Sight) -> Any:
        return sight.observation, sight.decision.output, sight.decision.log_prob

    def lessons(self, rollout: Rollout, rng: Generator) -> tuple[list[Lesson], Metrics]:
        """One PPO update. The normalizers move only after it, so that its first ratio is 1."""
        return [Lesson(self._update, 1, rollout.for_learning)], {}

    def _update(
        self,
        learned: Learned,
        rollout: Rollout,
        seed: Array,
        progress: Array,
        auxiliary: ppo.Auxiliary | None = None,
    ) -> tuple[Learned, Metrics]:
        batch, observations = _batch(rollout, learned.weights().normalize), rollout.ticks.kept[0]
        teacher, metrics = self._experiment.ppo.update(
            learned.teacher, batch, jax.random.key(seed), progress, auxiliary
        )
        usable = jnp.ravel(~rollout.ticks.broken)
        normalizers = {
            group: normalizer.update(observations[group].reshape(len(usable), -1), usable)
            for group, normalizer in learned.normalizers.items()
        }
        metrics = {f"ppo/{name}": value for name, value in metrics.items()}
        return learned._replace(normalizers=normalizers, teacher=teacher), metrics


class AdapterPhase(Phase):
    """Phase 2: the adapter learns z on rollouts that the frozen policy drives from its estimate."""

    name, stream = "adapter", Stream.ADAPTER

    def __init__(self, experiment: Experiment, seed: int) -> None:
        config = experiment.config
        super().__init__(experiment, seed, config.adapter_steps)
        self.ticks = min(max(_ADAPTER_ROLLOUT // config.num_envs, 5), 25)
        noise, horizons = config.adapter_noise, _mixed_horizons(experiment)
        self.plan = Plan("estimated", noise, horizons, 1, self._keep, rivalry=experiment.rivalry)
        uses = config.adapter_reuse * config.num_envs * self.ticks
        self._calls = math.ceil(uses / _SAMPLES_PER_CALL)
        minibatches = math.ceil(uses / self._calls / _ADAPTER_MINIBATCH)
        self._shape = minibatches, experiment.team.share(_ADAPTER_MINIBATCH)
        self._replay = Replay(_REPLAY_SAMPLES)

    def forget(self) -> None:
        """The recent samples are too many to store."""
        self._replay.clear()

    def _keep(self, weights: Weights, sight: Sight) -> Any:
        agent, decision = self._experiment.agent, sight.decision
        z = agent.encode(weights.policy, decision.inputs)
        error = ((decision.inputs["z"] - z) ** 2).mean(-1)
        sample = AdapterSample(decision.history, agent.image(decision.inputs), z)
        return jax.tree.map(lambda x: x.astype(jnp.float16), sample), error

    def lessons(self, rollout: Rollout, rng: Generator) -> tuple[list[Lesson], Metrics]:
        """Adds the rollout to the recent samples, and draws minibatches from those."""
        samples, errors = rollout.ticks.kept
        usable = rollout.ticks.own & ~rollout.ticks.broken
        self._replay.add(jax.tree.map(lambda column: column[usable], samples))
        times = self._calls * usable.any()  # Alice may have had every environment.
        lesson = Lesson(self._update, times, lambda: self._replay.sample(rng, self._shape))
        # The error is measured before the adapter has learned from these samples.
        return [lesson], {"adapter/error": errors[usable].mean()} if times else {}

    def _update(
        self, learned: Learned, minibatches: AdapterSample, _: Array, progress: Array
    ) -> tuple[Learned, Metrics]:
        adapter, loss = self._experiment.regression.update(learned.adapter, minibatches, progress)
        return learned._replace(adapter=adapter), {"adapter/loss": loss}


class TuningPhase(Phase):
    """Phase 3 (A-RMA, arXiv 2205.15299): PPO goes on with the frozen adapter's estimate as z.

    It changes a copy of the actor, so the teacher and phase 2's policy can still be evaluated.
    """

    name, stream, tuned = "tuning", Stream.TUNING, True

    def __init__(self, experiment: Experiment, seed: int) -> None:
        super().__init__(experiment, seed, experiment.config.tuning_steps)
        self.plan = _ppo_plan(experiment, "estimated", _mixed_horizons(experiment), self._keep)

    def start(self, learned: Learned) -> Learned:
        """The student begins as the teacher."""
        return learned._replace(student=self._experiment.student_of(learned.teacher))

    @staticmethod
    def _keep(_: Weights, sight: Sight) -> Any:
        inputs, __, output, log_prob = sight.decision
        return {group: x for group, x in inputs.items() if group != "depth"}, output, log_prob

    def lessons(self, rollout: Rollout, rng: Generator) -> tuple[list[Lesson], Metrics]:
        """One PPO update. The normalizers stay as the adapter knows them."""
        return [Lesson(self._update, 1, rollout.for_learning)], {}

    def _update(
        self, learned: Learned, rollout: Rollout, seed: Array, progress: Array
    ) -> tuple[Learned, Metrics]:
        assert learned.student
        student, metrics = self._experiment.tuning_ppo.update(
            learned.student, _batch(rollout), jax.random.key(seed), progress
        )
        return learned._replace(student=student), {f"ppo/{k}": v for k, v in metrics.items()}
