"""Builds rigid bodies from geometry, and places them in a scene."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sapien
from sapien import physx

from rma2_jax.assets.model import Geometry

_DAMPING = 0.1
_STILL = np.zeros(8, np.float32)  # Velocities, and a hinge.
_NO_HINGE = _STILL[:2]
_ORIGIN = np.array([0, 0, 0, 1, 0, 0, 0], np.float32)

Solid = tuple[Geometry, np.ndarray, sapien.Pose]  # with its scale [3]


class Placement(NamedTuple):
    """One body of an episode, as `Bodies` describes it, and how it touches others."""

    scale: np.ndarray
    density: float
    pose: sapien.Pose
    link: int
    material: physx.PhysxMaterial
    groups: list[int]
    lag: float = 0.0  # the solver's, for any joints


class Placed:
    """A body that is ready to join a scene. This one stands for one that an episode leaves out."""

    entities: Sequence[sapien.Entity] = ()
    component: Any = None  # The part that is reported and pushed.

    def join(self, scene: sapien.Scene) -> None:
        """Enters the scene, at rest."""
        for entity in self.entities:
            scene.add_entity(entity)

    def report(self) -> Iterable[np.ndarray]:
        """Its share of the raw state. It is called once a step."""
        return _ORIGIN, _STILL

    def solids(self) -> Iterable[Solid]:
        """What a camera can see of it."""
        return ()


class MassProperties(NamedTuple):
    """Mass and inertia are set together: PhysX does not rescale one when the other changes."""

    mass: float
    moments: np.ndarray
    frame: sapien.Pose  # of the principal axes, at the centre of mass

    @classmethod
    def from_tensor(cls, mass: float, centre: np.ndarray, tensor: np.ndarray) -> MassProperties:
        """Diagonalizes an inertia tensor that is given about `centre`."""
        moments, axes = np.linalg.eigh(tensor)
        frame = np.eye(4, dtype=np.float32)
        frame[:3, :3], frame[:3, 3] = axes * np.sign(np.linalg.det(axes)), centre
        return cls(mass, moments, sapien.Pose(frame))

    def assign(self, body: physx.PhysxRigidBodyComponent) -> None:
        """Gives `body` these properties."""
        body.mass, body.inertia, body.cmass_local_pose = self


def set_drive(
    joint: physx.PhysxArticulationJoint, lag: float, stiffness: float, damping: float, *limit: float
) -> None:
    """Gives a joint its drive, and the extra inertia that a solver's `lag` stands for."""
    joint.set_drive_properties(stiffness, damping, *limit)
    joint.armature += lag * damping


class Blueprint:
    """What all bodies of one model share. The arguments are those of an `ObjectModel`."""

    def __init__(self, path: Path, geometry: Geometry) -> None:
        self.geometry = geometry
        self._pieces_file = str(path.with_suffix(".obj"))
        volume = float(geometry.volume)
        self._mass = MassProperties.from_tensor(volume, np.zeros(3), geometry.inertia)

    def place(self, placement: Placement) -> Placed:
        """A free body, or with no density a fixed one. Its origin is its centre of mass."""
        return (_Free if placement.density else _Fixed)(self, placement)

    def fill(self, body: physx.PhysxRigidBaseComponent, placement: Placement) -> None:
        """Gives `body` its mass and its shapes."""
        if placement.density:  # First, or PhysX recomputes it for every shape.
            self._scaled_mass(placement.scale, placement.density).assign(body)
        for shape in self._shapes(placement.scale, placement.material):
            shape.set_collision_groups(placement.groups)
            body.attach(shape)

    def _scaled_mass(self, scale: np.ndarray, density: float) -> MassProperties:
        x, y, z = scale.tolist()
        gain, (mass, moments, frame) = density * x * y * z, self._mass
        if x == y == z:
            return MassProperties(gain * mass, gain * x * x * moments, frame)
        inertia = density * self.geometry.scaled_inertia(scale)
        return MassProperties.from_tensor(gain * mass, np.zeros(3), inertia)

    def _shapes(self, scale: np.ndarray, material: Any) -> Iterator[physx.PhysxCollisionShape]:
        for centre, half_size in self.geometry.boxes:  # PhysX handles them faster than hulls.
            shape = physx.PhysxCollisionShapeBox(half_size * scale, material)
            shape.local_pose = sapien.Pose(centre * scale)
            yield shape
        if not self.geometry.boxes:  # SAPIEN cooks a file's hulls once, but an array's every time.
            hulls = physx.PhysxCollisionShapeConvexMesh
            yield from hulls.load_multiple(self._pieces_file, scale, material)


class _Rigid(Placed):
    kind: type[physx.PhysxRigidBaseComponent]

    def __init__(self, blueprint: Blueprint, placement: Placement) -> None:
        self.component = self.kind()
        blueprint.fill(self.component, placement)
        self.entities = [sapien.Entity().add_component(self.component)]
        self.entities[0].pose = placement.pose
        self._shape = blueprint.geometry, placement.scale

    def solids(self) -> Iterable[Solid]:
        return [(*self._shape, self.component.entity_pose)]


class _Free(_Rigid):
    kind = physx.PhysxRigidDynamicComponent

    def __init__(self, blueprint: Blueprint, placement: Placement) -> None:
        super().__init__(blueprint, placement)
        self.component.linear_damping = self.component.angular_damping = _DAMPING

    def report(self) -> Iterable[np.ndarray]:
        body = self.component
        pose = body.entity_pose
        return pose.p, pose.q, body.linear_velocity, body.angular_velocity, _NO_HINGE


class _Fixed(_Rigid):
    kind = physx.PhysxRigidStaticComponent

    def __init__(self, blueprint: Blueprint, placement: Placement) -> None:
        super().__init__(blueprint, placement)
        self._state = [np.concatenate([placement.pose.p, placement.pose.q, _STILL])]

    def report(self) -> Iterable[np.ndarray]:
        return self._state
