"""Builds the parts that a run's settings and objects determine, each from its own group."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from rma2_jax.agents.agent import agent_for
from rma2_jax.agents.state import TrainState
from rma2_jax.agents.vocabulary import Vocabulary
from rma2_jax.assets.inventory import Model
from rma2_jax.goals.fixed import Stream
from rma2_jax.goals.hardware import hardware_ranges
from rma2_jax.goals.sources import training_source
from rma2_jax.learning import ppo, regression
from rma2_jax.robots.robot import Robot
from rma2_jax.self_play.opponents import Opponents
from rma2_jax.tasks import TASKS
from rma2_jax.training import phases
from rma2_jax.training.config import Config
from rma2_jax.training.data_parallel import DataParallel


class Experiment:
    """An env, an agent and its learner, from which each seed gets its state and its phases."""

    def __init__(self, config: Config, models: Sequence[Model], robot: Robot | None = None) -> None:
        self._config, vocabulary = config, Vocabulary.of(models)
        self.parallel = DataParallel(config.phases.num_envs)
        hardware = hardware_ranges() if config.goals.ranges == "real" else None
        self.env = config.env.build(models, vocabulary, config.task, "", hardware, robot)
        self.agent = agent = agent_for(config.agent, vocabulary, self.env, config.goals.ranges)
        if TASKS[config.env.task].is_own:
            self.env.check(agent.method.actor + agent.method.encoder)
        plays = config.goals.goals == "self_play"
        self.opponents = Opponents(config.self_play, self.env, agent) if plays else None
        networks, lagged = (agent.distribution, agent.value), bool(config.phases.policy_lag)
        recurrent = bool(config.agent.memory_size)
        self._ppo = ppo.Ppo(*networks, config.ppo, self.parallel.spread, lagged, recurrent)
        self._tunes = bool(config.phases.tuning_steps and agent.method.adapter)
        self.init = jax.jit(self._init)

    def _init(self, seed: Array | int) -> TrainState:
        """The state before any training."""
        example = jax.tree.map(jnp.zeros_like, self.env.example)
        key = jax.random.key(seed, impl="rbg")
        weights, critic = self.agent.init(key, example)
        teacher, key = ppo.State.create(weights.policy, critic), jax.random.fold_in(key, 1)
        return TrainState(
            weights.normalizers,
            teacher,
            regression.State.create(weights.adapter),
            phases.student_of(teacher) if self._tunes else None,
            self.opponents and self.opponents.init(key, example, weights.policy),
        )

    def phases(self, seed: int) -> list[phases.Phase]:
        """The method's phases, in order."""
        kinds: list[type[phases.Phase]] = [phases.TeacherPhase]
        kinds += [phases.AdapterPhase] * bool(self.agent.method.adapter)
        kinds += [phases.TuningPhase] * self._tunes
        config, adr, gather = self._config, self.agent.method.adr, self.parallel.gather_rows
        parts = config.phases, self.env, self._ppo, self.agent, self.opponents, self.parallel

        def build(kind: type[phases.Phase]) -> phases.Phase:
            first, own = (
                kind.stream == Stream.TEACHER,
                kind.stream + len(Stream) * self.parallel.host,
            )
            starts = training_source(config.goals, self.env, seed, own, first, adr, gather)
            return kind(*parts, starts, seed)

        return list(map(build, kinds))
