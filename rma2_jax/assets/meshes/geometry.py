"""Turns convex pieces into a `Geometry`: hulls, an outline and resting poses."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import trimesh
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from rma2_jax.assets.meshes.solids import MassProperties
from rma2_jax.assets.model import Geometry

_MAX_PIECE_VERTICES = 64  # More makes contacts slower and no better at a gripper's scale.
_OUTLINE_POINTS = 48
_REST_POSES = 8
_DOWN = np.array([0.0, 0.0, -1.0])


def spread_hull_points(points: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the hull's vertices: each in turn is the one that sticks out furthest."""
    points = points[ConvexHull(points).vertices]
    if len(points) <= count:
        return points
    # Seed with a tetrahedron: each corner is the point furthest from the span of those before it.
    chosen = [int(points[:, 2].argmin())]
    residual = points - points[chosen[0]]
    for _ in range(3):
        chosen.append(int(np.linalg.norm(residual, axis=1).argmax()))
        direction = residual[chosen[-1]] / np.linalg.norm(residual[chosen[-1]])
        residual = residual - np.outer(residual @ direction, direction)
    while len(chosen) < count:
        planes = ConvexHull(points[chosen]).equations
        chosen.append(int((points @ planes[:, :3].T + planes[:, 3]).max(1).argmax()))
    return points[chosen]


def settle(planes: np.ndarray, down: np.ndarray) -> np.ndarray:
    """The direction that points down once a convex hull has toppled, slowly, to rest.

    `planes` [F, 4] are the hull's faces about the centre of mass. Tipping onto the face under the
    centre of mass lowers it, so repeating that ends on a face that supports it.
    """
    for _ in range(len(planes)):
        below = planes[(planes[:, :3] @ down / -planes[:, 3]).argmax(), :3]
        if below @ down > 1 - 1e-12:
            break
        down = below
    return down


def build_geometry(pieces: Sequence[np.ndarray], mass: MassProperties, tilt: float) -> Geometry:
    """The pieces' hulls, with that mass. Resting poses start up to `tilt` radians off upright."""
    hulls = [trimesh.convex.convex_hull(spread_hull_points(p, _MAX_PIECE_VERTICES)) for p in pieces]
    solid = cast(trimesh.Trimesh, trimesh.util.concatenate(hulls))
    vertices, faces = np.asarray(solid.vertices) - mass.centre, np.asarray(solid.faces)

    rng = np.random.default_rng(0)
    leans = rng.normal(size=(_REST_POSES, 3))
    leans *= np.linspace(0, tilt, _REST_POSES)[:, None] / np.linalg.norm(leans, axis=1)[:, None]
    planes = ConvexHull(vertices).equations
    downs = np.array([settle(planes, down) for down in Rotation.from_rotvec(leans).apply(_DOWN)])
    rests = Rotation.concatenate([Rotation.align_vectors(_DOWN, down)[0] for down in downs])
    depths = vertices @ downs.T

    outline = np.resize(spread_hull_points(vertices, _OUTLINE_POINTS), (_OUTLINE_POINTS, 3))
    return Geometry(
        points=vertices,
        faces=faces.astype(np.int32),
        piece_ends=np.cumsum([len(hull.vertices) for hull in hulls]),
        origin=mass.centre,
        volume=np.asarray(mass.volume),
        inertia=mass.inertia,
        outline=outline.astype(np.float32),
        rest_quaternions=rests.as_quat(scalar_first=True),
        rest_heights=depths.max(0),
        rest_tops=np.ptp(depths, axis=0),
    )
