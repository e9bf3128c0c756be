"""Checkpoints on disk: arrays and JSON, written by Orbax. Loading one runs no code."""

import dataclasses
import hashlib
import importlib.metadata
import logging
import math
import re
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from rma2_jax.errors import InputError, check_choice
from rma2_jax.training.config import Config
from rma2_jax.training.vocabulary import Vocabulary

FORMAT_VERSION = 1
PRETRAINED = Path(__file__).parents[1] / "pretrained"
_INTERRUPTED, _PARTIAL = ".interrupted", ".orbax-checkpoint-tmp"
_NAME = re.compile(rf"(\d+)({re.escape(_INTERRUPTED)})?")
_TRAINING_ONLY = re.compile(r"\b(critic|optimizer|returns|past|updates)\b")
_LIBRARIES = ("rma2-jax", "jax", "flax", "optax", "orbax-checkpoint", "sapien", "numpy")

Tree = Any


@dataclasses.dataclass
class Progress:
    """How far a run has come. The dictionaries are by phase."""

    updates: int = 0
    steps: dict[str, int] = dataclasses.field(default_factory=dict)
    episodes: dict[str, int] = dataclasses.field(default_factory=dict)
    memories: dict[str, Any] = dataclasses.field(default_factory=dict)  # of the episodes' sources
    wall_time: float = 0.0


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """All that evaluating or resuming a run needs, but for its meshes."""

    config: Config
    vocabulary: Vocabulary
    objects_digest: str
    progress: Progress
    arrays: dict[str, np.ndarray]

    def restore(self, template: Tree, acting: bool = False) -> Tree:
        """The arrays, arranged as `template` is. If `acting`, those that only train are None."""
        names = [None if acting and _TRAINING_ONLY.search(n) else n for n in _by_name(template)]
        if not self.arrays.keys() >= set(filter(None, names)):
            raise InputError(
                "this checkpoint holds only what acting needs, and cannot be trained on"
            )
        leaves = [name and self.arrays[name] for name in names]
        return jax.device_put(jax.tree.unflatten(jax.tree.structure(template), leaves))

    def lend(self, fresh: Tree) -> Tree:
        """`fresh`, with this checkpoint's arrays wherever it has them. Their shapes must agree."""
        arrays = _by_name(fresh)
        for name in arrays.keys() & self.arrays.keys():
            if arrays[name].shape != self.arrays[name].shape:
                raise InputError(
                    f"--init has other networks than this run: {name} differs in shape"
                )
            arrays[name] = self.arrays[name]
        return jax.device_put(jax.tree.unflatten(jax.tree.structure(fresh), arrays.values()))

    def for_acting(self) -> "Checkpoint":
        """A quarter of the size: without the critics, the optimizers and past players."""
        arrays = {name: x for name, x in self.arrays.items() if not _TRAINING_ONLY.search(name)}
        return dataclasses.replace(self, arrays=arrays)


def pretrained(name: str) -> Path:
    """The workdir, inside the package, of a shipped policy."""
    check_choice("pretrained", name, sorted(path.name for path in PRETRAINED.iterdir()))
    return PRETRAINED / name


def locate(run: str) -> Path:
    """A run's folder, from its path or from the name of a shipped policy."""
    folder = Path(run).expanduser()
    return PRETRAINED / run if not folder.exists() and (PRETRAINED / run).is_dir() else folder


def _by_name(tree: Tree) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="-"): leaf for path, leaf in leaves}


def flatten(tree: Tree) -> dict[str, np.ndarray]:
    """A tree's arrays on the host, by path."""
    return {name: np.asarray(leaf) for name, leaf in _by_name(tree).items()}


def _stored(workdir: Path) -> list[tuple[int, bool, Path]]:
    """Each checkpoint's update, whether training can resume from it, and its path. Newest first."""
    paths = (workdir.resolve() / "checkpoints").glob("*")
    found = [(match, path) for path in paths if (match := _NAME.fullmatch(path.name))]
    return sorted(((int(match[1]), not match[2], path) for match, path in found), reverse=True)


