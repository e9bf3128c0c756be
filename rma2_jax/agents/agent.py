"""Wires a method's networks to the observation groups. Arrays have a leading batch axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.agents.methods import EXTRA, METHODS, Method
from rma2_jax.agents.vocabulary import Vocabulary
from rma2_jax.errors import InputError
from rma2_jax.learning import networks
from rma2_jax.learning.distributions import Distribution
from rma2_jax.learning.normalizer import Normalizer
from rma2_jax.settings import WIDTHS, Settings, setting
from rma2_jax.tasks.base import ITEM_GROUPS, Observation

Tree = Any
_NOT_VECTORS = ("identity", "depth")
_INFERRED_GAIN = 2.0  # In phase 2's loss, an error in an inferred group matters more than one in z.
# The settings that give a teacher's weights their meaning.
ARCHITECTURE = (
    *("hidden", "activation", "layer_norm", "object_hidden", "object_order"),
    *("memory_size", "action_bins", "encoder_hidden", "latent_size", "embedding_size"),
)


class AgentConfig(Settings):
    """The method and its networks."""

    method: str = setting("rma2", "The method.", of=METHODS)
    hidden: tuple[int, ...] = setting((256, 128, 128), "Layers of the actor and critic.", WIDTHS)
    activation: str = setting("relu", "Their activation.", of=networks.ACTIVATIONS)
    layer_norm: bool = setting(False, "Whether those layers are normalized.")
    object_hidden: tuple[int, ...] = setting((128, 128), "Layers for each object of a set.", WIDTHS)
    object_order: str = setting("rule", "What picks the object to move.", of=("rule", "learned"))
    memory_size: int = setting(0, "Width of a GRU in the actor and critic; 0 for none.", (0, 4096))
    action_bins: int = setting(0, "Levels of each discrete action; 0 for Gaussian ones.", (0, 101))
    encoder_hidden: tuple[int, ...] = setting((128,), "Layers of the encoder.", WIDTHS)
    latent_size: int = setting(24, "Width of z.", WIDTHS)
    embedding_size: int = setting(8, "Width of each identity dictionary.", WIDTHS)
    initial_std: float = setting(0.6, "Action noise at the start.", (0.01, 10))
    min_std: float = setting(0.2, "Floor under the action noise.", (0, 10))
    acting_noise: float = setting(0.0, "Multiplies the noise in the deployed policy.", (0, 10))
    adapter_history: int = setting(6, "Steps that the adapter looks back on.", (1, 200))
    adapter_hidden: tuple[int, ...] = setting((256, 128), "Layers of the adapter.", WIDTHS)
    adapter_feedback: bool = setting(False, "Whether its history holds its own past estimates.")
    adapter_init: bool = setting(False, "Whether the layers that fit start as those of --init's.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_std >= self.initial_std:
            raise InputError(f"--min_std must be below --initial_std={self.initial_std}")
        if self.action_bins == 1:
            raise InputError("--action_bins=1 leaves no choice: give 0, or 2 and more")


class Weights(NamedTuple):
    """Everything that acting needs."""

    normalizers: dict[str, Normalizer]
    policy: Tree  # `actor`, and `encoder` if the method has one
    adapter: Tree
    opponents: Tree = None  # their policies, under self-play
    critic: Tree = None  # In training, a recurrent one follows the episodes too.

    def normalize(self, observation: Observation) -> Observation:
        """The networks' inputs. Identity, depth and sets pass unchanged."""
        return observation | {
            g: n.normalize(observation[g]) for g, n in self.normalizers.items() if g in observation
        }


class Decision(NamedTuple):
    """One step of acting."""

    inputs: Observation  # normalized, and with the `z` that was acted on
    history: Array  # [B, H, features], ending with this step
    memory: Observation  # the recurrent states after it
    output: Array  # the policy's own draw
    log_prob: Array


def _vectors(inputs: Observation, groups: Sequence[str]) -> list[str]:
    """Those of `groups` that are vectors, and that this task has."""
    others = _NOT_VECTORS + ITEM_GROUPS * ("present" in inputs)
    return [group for group in groups if group in inputs and group not in others]


def _step(network: nn.Module, params: Tree, inputs: tuple[Any, ...], name: str) -> tuple[Any, Tree]:
    """The network's output, and any next recurrent state as the group `name`."""
    output, sown = network.apply(params, *inputs, mutable="intermediates")
    return output, {name: jax.tree.leaves(sown)[0]} if sown else {}


