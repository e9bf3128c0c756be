"""The parts that a run's settings and objects determine, and the state that training changes."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rma2_jax.learning import ppo, regression
from rma2_jax.learning.normalizer import Normalizer
from rma2_jax.scene.model import Model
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
    student: ppo.State | None  # The teacher's actor and critic as phase 3 changes them, if it runs.

    def weights(self, tuned: bool = False) -> Weights:
        """The part that acts: with the teacher's actor, or if `tuned` with the student's."""
        policy = self.teacher.params["policy"]
        if tuned and self.student:
            policy = policy | self.student.params["policy"]
        return Weights(self.normalizers, policy, self.adapter.params)

    def acting_part(self) -> "Learned":
        """The same tree without the critics and the optimizers."""

        def policy(state: ppo.State) -> ppo.State:
            return ppo.State._make([{"policy": state.params["policy"]}, None, None])

        adapter, student = (
            self.adapter._replace(optimizer=()),
            self.student and policy(self.student),
        )
        return Learned(self.normalizers, policy(self.teacher), adapter, student)


class AdapterSample(NamedTuple):
    """What the adapter saw, and the z that it should have given."""

    history: Array
    image: Array | None
    z: Array


class Experiment:
    """A rig, an agent, and the learners that train it."""

    def __init__(
        self,
        config: Config,
        models: Sequence[Model],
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
        rate = config.tuning_learning_rate
        self.tuning_ppo = dataclasses.replace(
            self.ppo, learning_rate=(rate, rate / 10), clip=(config.final_clip,) * 2
        )
        rate = config.adapter_learning_rate
        self.regression = regression.Regression(self._adapter_loss, (rate, rate / 20))

    def _adapter_loss(self, params: regression.Tree, sample: AdapterSample) -> Array:
        history, image, z = jax.tree.map(lambda x: x.astype(jnp.float32), sample)
        return jnp.mean((self.agent.estimate(params, history, image) - z) ** 2)

    def open_env(self, num_envs: int, latent: str, solver: str) -> Env:
        """Starts workers, which render depth only if acting on `latent` needs it."""
        depth = self.agent.method.sees_depth(latent)
        # Both lanes share one compiled tick, so they must be of one size.
        lanes = 2 if num_envs >= _SPLIT_FROM and num_envs % 2 == 0 else 1
        return self.rig.open(lanes, num_envs // lanes, self._num_workers, depth, solver)

    @functools.cached_property
    def example(self) -> Observation:
        """The shapes of a batch of one observation."""
        return jax.eval_shape(jax.vmap(self.rig.example), jax.random.key(0)[None])

    def init(self, seed: Array | int) -> Learned:
        """The state before any training."""
        example = jax.tree.map(jnp.zeros_like, self.example)
        weights, critic = self.agent.init(jax.random.key(seed, impl="rbg"), example)
        teacher = self.ppo.init({"policy": weights.policy, "critic": critic})
        student = self.student_of(teacher) if self.config.tunes else None
        return Learned(weights.normalizers, teacher, self.regression.init(weights.adapter), student)

    def student_of(self, teacher: ppo.State) -> ppo.State:
        """Phase 3's start: the teacher without its encoder, and with a fresh optimizer."""
        params = teacher.params | {"policy": {"actor": teacher.params["policy"]["actor"]}}
        return self.tuning_ppo.init(params)._replace(returns=teacher.returns)
