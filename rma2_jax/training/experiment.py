"""The parts that a run's settings and objects determine, and the state that training changes."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rma2_jax.goals import fixed
from rma2_jax.goals.ranges import RANGES, draw_physics
from rma2_jax.learning import ppo, regression
from rma2_jax.learning.normalizer import Normalizer
from rma2_jax.scene.episode import state_width
from rma2_jax.scene.model import ObjectModel
from rma2_jax.scene.panda import CAMERA_PIXELS
from rma2_jax.sim.protocol import SOLVERS, Setup
from rma2_jax.sim.vector_env import Reading, VectorEnv
from rma2_jax.tasks import TASKS
from rma2_jax.tasks.base import Assistance, Observation
from rma2_jax.training import rollout
from rma2_jax.training.agent import Agent, Vocabulary, Weights
from rma2_jax.training.config import Config


class Learned(NamedTuple):
    """All the arrays that training changes."""

    normalizers: dict[str, Normalizer]
    teacher: ppo.State
    adapter: regression.State

    @property
    def weights(self) -> Weights:
        """The part that acts."""
        return Weights(self.normalizers, self.teacher.params["policy"], self.adapter.params)


class AdapterSample(NamedTuple):
    """What the adapter saw, and the z that it should have given."""

    history: Array
    image: Array | None
    z: Array


class Experiment:
    """A task on an object set, an agent, and the two learners that train it."""

    def __init__(
        self,
        config: Config,
        models: Sequence[ObjectModel],
        vocabulary: Vocabulary,
        num_workers: int,
    ) -> None:
        self.config, self._num_workers = config, num_workers
        self.task = TASKS[config.task](models, config.reward)
        self.agent = Agent(config, vocabulary)
        self.sampler = fixed.make_sampler(self.task)
        self.ppo = ppo.Ppo(
            self.agent.distribution,
            self.agent.value,
            learning_rate=(config.learning_rate, config.final_learning_rate),
            clip=(config.clip, config.final_clip),
            discount=config.discount,
            gae_lambda=config.gae_lambda,
            epochs=config.epochs,
            minibatch_size=config.minibatch_size,
            entropy_weight=config.entropy_weight,
            max_kl=config.max_kl,
        )
        rate = config.adapter_learning_rate
        self.regression = regression.Regression(self._adapter_loss, (rate, rate / 20))

    def _adapter_loss(self, params: regression.Tree, sample: AdapterSample) -> Array:
        history, image, z = jax.tree.map(lambda x: x.astype(jnp.float32), sample)
        return jnp.mean((self.agent.estimate(params, history, image) - z) ** 2)

    def open_env(self, num_envs: int, solver: str, latent: str) -> VectorEnv:
        """Starts workers, which render depth only if acting on `latent` needs it."""
        depth = latent in ("estimated", "shuffled") and "depth" in self.agent.method.adapter
        paths = [str(model.path) for model in self.task.models]
        return VectorEnv(Setup(num_envs, paths, SOLVERS[solver], depth), self._num_workers)

    @functools.cached_property
    def example(self) -> Observation:
        """The shapes of a batch of one observation."""

        def observe(key: Array) -> Observation:
            physics = draw_physics(key, jnp.array(RANGES["train"]))
            episode = self.task.sample(key, jnp.zeros((), int), physics, Assistance())
            state = jnp.zeros(state_width(len(episode.bodies.model)))
            reading = Reading(state, jnp.zeros((CAMERA_PIXELS, CAMERA_PIXELS)))
            identities = self.agent.vocabulary.identities(self.task.models)
            return rollout.observe(self.task, identities, episode, reading)

        return jax.eval_shape(jax.vmap(observe), jax.random.key(0)[None])

    def init(self, seed: Array | int) -> Learned:
        """The state before any training."""
        example = jax.tree.map(jnp.zeros_like, self.example)
        weights, critic = self.agent.init(jax.random.key(seed, impl="rbg"), example)
        teacher = self.ppo.init({"policy": weights.policy, "critic": critic})
        return Learned(weights.normalizers, teacher, self.regression.init(weights.adapter))
