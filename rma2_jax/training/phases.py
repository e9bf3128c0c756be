"""RMA²'s phases. Each says how to collect a rollout, and how to learn from one."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from rma2_jax.goals.fixed import EpisodeSource, Stream
from rma2_jax.learning import ppo
from rma2_jax.learning.regression import Replay
from rma2_jax.tasks.base import Observation
from rma2_jax.training.agent import Decision, Weights
from rma2_jax.training.experiment import AdapterSample, Experiment, Learned
from rma2_jax.training.rollout import Plan, Rollout
from rma2_jax.training.sources import training_source

Metrics = dict[str, Any]

_ADAPTER_ROLLOUT = 3200  # samples, if that takes a sensible number of ticks
_ADAPTER_MINIBATCH = 256
_REPLAY_SAMPLES = 60_000
_SAMPLES_PER_CALL = 32_768  # Bounds the memory of an update, however many environments there are.


class Phase(Protocol):
    """What the training loop needs to know."""

    name: str
    steps: int
    ticks: int  # of each rollout
    plan: Plan
    source: EpisodeSource
    solvers: dict[int, str]  # Each is used until its step.
    tuned: bool  # The student acts, and not the teacher.

    def start(self, learned: Learned) -> Learned:
        """The state in which the phase begins."""

    def learn(
        self, learned: Learned, rollout: Rollout, rng: Generator, progress: float
    ) -> tuple[Learned, Metrics]:
        """One update, at `progress` from 0 to 1 through the phase."""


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


class TeacherPhase:
    """Phase 1: PPO trains the policy, the encoder and the dictionaries together."""

    name, tuned = "teacher", False

    def __init__(self, experiment: Experiment) -> None:
        config, self._ppo = experiment.config, experiment.ppo
        self.steps, self.ticks = config.steps, config.rollout_steps
        early = round(self.steps * (1 - config.final_share))
        self.solvers = {self.steps: config.final_solver} | {early: config.solver}
        self.plan = _ppo_plan(experiment, "true", (config.episode_steps,), self._keep)
        self.source = training_source(experiment, Stream.TEACHER)
        self._compiled_update = jax.jit(self._update)

    def start(self, learned: Learned) -> Learned:
        """Nothing needs preparing."""
        return learned

    @staticmethod
    def _keep(_: Weights, observation: Observation, decision: Decision) -> Any:
        return observation, decision.output, decision.log_prob

    def learn(
        self, learned: Learned, rollout: Rollout, rng: Generator, progress: float
    ) -> tuple[Learned, Metrics]:
        """One PPO update. The normalizers move only after it, so that its first ratio is 1."""
        seed = rng.integers(2**31)
        return self._compiled_update(learned, rollout._replace(outcomes=[]), seed, progress)

    def _update(
        self,
        learned: Learned,
        rollout: Rollout,
        seed: Array,
        progress: Array,
        auxiliary: ppo.Auxiliary | None = None,
    ) -> tuple[Learned, Metrics]:
        batch, observations = _batch(rollout, learned.weights().normalize), rollout.ticks.kept[0]
        teacher, metrics = self._ppo.update(
            learned.teacher, batch, jax.random.key(seed), progress, auxiliary
        )
        usable = jnp.ravel(~rollout.ticks.broken)
        normalizers = {
            group: normalizer.update(observations[group].reshape(len(usable), -1), usable)
            for group, normalizer in learned.normalizers.items()
        }
        metrics = {f"ppo/{name}": value for name, value in metrics.items()}
        return learned._replace(normalizers=normalizers, teacher=teacher), metrics


class AdapterPhase:
    """Phase 2: the adapter learns z on rollouts that the frozen policy drives from its estimate."""

    name, tuned = "adapter", False

    def __init__(self, experiment: Experiment) -> None:
        config, self._agent = experiment.config, experiment.agent
        self.steps = config.adapter_steps
        self.ticks = min(max(_ADAPTER_ROLLOUT // config.num_envs, 5), 25)
        self.solvers = {self.steps: config.last_solver}
        noise, horizons = config.adapter_noise, _mixed_horizons(experiment)
        self.plan = Plan("estimated", noise, horizons, 1, self._keep, rivalry=experiment.rivalry)
        self.source = training_source(experiment, Stream.ADAPTER)
        self._replay = Replay(_REPLAY_SAMPLES)
        uses = config.adapter_reuse * config.num_envs * self.ticks
        self._calls = math.ceil(uses / _SAMPLES_PER_CALL)
        self._minibatches = math.ceil(uses / self._calls / _ADAPTER_MINIBATCH)
        self._compiled_update = jax.jit(experiment.regression.update)

    def start(self, learned: Learned) -> Learned:
        """Nothing needs preparing."""
        return learned

    def _keep(self, weights: Weights, _: Observation, decision: Decision) -> Any:
        history, image = decision.history, self._agent.image(decision.inputs)
        z = self._agent.encode(weights.policy, decision.inputs)
        error = ((decision.inputs["z"] - z) ** 2).mean(-1)
        sample = AdapterSample(history, image, z)
        return jax.tree.map(lambda x: x.astype(jnp.float16), sample), error

    def learn(
        self, learned: Learned, rollout: Rollout, rng: Generator, progress: float
    ) -> tuple[Learned, Metrics]:
        """Adds the rollout to the recent samples, and takes gradient steps on those."""
        samples, errors = rollout.ticks.kept
        usable = rollout.ticks.own & ~rollout.ticks.broken
        if not usable.any():  # Alice has had every environment.
            return learned, {}
        self._replay.add(jax.tree.map(lambda column: column[usable], samples))
        adapter, losses = learned.adapter, []
        for _ in range(self._calls):
            minibatches = self._replay.sample(rng, (self._minibatches, _ADAPTER_MINIBATCH))
            adapter, loss = self._compiled_update(adapter, minibatches, progress)
            losses.append(loss)
        # The error is measured before the adapter has learned from these samples.
        metrics = {"adapter/error": errors[usable].mean(), "adapter/loss": np.mean(losses)}
        return learned._replace(adapter=adapter), metrics


class TuningPhase:
    """Phase 3 (A-RMA, arXiv 2205.15299): PPO goes on with the frozen adapter's estimate as z.

    It changes a copy of the actor, so the teacher and phase 2's policy can still be evaluated.
    """

    name, tuned = "tuning", True

    def __init__(self, experiment: Experiment) -> None:
        config, self._experiment = experiment.config, experiment
        self.steps, self.ticks = config.tuning_steps, config.rollout_steps
        self.solvers = {self.steps: config.last_solver}
        self.plan = _ppo_plan(experiment, "estimated", _mixed_horizons(experiment), self._keep)
        self.source = training_source(experiment, Stream.TUNING)
        self._compiled_update = jax.jit(self._update)

    def start(self, learned: Learned) -> Learned:
        """The student begins as the teacher."""
        return learned._replace(student=self._experiment.student_of(learned.teacher))

    @staticmethod
    def _keep(_: Weights, __: Observation, decision: Decision) -> Any:
        inputs = {group: values for group, values in decision.inputs.items() if group != "depth"}
        return inputs, decision.output, decision.log_prob

    def learn(
        self, learned: Learned, rollout: Rollout, rng: Generator, progress: float
    ) -> tuple[Learned, Metrics]:
        """One PPO update. The normalizers stay as the adapter knows them."""
        seed = rng.integers(2**31)
        student, metrics = self._compiled_update(
            learned.student, rollout._replace(outcomes=[]), seed, progress
        )
        return learned._replace(student=student), {f"ppo/{k}": v for k, v in metrics.items()}

    def _update(
        self, student: ppo.State, rollout: Rollout, seed: Array, progress: Array
    ) -> tuple[ppo.State, Metrics]:
        return self._experiment.tuning_ppo.update(
            student, _batch(rollout), jax.random.key(seed), progress
        )
