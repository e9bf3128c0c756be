"""Tasks from outside the package."""

import ast
import hashlib
import inspect
import math
import re
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from rma2_jax.errors import InputError
from rma2_jax.settings import Fields, checked, fields_of
from rma2_jax.tasks import TASKS, Entry
from rma2_jax.tasks.base import Task


def register_task(name: str, task: type[Task], defaults: dict[str, Any], common: Fields) -> None:
    """Makes `task` available under `name`, with its own defaults for its and the `common` flags.

    A subclass of a built-in task has that task's objects, recipes and flags. Any other task takes
    any set of rigid objects.
    """
    if (name in TASKS and not TASKS[name].is_own) or not re.fullmatch(r"[A-Za-z]\w*", name):
        raise InputError(f"a task cannot be called {name!r}: take a new name of letters and digits")
    if not (isinstance(task, type) and issubclass(task, Task)):
        raise InputError(f"{task!r} is not a subclass of Task")
    if missing := sorted(task.__abstractmethods__):
        raise InputError(f"{task.__name__} lacks {' and '.join(missing)}")
    if taken := common.keys() & (own := fields_of(task.Config)).keys():
        raise InputError(f"{task.__name__} declares {min(taken)}, which is already a flag")
    parents = (e.family for e in TASKS.values() if not e.is_own and issubclass(task, e.build))
    TASKS[name] = Entry(task, next(parents, name), True, checked(common | own, defaults), _digest())


def _digest() -> str:
    """A hash of the file that registers a task, and of those beside it that it imports.

    Comments, docstrings and layout do not count. Nor does the rest of a script after that call.
    """
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("rma2_jax."):
        frame = frame.f_back
    if not (frame and (root := Path(frame.f_code.co_filename).resolve()).is_file()):
        return ""  # as in a notebook
    is_script = frame.f_globals["__name__"] == "__main__" and frame.f_code.co_name == "<module>"
    files, texts = [root], []
    for path in files:
        tree = ast.parse(path.read_bytes())
        last = frame.f_lineno if path == root and is_script else math.inf
        tree.body = [n for n in tree.body if n.lineno <= last and not _is_main_block(n)]
        if path == root:  # A script's `main` may change freely.
            used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            tree.body = [node for node in tree.body if not _is_unused(node, used)]
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                node.body = node.body[ast.get_docstring(node) is not None :]
            files += [file for file in _imported(node, path, root.parent) if file not in files]
        texts.append(ast.unparse(tree))
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def _is_main_block(node: ast.stmt) -> bool:
    is_main = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
    return is_main and "register_task" not in ast.unparse(node)


def _is_unused(node: ast.stmt, used: set[str]) -> bool:
    """Whether it is a function that nothing names, and that defines no class."""
    if not isinstance(node, ast.FunctionDef) or node.name in used:
        return False
    return not any(isinstance(inner, ast.ClassDef) for inner in ast.walk(node))


def _imported(node: ast.AST, path: Path, folder: Path) -> list[Path]:
    """The files in `folder` that a statement of the file `path` imports."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return []
    prefix = []
    if isinstance(node, ast.ImportFrom):
        folder = path.parents[node.level - 1] if node.level else folder
        prefix = node.module.split(".") if node.module else []
    names = [[*prefix, *alias.name.split(".")] for alias in node.names]
    names = [name for name in names if name[0] != "rma2_jax"]
    stems = [folder.joinpath(*name[: i + 1]) for name in names for i in range(len(name))]
    files = (file for stem in stems for file in (Path(f"{stem}.py"), stem / "__init__.py"))
    return [file for file in dict.fromkeys(files) if file.is_file()]


def load_task_file(path: Path) -> list[str]:
    """Runs a Python file, and returns the names of the tasks that it registered."""
    before = dict(TASKS)
    if not path.is_file():
        raise InputError(f"--task_file={path} is not a file")
    sys.path.insert(0, str(path.resolve().parent))  # As for a script, and for as long.
    try:
        runpy.run_path(str(path), run_name=path.stem)
    except Exception as error:
        calls = traceback.extract_tb(error.__traceback__)
        lines = [call.lineno for call in calls if call.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise InputError(f"{where}: {type(error).__name__}: {error}") from error
    if not (names := [name for name, entry in TASKS.items() if entry is not before.get(name)]):
        raise InputError(f"{path} does not call rma2_jax.register_task")
    return names
