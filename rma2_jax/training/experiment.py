"""The parts that a run's settings and objects determine, and the state that training changes."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rma2_jax.learning import ppo, regression
from rma2_jax.learning.normalizer import Normalizer
from rma2_jax.scene.model import ObjectModel
from rma2_jax.tasks.base import Observation
from rma2_jax.training.agent import Agent, Weights
from rma2_jax.training.config import Config
from rma2_jax.training.rigs import Env, make_rig
from rma2_jax.training.vocabulary import Vocabulary

_SPLIT_FROM = 100  # With fewer environments, a second lane costs more in ticks than it hides.


class Learned(NamedTuple):
    """All the arrays that training changes."""

    normalizers: dict[str, Normalizer]
    teacher: ppo.State
    adapter: regression.State

    @property
    def weights(self) -> Weights:
        """The part that acts."""
        return Weights(self.normalizers, self.teacher.params["policy"], self.adapter.params)

    def acting_part(self) -> "Learned":
        """The same tree without the critic and the optimizers."""
        teacher = ppo.State._make([{"policy": self.teacher.params["policy"]}, None, None])
        return Learned(self.normalizers, teacher, self.adapter._replace(optimizer=()))


class AdapterSample(NamedTuple):
    """What the adapter saw, and the z that it should have given."""

    history: Array
    image: Array | None
    z: Array


class Experiment:
    """A rig, an agent, and the two learners that train it."""

    def __init__(
        self,
        config: Config,
        models: Sequence[ObjectModel],
        vocabulary: Vocabulary,
        num_workers: int,
    ) -> None:
        self.config, self.models, self._num_workers = config, models, num_workers
        self.rig = make_rig(config, models, vocabulary)
        self.agent = Agent(config, vocabulary, self.rig.action_size)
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

    def open_env(self, num_envs: int, latent: str) -> Env:
        """Starts workers, which render depth only if acting on `latent` needs it."""
        depth = latent in ("estimated", "shuffled") and "depth" in self.agent.method.adapter
        # Both lanes share one compiled tick, so they must be of one size.
        lanes = 2 if num_envs >= _SPLIT_FROM and num_envs % 2 == 0 else 1
        return self.rig.open(lanes, num_envs // lanes, self._num_workers, depth)

    @functools.cached_property
    def example(self) -> Observation:
        """The shapes of a batch of one observation."""
        return jax.eval_shape(jax.vmap(self.rig.example), jax.random.key(0)[None])

    def init(self, seed: Array | int) -> Learned:
        """The state before any training."""
        example = jax.tree.map(jnp.zeros_like, self.example)
        weights, critic = self.agent.init(jax.random.key(seed, impl="rbg"), example)
        teacher = self.ppo.init({"policy": weights.policy, "critic": critic})
        return Learned(weights.normalizers, teacher, self.regression.init(weights.adapter))
