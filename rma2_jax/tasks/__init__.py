"""Tasks, as pure JAX functions of raw state."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rma2_jax.scene import object_sets
from rma2_jax.tasks.base import Task
from rma2_jax.tasks.faucet import Faucet
from rma2_jax.tasks.peg import Peg
from rma2_jax.tasks.pick import Pick

REWARDS = ("shaped", "paper")


class Entry(NamedTuple):
    """How to build a task, from a set in its catalogue and one of `REWARDS`."""

    build: Callable[[Sequence[Any], str], Task]
    catalogue: object_sets.Catalogue


TASKS = {
    "pick": Entry(Pick, object_sets.RIGID),
    "peg": Entry(Peg, object_sets.PEGS),
    "faucet": Entry(Faucet, object_sets.FAUCETS),
}
