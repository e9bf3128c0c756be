"""Builds rigid bodies from geometry."""

from collections.abc import Iterator
from pathlib import Path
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


class Blueprint:
    """What all bodies of one model share. `path` is that of an `ObjectModel`."""

    def __init__(self, path: Path) -> None:
        self.geometry = geometry = Geometry.load(path)
        volume, self._pieces_file = float(geometry.volume), str(path.with_suffix(".obj"))
        self._mass = MassProperties.from_tensor(volume, np.zeros(3), geometry.inertia)
        # PhysX handles boxes faster than hulls.
        boxes = [(piece.mean(0), np.ptp(piece, axis=0) / 2) for piece in geometry.pieces]
        boxy = all(
            len(piece) == 8 and np.allclose(np.abs(piece - centre), half_size, atol=1e-6)
            for piece, (centre, half_size) in zip(geometry.pieces, boxes, strict=True)
        )
        self._boxes = boxes if boxy else []

    def build(
        self, scale: float, density: float, material: physx.PhysxMaterial, groups: list[int]
    ) -> physx.PhysxRigidDynamicComponent:
        """A free body whose origin is its centre of mass."""
        body = physx.PhysxRigidDynamicComponent()
        self._mass.assign(body, scale, density)  # First, or PhysX recomputes it for every shape.
        for shape in self._shapes(scale, material):
            shape.set_collision_groups(groups)
            body.attach(shape)
        body.linear_damping = body.angular_damping = _DAMPING
        return body

    def _shapes(
        self, scale: float, material: physx.PhysxMaterial
    ) -> Iterator[physx.PhysxCollisionShape]:
        for centre, half_size in self._boxes:
            shape = physx.PhysxCollisionShapeBox(half_size * scale, material)
            shape.local_pose = sapien.Pose(centre * scale)
            yield shape
        if not self._boxes:  # SAPIEN cooks a file's hulls once, but an array's every time.
            yield from physx.PhysxCollisionShapeConvexMesh.load_multiple(
                self._pieces_file, [scale] * 3, material
            )
