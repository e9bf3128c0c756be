"""Shapes as bare triangles [N, 3, 3]: read from a URDF's elements, cut up, and boxed."""

import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from scipy.spatial import ConvexHull

from rma2_jax.assets.folders.urdf import locate
from rma2_jax.assets.sources import read_bytes
from rma2_jax.errors import InputError
from rma2_jax.robots.parts import Box, moved, plain

NONE = np.zeros((0, 3, 3))
_LEVELS = 5  # of folders, in the search for a package
_LONGEST = 5.0  # metres


def _mesh(name: str, urdf: Path) -> np.ndarray:
    """As ROS reads it: with a COLLADA file's unit, and without its axis up."""
    data = io.BytesIO(read_bytes(path := locate(name, urdf, _LEVELS)))
    try:
        scene = trimesh.load_scene(data, path.suffix[1:].lower(), skip_materials=True)
        parts = [part for part in scene.dump() if isinstance(part, trimesh.Trimesh)]
        unit = str(parts[0].units) if path.suffix.lower() == ".dae" else "meters"
        triangles = np.vstack([part.triangles for part in parts])
        triangles *= trimesh.units.unit_conversion(unit, "meters")
    except Exception as error:  # Each format's parser has errors of its own.
        raise InputError(f"{path} cannot be read as a mesh: {error}") from error
    if not (triangles.size and np.isfinite(triangles).all()):
        raise InputError(f"{path} has no triangles, or has numbers that are not finite")
    return triangles


def read(shape: Any, urdf: Path) -> np.ndarray:
    """A `<collision>` or a `<visual>`, in its link's frame."""
    kinds = shape.geometry
    if kinds.mesh:
        scale = 1 if kinds.mesh.scale is None else kinds.mesh.scale
        triangles = scale * _mesh(kinds.mesh.filename, urdf)
    elif kinds.box:
        triangles = trimesh.creation.box(kinds.box.size).triangles
    elif kinds.cylinder:
        triangles = trimesh.creation.cylinder(
            kinds.cylinder.radius, kinds.cylinder.length
        ).triangles
    elif kinds.sphere:
        triangles = trimesh.creation.icosphere(2, kinds.sphere.radius).triangles
    else:
        raise InputError(f"{urdf} has a shape that is no mesh, box, cylinder or sphere")
    if (length := np.ptp(triangles, (0, 1)).max()) > _LONGEST:
        name = kinds.mesh.filename if kinds.mesh else "a shape"
        raise InputError(f'{name} is {length:,.0f} m long; does it need scale="0.001 0.001 0.001"?')
    return triangles if shape.origin is None else moved(shape.origin, triangles)


def clipped(triangles: np.ndarray, **bounds: tuple[float, float]) -> np.ndarray:
    """What lies within the bounds that are given for `x`, `y` and `z`."""
    for name, ends in bounds.items():
        axis = np.eye(3)["xyz".index(name)]
        for end, sign in zip(ends, (1, -1), strict=True):
            if np.isfinite(end) and len(triangles):
                corners = triangles.reshape(-1, 3), np.arange(3 * len(triangles)).reshape(-1, 3)
                cut = trimesh.intersections.slice_faces_plane(*corners, sign * axis, end * axis)
                triangles = cut[0][cut[1]]
    return triangles


def slabs(triangles: np.ndarray, levels: Iterable[float]) -> Iterator[np.ndarray]:
    """What lies between each level of z and the next, but for slivers."""
    for ends in itertools.pairwise(levels):
        slab = clipped(triangles, z=(min(ends), max(ends)))
        if len(slab) and np.ptp(slab, (0, 1)).min() > 1e-4:
            yield slab


def middle(triangles: np.ndarray) -> np.ndarray:
    """The centre of their bounds."""
    return (triangles.min((0, 1)) + triangles.max((0, 1))) / 2


def box(triangles: np.ndarray) -> Box:
    """Their bounds, at least a millimetre thick."""
    return Box(plain(middle(triangles)), plain(np.ptp(triangles, (0, 1)).clip(0.001)))


def hull(triangles: np.ndarray) -> np.ndarray:
    """The vertices of their convex hull."""
    points = triangles.reshape(-1, 3)
    points = points[trimesh.grouping.unique_rows(points, digits=6)[0]]
    return points[ConvexHull(points, qhull_options="QJ").vertices]


def simplified(triangles: np.ndarray, count: int) -> np.ndarray:
    """About so many, or fewer, that look the same."""
    if len(triangles) <= count:
        return triangles
    mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles))
    return mesh.simplify_quadric_decimation(face_count=count).triangles
