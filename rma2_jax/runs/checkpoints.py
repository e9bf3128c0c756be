"""Checkpoints on disk: arrays and JSON, written by Orbax. Loading one runs no code."""

import contextlib
import fcntl
import hashlib
import importlib.metadata
import itertools
import json
import logging
import math
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from rma2_jax.errors import InputError, check_choice
from rma2_jax.runs import migrations
from rma2_jax.runs.schema import Checkpoint

PRETRAINED = Path(__file__).parents[1] / "pretrained"
_INTERRUPTED, _PARTIAL = ".interrupted", ".orbax-checkpoint-tmp"
_HIGH_DESCRIPTOR = 900
_METADATA = "_CHECKPOINT_METADATA"
_LOST_DATA = re.compile("DATA_LOSS|NOT_FOUND|OUT_OF_RANGE|FAILED_PRECONDITION")  # TensorStore's
_NAME = re.compile(rf"(\d+)({re.escape(_INTERRUPTED)})?")
_LIBRARIES = ("rma2-jax", "jax", "flax", "optax", "orbax-checkpoint", "sapien", "numpy")


def pretrained(name: str) -> Path:
    """The workdir, inside the package, of a shipped policy."""
    check_choice("pretrained", name, sorted(path.name for path in PRETRAINED.iterdir()))
    return PRETRAINED / name


def locate(run: str) -> Path:
    """A run's folder, from its path or from the name of a shipped policy."""
    folder = Path(run).expanduser()
    return PRETRAINED / run if not folder.exists() and (PRETRAINED / run).is_dir() else folder


def _stored(workdir: Path) -> list[tuple[int, bool, Path]]:
    """Each checkpoint's update, whether training can resume from it, and its path. Newest first."""
    folder = workdir.resolve() / "checkpoints"
    paths = folder.iterdir() if folder.is_dir() else ()
    found = [(match, path) for path in paths if (match := _NAME.fullmatch(path.name))]
    return sorted(((int(match[1]), not match[2], path) for match, path in found), reverse=True)


def _alone() -> ocp.Context:
    """A host may read without the others."""
    context, host = ocp.Context(), jax.process_index()
    context.multiprocessing.primary_host, context.multiprocessing.active_processes = host, {host}
    return context


@contextlib.contextmanager
def _plain_name(folder: Path) -> Iterator[Path]:
    """Another path to the folder, since Orbax takes brackets and stars for a pattern.

    Hosts that save together must give it the same path, so the number is one that is free on all.
    """
    opened = os.open(folder, os.O_PATH)
    descriptor = fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, _HIGH_DESCRIPTOR)
    os.close(opened)
    try:
        yield Path(f"/proc/self/fd/{descriptor}")
    finally:
        os.close(descriptor)


def _causes(error: BaseException | None) -> list[BaseException]:
    """The error, and each that led to it."""
    return [error, *_causes(error.__cause__ or error.__context__)] if error else []


def _explain(error: BaseException, folder: Path) -> str:
    """The root of an error of Orbax's, in one line."""
    causes = _causes(error)
    text = f"{type(causes[-1]).__name__}: {causes[-1]}".splitlines()[0][:300]
    known = "No space left on device|File too large|Disk quota exceeded|Permission denied"
    if system := re.search(known, str([str(cause) for cause in causes])):
        return system[0]
    return re.sub(r"/proc/self/fd/\d+", lambda _: str(folder), text)


def _digest(arrays: dict[str, np.ndarray]) -> str:
    return hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays))).hexdigest()


