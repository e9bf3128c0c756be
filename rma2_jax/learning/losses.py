"""PPO's pieces, as small functions of arrays."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array


class Gaussian(NamedTuple):
    """A diagonal Gaussian over the last axis."""

    mean: Array
    log_std: Array

    def sample(self, key: Array, temperature: float = 1.0) -> Array:
        """A draw, with the spread multiplied by `temperature`."""
        noise = jax.random.normal(key, self.mean.shape)
        return self.mean + temperature * jnp.exp(self.log_std) * noise

    def log_prob(self, action: Array) -> Array:
        """-Σ (½((a - μ)/σ)² + log σ + ½ log 2π)."""
        deviation = (action - self.mean) * jnp.exp(-self.log_std)
        return -(deviation**2 / 2 + self.log_std + jnp.log(2 * jnp.pi) / 2).sum(-1)

    def entropy(self) -> Array:
        """Σ (log σ + ½ log 2πe)."""
        return (self.log_std + jnp.log(2 * jnp.pi * jnp.e) / 2).sum(-1)

    def penalty(self) -> Array:
        """Σ max(|μ| - 1, 0)². Actions are clipped, so nothing else pulls a mean back."""
        return (jnp.maximum(abs(self.mean) - 1, 0) ** 2).sum(-1)


def masked_mean(values: Array, mask: Array) -> Array:
    """The mean of the marked values, or 0 if there are none."""
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)


def advantages(rewards: Array, values: Array, valid: Array, discount: float, decay: float) -> Array:
    """Generalized advantages [T, ...]: Aₜ = rₜ + γVₜ₊₁ - Vₜ + γλAₜ₊₁, or 0 where not valid.

    `values` is [T + 1, ...]. An episode's last observation has a row of its own, which is not valid
    because no action follows it. The step before therefore bootstraps from that observation, and
    nothing leaks in from the next episode.
    """
    chex.assert_equal_shape([rewards, valid, values[1:]])

    def backward(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = jnp.where(row[1], row[0] + discount * decay * later, 0.0)
        return advantage, advantage

    errors = rewards + discount * values[1:] - values[:-1]
    return jax.lax.scan(backward, jnp.zeros_like(values[0]), (errors, valid), reverse=True)[1]


def clipped_surrogate(ratio: Array, advantage: Array, clip: Array | float) -> Array:
    """-min(rA, clip(r, 1 - ε, 1 + ε)A)."""
    chex.assert_equal_shape([ratio, advantage])
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)
