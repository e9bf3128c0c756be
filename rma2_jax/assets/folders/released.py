"""Finds the objects of a run that release 0.1.0 began, which grouped a folder's files otherwise.

Such a run's dictionaries have a row for each object as it was then, so it keeps that grouping.
"""

import collections
import dataclasses
from collections.abc import Iterable
from pathlib import Path

from rma2_jax.assets.folders import indexes, naming
from rma2_jax.assets.folders.readings import Reader
from rma2_jax.assets.inventory import set_digest_of
from rma2_jax.assets.model import ObjectModel
from rma2_jax.assets.sources import Source, load_models
from rma2_jax.errors import InputError


def _meshes(paths: Iterable[Path], root: Path) -> list[Path]:
    return sorted(
        path
        for path in paths
        if path.suffix.lower() in (".obj", ".stl", ".ply", ".glb")
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(root).parts)
        and not path.is_dir()
    )


def _object_files(folder: Path) -> list[Path]:
    files = _meshes(folder.rglob("*"), folder.parent)
    return [f for f in files if "collision" in str(f.relative_to(folder)).lower()] or files


def _sources(folder: Path) -> list[Source]:
    def source(name: str, files: list[Path]) -> Source:
        return Source(name, naming.category(name), files)

    if index := indexes.maniskill_index(folder):
        entries = {name: e._replace(mass=None) for name, e in indexes.read_index(index).items()}
        return [
            indexes.egad_source(index, name, entry)
            or entry.apply(source(name, _object_files(folder / "models" / name)))
            for name, entry in entries.items()
        ]
    loose = _meshes(folder.iterdir(), folder)
    found = {p.name: files for p in folder.iterdir() if p.is_dir() and (files := _object_files(p))}
    stems = collections.Counter([*found, *(path.stem for path in loose)])
    found |= {(path.stem if stems[path.stem] == 1 else path.name): [path] for path in loose}
    return indexes.as_ycb([source(name, files) for name, files in found.items()])


def load_released(folder: Path, scale: float, digest: str) -> list[ObjectModel] | None:
    """The models, if `digest` is what 0.1.0 stored for this folder. Their masses are as drawn."""
    try:
        sources = sorted(_sources(folder), key=lambda source: source.name)
        sources = [dataclasses.replace(s, scale=s.scale * scale) for s in sources]
        rows = [(s.name, s.density, dataclasses.replace(s, drawn=None).digest()) for s in sources]
    except InputError:  # Then that release cannot have read it.
        return None
    if set_digest_of(rows) != digest:
        return None
    reader, read = Reader(), []
    for old in sources:
        new = reader.read(old.files, folder, marks=False).source()
        drawn = old.drawn or new.drawn
        read.append(dataclasses.replace(old, files=new.files, frames=new.frames, drawn=drawn))
    models = load_models(read)
    reader.save()
    return [model._replace(digest=row[2]) for model, row in zip(models, rows, strict=True)]
