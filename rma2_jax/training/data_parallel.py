"""Spreads one update over seeds, devices and hosts. Phases and learners are written for one."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from rma2_jax.agents.state import Update
from rma2_jax.errors import HostError, InputError

Tree = Any


class DataParallel:
    """This process's part in a run of `num_envs` environments for each seed.

    States and batches come and go as lists with one entry for each seed, local to this host.
    """

    def __init__(self, num_envs: int) -> None:
        self.host, self.hosts, devices = jax.process_index(), jax.process_count(), jax.devices()
        if self.hosts == 1:
            devices = devices[: max(n for n in range(1, len(devices) + 1) if num_envs % n == 0)]
        elif num_envs % len(devices):
            raise InputError(f"--num_envs={num_envs} is no multiple of the {len(devices)} devices")
        self.num_envs, self._mesh = num_envs // self.hosts, Mesh(devices, ("batch",))
        self._compiled = functools.cache(self._compile)

    def share(self, rows: int) -> int:
        """This host's part of a batch of at least so many rows, which its devices can split."""
        return math.ceil(rows / self._mesh.size) * self._mesh.size // self.hosts

    def spread(self, rows: Tree) -> Tree:
        """In an update: gives each device a part of these rows [N, ...] to work on."""
        return self._place(rows, "batch")

    def _place(self, tree: Tree, *axes: str | None) -> Tree:
        if self._mesh.size == 1:
            return tree
        return jax.lax.with_sharding_constraint(tree, self._sharding(*axes))

    def _sharding(self, *axes: str | None) -> NamedSharding:
        return NamedSharding(self._mesh, PartitionSpec(*axes))

    def gather(self, values: Any) -> np.ndarray:
        """Every host's values [hosts, ...], as 32-bit numbers. All hosts must ask."""
        if self.hosts == 1:
            return np.asarray(values)[None]
        with self._together():
            return multihost_utils.process_allgather(np.asarray(values))

    def gather_rows(self, rows: np.ndarray) -> np.ndarray:
        """Every host's rows [N, width], host after host. Each may have another number."""
        counts = self.gather(len(rows))
        size = 1 << int(counts.max()).bit_length()  # Few sizes need few compilations.
        padded = self.gather(np.pad(rows, [(0, size - len(rows)), (0, 0)]))
        return padded[np.arange(size) < counts[:, None]]

    def update(
        self, update: Update, states: Sequence[Tree], batches: list[Tree], *rest: Any
    ) -> list[tuple[Tree, Tree]]:
        """Each seed's update on all hosts' batches. `rest` is the seeds and the progress."""
        if self._mesh.size == 1:
            return self._compiled(update)(states, batches, *rest)
        with self._together():
            make = jax.make_array_from_process_local_data
            states = make(self._sharding(), jax.device_get(states))
            batches = make(self._sharding(None, "batch"), batches)
            results = jax.block_until_ready(self._compiled(update)(states, batches, *rest))
        return jax.device_put(jax.tree.map(lambda x: np.asarray(x.addressable_data(0)), results))

    def _compile(self, update: Update) -> Callable[..., Any]:
        def for_all(states: Tree, batches: Tree, seeds: Array, progress: Array) -> Tree:
            if len(states) == 1:  # Even a batch of one would slow the matrix products.
                return self._place([update(states[0], batches[0], seeds[0], progress)])
            states, batches = (jax.tree.map(lambda *x: jnp.stack(x), *t) for t in (states, batches))
            results = jax.vmap(update, (0, 0, 0, None))(states, batches, seeds, progress)
            each = [jax.tree.map(operator.itemgetter(i), results) for i in range(len(seeds))]
            return self._place(each)

        return jax.jit(for_all)

    @contextlib.contextmanager
    def _together(self) -> Iterator[None]:
        try:
            yield
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "gloo" not in str(error).lower() and "nccl" not in str(error).lower():
                raise
            raise HostError("another host has stopped; start them all again to resume") from error
