"""Alice behavioural cloning (ABC), as an auxiliary loss for Bob's PPO."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rma2_jax.learning.distributions import Distribution

Tree = Any


class Demonstrations(NamedTuple):
    """Turns [N, T, ...] of Alice's, as Bob would see them with her final state as his goal."""

    inputs: Tree
    actions: Array
    real: Array  # [N] The others are padding.

    def by_step(self) -> Demonstrations:
        """With a row for each step, for a Bob who has no memory to carry along a turn."""
        inputs, actions = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), self[:2])
        return Demonstrations(inputs, actions, self.real.repeat(self.actions.shape[1]))


def abc_loss(log_ratio: Array, clip: float) -> Array:
    """-min(r, 1 + ε), which is PPO's loss at an advantage of 1. With ε = 0, plain cloning's -log r.

    r is Bob's probability of Alice's action, over what it was before this update.
    """
    if not clip:
        return -log_ratio
    return -jnp.exp(jnp.minimum(log_ratio, jnp.log1p(clip)))


def auxiliary_loss(
    policy: Callable[[Tree, Tree], Distribution],
    before: Tree,
    shown: Demonstrations,
    clip: float,
    weight: float,
    size: int,
) -> Callable[[Tree, Array], Array]:
    """The weighted loss on `size` random real rows, for an update that starts from `before`."""
    old = policy(before, shown.inputs).log_prob(shown.actions)
    real, count = jnp.argsort(~shown.real), shown.real.sum()

    def loss(params: Tree, key: Array) -> Array:
        rows = real[jax.random.randint(key, (size,), 0, count)]
        inputs, actions = jax.tree.map(lambda column: column[rows], shown[:2])
        log_ratio = policy(params, inputs).log_prob(actions) - old[rows]
        return (count > 0) * weight * abc_loss(log_ratio, clip).mean()

    return loss
