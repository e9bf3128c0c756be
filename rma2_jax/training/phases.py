"""RMA²'s phases, each for one seed. They say how to collect a rollout, and how to learn from it."""

import abc
import dataclasses
import functools
import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpy.random import Generator

from rma2_jax.agents.agent import Agent, Decision, Weights
from rma2_jax.agents.state import Metrics, TrainState, UpdateJob
from rma2_jax.envs.advance import TimeStep
from rma2_jax.envs.env import Env
from rma2_jax.errors import InputError
from rma2_jax.goals.fixed import EpisodeSource, FixedGoals, Stream
from rma2_jax.learning import ppo, regression
from rma2_jax.rollout.actor import RolloutConfig
from rma2_jax.rollout.collector import Rollout
from rma2_jax.self_play.game import SelfPlay
from rma2_jax.self_play.learner import SelfPlayLearner
from rma2_jax.self_play.opponents import Opponents
from rma2_jax.settings import RATES, SHARES, STEPS, Settings, setting
from rma2_jax.sim.protocol import SOLVERS
from rma2_jax.training.data_parallel import DataParallel

_SOME_STEPS = (1, STEPS[1])
_MAX_ROLLOUT = 1_000_000
_ADAPTER_ROLLOUT = 3200  # samples, if that takes a sensible number of steps
_ADAPTER_MINIBATCH = 256
_REPLAY_SAMPLES = 60_000
_SAMPLES_PER_CALL = 32_768  # Bounds the memory of an update, however many environments there are.


class PhaseConfig(Settings):
    """The phases, and their rollouts."""

    steps: int = setting(3_000_000, "Environment steps of phase 1.", _SOME_STEPS)
    adapter_steps: int = setting(300_000, "Environment steps of phase 2.", _SOME_STEPS)
    tuning_steps: int = setting(0, "Environment steps of phase 3, which is optional.", STEPS)
    checkpoint_steps: int = setting(250_000, "Steps between checkpoints.", _SOME_STEPS)
    num_envs: int = setting(256, "Environments stepped together.", (1, 4096))
    rollout_steps: int = setting(16, "Steps per environment between updates.", (1, 10_000))
    policy_lag: int = setting(0, "1 simulates the next rollout during each update.", (0, 1))
    episode_steps: int = setting(50, "Length of a phase 1 episode.", (1, 1000))
    episode_successes: int = setting(3, "Successful steps that end one early.", (1, 1001))
    solver: str = setting("fast", "The solver that training starts on.", of=SOLVERS)
    final_solver: str = setting("close", "The one that it ends on, with --final_share.", of=SOLVERS)
    final_share: float = setting(0.0, "The share of phase 1 on it. Later phases follow.", SHARES)
    adapter_learning_rate: float = setting(1e-3, "Phase 2's first rate; it ends at 1/20.", RATES)
    adapter_reuse: int = setting(5, "Times that phase 2 learns from each sample.", (1, 100))
    adapter_noise: float = setting(0.5, "Multiplies the action noise in phase 2.", (0, 10))
    tuning_learning_rate: float = setting(2e-4, "Phase 3's first rate; it ends at 1/10.", RATES)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_envs * self.rollout_steps > _MAX_ROLLOUT:
            raise InputError(f"--num_envs times --rollout_steps may be at most {_MAX_ROLLOUT:,}")

    @property
    def last_solver(self) -> str:
        """The solver on which phase 1 ends, and the later phases run."""
        return self.final_solver if self.final_share else self.solver


