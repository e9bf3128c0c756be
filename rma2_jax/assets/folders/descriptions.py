"""Works out what some mesh files are to each other: parts, repeats, convex pieces or clutter."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial import ConvexHull
from trimesh.graph import connected_component_labels

from rma2_jax.assets.folders.readings import Fit, Reading
from rma2_jax.assets.folders.walking import grouped
from rma2_jax.assets.meshes import gltf, shells
from rma2_jax.assets.meshes.decompose import given_pieces
from rma2_jax.assets.meshes.files import FRAGMENT, PointCloudError, is_flat, read_mesh
from rma2_jax.assets.meshes.solids import Solid
from rma2_jax.assets.sources import MESH_SUFFIXES
from rma2_jax.errors import InputError

# How far outlines may differ, as a share of the width: two drawings, and a collision shape.
_SAME, _ALIKE = 0.04, 0.25
_DIRECTIONS = trimesh.creation.icosphere(2).vertices
Meshes = dict[Path, trimesh.Trimesh]


@dataclasses.dataclass(eq=False)
class _Part:
    """One file, or the files that one surface is split among."""

    meshes: Meshes

    @property
    def path(self) -> Path:
        return next(iter(self.meshes))

    @functools.cached_property
    def points(self) -> np.ndarray:
        return np.vstack([mesh.vertices for mesh in self.meshes.values()])

    @functools.cached_property
    def reach(self) -> np.ndarray:
        return _reach(self.points)

    @functools.cached_property
    def num_pieces(self) -> int:
        """0 unless it is made of convex pieces."""
        return len(given_pieces(Solid(shells.find_shells(list(self.meshes.values())))))


Description = list[_Part]


def compare(files: Sequence[Path], collision: Sequence[Path]) -> Reading:
    """Reads the files as one object. Those in `collision` are marked as shapes for collisions."""
    meshes, skipped = {}, {}
    for path in files:
        try:
            meshes[path] = read_mesh(path)
        except PointCloudError:
            skipped[path] = "is a point cloud"
    z_up = _undo_needless_turn(meshes)
    parts = []
    for part in _sewn(meshes):
        if is_flat(part.points):
            skipped |= dict.fromkeys(part.meshes, "is flat")
        elif len(part.meshes) == 1 and meshes[part.path].metadata.get(FRAGMENT):
            raise InputError(f"{part.path} is truncated: it has no faces for many of its vertices")
        else:
            parts.append(part)
    if len(parts) <= 1:
        return Reading(_files(parts), _files(parts), skipped, z_up, Fit.ONE)

    marked = [part for part in parts if part.path in collision]
    others = [part for part in parts if part not in marked]
    misfits = others if marked and others and _misfit(marked, others) > _ALIKE else []
    skipped |= dict.fromkeys(_files(misfits), "does not lie where the collision meshes do")
    drawings = _descriptions(marked if misfits else others or marked)
    drawn = max(drawings, key=_fidelity)
    in_pieces = [d for d in drawings if _num_pieces(d) > 1 and not _num_pieces(drawn)]
    pieces = max(_descriptions(marked) if marked else in_pieces or [drawn], key=_num_pieces)
    for path in meshes.keys() - {*skipped, *_files(drawn + pieces)}:
        skipped[path] = f"repeats {drawn[0].path.name}"
    fit = Fit.MISMATCHED if misfits else Fit.TWINS if _are_twins(drawings) else _fit(drawn)
    if fit == Fit.ONE and any(_fit(drawing) == Fit.CENTRED for drawing in drawings):
        fit = Fit.CENTRED  # What seemed to be its pieces are objects of their own.
    return Reading(_files(drawn), _files(pieces), skipped, z_up, fit, bool(_num_pieces(drawn)))


def _files(parts: Description) -> list[Path]:
    return sorted(path for part in parts for path in part.meshes)


def _reach(points: np.ndarray) -> np.ndarray:
    """How far the points go along each of a fixed set of directions."""
    return np.array([(points @ direction).max() for direction in _DIRECTIONS])


def _misfit(one: Description, other: Description) -> float:
    """The largest gap between two outlines, as a share of the wider one's width."""
    reaches = [np.max([part.reach for part in parts], 0) for parts in (one, other)]
    width = max(np.ptp(np.vstack([p.points for p in d]), axis=0).max() for d in (one, other))
    return float(abs(reaches[0] - reaches[1]).max() / width) if width else 0.0


def _undo_needless_turn(meshes: Meshes) -> bool:
    """Many converters write z-up glTF. That shows if another format has the same solid."""
    turned = {path: mesh for path, mesh in meshes.items() if path.suffix.lower() in gltf.SUFFIXES}
    others = {path: mesh for path, mesh in meshes.items() if path not in turned}
    if not (turned and others):
        return False
    undone = {p: mesh.copy().apply_transform(gltf.Y_UP_TO_Z_UP.T) for p, mesh in turned.items()}
    before, after = (_misfit([_Part(way)], [_Part(others)]) for way in (turned, undone))
    if is_better := after < min(before, _ALIKE):
        meshes |= undone
    return is_better


