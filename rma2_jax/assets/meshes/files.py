"""Reads users' mesh files, and refuses by name those that cannot be simulated."""

import io
import re
from pathlib import Path

import numpy as np
import trimesh

from rma2_jax.assets.meshes import gltf
from rma2_jax.assets.sources import read_bytes
from rma2_jax.errors import InputError

MAX_FACES = 2_000_000
# In a mesh's metadata: it lacks faces for many of its vertices, which other files may have.
FRAGMENT = "fragment"


class PointCloudError(InputError):
    """A file is whole, and has points but no triangles."""


def is_flat(points: np.ndarray) -> bool:
    """Whether the points are over a thousand times longer than they are thick."""
    centred = points - points.mean(0)
    extents = np.ptp(centred @ np.linalg.eigh(centred.T @ centred)[1], axis=0)
    return bool(extents.min() <= 1e-3 * extents.max())


def read_mesh(path: Path) -> trimesh.Trimesh:
    """All triangles of one file, z up, with coincident vertices merged and faces kept in order."""
    kind = path.suffix[1:].lower()
    data = _tidied(kind, read_bytes(path))
    buffers = {name: read_bytes(buffer) for name, buffer in gltf.buffers(path, data).items()}
    damaged = f"{path} is truncated or is not a valid {kind.upper()} file"
    try:
        scene = trimesh.load_scene(
            io.BytesIO(data), kind, resolver=buffers, process=False, skip_materials=True
        )
        loaded = scene.to_mesh()
    except Exception as error:  # The parsers raise whatever their first bad index leads to.
        raise InputError(damaged) from error
    if len(loaded.faces) == 0:
        if scene.geometry and not _lost_its_faces(kind, data):
            raise PointCloudError(f"{path} is a point cloud")
        raise InputError(f"{path} has no triangles: it is empty or truncated")
    if len(loaded.faces) > MAX_FACES:
        raise InputError(f"{path} has {len(loaded.faces):,} triangles; the limit is {MAX_FACES:,}")
    points = loaded.vertices
    if loaded.faces.max() >= len(points) or points.shape[1] != 3 or not (abs(points) < 1e9).all():
        raise InputError(damaged)
    mesh = trimesh.Trimesh(loaded.vertices, loaded.faces)
    if _ends_early(kind, data, mesh):
        raise InputError(damaged)
    return mesh.apply_transform(gltf.Y_UP_TO_Z_UP) if f".{kind}" in gltf.SUFFIXES else mesh


def _tidied(kind: str, data: bytes) -> bytes:
    """The file without what some exporters add and the parsers reject or misread."""
    if kind == "obj":
        lines = data.removeprefix(b"\xef\xbb\xbf").replace(b"\t", b" ").splitlines(keepends=True)
        text = re.sub(rb"\r\n?", b"\n", b"".join(line.lstrip(b" ") for line in lines))
        return _plain_faces(text.replace(b"\\\n", b" "))
    # Text in the place of a binary STL's count reads as far more triangles than any file has.
    return data[: 84 + 50 * int.from_bytes(data[80:84], "little")] if kind == "stl" else data


def _plain_faces(text: bytes) -> bytes:
    """An OBJ's vertices and faces alone, so that faces keep their order and count from the start.

    A negative index counts back from where it stands, which the parser takes for the file's end.
    """
    text = re.sub(rb"(?m)/\S*|#.*|^(?![vf] ).*\n", b"", text)
    if not re.search(rb"(?m)^f .*-", text):
        return text
    lines, count = text.split(b"\n"), 0
    for i, line in enumerate(lines):
        count += line.startswith(b"v ")
        if line.startswith(b"f "):
            words = [(word, re.fullmatch(rb"-\d{1,9}", word)) for word in line.split()]
            lines[i] = b" ".join(b"%d" % (count + 1 + int(w)) if back else w for w, back in words)
    return b"\n".join(lines)


def _lost_its_faces(kind: str, data: bytes) -> bool:
    """Whether a file that has only points was cut off before its faces."""
    if kind == "obj":
        return len(data.rstrip(b"\n").rpartition(b"\n")[2].split()) < 4 or data[-1:] != b"\n"
    return re.search(rb"element face 0*[1-9]", data) is not None


def _ends_early(kind: str, data: bytes, mesh: trimesh.Trimesh) -> bool:
    """Whether a text format was cut inside its list of faces, which the parsers do not notice."""
    if kind == "ply":
        declared = re.search(rb"element face (\d+)", data)
        return declared is not None and len(mesh.faces) < int(declared[1])
    if kind == "obj" and not mesh.is_watertight:
        # OBJ declares no counts. Open scans are ordinary, but they use nearly all their vertices.
        faces = re.findall(rb"(?m)^f\s(.*)", data)
        used = set(re.findall(rb"\s(\d+)", b" " + b" ".join(faces)))
        mesh.metadata[FRAGMENT] = 0 < len(used) < 0.9 * len(re.findall(rb"(?m)^v\s", data))
        is_cut = mesh.metadata[FRAGMENT] and not data.endswith(b"\n")
        return bool(faces) and (len(faces[-1].split()) < 3 or is_cut)
    return False