@dataclasses.dataclass(eq=False)
class Phase(abc.ABC):
    """What the training loop needs to know. A subclass sets the last three fields."""

    name: ClassVar[str]
    stream: ClassVar[Stream]
    tuned: ClassVar[bool] = False  # The student acts, and not the teacher.

    config: PhaseConfig
    env: Env
    ppo: ppo.Ppo
    agent: Agent
    opponents: Opponents | None
    parallel: DataParallel
    starts: FixedGoals
    seed: int
    steps: int = dataclasses.field(init=False)
    length: int = dataclasses.field(init=False)  # of a rollout, for each environment
    rollout: RolloutConfig = dataclasses.field(init=False)

    @abc.abstractmethod
    def __post_init__(self) -> None: ...

    @functools.cached_property
    def source(self) -> EpisodeSource:
        """Alice, if she plays, sets every phase's goals. Past players join only the first."""
        if not self.opponents:
            return self.starts
        past = self.opponents.config.past_opponents * (self.stream == Stream.TEACHER)
        rules = self.opponents.config.replace(past_opponents=past)
        return SelfPlay(self.opponents.task, self.starts, rules)

    @property
    def solvers(self) -> dict[int, str]:
        """Each is used until its step."""
        return {self.steps: self.config.last_solver}

    def start(self, state: TrainState) -> TrainState:
        """The state in which the phase begins."""
        return state

    def reset(self) -> None:  # noqa: B027
        """Drops whatever a checkpoint does not keep."""

    def jobs(self, rollout: Rollout, rng: Generator) -> tuple[list[UpdateJob], Metrics]:
        """What there is to learn after a rollout: by default, one update on it."""
        return [UpdateJob(self.update, 1, rollout.for_learning)], {}

    @abc.abstractmethod
    def update(
        self, state: TrainState, batch: Any, seed: Array, progress: Array
    ) -> tuple[TrainState, Metrics]:
        """A pure function."""

    @property
    def _mixed_horizons(self) -> tuple[int, ...]:
        """Some episodes are as long as a test's. Were all, hopeless ones would swamp the data."""
        return (self.env.horizon, *[self.config.episode_steps] * 3)

    def _for_ppo(self, steps: int, latent: str, horizons: tuple[int, ...], keep: Any) -> None:
        """Turns of self-play fall out of step by themselves, and must not be cut short."""
        self.steps, self.length, others = steps, self.config.rollout_steps, self.opponents
        limits = horizons, self.config.episode_successes
        self.rollout = RolloutConfig(latent, 1.0, *limits, keep, not others, True, others)


class TeacherPhase(Phase):
    """Phase 1: PPO trains the policy, the encoder and the dictionaries together."""

    name, stream = "teacher", Stream.TEACHER

    def __post_init__(self) -> None:
        self._for_ppo(self.config.steps, "true", (self.config.episode_steps,), self._keep)
        if self.opponents and isinstance(self.source, SelfPlay):
            sizes = self.config.num_envs * self.length, self.parallel.share
            both = SelfPlayLearner(self.opponents, self.source, self.ppo, self.update, *sizes)
            self.jobs = both.jobs  # type: ignore[method-assign]

    @property
    def solvers(self) -> dict[int, str]:
        """It changes to the final solver for its last share."""
        change = round(self.steps * (1 - self.config.final_share))
        return super().solvers | {change: self.config.solver}

    @staticmethod
    def _keep(_: Weights, step: TimeStep, decision: Decision, __: Array) -> Any:
        return step.observation, decision.output, decision.log_prob

    def update(
        self, state: TrainState, batch: Rollout, seed: Array, progress: Array, auxiliary: Any = None
    ) -> tuple[TrainState, Metrics]:
        """The normalizers move only after PPO, so that its first ratio is 1."""
        samples, key = batch.as_batch(state.weights().normalize), jax.random.key(seed)
        teacher, metrics = self.ppo.update(state.teacher, samples, key, progress, auxiliary)
        usable, observations = jnp.ravel(~batch.transitions.broken), batch.transitions.kept[0]
        normalizers = {
            group: normalizer.update(observations[group].reshape(len(usable), -1), usable)
            for group, normalizer in state.normalizers.items()
        }
        metrics = {f"ppo/{name}": value for name, value in metrics.items()}
        return state._replace(normalizers=normalizers, teacher=teacher), metrics


class AdapterSample(NamedTuple):
    """What the adapter saw, and the z that it should have given."""

    history: Array
    image: Array | None
    z: Array


