"""Where an object's shape comes from, and the cache of geometry built from it."""

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from tqdm import tqdm

from rma2_jax.errors import InputError
from rma2_jax.scene.model import Geometry, ObjectModel

MAX_FILE_BYTES = 200_000_000
_GEOMETRY_VERSION = 2  # Raise it whenever the same source would give another `Geometry`.


def cache_folder() -> Path:
    """Holds downloads, geometry and compiled programs. `RMA2_CACHE` moves it."""
    return Path(os.environ.get("RMA2_CACHE") or platformdirs.user_cache_dir("rma2-jax")).absolute()


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """An object given as mesh files, or as generated convex pieces."""

    name: str
    category: str
    files: Sequence[Path] = ()
    pieces: Sequence[np.ndarray] = ()
    scale: float = 1.0
    density: float = 1000.0
    tilt: float = 0.0  # It is set down up to this many radians off upright.
    is_link: bool = False  # It is part of a mechanism: of any size, and never picked up.
    frames: Sequence[np.ndarray] = ()  # Places each of a link's files, as a 4 × 4 matrix.

    def digest(self) -> str:
        """A hash of everything that the geometry depends on. File names are not part of it."""
        digest = hashlib.sha256(repr((self.scale, self.tilt)).encode())
        for path in self.files:
            if (size := path.stat().st_size) > MAX_FILE_BYTES:
                raise InputError(
                    f"{path} is {size / 1e6:,.0f} MB; the limit is {MAX_FILE_BYTES / 1e6:.0f} MB"
                )
            digest.update(path.read_bytes())
        digest.update(b"link" * self.is_link)
        for piece in (*self.pieces, *self.frames):
            digest.update(np.rint(piece * 1e6).astype("<i4").tobytes())
        return digest.hexdigest()[:32]


def load_models(sources: Sequence[Source]) -> list[ObjectModel]:
    """The sources' models, built once and then read from the cache."""
    folder = cache_folder() / f"geometry-{_GEOMETRY_VERSION}"
    paths = [folder / f"{source.digest()}.npz" for source in sources]
    missing = {path: s for path, s in zip(paths, sources, strict=True) if not path.exists()}
    if missing:
        _build(missing)
    return [
        ObjectModel(s.name, s.category, s.density, path.stem, path, Geometry.load(path))
        for s, path in zip(sources, paths, strict=True)
    ]


def _build(missing: dict[Path, Source]) -> None:
    # The mesh libraries take a second to import, which a warm cache need not pay.
    from rma2_jax.scene.decompose import convex_pieces
    from rma2_jax.scene.geometry import build_geometry
    from rma2_jax.scene.meshes import check_size, read_link, read_object

    def meshes(source: Source) -> list[Any]:
        if source.frames:
            return [read_link(source.files, source.frames)]
        return read_object(source.files, source.scale)

    # Check every file before the slow work, and before anything is written.
    for source in missing.values():
        bounds = [mesh.bounds for mesh in meshes(source)]
        name = f"{source.name} ({source.files[0]})" if source.files else source.name
        if not source.is_link:
            check_size(name, bounds + [piece * source.scale for piece in source.pieces])
    for path, source in tqdm(
        missing.items(), "Preparing objects", leave=False, mininterval=1, delay=1
    ):
        pieces = [piece * source.scale for piece in source.pieces]
        for mesh in meshes(source):
            pieces += convex_pieces(mesh)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npz")
        geometry = build_geometry(pieces, source.tilt, graspable=not source.is_link)
        partial.write_text(geometry.as_obj())
        partial.replace(path.with_suffix(".obj"))
        geometry.save(partial)
        partial.replace(path)
