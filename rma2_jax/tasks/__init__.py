"""Tasks, as pure JAX functions of raw state and sensors, and the table of them."""

from typing import Any, NamedTuple

from rma2_jax.errors import InputError
from rma2_jax.settings import Fields, Flags, Settings, fields_of
from rma2_jax.tasks.base import Task
from rma2_jax.tasks.faucet import Faucet
from rma2_jax.tasks.peg import Peg
from rma2_jax.tasks.pick import Pick
from rma2_jax.tasks.rearrange import Rearrange


class Entry(NamedTuple):
    """A task that `--task` can name."""

    build: type[Task]
    family: str  # The built-in task that it is or extends, or else its own name.
    is_own: bool = False  # It is a user's, and these two are of it:
    defaults: Flags = {}  # noqa: RUF012
    digest: str = ""  # of its code, where that can be read


_BUILT_IN: dict[str, Any] = {"pick": Pick, "peg": Peg, "faucet": Faucet, "rearrange": Rearrange}
TASKS = {name: Entry(task, name) for name, task in _BUILT_IN.items()}


def lookup(name: str) -> Entry:
    """The task of that name."""
    if name not in TASKS:
        others = "or give the --task_file that registers it"
        raise InputError(f"unknown --task={name}; choose from {', '.join(TASKS)}, {others}")
    return TASKS[name]


def task_fields(training: bool = True) -> Fields:
    """Every task's own settings, or only those that an evaluation may change."""
    fields = fields_of(*(entry.build.Config for entry in TASKS.values()))
    return {name: f for name, f in fields.items() if training or not f.metadata["training_only"]}


def task_settings(name: str, flags: Flags) -> Settings:
    """A task's own group. Among `flags`, other tasks' settings must be at their defaults."""
    own = lookup(name).build.Config
    for other, entry in TASKS.items():
        for flag, field in fields_of(entry.build.Config).items():
            if flag not in fields_of(own) and flags.get(flag, field.default) != field.default:
                raise InputError(f"--{flag} needs --task={other}")
    return own.of(flags)
