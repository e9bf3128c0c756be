"""The parts that a run's settings and objects determine, and the state that training changes."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rma2_jax.errors import InputError
from rma2_jax.learning import ppo, regression
from rma2_jax.learning.normalizer import Normalizer
from rma2_jax.scene.model import Model
from rma2_jax.tasks.base import Observation, Playable
from rma2_jax.training.agent import Agent, Weights
from rma2_jax.training.config import Config
from rma2_jax.training.rigs import Env, SapienRig, make_rig
from rma2_jax.training.rivals import Rivalry, Rivals
from rma2_jax.training.team import Team
from rma2_jax.training.vocabulary import Vocabulary

_SPLIT_FROM = 100  # With fewer environments, a second lane costs more in ticks than it hides.

_drawn = jax.jit(Rivals.policies)


class Learned(NamedTuple):
    """All the arrays that training changes."""

    normalizers: dict[str, Normalizer]
    teacher: ppo.State
    adapter: regression.State
    student: ppo.State | None  # The teacher's actor and critic as phase 3 changes them, if it runs.
    rivals: Rivals | None = None  # under self-play

    def weights(self, tuned: bool = False) -> Weights:
        """The part that acts: with the teacher's actor, or if `tuned` with the student's."""
        policy = self.teacher.params["policy"]
        if tuned and self.student:
            policy = policy | self.student.params["policy"]
        return Weights(self.normalizers, policy, self.adapter.params)

    def for_training(self, tuned: bool) -> Weights:
        """`weights`, and the policies of any rivals."""
        return self.weights(tuned)._replace(rivals=self.rivals and _drawn(self.rivals))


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
        holdout: str = "",
    ) -> None:
        self.config, self.models, self.num_workers = config, models, num_workers
        self.team = Team(config.num_envs)
        self.rig = make_rig(config, models, vocabulary, holdout)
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
            spread=self.team.spread,
        )
        rate = config.tuning_learning_rate
        self.tuning_ppo = dataclasses.replace(
            self.ppo, learning_rate=(rate, rate / 10), clip=(config.final_clip,) * 2
        )
        rate = config.adapter_learning_rate
        self.regression = regression.Regression(self._adapter_loss, (rate, rate / 20))
        self.rivalry = None
        if config.goals == "self_play":
            if not (isinstance(self.rig, SapienRig) and isinstance(self.rig.task, Playable)):
                raise InputError("--goals=self_play needs --task=pick or --task=rearrange")
            self.rivalry = Rivalry(config, self.rig.task, self.agent, self.ppo)

    def _adapter_loss(self, params: regression.Tree, sample: AdapterSample) -> Array:
        history, image, z = jax.tree.map(lambda x: x.astype(jnp.float32), sample)
        return jnp.mean((self.agent.estimate(params, history, image) - z) ** 2)

    def open_env(self, num_envs: int, latent: str, solver: str, seeds: int = 1) -> Env:
        """Starts workers for so many environments a seed. They render only if `latent` needs it."""
        depth = self.agent.method.sees_depth(latent)
        # Both lanes share one compiled tick, so they must be of one size.
        lanes = 2 if num_envs >= _SPLIT_FROM and num_envs % 2 == 0 else 1
        return self.rig.open(seeds * lanes, num_envs // lanes, self.num_workers, depth, solver)

    @functools.cached_property
    def example(self) -> Observation:
        """The shapes of a batch of one observation."""
        return jax.eval_shape(jax.vmap(self.rig.example), jax.random.key(0)[None])

    def init(self, seed: Array | int) -> Learned:
        """The state before any training."""
        example = jax.tree.map(jnp.zeros_like, self.example)
        key = jax.random.key(seed, impl="rbg")
        weights, critic = self.agent.init(key, example)
        teacher = self.ppo.init({"policy": weights.policy, "critic": critic})
        student = self.student_of(teacher) if self.config.tunes else None
        adapter, key = self.regression.init(weights.adapter), jax.random.fold_in(key, 1)
        rivals = self.rivalry.init(key, example, weights.policy) if self.rivalry else None
        return Learned(weights.normalizers, teacher, adapter, student, rivals)

    def student_of(self, teacher: ppo.State) -> ppo.State:
        """Phase 3's start: the teacher without its encoder, and with a fresh optimizer."""
        params = teacher.params | {"policy": {"actor": teacher.params["policy"]["actor"]}}
        return self.tuning_ppo.init(params)._replace(returns=teacher.returns)
