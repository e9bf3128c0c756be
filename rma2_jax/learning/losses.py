"""PPO's pieces, as small functions of arrays."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array


def masked_mean(values: Array, mask: Array) -> Array:
    """The mean of the marked values, or 0 if there are none."""
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)


def advantages(
    rewards: Array, values: Array, valid: Array, discount: float, decay: float, final: Any = False
) -> Array:
    """Generalized advantages [T, ...]: Aₜ = rₜ + γVₜ₊₁ - Vₜ + γλAₜ₊₁, or 0 where not valid.

    `values` is [T + 1, ...]. An episode's last observation has a row of its own, which is not valid
    because no action follows it. The step before therefore bootstraps from that observation, and
    nothing leaks in from the next episode. After a `final` step, Vₜ₊₁ counts as 0.
    """
    chex.assert_equal_shape([rewards, valid, values[1:]])

    def backward(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = jnp.where(row[1], row[0] + discount * decay * later, 0.0)
        return advantage, advantage

    errors = rewards + discount * jnp.where(final, 0.0, values[1:]) - values[:-1]
    return jax.lax.scan(backward, jnp.zeros_like(values[0]), (errors, valid), reverse=True)[1]


def clipped_surrogate(ratio: Array, advantage: Array, clip: Array | float) -> Array:
    """-min(rA, clip(r, 1 - ε, 1 + ε)A)."""
    chex.assert_equal_shape([ratio, advantage])
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)
