"""Tasks, as pure JAX functions of raw state."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rma2_jax.scene import object_sets
from rma2_jax.tasks.base import Task
from rma2_jax.tasks.faucet import Faucet
from rma2_jax.tasks.peg import Peg
from rma2_jax.tasks.pick import Pick
from rma2_jax.tasks.rearrange import Rearrange

REWARDS = ("shaped", "paper")


class Entry(NamedTuple):
    """A task, the catalogue of its objects, and the ranges that it is evaluated on."""

    build: type[Task]
    family: str  # The built-in task that it is or extends, whose recipes and flags it has.
    catalogue: object_sets.Catalogue = object_sets.RIGID
    ranges: str = "test"
    is_own: bool = False  # It is a user's, and these two are of it:
    defaults: Mapping[str, Any] = {}
    digest: str = ""  # of its code, where that can be read


TASKS = {
    "pick": Entry(Pick, "pick"),
    "peg": Entry(Peg, "peg", object_sets.PEGS),
    "faucet": Entry(Faucet, "faucet", object_sets.FAUCETS),
    "rearrange": Entry(Rearrange, "rearrange", object_sets.BLOCKS, "nominal"),
}