def _join(inputs: Observation, groups: Sequence[str], *more: Array) -> Array:
    usual = [inputs[group] for group in _vectors(inputs, groups) if group not in EXTRA]
    return jnp.concatenate([*usual, *more], -1)


def _extra(inputs: Observation, groups: Sequence[str]) -> Array | None:
    parts = [inputs[group] for group in groups if group in EXTRA]
    return jnp.concatenate(parts, -1) if parts else None


def _image(inputs: Observation, groups: Sequence[str]) -> Array | None:
    return inputs["depth"] if "depth" in groups else None


def agent_for(config: AgentConfig, vocabulary: Vocabulary, env: Any, ranges: str) -> Agent:
    """The networks of a run that is trained on those `ranges`."""
    method = METHODS[config.method]
    method = method.on_hardware() if ranges == "real" else method
    return Agent(config, vocabulary, env.action_size, method, env.example)


class Agent:
    """The networks of one run, as pure functions of their parameters."""

    def __init__(
        self,
        config: AgentConfig,
        vocabulary: Vocabulary,
        actions: int,
        method: Any = None,
        example: Observation | None = None,
    ) -> None:
        """`example` gives the widths of any groups that are inferred, or extra."""
        self.method: Method = method or METHODS[config.method]
        shapes = example or {}
        if lacking := set(self.method.infers) - set(_vectors(shapes, self.method.infers)):
            raise InputError(f"--method={config.method} needs the group {min(lacking)} as a vector")
        self._inferred = {group: shapes[group].shape[-1] for group in self.method.infers}
        width = config.latent_size + sum(self._inferred.values())
        self._fed_back = width * config.adapter_feedback * bool(self.method.adapter)
        self.config, self.vocabulary, self._action_size = config, vocabulary, actions
        self.follows_focus = config.object_order == "rule"
        layers = config.activation, config.object_hidden, config.layer_norm
        self._actor = networks.Actor(
            config.hidden, actions, config.initial_std, config.min_std, *layers, config.action_bins
        )
        self._critic = networks.Mlp(config.hidden, 1, 0.1, *layers)
        tables = len(vocabulary.categories), len(vocabulary.instances), config.embedding_size
        self._encoder = networks.Encoder(config.encoder_hidden, config.latent_size, *tables)
        extras = sum(shapes[group].shape[-1] for group in self.method.adapter if group in EXTRA)
        self._adapter = networks.Adapter(config.adapter_hidden, width, extras + self._fed_back)

    def init(self, key: Array, example: Observation) -> tuple[Weights, Tree]:
        """Fresh weights, and the critic's parameters, for observations shaped like `example`."""
        method, keys = self.method, jax.random.split(key, 4)
        example = example | self.blank_memory(1)
        policy: Tree = {}
        adapter: Tree = {}
        if method.encoder:
            policy["encoder"] = self._encoder.init(keys[0], *self._encoder_inputs(example))
        policy["actor"] = self._actor.init(keys[1], *self._actor_inputs(policy, example))
        if method.adapter:
            history = jnp.zeros((1, *self.history_shape(example)))
            adapter = self._adapter.init(keys[2], history, self.image(example))
        groups = _vectors(example, method.critic)
        normalizers = {group: Normalizer.create(example[group].shape[1:]) for group in groups}
        critic = self._critic.init(keys[3], *self._critic_inputs(example))
        return Weights(normalizers, policy, adapter), critic

    def blank_memory(self, *batch: int, critic: bool = True) -> Observation:
        """The groups that hold the recurrent states at an episode's start, if there are any.

        A sequence [B, T] may also have the group `first`, which marks where episodes begin.
        """
        names = ("memory", "critic_memory")[: bool(self.config.memory_size) * (1 + critic)]
        return {name: jnp.zeros((*batch, self.config.memory_size)) for name in names}

    def _memory(self, inputs: Observation, name: str) -> networks.Memory | None:
        if not self.config.memory_size:
            return None
        return networks.Memory(inputs[name], inputs.get("first"))

    def _items(self, inputs: Observation, groups: Sequence[str]) -> networks.Items | None:
        if "present" not in inputs:
            return None
        rows = jnp.concatenate([inputs[group] for group in groups if group in ITEM_GROUPS], -1)
        focus = inputs["focus"] if self.follows_focus else None
        return networks.Items(rows, inputs["present"], focus)

    def _encoder_inputs(self, inputs: Observation) -> tuple[Any, ...]:
        groups = self.method.encoder
        identity = inputs["identity"] if "identity" in groups else None
        return _join(inputs, groups), identity, _extra(inputs, groups)

    def _actor_inputs(self, policy: Tree, inputs: Observation) -> tuple[Any, ...]:
        z, groups = inputs["z"] if "z" in inputs else self.encode(policy, inputs), self.method.actor
        items, memory = self._items(inputs, groups), self._memory(inputs, "memory")
        for group, width in reversed(self._inferred.items()):
            z, inputs = z[..., :-width], inputs | {group: z[..., -width:] / _INFERRED_GAIN}
        image, extra = _image(inputs, groups), _extra(inputs, groups)
        return _join(inputs, groups, z), image, items, memory, extra

    def _critic_inputs(self, inputs: Observation) -> tuple[Any, ...]:
        groups, memory = self.method.critic, self._memory(inputs, "critic_memory")
        return _join(inputs, groups), self._items(inputs, groups), memory, _extra(inputs, groups)

    def encode(self, policy: Tree, inputs: Observation) -> Array:
        """The true z, followed by any inferred groups. With no encoder it has no width."""
        if not self.method.encoder:
            return inputs["agent"][..., :0]
        z = jnp.asarray(self._encoder.apply(policy["encoder"], *self._encoder_inputs(inputs)))
        return jnp.concatenate([z, *(_INFERRED_GAIN * inputs[g] for g in self._inferred)], -1)

    def estimate(self, adapter: Tree, history: Array, image: Array | None) -> Array:
        """The adapter's estimate of z. It is not shown this step's own, if the history has that."""
        if self._fed_back:
            shown = np.ones(history.shape[1:], np.float32)
            shown[-1, -self._fed_back :] = 0
            history = history * shown
        return jnp.asarray(self._adapter.apply(adapter, history, image))

    def step(self, policy: Tree, inputs: Observation) -> tuple[Distribution, Observation]:
        """The policy, given the group `z` or else the true one, and the actor's next memory."""
        return _step(self._actor, policy["actor"], self._actor_inputs(policy, inputs), "memory")

    def distribution(self, policy: Tree, inputs: Observation) -> Distribution:
        """The policy alone, for one step or along sequences."""
        return self.step(policy, inputs)[0]

    def value(self, critic: Tree, inputs: Observation) -> Array:
        """The critic's standardized value."""
        return jnp.asarray(self._critic.apply(critic, *self._critic_inputs(inputs)))[..., 0]

    def image(self, inputs: Observation) -> Array | None:
        """The depth group, if the adapter may see it."""
        return _image(inputs, self.method.adapter)

    def history_shape(self, example: Observation) -> tuple[int, int]:
        """The steps and the features of one environment's history, which starts as zeros."""
        widths = (example[group].shape[-1] for group in _vectors(example, self.method.adapter))
        return self.config.adapter_history, sum(widths) + self._action_size + self._fed_back

    def act(
        self, weights: Weights, observation: Observation, history: Array, action: Array, latent: str
    ) -> tuple[Observation, Array, Distribution, Observation]:
        """After `action`: the inputs, the history, the policy on `latent`'s z, and the memory."""
        inputs = weights.normalize(observation)
        groups = self.method.adapter
        seen = [_join(inputs, groups, 3 * action), *(inputs[g] for g in groups if g in EXTRA)]

        def extended(z: Array) -> Array:
            row = jnp.concatenate([*seen, z[:, : self._fed_back]], -1)
            return jnp.concatenate([history[:, 1:], row[:, None]], 1)

        if latent in ("estimated", "shuffled"):
            blank = jnp.zeros((len(action), self._fed_back))
            z = self.estimate(weights.adapter, extended(blank), self.image(inputs))
            inputs["z"] = jnp.roll(z, 1, axis=0) if latent == "shuffled" else z
        else:
            z = self.encode(weights.policy, inputs)
            inputs["z"] = jnp.zeros_like(z) if latent == "zero" else z
        policy, memory = self.step(weights.policy, inputs)
        if (name := "critic_memory") in inputs:
            memory |= _step(self._critic, weights.critic, self._critic_inputs(inputs), name)[1]
        return inputs, extended(z), policy, memory
