"""Builds mechanisms as PhysX articulations."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import sapien
from sapien import physx

from rma2_jax.assets.mechanism import Joint, Mechanism
from rma2_jax.sim.bodies import Blueprint, MassProperties, Placed, Placement, Solid, set_drive

# (friction, damping) of the joints
_HANDLE = (0.1, 2.0)
_OTHER = (1.0, 10.0)
_BARE_LINK = MassProperties(0.01, np.full(3, 1e-6), sapien.Pose())
_NO_SELF_COLLISION = 2  # Shapes that share this bit ignore each other. The robot's is 1.


def _x_to(axis: np.ndarray) -> np.ndarray:
    """The quaternion that turns x, which PhysX's joints move about, to a unit `axis`."""
    half = np.array([1 + axis[0], 0, -axis[2], axis[1]] if axis[0] > -0.999999 else [0, 0, 0, 1.0])
    return half / np.linalg.norm(half)


class MechanismBlueprint:
    """What all copies of one mechanism share. `path` is that of a `MechanismModel`."""

    def __init__(self, path: Path) -> None:
        self.mechanism = mechanism = Mechanism.load(path)
        links = zip(mechanism.paths, mechanism.solids, strict=True)
        self.links = [Blueprint(path, solid) if path and solid else None for path, solid in links]
        self.base = mechanism.centre(0)
        self.pivots = []  # Each joint's position from its parent and from its link, and its turn.
        for link, joint in enumerate(mechanism.joints, 1):
            pivot = np.array(joint.pivot) - mechanism.foot
            offsets = [pivot - mechanism.centre(end) for end in (joint.parent, link)]
            self.pivots.append((*offsets, _x_to(np.array(joint.axis))))

    def place(self, placement: Placement) -> Placed:
        """A copy whose handle `placement.link` is at its lower limit, and other joints at zero."""
        return _Articulated(self, placement)


class _Articulated(Placed):
    def __init__(self, blueprint: MechanismBlueprint, placement: Placement) -> None:
        joints, scale = blueprint.mechanism.joints, placement.scale * blueprint.mechanism.scale
        groups = [*placement.groups[:2], _NO_SELF_COLLISION, 0]
        placement = placement._replace(scale=scale, groups=groups)
        links = [physx.PhysxArticulationLinkComponent()]
        for joint in joints:
            links.append(physx.PhysxArticulationLinkComponent(links[joint.parent]))
        for link, solid in zip(links, blueprint.links, strict=True):
            if solid:
                solid.fill(link, placement)
            else:
                _BARE_LINK.assign(link)
        self.entities = [sapien.Entity().add_component(link) for link in links]
        self.entities[0].pose = placement.pose * sapien.Pose(scale * blueprint.base)
        links[0].joint.type = "fixed"

        self._starts = {}
        for link, joint, (*ends, turn) in zip(links[1:], joints, blueprint.pivots, strict=True):
            frames = [sapien.Pose(scale * end, turn) for end in ends]
            low, high = _connect(link.joint, joint, frames, scale[0], placement.lag)
            is_target = link is links[placement.link] and joint.limits
            self._starts[link.joint] = low if is_target else min(max(0.0, low), high)
        self.component, self._articulation = links[placement.link], links[0].articulation
        pairs = zip(blueprint.links, links, strict=True)
        self._shapes = [(solid.geometry, scale, link) for solid, link in pairs if solid]

    def join(self, scene: sapien.Scene) -> None:
        super().join(scene)
        joints = self._articulation.active_joints
        self._articulation.qpos = [self._starts[joint] for joint in joints]
        self._index = joints.index(self.component.joint)
        self._angle = self._articulation.qpos[self._index]

    def report(self) -> Iterable[np.ndarray]:
        link, before = self.component, self._angle
        pose, self._angle = link.entity_pose, self._articulation.qpos[self._index]
        hinge = np.array([self._angle, self._angle - before])
        return pose.p, pose.q, link.linear_velocity, link.angular_velocity, hinge

    def solids(self) -> Iterable[Solid]:
        return [(geometry, scale, link.entity_pose) for geometry, scale, link in self._shapes]


def _connect(
    made: physx.PhysxArticulationJoint,
    joint: Joint,
    frames: list[sapien.Pose],
    scale: float,
    lag: float,
) -> tuple[float, float]:
    """Sets up a joint, and returns its limits."""
    limits = np.array(joint.limits or (-math.inf, math.inf)) * (scale if joint.slides else 1)
    made.type = "prismatic" if joint.slides else "revolute_unwrapped"
    made.pose_in_parent, made.pose_in_child = frames
    made.limit = limits
    made.friction, damping = _HANDLE if joint.is_handle else _OTHER
    set_drive(made, lag, 0.0, damping)
    return limits[0], limits[1]