class AdapterPhase(Phase):
    """Phase 2: the adapter learns z on rollouts that the frozen policy drives from its estimate."""

    name, stream = "adapter", Stream.ADAPTER

    def __post_init__(self) -> None:
        config, self.steps = self.config, self.config.adapter_steps
        self.length = min(max(_ADAPTER_ROLLOUT // config.num_envs, 5), 25)
        acting = "estimated", config.adapter_noise, self._mixed_horizons
        self.rollout = RolloutConfig(*acting, 1, self._keep, opponents=self.opponents)
        uses = config.adapter_reuse * config.num_envs * self.length
        self._calls = math.ceil(uses / _SAMPLES_PER_CALL)
        minibatches = math.ceil(uses / self._calls / _ADAPTER_MINIBATCH)
        self._shape = minibatches, self.parallel.share(_ADAPTER_MINIBATCH)
        self._replay = regression.Replay(_REPLAY_SAMPLES)

    def reset(self) -> None:
        """The recent samples are too many to store."""
        self._replay.clear()

    def _keep(self, weights: Weights, _: TimeStep, decision: Decision, __: Array) -> Any:
        z = self.agent.encode(weights.policy, decision.inputs)
        error = ((decision.inputs["z"] - z) ** 2).mean(-1)
        sample = AdapterSample(decision.history, self.agent.image(decision.inputs), z)
        return jax.tree.map(lambda x: x.astype(jnp.float16), sample), error

    def jobs(self, rollout: Rollout, rng: Generator) -> tuple[list[UpdateJob], Metrics]:
        """Adds the rollout to the recent samples, and draws minibatches from those."""
        samples, errors = rollout.transitions.kept
        usable = rollout.transitions.own & ~rollout.transitions.broken
        self._replay.add(jax.tree.map(lambda column: column[usable], samples))
        times = self._calls * usable.any()  # Alice may have had every environment.
        job = UpdateJob(self.update, times, lambda: self._replay.sample(rng, self._shape))
        # The error is measured before the adapter has learned from these samples.
        return [job], {"adapter/error": errors[usable].mean()} if times else {}

    def update(
        self, state: TrainState, batch: AdapterSample, seed: Array, progress: Array
    ) -> tuple[TrainState, Metrics]:
        """One step on the squared error for each minibatch."""

        def loss(params: Any, sample: AdapterSample) -> Array:
            history, image, z = jax.tree.map(lambda x: x.astype(jnp.float32), sample)
            return jnp.mean((self.agent.estimate(params, history, image) - z) ** 2)

        assert state.adapter
        first = self.config.adapter_learning_rate
        rate = first + progress * (first / 20 - first)
        adapter, mean = regression.update(loss, state.adapter, batch, rate)
        return state._replace(adapter=adapter), {"adapter/loss": mean}


def student_of(teacher: ppo.State) -> ppo.State:
    """Phase 3's start: the teacher without its encoder, and with a fresh optimizer."""
    actor = {"actor": teacher.params["policy"]["actor"]}
    return ppo.State.create(actor, teacher.params["critic"])._replace(returns=teacher.returns)


class TuningPhase(Phase):
    """Phase 3 (A-RMA, arXiv 2205.15299): PPO goes on with the frozen adapter's estimate as z.

    It changes a copy of the actor, so the teacher and phase 2's policy can still be evaluated.
    """

    name, stream, tuned = "tuning", Stream.TUNING, True

    def __post_init__(self) -> None:
        config, usual = self.config, self.ppo.config
        self._for_ppo(config.tuning_steps, "estimated", self._mixed_horizons, self._keep)
        rate = config.tuning_learning_rate
        own = {"learning_rate": rate, "final_learning_rate": rate / 10, "clip": usual.final_clip}
        self.ppo = dataclasses.replace(self.ppo, config=usual.replace(**own))

    def start(self, state: TrainState) -> TrainState:
        """The student begins as the teacher."""
        return state._replace(student=student_of(state.teacher))

    @staticmethod
    def _keep(_: Weights, __: TimeStep, decision: Decision, ___: Array) -> Any:
        inputs = {group: x for group, x in decision.inputs.items() if group != "depth"}
        return inputs, decision.output, decision.log_prob

    def update(
        self, state: TrainState, batch: Rollout, seed: Array, progress: Array
    ) -> tuple[TrainState, Metrics]:
        """The normalizers stay as the adapter knows them."""
        assert state.student
        key = jax.random.key(seed)
        student, metrics = self.ppo.update(state.student, batch.as_batch(), key, progress)
        return state._replace(student=student), {f"ppo/{k}": v for k, v in metrics.items()}
