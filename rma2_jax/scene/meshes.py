"""Reads users' mesh files, and refuses by name those that cannot be simulated."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import trimesh

from rma2_jax.errors import InputError

MAX_FACES = 2_000_000
SIZE_RANGE = (0.003, 1.0)  # An object's longest side, in metres.
_Y_UP_TO_Z_UP = trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0])


def is_flat(points: np.ndarray) -> bool:
    """Whether the points are over a thousand times longer than they are thick."""
    centred = points - points.mean(0)
    extents = np.ptp(centred @ np.linalg.eigh(centred.T @ centred)[1], axis=0)
    return bool(extents.min() <= 1e-3 * extents.max())


def read_mesh(path: Path, solid: bool = True) -> trimesh.Trimesh:
    """All triangles of one file, z up, with coincident vertices merged and faces kept in order."""
    kind = path.suffix[1:].lower()
    data = _tidied(kind, path.read_bytes())
    damaged = f"{path} is truncated or is not a valid {kind.upper()} file"
    try:
        loaded = trimesh.load_mesh(io.BytesIO(data), kind, process=False, skip_materials=True)
    except Exception as error:  # The parsers raise whatever their first bad index leads to.
        raise InputError(damaged) from error
    if len(loaded.faces) == 0:
        raise InputError(f"{path} has no triangles: it is empty, truncated or a point cloud")
    if len(loaded.faces) > MAX_FACES:
        raise InputError(f"{path} has {len(loaded.faces):,} triangles; the limit is {MAX_FACES:,}")
    points = loaded.vertices
    if loaded.faces.max() >= len(points) or points.shape[1] != 3 or not (abs(points) < 1e9).all():
        raise InputError(damaged)
    mesh = trimesh.Trimesh(loaded.vertices, loaded.faces)
    if _ends_early(kind, data, mesh):
        raise InputError(damaged)
    if solid and is_flat(mesh.vertices):
        raise InputError(f"{path} is flat: an object needs a volume")
    return mesh.apply_transform(_Y_UP_TO_Z_UP) if kind == "glb" else mesh


def _tidied(kind: str, data: bytes) -> bytes:
    """The file without what some exporters add and the parsers reject."""
    if kind == "obj":
        return b"\n".join(data.removeprefix(b"\xef\xbb\xbf").replace(b"\t", b" ").splitlines())
    # Text in the place of a binary STL's count reads as far more triangles than any file has.
    return data[: 84 + 50 * int.from_bytes(data[80:84], "little")] if kind == "stl" else data


def _ends_early(kind: str, data: bytes, mesh: trimesh.Trimesh) -> bool:
    """Whether a text format was cut inside its list of faces, which the parsers do not notice."""
    if kind == "ply":
        declared = re.search(rb"element face (\d+)", data)
        return declared is not None and len(mesh.faces) < int(declared[1])
    if kind == "obj" and not mesh.is_watertight:
        # OBJ declares no counts. Open scans are ordinary, but they use nearly all their vertices.
        faces = re.findall(rb"(?m)^f\s(.*)", data)
        used = set(re.findall(rb"\s(\d+)", b" " + b" ".join(faces)))
        listed = len(re.findall(rb"(?m)^v\s", data))
        return bool(faces) and (len(faces[-1].split()) < 3 or 0 < len(used) < 0.9 * listed)
    return False


def read_object(paths: Sequence[Path], scale: float) -> list[trimesh.Trimesh]:
    """The scaled meshes of one object. A mesh saved again in another format counts once."""
    meshes: dict[Path, trimesh.Trimesh] = {}
    for path in paths:
        mesh = read_mesh(path).apply_scale(scale)
        if not any(
            seen.suffix != path.suffix
            and np.allclose(mesh.bounds, other.bounds, rtol=0, atol=0.02 * mesh.scale)
            for seen, other in meshes.items()
        ):
            meshes[path] = mesh
    return list(meshes.values())


def read_link(paths: Sequence[Path], frames: Sequence[np.ndarray]) -> trimesh.Trimesh:
    """One mesh of a link's files, each moved by its frame. Any one of them may be a mere panel."""
    parts = [
        read_mesh(p, solid=False).apply_transform(f) for p, f in zip(paths, frames, strict=True)
    ]
    mesh = trimesh.Trimesh(
        *trimesh.util.append_faces([p.vertices for p in parts], [p.faces for p in parts])
    )
    if is_flat(mesh.vertices):
        raise InputError(f"the link of {paths[0]} is flat: it needs a volume")
    return mesh


def check_size(name: str, parts: Sequence[np.ndarray]) -> None:
    """Refuses an object, given as sets of points, whose units must be wrong."""
    size = np.ptp(np.concatenate(parts), axis=0).max()
    if not SIZE_RANGE[0] <= size <= SIZE_RANGE[1]:
        raise InputError(
            f"{name} is {size:.4g} m long, outside {SIZE_RANGE[0]} to {SIZE_RANGE[1]} m. "
            "Give its units with --object_scale: 0.001 for millimetres, 0.01 for centimetres"
        )