def _alone() -> ocp.Context:
    """A host may read without the others."""
    context, host = ocp.Context(), jax.process_index()
    context.multiprocessing.primary_host, context.multiprocessing.active_processes = host, {host}
    return context


def _digest(arrays: dict[str, np.ndarray]) -> str:
    return hashlib.sha256(b"".join(arrays[name].tobytes() for name in sorted(arrays))).hexdigest()


def save(workdir: Path, checkpoint: Checkpoint, resumable: bool = True) -> None:
    """Adds a checkpoint, and only then drops all but the two newest that can be resumed.

    All hosts must call it, and the first one writes.
    """
    run = {
        "format_version": FORMAT_VERSION,
        "config": dataclasses.asdict(checkpoint.config),
        "vocabulary": checkpoint.vocabulary._asdict(),
        "objects_digest": checkpoint.objects_digest,
        "arrays_digest": _digest(checkpoint.arrays),
        "progress": dataclasses.asdict(checkpoint.progress),
        "versions": {name: importlib.metadata.version(name) for name in _LIBRARIES},
    }
    updates, folder = checkpoint.progress.updates, workdir.resolve() / "checkpoints"
    path = folder / f"{updates}{'' if resumable else _INTERRUPTED}"
    try:
        arrays = {"arrays": checkpoint.arrays}
        ocp.save_checkpointables(path, arrays, overwrite=True, custom_metadata=run)
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        cause = re.search(
            r"No space left on device|File too large|Disk quota exceeded|$", str(error)
        )
        raise InputError(f"cannot write {path}: {(cause and cause[0]) or error}") from error
    finally:
        for partial in () if jax.process_index() else folder.glob(f"*{_PARTIAL}*"):
            shutil.rmtree(partial, ignore_errors=True)
    stored = [] if jax.process_index() else _stored(workdir)
    older = [other for number, usable, other in stored if usable and number < updates]
    for other in {other for *_, other in stored} - {path, *older[: 2 - resumable]}:
        # Renamed first, so that a kill leaves no half of a checkpoint under a good name.
        shutil.rmtree(other.rename(f"{other}{_PARTIAL}"))


def load(workdir: Path, resumable: bool = False, until: float = math.inf) -> Checkpoint | None:
    """The newest sound checkpoint, if there is any, up to an update. It changes no file."""
    damaged: list[Path] = []
    for updates, usable, path in _stored(workdir):
        if updates <= until and (usable or not resumable):
            if checkpoint := _read(path):
                for newer in damaged:
                    logging.warning("%s is damaged; using %s", newer, path)
                return checkpoint
            damaged.append(path)
    if damaged:
        raise InputError(f"{damaged[0]} is damaged, and there is no sound checkpoint before it")
    return None


def _read(path: Path) -> Checkpoint | None:
    try:
        with _alone():
            run: Any = ocp.checkpointables_metadata(path).custom_metadata
            if (version := run["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has checkpoint format {version}, and this release reads up to "
                    f"{FORMAT_VERSION}: upgrade rma2-jax"
                )
            arrays: Any = ocp.load_checkpointables(path)["arrays"]
        if run.get("arrays_digest", digest := _digest(arrays)) != digest:
            return None
        return Checkpoint(
            Config.from_json(run["config"]),
            Vocabulary(**run["vocabulary"]),
            run["objects_digest"],
            Progress(**run["progress"]),
            arrays,
        )
    except InputError:
        raise
    except Exception:  # As above.
        return None


def require(workdir: Path) -> Checkpoint:
    """The newest checkpoint, which must exist."""
    if (checkpoint := load(workdir)) is None:
        raise InputError(f"{workdir} holds no checkpoint; rma2-train writes them")
    return checkpoint
