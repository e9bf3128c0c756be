"""Squared-error regression on a buffer of recent samples, which is how the adapter learns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

Tree = Any


class Replay:
    """The latest `capacity` samples, as rows of a tree of arrays."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._added = capacity, 0
        self._rows: Tree = None

    def clear(self) -> None:
        """Forgets every sample."""
        self._added = 0

    def add(self, samples: Tree) -> None:
        """Stores samples [N, ...] over the oldest ones."""
        if self._rows is None:
            rows = self._capacity
            self._rows = jax.tree.map(lambda x: np.zeros((rows, *x.shape[1:]), x.dtype), samples)
        count = len(jax.tree.leaves(samples)[0])
        places = (self._added + np.arange(count)) % self._capacity
        for stored, new in zip(jax.tree.leaves(self._rows), jax.tree.leaves(samples), strict=True):
            stored[places] = new
        self._added += count

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Tree:
        """Uniformly drawn rows [*shape, ...]."""
        rows = rng.integers(min(self._added, self._capacity), size=shape)
        return jax.tree.map(lambda stored: stored[rows], self._rows)


class State(NamedTuple):
    """Everything that an update changes."""

    params: Tree
    adam: optax.ScaleByAdamState

    @classmethod
    def create(cls, params: Tree) -> State:
        """The state before the first update."""
        return cls(params, optax.scale_by_adam().init(params))


def update(
    loss: Callable[[Tree, Tree], Array], state: State, minibatches: Tree, rate: Array | float
) -> tuple[State, Array]:
    """A step of Adam on `loss(params, minibatch)` for each of [M, N, ...], and their mean loss."""

    def descend(state: State, minibatch: Tree) -> tuple[State, Array]:
        value, grads = jax.value_and_grad(loss)(state.params, minibatch)
        steps, adam = optax.scale_by_adam().update(grads, state.adam)
        params = jax.tree.map(lambda p, step: p - rate * step, state.params, steps)
        return State(params, adam), value

    state, losses = jax.lax.scan(descend, state, minibatches)
    return state, jnp.mean(losses)
