"""Wires a method's networks to the observation groups. Arrays have a leading batch axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rma2_jax.learning import networks
from rma2_jax.learning.losses import Gaussian
from rma2_jax.learning.normalizer import Normalizer
from rma2_jax.tasks.base import Observation
from rma2_jax.training.config import Config
from rma2_jax.training.methods import METHODS
from rma2_jax.training.vocabulary import Vocabulary

Tree = Any
_NOT_VECTORS = ("identity", "depth")


class Weights(NamedTuple):
    """Everything that acting needs."""

    normalizers: dict[str, Normalizer]
    policy: Tree  # `actor`, and `encoder` if the method has one
    adapter: Tree

    def normalize(self, observation: Observation) -> Observation:
        """The networks' inputs. Identity and depth pass unchanged."""
        return observation | {g: n.normalize(observation[g]) for g, n in self.normalizers.items()}


class Decision(NamedTuple):
    """One step of acting."""

    inputs: Observation  # normalized, and with the `z` that was acted on
    history: Array  # [B, H, features], ending with this step
    output: Array  # the policy's own draw
    log_prob: Array


def _vectors(inputs: Observation, groups: Sequence[str]) -> list[str]:
    """Those of `groups` that are vectors, and that this task has."""
    return [group for group in groups if group in inputs and group not in _NOT_VECTORS]


def _join(inputs: Observation, groups: Sequence[str], *extra: Array) -> Array:
    return jnp.concatenate([*(inputs[g] for g in _vectors(inputs, groups)), *extra], -1)


def _image(inputs: Observation, groups: Sequence[str]) -> Array | None:
    return inputs["depth"] if "depth" in groups else None


class Agent:
    """The networks of one run, as pure functions of their parameters."""

    def __init__(self, config: Config, vocabulary: Vocabulary, action_size: int) -> None:
        self.method, self.vocabulary = METHODS[config.method], vocabulary
        self._history_length, self._action_size = config.adapter_history, action_size
        self._actor = networks.Actor(
            config.hidden, action_size, config.initial_std, config.min_std, config.activation
        )
        self._critic = networks.Mlp(config.hidden, 1, 0.1, config.activation)
        self._encoder = networks.Encoder(
            config.encoder_hidden,
            config.latent_size,
            len(vocabulary.categories),
            len(vocabulary.instances),
            config.embedding_size,
        )
        self._adapter = networks.Adapter(config.adapter_hidden, config.latent_size)

    def init(self, key: Array, example: Observation) -> tuple[Weights, Tree]:
        """Fresh weights, and the critic's parameters, for observations shaped like `example`."""
        method, keys = self.method, jax.random.split(key, 4)
        policy: Tree = {}
        adapter: Tree = {}
        if method.encoder:
            policy["encoder"] = self._encoder.init(keys[0], *self._encoder_inputs(example))
        features = _join(example, method.actor, self.encode(policy, example))
        policy["actor"] = self._actor.init(keys[1], features, _image(example, method.actor))
        if method.adapter:
            history = self.empty_history(example)
            adapter = self._adapter.init(keys[2], history, self.image(example))
        normalizers = {
            g: Normalizer.create(example[g].shape[1:]) for g in _vectors(example, method.critic)
        }
        critic = self._critic.init(keys[3], _join(example, method.critic))
        return Weights(normalizers, policy, adapter), critic

    def _encoder_inputs(self, inputs: Observation) -> tuple[Array, Array | None]:
        groups = self.method.encoder
        return _join(inputs, groups), inputs["identity"] if "identity" in groups else None

    def encode(self, policy: Tree, inputs: Observation) -> Array:
        """The true z, which has no width for a method with no encoder."""
        if not self.method.encoder:
            return inputs["agent"][..., :0]
        return jnp.asarray(self._encoder.apply(policy["encoder"], *self._encoder_inputs(inputs)))

    def estimate(self, adapter: Tree, history: Array, image: Array | None) -> Array:
        """The adapter's estimate of z."""
        return jnp.asarray(self._adapter.apply(adapter, history, image))

    def distribution(self, policy: Tree, inputs: Observation) -> Gaussian:
        """The policy, given the group `z` or else the true one."""
        z = inputs["z"] if "z" in inputs else self.encode(policy, inputs)
        seen = _join(inputs, self.method.actor, z), _image(inputs, self.method.actor)
        return Gaussian(*self._actor.apply(policy["actor"], *seen))

    def value(self, critic: Tree, inputs: Observation) -> Array:
        """The critic's standardized value."""
        return jnp.asarray(self._critic.apply(critic, _join(inputs, self.method.critic)))[..., 0]

    def image(self, inputs: Observation) -> Array | None:
        """The depth group, if the adapter may see it."""
        return _image(inputs, self.method.adapter)

    def empty_history(self, example: Observation) -> Array:
        """The history before an episode's first step."""
        batch = len(example["agent"])
        row = _join(example, self.method.adapter, jnp.zeros((batch, self._action_size)))
        return jnp.zeros((batch, self._history_length, row.shape[-1]))

    def act(
        self,
        weights: Weights,
        observation: Observation,
        history: Array,
        last_action: Array,
        key: Array,
        latent: str,
        temperature: float,
    ) -> Decision:
        """Acts on the z that `latent` names, with the action noise multiplied by `temperature`."""
        inputs = weights.normalize(observation)
        row = _join(inputs, self.method.adapter, 3 * last_action)
        history = jnp.concatenate([history[:, 1:], row[:, None]], 1)

        def estimated() -> Array:
            return self.estimate(weights.adapter, history, self.image(inputs))

        z = {
            "estimated": estimated,
            "true": lambda: self.encode(weights.policy, inputs),
            "zero": lambda: jnp.zeros_like(self.encode(weights.policy, inputs)),
            "shuffled": lambda: jnp.roll(estimated(), 1, axis=0),
        }[latent]()
        inputs["z"] = z
        distribution = self.distribution(weights.policy, inputs)
        output = distribution.sample(key, temperature)
        return Decision(inputs, history, output, distribution.log_prob(output))
