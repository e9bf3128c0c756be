"""Builds rigid bodies from geometry."""

import functools
from typing import NamedTuple

import numpy as np
import sapien
from sapien import physx

from rma2_jax.scene.model import Geometry

_DAMPING = 0.1


class MassProperties(NamedTuple):
    """Mass and inertia are set together: PhysX does not rescale one when the other changes."""

    mass: float
    moments: np.ndarray
    frame: sapien.Pose  # of the principal axes, at the centre of mass

    @classmethod
    def from_tensor(cls, mass: float, centre: np.ndarray, tensor: np.ndarray) -> "MassProperties":
        """Diagonalizes an inertia tensor that is given about `centre`."""
        moments, axes = np.linalg.eigh(tensor)
        frame = np.eye(4, dtype=np.float32)
        frame[:3, :3], frame[:3, 3] = axes * np.sign(np.linalg.det(axes)), centre
        return cls(mass, moments, sapien.Pose(frame))

    def assign(
        self, body: physx.PhysxRigidBodyComponent, scale: float = 1.0, density: float = 1.0
    ) -> None:
        """Gives `body` these properties, with lengths and density multiplied."""
        body.mass = self.mass * density * scale**3
        body.inertia = self.moments * density * scale**5
        body.cmass_local_pose = self.frame


class _Piece(NamedTuple):
    vertices: np.ndarray
    centre: np.ndarray
    half_size: np.ndarray | None  # Set for an axis-aligned box, which PhysX handles faster.


@functools.cache
def _blueprint(geometry: Geometry) -> tuple[MassProperties, list[_Piece]]:
    pieces = []
    for vertices in geometry.pieces:
        centre, half_size = vertices.mean(0), np.ptp(vertices, axis=0) / 2
        is_box = len(vertices) == 8 and np.allclose(np.abs(vertices - centre), half_size, atol=1e-6)
        pieces.append(_Piece(vertices, centre, half_size if is_box else None))
    return MassProperties.from_tensor(float(geometry.volume), np.zeros(3), geometry.inertia), pieces


def build_body(
    geometry: Geometry,
    scale: float,
    density: float,
    material: physx.PhysxMaterial,
    groups: list[int],
) -> physx.PhysxRigidDynamicComponent:
    """A free body whose origin is its centre of mass."""
    mass, pieces = _blueprint(geometry)
    body = physx.PhysxRigidDynamicComponent()
    mass.assign(body, scale, density)  # First, or PhysX recomputes it for every shape attached.
    for piece in pieces:
        if piece.half_size is None:
            shape = physx.PhysxCollisionShapeConvexMesh(piece.vertices, [scale] * 3, material)
        else:
            shape = physx.PhysxCollisionShapeBox(piece.half_size * scale, material)
            shape.local_pose = sapien.Pose(piece.centre * scale)
        shape.set_collision_groups(groups)
        body.attach(shape)
    body.linear_damping = body.angular_damping = _DAMPING
    return body
