"""Tasks from outside the package."""

import re
import runpy
import traceback
from pathlib import Path
from typing import Any

from rma2_jax.errors import InputError
from rma2_jax.scene.object_sets import RIGID
from rma2_jax.tasks import TASKS, Entry
from rma2_jax.tasks.base import Task
from rma2_jax.training.config import Config
from rma2_jax.training.recipes import RECIPES
from rma2_jax.training.settings import checked


def register_task(name: str, task: type[Task], **defaults: Any) -> None:
    """Makes `task` available under `name`, on any set of rigid objects.

    `defaults` are the task's own values for the flags of `rma2-train`.
    """
    if (name in TASKS and not TASKS[name].is_own) or not re.fullmatch(r"[A-Za-z]\w*", name):
        raise InputError(
            f"a task cannot be called {name!r}: take a new name, of letters and digits"
        )
    if missing := sorted(task.__abstractmethods__):
        raise InputError(f"{task.__name__} lacks {' and '.join(missing)}")
    TASKS[name], RECIPES[name, None] = Entry(task, RIGID, is_own=True), checked(Config, defaults)


def load_task_file(path: Path) -> list[str]:
    """Runs a Python file, and returns the names of the tasks that it registered."""
    before = dict(TASKS)
    if not path.is_file():
        raise InputError(f"--task_file={path} is not a file")
    try:
        runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error
    if not (names := [name for name, entry in TASKS.items() if entry is not before.get(name)]):
        raise InputError(f"{path} does not call rma2_jax.register_task")
    return names
