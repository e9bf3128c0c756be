"""Running mean and variance."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

_LIMIT = 8.0
_MIN_STD = 2e-3  # A feature that the curriculum has not yet varied must not be blown up.


class Normalizer(NamedTuple):
    """Statistics of every valid sample so far. With none, it changes nothing."""

    seen: Array
    mean: Array
    variance: Array

    @classmethod
    def create(cls, shape: tuple[int, ...]) -> Normalizer:
        """A normalizer for samples of `shape`."""
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))

    def update(self, samples: Array, valid: Array) -> Normalizer:
        """Merges the `samples` [N, ...] that `valid` [N] marks, by Chan's formula."""
        mask = valid.reshape(-1, *[1] * self.mean.ndim)
        count = self.seen + valid.sum()
        share = 1 / jnp.maximum(count, 1)
        mean = self.mean + share * jnp.where(mask, samples - self.mean, 0).sum(0)
        spread = jnp.where(mask, (samples - mean) ** 2, 0).sum(0)
        variance = share * (self.seen * (self.variance + (mean - self.mean) ** 2) + spread)
        return Normalizer(count, mean, jnp.where(count > 0, variance, self.variance))

    def normalize(self, samples: Array) -> Array:
        """Samples in standard deviations from the mean, clipped."""
        standard = (samples - self.mean) / jnp.maximum(jnp.sqrt(self.variance), _MIN_STD)
        return jnp.clip(standard, -_LIMIT, _LIMIT)
