"""Splits a mesh into convex pieces, keeping any decomposition that it already has."""

from collections.abc import Iterator

import coacd
import numpy as np
import trimesh
from scipy.spatial import ConvexHull

from rma2_jax.scene.meshes import is_flat

_MAX_GIVEN_PIECES = 256
_MAX_PIECES = 32
_DETAIL = 4000  # Triangles. CoACD's time grows with them, and its pieces are far coarser.


def convex_pieces(mesh: trimesh.Trimesh) -> list[np.ndarray]:
    """Point sets whose hulls together fill `mesh`."""
    mesh = _capped(mesh)
    shells = list(_closed_shells(mesh.faces))
    if len(shells) <= _MAX_GIVEN_PIECES:
        solids = [faces for faces in shells if not is_flat(mesh.vertices[np.unique(faces)])]
        if solids and all(_is_convex(mesh.vertices[faces], mesh.scale) for faces in solids):
            return [mesh.vertices[np.unique(faces)] for faces in solids]
    if len(mesh.faces) > _DETAIL:
        mesh = mesh.simplify_quadric_decimation(face_count=_DETAIL)
    coacd.set_log_level("off")
    parts = coacd.run_coacd(
        coacd.Mesh(mesh.vertices, mesh.faces),
        max_convex_hull=_MAX_PIECES,
        resolution=1000,
        mcts_nodes=10,
        mcts_iterations=40,
        mcts_max_depth=2,
    )
    return [vertices for vertices, _ in parts if not is_flat(vertices)]


def _capped(mesh: trimesh.Trimesh) -> trimesh.Trimesh:
    """The mesh with a fan over each hole: a scan with no underside is of a solid, not a shell."""
    rim = mesh.edges[trimesh.grouping.group_rows(mesh.edges_sorted, require_count=1)]
    if len(rim) == 0:
        return mesh
    holes = trimesh.graph.connected_component_labels(rim, len(mesh.vertices))[rim[:, 0]]
    _, first, hole = np.unique(holes, return_index=True, return_inverse=True)
    fans = np.column_stack([rim[:, ::-1], rim[first[hole], 0]])
    return trimesh.Trimesh(mesh.vertices, np.vstack([mesh.faces, fans]), process=False)


def _closed_shells(faces: np.ndarray) -> Iterator[np.ndarray]:
    """Cuts a list of faces wherever the faces so far form closed surfaces.

    Files of convex pieces list them one after another, and pieces that touch share vertices, so
    connectivity cannot part them. A closed surface runs along each edge once in each direction, so
    a random weight per edge that changes sign with the direction sums to zero over it.
    """
    a, b = np.random.default_rng(0).integers(2**63, size=(2, faces.max() + 1), dtype=np.uint64)
    following = np.roll(faces, 1, axis=1)
    running = np.cumsum((a[faces] * b[following] - b[faces] * a[following]).sum(1))
    return (shell for shell in np.split(faces, np.flatnonzero(running == 0) + 1) if len(shell))


def _is_convex(triangles: np.ndarray, size: float) -> bool:
    """Whether the triangles lie within 2% of `size` of their hull."""
    hull = ConvexHull(triangles.reshape(-1, 3))
    areas = trimesh.triangles.area(triangles)
    probes = np.random.default_rng(0).choice(triangles.mean(1), 200, p=areas / areas.sum())
    depths = -(probes @ hull.equations[:, :3].T + hull.equations[:, 3]).max(1)
    return bool(depths.max() < 0.02 * size)