def _sewn(meshes: Meshes) -> list[_Part]:
    """Files of one folder and format are one surface if their open edges meet from either side."""
    parts = []
    for paths in grouped(meshes, lambda path: (path.parent, path.suffix.lower())).values():
        if len(paths) == 1:
            parts.append(_Part({paths[0]: meshes[paths[0]]}))
            continue
        links, owners = [(i, i) for i in range(len(paths))], dict[tuple[int, int], int]()
        vertices, each = shells.weld([meshes[path] for path in paths])
        for i, faces in enumerate(each):
            for start, end in shells.open_edges(vertices, faces).tolist():
                links.append((i, owners.get((end, start), i)))
                owners[start, end] = i
        labels = dict(zip(paths, connected_component_labels(links, len(paths)), strict=True))
        surfaces = grouped(paths, labels.get).values()
        parts += [_Part({path: meshes[path] for path in same}) for same in surfaces]
    return parts


_DIVISIONS: tuple[Callable[[_Part], Hashable], ...] = (
    lambda part: part.path.parent,
    lambda part: part.path.suffix.lower(),
    lambda part: re.sub(r"\d+", "0", part.path.stem),
)


def _descriptions(parts: Description) -> list[Description]:
    """The sets of parts of which each fills the outline of them all."""

    def is_whole(some: Description) -> bool:
        return bool(some) and _misfit(some, parts) < _SAME

    if all(is_whole([part]) for part in parts):
        return [[part] for part in parts]
    for key in _DIVISIONS:
        wholes = [group for group in grouped(parts, key).values() if is_whole(group)]
        rest = [part for part in parts if not any(part in group for group in wholes)]
        if len(wholes) + bool(rest) > 1 and (not rest or is_whole(rest)):
            return [found for group in (*wholes, rest) if group for found in _descriptions(group)]
    kept: Description = []  # A single part may have been saved again in another format too.
    for part in parts:
        others = (other for other in kept if other.path.suffix != part.path.suffix)
        kept += [part] * all(_misfit([part], [other]) > _SAME for other in others)
    return [kept]


def _num_pieces(parts: Description) -> int:
    counts = [part.num_pieces for part in parts]
    return sum(counts) * all(counts)


def _num_faces(parts: Description) -> int:
    return sum(len(mesh.faces) for part in parts for mesh in part.meshes.values())


def _fidelity(parts: Description) -> tuple[bool, bool, int, int]:
    """A concave mesh is nearer to what was drawn than hulls are, and a fine one than a coarse."""
    pieces, kind = _num_pieces(parts), MESH_SUFFIXES.index(parts[0].path.suffix.lower())
    return pieces == 0, pieces == 1, _num_faces(parts), -kind


def _are_twins(drawings: list[Description]) -> bool:
    """Whether two of them differ in none of the ways in which one solid gets described again."""
    kinds = sorted((d[0].path.suffix, len(d), _num_pieces(d), _num_faces(d)) for d in drawings)
    return any(a[:3] == b[:3] and b[3] < 1.5 * a[3] for a, b in itertools.pairwise(kinds))


def _fit(parts: Description) -> Fit:
    if len(parts) == 1:
        return Fit.ONE
    low, high = np.stack([(part.points.min(0), part.points.max(0)) for part in parts], 1)
    width = (high.max(0) - low.min(0)).max()
    gaps = np.maximum(low[:, None] - high, low - high[:, None]).max(-1)
    if connected_component_labels(np.argwhere(gaps < _SAME * width), len(parts)).any():
        return Fit.APART

    # Of what the largest hull leaves, the share that lies in a larger one.
    hulls = sorted((trimesh.convex.convex_hull(p.points) for p in parts), key=lambda h: -h.volume)
    rng, planes, shared = np.random.default_rng(0), list[np.ndarray](), 0.0
    for hull in hulls:
        cones = hull.triangles - hull.center_mass
        volumes = abs(np.linalg.det(cones))
        corners = rng.choice(cones, 500, p=volumes / volumes.sum())
        weights = rng.dirichlet(np.ones(4), 500)[:, :3]
        probes = np.insert(hull.center_mass + np.einsum("nc,ncd->nd", weights, corners), 3, 1, 1)
        shared += hull.volume * np.mean(np.any([(probes @ p.T).max(1) < 0 for p in planes], 0))
        planes.append(ConvexHull(hull.vertices).equations)
    shared /= sum(hull.volume for hull in hulls[1:])
    is_centred = any(np.ptp(x[:, :2], 0).max() < _SAME * width for x in ((low + high) / 2, low))
    if shared > 0.45:
        return Fit.CENTRED if is_centred else Fit.TANGLED
    return Fit.CROSSING if shared > 0.02 else Fit.ABUTTING
