"""Guards a run's folder: one trainer at a time, and one set of settings for good."""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rma2_jax.errors import InputError
from rma2_jax.runs.migrations import ADDED
from rma2_jax.runs.records import CONFIG_FILE, EVAL_FILE, METRICS_FILE, RESOLVED_FILE, flags_file
from rma2_jax.settings import Flags, as_text

_LOCK_FILE = ".rma2-lock"
_OWN_FILES = (CONFIG_FILE, RESOLVED_FILE, METRICS_FILE, EVAL_FILE, _LOCK_FILE)
_OWN_FOLDERS = ("checkpoints", "tensorboard", "wandb")


def check_settings(workdir: Path, settings: Flags, stored: Flags | None) -> None:
    """Refuses a folder that holds something else than this run. `stored` is its checkpoint's."""
    if stored is not None:
        old, new = ({k: as_text(v) for k, v in flags.items()} for flags in (stored, settings))
        differing = [name for name in new if old.get(name, new[name]) != new[name]]
        if changes := [f"--{name} is {old[name]} there, not {new[name]}" for name in differing]:
            raise InputError(
                f"{workdir} holds a run with other settings: {'; '.join(changes)}. Choose another "
                f"--workdir, or resume with --flagfile={flags_file(workdir)}"
            )
    elif taken := [n for n in (METRICS_FILE, EVAL_FILE, RESOLVED_FILE) if (workdir / n).exists()]:
        raise InputError(f"{workdir} holds {taken[0]} but no checkpoint; choose another --workdir")


@contextlib.contextmanager
def claim(workdir: Path) -> Iterator[None]:
    """Creates the folder, and keeps other trainers out of it. Left empty, it goes again."""
    if workdir.exists() and not workdir.is_dir():
        raise InputError(f"--workdir={workdir} is not a folder")
    created = [folder for folder in (workdir, *workdir.parents) if not folder.exists()]
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        with _locked(workdir / _LOCK_FILE):
            yield
    finally:
        with contextlib.suppress(OSError):
            for folder in created:
                folder.rmdir()


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """NFS grants an exclusive lock only on a file that is open for writing."""
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = os.path.samestat(os.fstat(file.fileno()), path.stat())
        except BlockingIOError, FileNotFoundError:  # The second if the other has just ended.
            is_ours = False
        if not is_ours:
            raise InputError(f"another trainer is running in {path.parent}")
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def write_config(workdir: Path, settings: Flags) -> None:
    """Writes the resolved settings as a flagfile, and replaces no file to do so."""
    lines = [f"--{name}={as_text(value)}\n" for name, value in settings.items()]
    content = "".join(lines).encode(errors="surrogateescape")
    newer = {f"--{name}={as_text(settings[name])}".encode() for name in ADDED & settings.keys()}
    for path in (workdir / CONFIG_FILE, workdir / RESOLVED_FILE):
        if not os.path.lexists(path):
            with replacing(path) as partial:
                partial.write_bytes(content)
        found = path.read_bytes() if path.is_file() else b""
        if set(found.splitlines()) ^ set(content.splitlines()) <= newer:
            return


def check_output(path: Path, *suffixes: str) -> None:
    """Refuses to write what is not a file with one of any `suffixes`, or is part of a run."""
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path} must name a file in a folder that exists")
    for real in (path.resolve(), path.parent.resolve() / path.name):
        runs = [real.parent] * (real.name in _OWN_FILES)
        runs += [folder.parent for folder in real.parents if folder.name in _OWN_FOLDERS]
        for run in runs:
            if (run / METRICS_FILE).exists() or any(run.glob("checkpoints/*/_CHECKPOINT_METADATA")):
                raise InputError(f"{path} belongs to the run in {run}; choose another name")
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}")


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