def save(workdir: Path, checkpoint: Checkpoint, resumable: bool = True) -> None:
    """Adds a checkpoint, and only then drops all but the two newest that can be resumed.

    All hosts must call it, and the first one writes.
    """
    updates, folder = checkpoint.progress.updates, workdir.resolve() / "checkpoints"
    path = folder / f"{updates}{'' if resumable else _INTERRUPTED}"
    if broken := [name for name, x in checkpoint.arrays.items() if not np.isfinite(x).all()]:
        raise InputError(f"training has diverged: {broken[0]} is not finite, and was not saved")
    run = checkpoint.to_json() | {
        "format_version": migrations.format_version(),
        "arrays_digest": _digest(checkpoint.arrays),
        "versions": {name: importlib.metadata.version(name) for name in _LIBRARIES},
    }
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with _plain_name(folder) as plain:
            arrays = {"arrays": checkpoint.arrays}
            ocp.save_checkpointables(plain / path.name, arrays, overwrite=True, custom_metadata=run)
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        raise InputError(f"cannot write {path}: {_explain(error, folder)}") from error
    finally:
        for partial in () if jax.process_index() else folder.glob(f"*{_PARTIAL}*"):
            shutil.rmtree(partial, ignore_errors=True)
    if jax.process_index():
        return
    stored = [row for row in _stored(workdir) if os.access(row[2] / _METADATA, os.R_OK)]
    older = [other for number, usable, other in stored if usable and number < updates]
    for other in {other for *_, other in stored} - {path, *older[: 2 - resumable]}:
        # Renamed first, so that a kill leaves no half of a checkpoint under a good name.
        shutil.rmtree(other.rename(f"{other}{_PARTIAL}"))


class _DamagedError(Exception):
    """A checkpoint is incomplete, or fails a checksum."""


def load(workdir: Path, resumable: bool = False, until: float = math.inf) -> Checkpoint | None:
    """The newest sound checkpoint, if there is any, up to an update. It changes no file.

    A damaged one is passed over. One that cannot be read for any other reason is an error.
    """
    damaged: list[str] = []
    for updates, usable, path in _stored(workdir):
        if updates <= until and (usable or not resumable):
            try:
                checkpoint = _read(path)
            except _DamagedError as damage:
                damaged.append(f"{path} is damaged ({damage})")
                continue
            for newer in damaged:
                logging.warning("%s; using %s", newer, path)
            return checkpoint
    if damaged:
        raise InputError(f"{damaged[0]}, and there is no sound checkpoint before it")
    return None


def set_aside(workdir: Path, resumed: Checkpoint) -> None:
    """Renames the damaged checkpoints after `resumed`, so that no save replaces or drops them."""
    for updates, _, path in _stored(workdir):
        if updates > resumed.progress.updates:
            try:
                _read(path)
            except _DamagedError:
                names = (Path(f"{path}.damaged{n or ''}") for n in itertools.count())
                path.rename(next(name for name in names if not name.exists()))


def _read(path: Path) -> Checkpoint:
    try:
        if (names := {part.name for part in path.iterdir()}) and not names & {_METADATA, "arrays"}:
            raise InputError(f"{path} is not a checkpoint of rma2-jax; choose another --workdir")
        run = json.loads((path / _METADATA).read_bytes())["custom_metadata"]
        if (version := run["format_version"]) > migrations.format_version():
            raise InputError(
                f"{path} has checkpoint format {version}, and this release reads up to "
                f"{migrations.format_version()}: upgrade rma2-jax"
            )
        # TensorStore may report a file that it cannot open as one that is lost.
        for folder, _, files in os.walk(path, onerror=_raise):
            for name in files:
                Path(folder, name).read_bytes()
        if "arrays" not in names:
            raise FileNotFoundError("its arrays are missing")
        with _alone(), _plain_name(path.parent) as plain:
            arrays: Any = ocp.load_checkpointables(plain / path.name)["arrays"]
        if run.get("arrays_digest", digest := _digest(arrays)) != digest:
            raise _DamagedError("its arrays fail their checksum")
        about, arrays, _ = migrations.migrate(migrations.Stored(run, arrays, path.parents[1]))
        return Checkpoint.from_json(about, arrays)
    except InputError, _DamagedError:
        raise
    except Exception as error:  # As above.
        incomplete, causes = (FileNotFoundError, json.JSONDecodeError, UnicodeError), _causes(error)
        if any(isinstance(one, incomplete) or _LOST_DATA.match(str(one)) for one in causes):
            raise _DamagedError("a file is missing, cut short or corrupt") from error
        raise InputError(f"cannot read {path}: {_explain(error, path.parent)}") from error


def _raise(error: OSError) -> None:
    raise error


def require(workdir: Path) -> Checkpoint:
    """The newest checkpoint, which must exist."""
    if (checkpoint := load(workdir)) is None:
        raise InputError(f"{workdir} holds no checkpoint; rma2-train writes them")
    return checkpoint
