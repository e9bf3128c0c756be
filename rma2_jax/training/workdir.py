"""Guards a run's folder: one trainer at a time, and one set of settings for good."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rma2_jax.errors import InputError
from rma2_jax.training.config import Config
from rma2_jax.training.records import CONFIG_FILE, EVAL_FILE, METRICS_FILE


def check_settings(workdir: Path, config: Config, stored: Config | None) -> None:
    """Refuses a folder that holds something else than this run. `stored` is its checkpoint's."""
    if stored is not None:
        old, new = stored.as_flags(), config.as_flags()
        if changes := [f"--{k} is {old[k]} there, not {new[k]}" for k in new if old[k] != new[k]]:
            raise InputError(
                f"{workdir} holds a run with other settings: {'; '.join(changes)}. Choose another "
                f"--workdir, or resume with --flagfile={workdir / CONFIG_FILE}"
            )
    elif taken := [name for name in (METRICS_FILE, EVAL_FILE) if (workdir / name).exists()]:
        raise InputError(f"{workdir} holds {taken[0]} but no checkpoint; choose another --workdir")


@contextlib.contextmanager
def claim(workdir: Path) -> Iterator[None]:
    """Creates the folder, and keeps other trainers out of it. Left empty, it goes again."""
    if workdir.exists() and not workdir.is_dir():
        raise InputError(f"--workdir={workdir} is not a folder")
    created = [folder for folder in (workdir, *workdir.parents) if not folder.exists()]
    workdir.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(workdir, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another trainer is running in {workdir}") from None
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                for folder in created:
                    folder.rmdir()
    finally:
        os.close(descriptor)


def write_config(workdir: Path, config: Config) -> None:
    """Writes the resolved settings as a flagfile."""
    lines = [f"--{name}={value}\n" for name, value in config.as_flags().items()]
    with replacing(workdir / CONFIG_FILE) as partial:
        partial.write_text("".join(lines), encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    """Replaces `path` whole, or not at all."""
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=1) + "\n")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` only if that goes well."""
    partial = path.with_name(f".partial.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
