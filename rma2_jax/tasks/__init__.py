"""Tasks, as pure JAX functions of raw state."""

from collections.abc import Callable, Sequence

from rma2_jax.scene.model import ObjectModel
from rma2_jax.tasks.base import Task
from rma2_jax.tasks.pick import Pick

REWARDS = ("shaped", "paper")

# Each is built from an object set and one of `REWARDS`.
TASKS: dict[str, Callable[[Sequence[ObjectModel], str], Task]] = {"pick": Pick}
