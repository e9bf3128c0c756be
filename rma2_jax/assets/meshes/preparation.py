"""From a source to its geometry: mass from the solid that was drawn, contact from convex pieces."""

import dataclasses
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial import ConvexHull

from rma2_jax.assets.meshes import decompose
from rma2_jax.assets.meshes.files import is_flat, read_mesh
from rma2_jax.assets.meshes.geometry import build_geometry
from rma2_jax.assets.meshes.shells import find_shells
from rma2_jax.assets.meshes.solids import Solid
from rma2_jax.assets.model import Geometry
from rma2_jax.assets.sources import Source, write_whole
from rma2_jax.errors import InputError

SIZE_RANGE = (0.003, 1.0)  # An object's longest side, in metres.
_LEAST_FILL = 1e-4  # of its hull. Kitchen foil folded into a box fills more.


def _meshes(source: Source, scale: float) -> list[trimesh.Trimesh]:
    frames = source.frames or [np.eye(4)] * len(source.files)
    placed = [read_mesh(p).apply_transform(f) for p, f in zip(source.files, frames, strict=True)]
    return [mesh.apply_scale(scale) for mesh in placed]


def _hulls(source: Source, scale: float) -> list[trimesh.Trimesh]:
    return [trimesh.convex.convex_hull(piece * scale) for piece in source.pieces]


def _label(source: Source) -> str:
    return f"{source.name} ({source.all_files[0]})" if source.all_files else source.name


def check(source: Source) -> None:
    """Refuses a source that cannot be read, is flat, or must be in other units."""
    sizes = []
    for part in filter(None, (source, source.drawn)):
        pieces = [piece * source.scale for piece in part.pieces]
        points = np.vstack([*(mesh.vertices for mesh in _meshes(part, source.scale)), *pieces])
        if is_flat(points):
            raise InputError(f"{_label(source)} is flat: it needs a volume")
        sizes.append(np.ptp(points, axis=0).max())
    if max(sizes) > 3 * min(sizes):
        collides = f"collides as {sizes[0]:.4g} m"
        raise InputError(f"{_label(source)} is drawn {sizes[1]:.4g} m long, and {collides}")
    if not (source.is_link or SIZE_RANGE[0] <= sizes[0] <= SIZE_RANGE[1]):
        raise InputError(
            f"{_label(source)} is {sizes[0]:.4g} m long, outside {SIZE_RANGE[0]} to "
            f"{SIZE_RANGE[1]} m. Give its units with --object_scale: 0.001 for millimetres, "
            "0.01 for centimetres"
        )


def prepare(source: Source) -> Geometry:
    """The geometry of a source that has passed `check`."""
    scale, drawn = source.scale, source.drawn or source
    solid = Solid(find_shells(_meshes(drawn, scale) + _hulls(drawn, scale)))
    mass = solid.mass_properties()
    if mass.volume < _LEAST_FILL * ConvexHull(solid.shells.vertices).volume:
        raise InputError(f"{_label(source)} encloses no volume: its walls need a thickness")
    pieces = [piece * scale for piece in source.pieces]
    if source.files:
        if source.drawn or pieces:
            solid = Solid(find_shells(_meshes(source, scale)))
        pieces += decompose.convex_pieces(solid)
    planes = ConvexHull(np.vstack(pieces)).equations
    if (planes @ np.append(mass.centre, 1)).max() >= 0 and not source.is_link:
        raise InputError(f"{_label(source)} has its centre of mass outside its collision shapes")
    return build_geometry(pieces, mass, source.tilt)


def store(path: Path, source: Source) -> None:
    """Adds a source's geometry to the cache. The file at `path` comes last, and marks it done."""
    geometry = prepare(source)
    write_whole(path.with_suffix(".obj"), geometry.as_obj())
    write_whole(path, dataclasses.asdict(geometry))
