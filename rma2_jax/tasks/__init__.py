"""Tasks, as pure JAX functions of raw state."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rma2_jax.scene import object_sets
from rma2_jax.tasks.base import Options, Task
from rma2_jax.tasks.faucet import Faucet
from rma2_jax.tasks.peg import Peg
from rma2_jax.tasks.pick import Pick
from rma2_jax.tasks.rearrange import Rearrange

REWARDS = ("shaped", "paper")


class Entry(NamedTuple):
    """How to build a task from a set in its catalogue, and the ranges that it is evaluated on."""

    build: Callable[[Sequence[Any], Options], Task]
    catalogue: object_sets.Catalogue
    ranges: str = "test"
    is_own: bool = False  # It is a user's.


TASKS = {
    "pick": Entry(lambda models, options: Pick(models, options.reward), object_sets.RIGID),
    "peg": Entry(lambda models, options: Peg(models, options.reward), object_sets.PEGS),
    "faucet": Entry(lambda models, options: Faucet(models, options.reward), object_sets.FAUCETS),
    "rearrange": Entry(Rearrange, object_sets.BLOCKS, "nominal"),
}
