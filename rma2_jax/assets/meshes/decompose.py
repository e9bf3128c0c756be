"""Splits a solid into convex pieces, keeping any decomposition that it already has."""

import coacd
import numpy as np
import trimesh
from scipy.spatial import ConvexHull, KDTree

from rma2_jax.assets.meshes.files import is_flat
from rma2_jax.assets.meshes.solids import Solid

_MAX_GIVEN_PIECES = 256
_MAX_PIECES = 32
_SWELLING = 0.02  # at most, as a share of the diagonal
_DETAIL = 4000  # Triangles. CoACD's time grows with them, and its pieces are far coarser.


def given_pieces(solid: Solid) -> list[np.ndarray]:
    """The solid's shells as point sets if they are all convex, or else none."""
    vertices, (faces, labels) = solid.shells.vertices, solid.outer_faces
    if len(shells := np.unique(labels)) > _MAX_GIVEN_PIECES:
        return []
    size, volumes, pieces = float(np.linalg.norm(np.ptp(vertices, axis=0))), solid.volumes, []
    for shell in shells:
        part = faces[labels == shell]
        if not is_flat(points := vertices[np.unique(part)]):
            if not _is_convex(vertices[part], volumes[shell], size):
                return []
            pieces.append(points)
    return pieces


def convex_pieces(solid: Solid) -> list[np.ndarray]:
    """Point sets whose hulls together fill the solid and its cavities."""
    if pieces := given_pieces(solid):
        return pieces
    mesh = drawn = trimesh.Trimesh(solid.shells.vertices, solid.outer_faces[0], process=False)
    mesh.remove_unreferenced_vertices()
    # CoACD remeshes any other on a grid, and decimating that kind would throw out spikes.
    is_clean = len(solid.signs) == 1 and mesh.is_volume
    if is_clean and len(mesh.faces) > _DETAIL:
        mesh = mesh.simplify_quadric_decimation(face_count=_DETAIL)
    coacd.set_log_level("off")
    parts = coacd.run_coacd(
        coacd.Mesh(mesh.vertices, mesh.faces),
        max_convex_hull=_MAX_PIECES,
        preprocess_mode="auto" if is_clean else "on",
        resolution=1000,
        mcts_nodes=10,
        mcts_iterations=40,
        mcts_max_depth=2,
    )
    return _snapped([vertices for vertices, _ in parts if not is_flat(vertices)], drawn)


def _snapped(pieces: list[np.ndarray], drawn: trimesh.Trimesh) -> list[np.ndarray]:
    """Remeshing swells a solid. This puts the corners that are near its surface back on it."""
    samples = trimesh.sample.sample_surface(drawn, 200_000, seed=0)[0]
    edges = drawn.vertices[drawn.edges[:: len(drawn.edges) // 20_000 + 1]]
    along = np.linspace(0, 1, 8, endpoint=False)[:, None, None]
    on_edges = (edges[:, 0] + along * (edges[:, 1] - edges[:, 0])).reshape(-1, 3)
    tree, snapped = KDTree(np.vstack([samples, on_edges])), []
    for piece in pieces:
        gaps, nearest = tree.query(piece)
        moved = np.where(gaps[:, None] < _SWELLING * drawn.scale, tree.data[nearest], piece)
        snapped.append(piece if is_flat(moved) else moved)  # A bare sheet keeps its thickness.
    return snapped


def _is_convex(triangles: np.ndarray, volume: float, size: float) -> bool:
    """Whether they lie within 2% of `size` of their hull, and not as a thin-walled cup does."""
    hull = ConvexHull(triangles.reshape(-1, 3))
    areas = trimesh.triangles.area(triangles)
    probes = np.random.default_rng(0).choice(triangles.mean(1), 200, p=areas / areas.sum())
    depths = -(probes @ hull.equations[:, :3].T + hull.equations[:, 3]).max(1)
    return bool(depths.max() < 0.02 * size and hull.volume < 2 * volume + (0.05 * size) ** 3)
