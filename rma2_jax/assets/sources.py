"""Where an object's shape comes from, and the cache of geometry built from it."""

import dataclasses
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from rma2_jax.assets.meshes import gltf
from rma2_jax.assets.model import Geometry, ObjectModel
from rma2_jax.assets.parallel import for_each
from rma2_jax.errors import InputError

MESH_SUFFIXES = (".obj", ".stl", ".ply", *gltf.SUFFIXES)  # The first is the most trusted.
MAX_FILE_BYTES = 200_000_000
_GEOMETRY_VERSION = 4  # Raise it whenever the same files would be read in another way.


def cache_folder() -> Path:
    """Holds downloads, geometry and compiled programs. `RMA2_CACHE` moves it."""
    return Path(os.environ.get("RMA2_CACHE") or platformdirs.user_cache_dir("rma2-jax")).absolute()


def geometry_folder() -> Path:
    """The part of the cache that holds what is computed from meshes."""
    return cache_folder() / f"geometry-{_GEOMETRY_VERSION}"


def write_whole(path: Path, content: str | Mapping[str, Any]) -> None:
    """Adds text or named arrays to the cache, which several processes may be filling at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}{path.suffix}")
    if isinstance(content, str):
        partial.write_text(content)
    else:
        np.savez(partial, **content)
    partial.replace(path)


def read_bytes(path: Path) -> bytes:
    """The content of a user's mesh, URDF or index."""
    if not path.is_file():
        raise InputError(f"{path} {'is a broken link' if path.is_symlink() else 'is missing'}")
    if (megabytes := path.stat().st_size / 1e6) > (limit := MAX_FILE_BYTES / 1e6):
        raise InputError(f"{path} is {megabytes:,.0f} MB; the limit is {limit:.0f} MB")
    data = path.read_bytes()
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself: run git lfs pull")
    return data


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """An object given as mesh files, as convex pieces, or as both."""

    name: str
    category: str
    files: Sequence[Path] = ()
    pieces: Sequence[np.ndarray] = ()
    scale: float = 1.0
    density: float = 1000.0
    tilt: float = 0.0  # It is set down up to this many radians off upright.
    is_link: bool = False  # It is part of a mechanism, and may be of any size.
    frames: Sequence[np.ndarray] = ()  # Places each file, as a 4 × 4 matrix.
    # The solid that has the mass, if these files and pieces only stand for it in collisions.
    drawn: Source | None = None
    mass: float | None = None  # in kg, as the user wrote it. It takes the place of `density`.

    @property
    def all_files(self) -> list[Path]:
        """The files of the drawn solid, and then any others."""
        return list(dict.fromkeys([*(self.drawn.files if self.drawn else ()), *self.files]))

    def digest(self) -> str:
        """A hash of everything that the geometry depends on. File names are not part of it."""
        digest = hashlib.sha256(repr((self.scale, self.tilt)).encode())
        for path in self.files:
            digest.update(data := read_bytes(path))
            for buffer in gltf.buffers(path, data).values():
                digest.update(read_bytes(buffer))
        digest.update(b"link" * self.is_link)
        for piece in (*self.pieces, *self.frames):
            digest.update(np.rint(piece * 1e6).astype(np.int64).astype("<i4").tobytes())
        digest.update(self.drawn.digest().encode() if self.drawn else b"")
        return digest.hexdigest()[:32]


def load_models(sources: Sequence[Source]) -> list[ObjectModel]:
    """The sources' models, built once and then read from the cache."""
    paths = [geometry_folder() / f"{source.digest()}.npz" for source in sources]
    if missing := {path: s for path, s in zip(paths, sources, strict=True) if not path.exists()}:
        _build(missing)
    models = []
    for source, path in zip(sources, paths, strict=True):
        geometry = Geometry.load(path)
        density = source.mass / float(geometry.volume) if source.mass else source.density
        models.append(ObjectModel(source.name, source.category, density, path.stem, path, geometry))
    return models


def _build(missing: dict[Path, Source]) -> None:
    # The mesh libraries take a second to import, which a warm cache need not pay.
    from rma2_jax.assets.meshes import preparation

    # Every file is checked before the slow work.
    for_each(preparation.check, [(source,) for source in missing.values()], "Checking objects")
    decomposes = any(source.files for source in missing.values())
    for_each(preparation.store, list(missing.items()), "Preparing objects", slow=decomposes)
