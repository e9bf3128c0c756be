"""What a policy gives. An action is a vector whose entries lie in, or are clipped to, [-1, 1]."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Gaussian(NamedTuple):
    """A diagonal Gaussian over the last axis."""

    mean: Array
    log_std: Array

    def sample(self, key: Array, temperature: float = 1.0) -> Array:
        """A draw, with the spread multiplied by `temperature`."""
        return self.draw(temperature * jax.random.normal(key, self.mean.shape))

    def draw(self, noise: Array) -> Array:
        """The action for standard normal noise."""
        return self.mean + jnp.exp(self.log_std) * noise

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


class Categorical(NamedTuple):
    """Each entry of the action is one of several levels, evenly spaced from -1 to 1."""

    log_probs: Array  # [..., entries, levels]

    def sample(self, key: Array, temperature: float = 1.0) -> Array:
        """A draw, with the logits divided by `temperature`. At 0 it is the likeliest action."""
        return self.draw(temperature * jax.random.gumbel(key, self.log_probs.shape))

    def draw(self, noise: Array) -> Array:
        """The action for Gumbel noise on every level."""
        return 2 * jnp.argmax(self.log_probs + noise, -1) / (self.log_probs.shape[-1] - 1) - 1

    def log_prob(self, action: Array) -> Array:
        """Σ log p(a)."""
        chosen = abs(action[..., None] - self._levels()) < 1e-3
        return jnp.where(chosen, self.log_probs, 0).sum((-2, -1))

    def entropy(self) -> Array:
        """-Σ p log p."""
        return -(jnp.exp(self.log_probs) * self.log_probs).sum((-2, -1))

    def penalty(self) -> Array:
        """Zero: no action is out of bounds."""
        return jnp.zeros(self.log_probs.shape[:-2])

    def _levels(self) -> Array:
        return jnp.linspace(-1, 1, self.log_probs.shape[-1])


Distribution = Gaussian | Categorical
