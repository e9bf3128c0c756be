"""The networks. Input widths come from the arrays that they are first given."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.learning.distributions import Categorical, Distribution, Gaussian

ACTIVATIONS = {"relu": nn.relu, "elu": nn.elu, "tanh": nn.tanh}
_SCORE_WIDTH = 32
_SHARPNESS = 4.0  # A blend of two items is like neither, so the focus should soon be on one.


class Items(NamedTuple):
    """A set of up to K things, in no order."""

    rows: Array  # [..., K, features]
    present: Array  # [..., K]
    focus: Array | None  # [..., K] marks one of those present. With none, it is learned.


class Memory(NamedTuple):
    """A recurrent state [B, width] before one step, or before each step of sequences [B, T]."""

    state: Array  # Of a sequence's, only the first is read.
    first: Array | None = None  # [B, T] An episode begins here, and the state is forgotten.


class Pooling(nn.Module):
    """One embedding for every item: that of the one in focus, amended by the others' maximum.

    The amendment starts at zero, so what was learned with one item carries over to many. A learned
    focus is a softmax over scores, each of one item beside the maximum of all. No two items are
    compared, so the cost is linear in their number.
    """

    hidden: Sequence[int]

    @nn.compact
    def __call__(self, items: Items) -> Array:
        x = items.rows.reshape(-1, items.rows.shape[-1])
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(x))
        x = x.reshape(*items.present.shape, -1)
        focus = self._attend(x, items.present) if items.focus is None else items.focus
        others = (x * (items.present * (1.0 - focus))[..., None]).max(-2)
        amend = nn.Dense(x.shape[-1], False, kernel_init=nn.initializers.zeros, name="others")
        return (x * focus[..., None]).sum(-2) + amend(others)

    def _attend(self, x: Array, present: Array) -> Array:
        scene = nn.Dense(_SCORE_WIDTH, False, name="scene")((x * present[..., None]).max(-2))
        both = nn.relu(nn.Dense(_SCORE_WIDTH, name="item")(x) + scene[..., None, :])
        scores = _SHARPNESS * nn.Dense(1, False, name="score")(both)[..., 0]
        return nn.softmax(jnp.where(present > 0, scores, -1e9))


class Gru(nn.Module):
    """Amends its input by what a gated recurrent unit remembers, and sows the unit's next state.

    The amendment starts at zero, so memory can be added to a network that is already trained.
    Unlike Flax's cell, this projects all of a sequence's inputs at once, outside the loop.
    """

    @nn.compact
    def __call__(self, x: Array, memory: Memory) -> Array:
        width = memory.state.shape[-1]
        kernel = self.param("recurrent", nn.initializers.lecun_normal(), (width, 3 * width))

        def cell(state: Array, driven: Array) -> Array:
            own = state @ kernel
            gates = nn.sigmoid(driven[:, width:] + own[:, width:])
            candidate = nn.tanh(driven[:, :width] + gates[:, :width] * own[:, :width])
            return candidate + gates[:, width:] * (state - candidate)

        def step(state: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            state = cell(jnp.where(row[1][:, None], 0.0, state), row[0])
            return state, state

        driven = nn.Dense(3 * width, name="input")(x)
        if x.ndim == 2:
            states = cell(memory.state, driven)
            self.sow("intermediates", "state", states)
        else:
            first = jnp.zeros(x.shape[:2], bool) if memory.first is None else memory.first
            rows = driven.swapaxes(0, 1), first.T
            states = jax.lax.scan(step, memory.state[:, 0], rows)[1].swapaxes(0, 1)
        amend = nn.Dense(x.shape[-1], False, kernel_init=nn.initializers.zeros, name="output")
        return x + amend(states)


def _standardized(x: Array) -> Array:
    """Layer normalization, with no weights of its own."""
    x -= x.mean(-1, keepdims=True)
    return x / jnp.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


class Mlp(nn.Module):
    """Hidden layers, then a linear output whose initial weights are scaled by `gain`.

    Any memory follows the first layer. Any `extra` inputs reach that layer through weights that
    start at zero, so they can be added to a network that is already trained.
    """

    hidden: Sequence[int]
    outputs: int
    gain: float = 1.0
    activation: str = "relu"
    item_hidden: Sequence[int] = ()
    layer_norm: bool = False

    @nn.compact
    def __call__(
        self,
        x: Array,
        items: Items | None = None,
        memory: Memory | None = None,
        extra: Array | None = None,
    ) -> Array:
        if items:
            x = jnp.concatenate([x, Pooling(self.item_hidden)(items)], -1)
        for depth, width in enumerate(self.hidden):
            x = nn.Dense(width)(x)
            if extra is not None and not depth:
                x += nn.Dense(width, False, kernel_init=nn.initializers.zeros, name="extra")(extra)
            x = ACTIVATIONS[self.activation](_standardized(x) if self.layer_norm else x)
            x = Gru()(x, memory) if memory and not depth else x
        initial = nn.initializers.variance_scaling(self.gain**2, "fan_in", "uniform")
        return nn.Dense(self.outputs, kernel_init=initial)(x)


class Encoder(nn.Module):
    """μ: hidden physics, and optionally two learned dictionaries of identity, to z in [-1, 1]."""

    hidden: Sequence[int]
    latent: int
    num_categories: int
    num_instances: int
    embedding: int

    @nn.compact
    def __call__(
        self, features: Array, identity: Array | None, extra: Array | None = None
    ) -> Array:
        """`identity` [..., 2] is (category, instance). An unknown one, -1, embeds as zeros."""
        if identity is not None:
            sizes = {"categories": self.num_categories, "instances": self.num_instances}
            for column, (name, size) in enumerate(sizes.items()):
                index = identity[..., column]
                table = nn.Embed(size, self.embedding, name=name)
                known = jnp.where(index[..., None] < 0, 0.0, table(jnp.maximum(index, 0)))
                features = jnp.concatenate([features, known], -1)
        return nn.tanh(Mlp(self.hidden, self.latent)(features, extra=extra))


def _ordered_basis(bins: int) -> np.ndarray:
    """Rows of logits: a tilt, a bowl, and then weaker waves.

    They span every distribution, but neighbouring levels learn together, as under a Gaussian.
    """
    orders, places = np.arange(1, bins + 1)[:, None], (np.arange(bins) + 0.5) / bins
    return (3 * np.cos(np.pi * orders * places) / orders**1.5).astype(np.float32)


class Actor(nn.Module):
    """π: `bins` levels for each action or, with none, a Gaussian.

    The Gaussian's spread does not depend on the state, and stays above `min_std`.
    """

    hidden: Sequence[int]
    actions: int
    initial_std: float
    min_std: float
    activation: str
    item_hidden: Sequence[int] = ()
    layer_norm: bool = False
    bins: int = 0

    @nn.compact
    def __call__(
        self,
        features: Array,
        image: Array | None = None,
        items: Items | None = None,
        memory: Memory | None = None,
        extra: Array | None = None,
    ) -> Distribution:
        if image is not None:
            seen = DepthCnn()(image.reshape(-1, *image.shape[-3:]))
            features = jnp.concatenate([features, seen.reshape(*features.shape[:-1], -1)], -1)
        outputs = self.actions * (self.bins or 1)
        layers = self.activation, self.item_hidden, self.layer_norm
        mean = Mlp(self.hidden, outputs, 0.01, *layers)(features, items, memory, extra)
        if self.bins:
            terms = mean.reshape(*mean.shape[:-1], -1, self.bins)
            return Categorical(nn.log_softmax(terms @ _ordered_basis(self.bins)))
        initial = nn.initializers.constant(jnp.log(self.initial_std - self.min_std))
        log_excess = self.param("log_excess_std", initial, (self.actions,))
        log_std = jnp.log(self.min_std + jnp.exp(log_excess))
        return Gaussian(mean, jnp.broadcast_to(log_std, mean.shape))


class DepthCnn(nn.Module):
    """ψ: strided convolutions whose windows do not overlap.

    Each is then a reshape and one matrix product, which a CPU differentiates several times faster
    than a general convolution.
    """

    layers: Sequence[tuple[int, int]] = ((4, 24), (2, 48))  # (window, channels)
    outputs: int = 128

    @nn.compact
    def __call__(self, image: Array) -> Array:
        # One transposition makes the pixels of every window, of every layer, neighbours in memory.
        batch, windows = len(image), [window for window, _ in reversed(self.layers)]
        sides = [image.shape[1] // math.prod(windows), *windows]
        pairs = [1 + axis + across for axis in range(len(sides)) for across in (0, len(sides))]
        image = image.reshape(batch, *sides, *sides, -1).transpose(0, *pairs, -1)
        for window, channels in self.layers:
            image = nn.relu(nn.Dense(channels)(image.reshape(-1, window**2 * image.shape[-1])))
        return nn.relu(nn.Dense(self.outputs)(image.reshape(batch, -1)))


class Adapter(nn.Module):
    """φ: a history [B, H, features] of states and actions, and optionally an image, to z."""

    hidden: Sequence[int]
    latent: int
    # The last features have weights of their own, which start small. So they can be added to an
    # adapter that is already trained.
    extras: int = 0

    @nn.compact
    def __call__(self, history: Array, image: Array | None) -> Array:
        usual = history.shape[-1] - self.extras
        x = nn.Dense(self.hidden[0])(history[..., :usual].reshape(len(history), -1))
        if self.extras:
            small = nn.initializers.variance_scaling(0.01, "fan_in", "uniform")
            extra = nn.Dense(self.hidden[0], False, kernel_init=small, name="extra")
            x += extra(history[..., usual:].reshape(len(history), -1))
        parts = [nn.relu(x)]
        if image is not None:
            parts.append(DepthCnn()(image))
        return Mlp(self.hidden, self.latent, 0.1)(jnp.concatenate(parts, -1))
