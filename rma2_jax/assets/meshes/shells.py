"""Sorts the triangles that somebody drew into closed surfaces, whatever state they were left in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import trimesh
from scipy.spatial import KDTree
from trimesh.graph import connected_component_labels

_WELD, _CRACK = 1e-6, 0.005  # The widest gap of each kind, as a share of the diagonal.
_NO_VOLUME = 1e-4  # times the area to the power 1.5


class Shells(NamedTuple):
    """Closed surfaces, which may touch, overlap, or lie in each other."""

    vertices: np.ndarray  # [V, 3]
    faces: np.ndarray  # [F, 3]
    labels: np.ndarray  # [F] the shell of each face, counted from 0
    hidden: np.ndarray  # [F] The face only spans a crack, and its neighbour's cancels it.

    @property
    def oriented(self) -> np.ndarray:
        """Whether each shell's faces agree on which side is out."""
        return _total(self.labels, _boundaries(self.faces)) == 0

    @property
    def volumes(self) -> np.ndarray:
        """Of each shell, negative if it faces inward. Only an oriented one's is exact."""
        return _volumes(self.vertices[self.faces], self.labels)


def weld(meshes: Sequence[trimesh.Trimesh]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The meshes' distinct vertices, and each mesh's faces, less those that collapse."""
    vertices = np.concatenate([mesh.vertices for mesh in meshes])
    cells = np.rint(vertices / (_WELD * np.linalg.norm(np.ptp(vertices, axis=0))))
    first, merged = trimesh.grouping.unique_rows(cells.astype(np.int64), keep_order=True)
    starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
    faces = [merged[mesh.faces + start] for mesh, start in zip(meshes, starts, strict=False)]
    return vertices[first], [f[(f != np.roll(f, 1, 1)).all(1)] for f in faces]


def open_edges(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """The directed edges [E, 2] along which a welded mesh is open."""
    loose = faces[~_closed_runs(vertices, faces)[1]]
    return _rim(_one_sided(loose)) if len(loose) else np.zeros((0, 2), int)


def find_shells(meshes: Sequence[trimesh.Trimesh]) -> Shells:
    """The meshes' closed surfaces, and those that their other faces make once they are mended.

    Mending drops the second side of a double-sided face, joins patches across cracks, and caps
    holes: a scan with no underside is of a solid.
    """
    vertices, each = weld(meshes)
    closed, runs, loose = [], [], []
    for number, faces in enumerate(each):
        run, is_solid = _closed_runs(vertices, faces)
        closed.append(faces[is_solid])
        runs.append(run[is_solid] + number * max(map(len, each)))
        loose.append(faces[~is_solid])
    faces = np.concatenate(closed)
    labels = _connected(faces, np.concatenate(runs))
    shells = Shells(vertices, faces, labels, np.zeros(len(faces), bool))
    if not len(rest := np.concatenate(loose)):
        return shells
    mended = _mended(vertices, _one_sided(rest))
    mended = mended._replace(labels=mended.labels + labels.max(initial=-1) + 1)
    joined = (np.concatenate(pair) for pair in zip(shells[1:], mended[1:], strict=True))
    return Shells(mended.vertices, *joined)


def _one_sided(faces: np.ndarray) -> np.ndarray:
    """Of the faces that join the same three vertices, the first."""
    return faces[np.sort(trimesh.grouping.unique_rows(np.sort(faces, 1))[0])]


def _rim(faces: np.ndarray) -> np.ndarray:
    """The directed edges [E, 2] that an odd number of faces share, as at a hole."""
    edges = trimesh.geometry.faces_to_edges(faces)
    first, inverse = trimesh.grouping.unique_rows(np.sort(edges, 1))
    return edges[first[np.bincount(inverse) % 2 == 1]]


def _total(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    totals = np.zeros((labels.max(initial=-1) + 1, *values.shape[1:]), values.dtype)
    np.add.at(totals, labels, values)
    return totals


def _volumes(triangles: np.ndarray, labels: np.ndarray) -> np.ndarray:
    centres = _total(labels, triangles.mean(1)) / np.bincount(labels)[:, None]
    return _total(labels, np.linalg.det(triangles - centres[labels, None]) / 6)


def _boundaries(faces: np.ndarray) -> np.ndarray:
    """A number for each face, such that those of a closed surface sum to zero.

    Such a surface runs along each edge once each way, so a random weight per edge that changes sign
    with the direction cancels.
    """
    size = 2, faces.max(initial=0) + 1
    a, b = np.random.default_rng(0).integers(2**63, size=size, dtype=np.uint64)
    following = np.roll(faces, 1, axis=1)
    return (a[faces] * b[following] - b[faces] * a[following]).sum(1)


def _closed_runs(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cuts the list wherever the faces so far are closed: each one's run, and if that is a solid.

    Files of convex pieces list them one after another, and pieces that touch share vertices, so
    connectivity cannot part them.
    """
    boundaries, triangles = _boundaries(faces), vertices[faces]
    ends = np.cumsum(boundaries) == 0
    runs = np.cumsum(ends) - ends
    areas = _total(runs, trimesh.triangles.area(triangles))
    is_solid = abs(_volumes(triangles, runs)) > _NO_VOLUME * areas**1.5
    return runs, (is_solid & (_total(runs, boundaries) == 0))[runs]


def _connected(rows: np.ndarray, groups: np.ndarray | int = 0) -> np.ndarray:
    """A label for each face or edge, shared by those of one group that their vertices connect."""
    if not len(rows):
        return np.zeros(0, int)
    keys = rows + np.reshape(groups, (-1, 1)) * (rows.max() + 1)
    nodes = np.unique(keys, return_inverse=True)[1].reshape(rows.shape)
    links = np.concatenate([nodes[:, :2], nodes[:, -2:]])
    return connected_component_labels(links, nodes.max() + 1)[nodes[:, 0]]


def _mended(vertices: np.ndarray, faces: np.ndarray) -> Shells:
    """Each rim gets a fan. Rims that run side by side share its apex, so their fans cancel."""
    if not len(edges := _rim(faces)):
        return Shells(vertices, faces, _connected(faces), np.zeros(len(faces), bool))
    holes, is_crack = _sewn(vertices, edges)
    apexes = _total(holes, vertices[edges].mean(1)) / np.bincount(holes)[:, None]
    fans = np.column_stack([edges[:, ::-1], len(vertices) + holes])
    hidden, faces = np.append(np.zeros(len(faces), bool), is_crack), np.vstack([faces, fans])
    return Shells(np.vstack([vertices, apexes]), faces, _connected(faces), hidden)


def _sewn(vertices: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each rim edge's hole, and whether it is one side of a crack."""
    loops, ends = _connected(edges), vertices[edges]
    gap = _CRACK * np.linalg.norm(np.ptp(vertices, axis=0))
    counts = (np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1) / gap).astype(int) + 1
    edge = np.repeat(np.arange(len(edges)), counts)
    along = (np.arange(len(edge)) - (counts.cumsum() - counts)[edge] + 0.5) / counts[edge]
    points = ends[edge, 0] + along[:, None] * (ends[edge, 1] - ends[edge, 0])
    cells = np.column_stack([np.floor(2 * points / gap).astype(int), loops[edge]])
    kept, cell = trimesh.grouping.unique_rows(cells)  # This bounds the number of pairs.
    owners = loops[edge[kept]]

    pairs = KDTree(points[kept]).query_pairs(gap, output_type="ndarray")
    pairs = pairs[owners[pairs[:, 0]] != owners[pairs[:, 1]]]
    is_near = np.isin(np.arange(len(kept)), pairs)
    is_seam = np.bincount(owners, is_near) > np.bincount(owners) / 2
    links = owners[pairs][is_seam[owners[pairs]].any(1)]
    holes = connected_component_labels(links, len(is_seam))[loops] if len(links) else loops
    return holes, is_seam[loops] & (np.bincount(edge, is_near[cell]) > counts / 2)
