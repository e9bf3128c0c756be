"""Builds a robot as a PhysX articulation."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import sapien
from sapien import physx

from rma2_jax.robots.robot import Box, Hand, Inertial, Robot
from rma2_jax.sim.bodies import MassProperties, set_drive
from rma2_jax.sim.protocol import Solver


def _turn(axis: int, angle: float) -> sapien.Pose:
    quaternion = [math.cos(angle / 2), 0.0, 0.0, 0.0]
    quaternion[1 + axis] = math.sin(angle / 2)
    return sapien.Pose(q=quaternion)


IDENTITY = sapien.Pose()
# PhysX joints move about or along their frame's x.
_X_TO_Z = _turn(1, -math.pi / 2)
_X_TO_Y = _turn(2, math.pi / 2)


def box_pose(box: Box) -> sapien.Pose:
    """A collision box's pose in its link."""
    return sapien.Pose(box.centre) * _turn(0, box.roll)


def hand_pose(hand: Hand) -> sapien.Pose:
    """The hand's pose in the arm's last link."""
    return sapien.Pose([0, 0, hand.offset]) * _turn(2, hand.yaw)


def finger_pose(hand: Hand, side: int, opening: float) -> sapien.Pose:
    """The pose in the hand of the left (0) or right (1) finger."""
    return _turn(2, side * math.pi) * sapien.Pose([0, opening, hand.finger.offset])


def _joined(parts: Sequence[tuple[Inertial, sapien.Pose]]) -> MassProperties:
    """The mass properties of rigidly joined parts, by the parallel axis theorem."""
    masses = [part.mass for part, _ in parts]
    centres = np.array([(pose * sapien.Pose(part.centre)).p for part, pose in parts])
    centre = np.average(centres, axis=0, weights=masses)
    tensor = np.zeros((3, 3))
    for (part, pose), arm in zip(parts, centres - centre, strict=True):
        (xx, yy, zz), (xy, xz, yz) = part.moments, part.products
        rotation = pose.to_transformation_matrix()[:3, :3]
        tensor += rotation @ np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) @ rotation.T
        tensor += part.mass * (arm @ arm * np.eye(3) - np.outer(arm, arm))
    return MassProperties.from_tensor(sum(masses), centre, tensor)


def _boxes(
    boxes: Iterable[Box], material: physx.PhysxMaterial, frame: sapien.Pose = IDENTITY
) -> list[physx.PhysxCollisionShape]:
    shapes = []
    for box in boxes:
        shape = physx.PhysxCollisionShapeBox(np.array(box.size) / 2, material)
        shape.local_pose = frame * box_pose(box)
        shapes.append(shape)
    return shapes


def build_robot(
    robot: Robot, scene: sapien.Scene, base: sapien.Pose, groups: list[int], solver: Solver
) -> physx.PhysxArticulation:
    """Adds the robot to `scene`. Its links are the base, the arm's, and the two fingers.

    The hand is merged into the last arm link, which is exact and saves the solver a body. Links
    feel no gravity, which is perfect gravity compensation.
    """
    hand, finger, in_last_link = robot.hand, robot.hand.finger, hand_pose(robot.hand)
    surface = physx.PhysxMaterial(1.0, 1.0, 0.0)
    rubber = physx.PhysxMaterial(finger.friction, finger.friction, 0.0)
    root = physx.PhysxArticulationLinkComponent()
    entities = [sapien.Entity().add_component(root)]
    root.joint.type = "fixed"

    def add_link(
        parent: physx.PhysxArticulationLinkComponent,
        kind: str,
        origin: sapien.Pose,
        axis: sapien.Pose,
        limits: tuple[float, float],
        parts: Sequence[tuple[Inertial, sapien.Pose]],
        shapes: Iterable[physx.PhysxCollisionShape],
    ) -> physx.PhysxArticulationLinkComponent:
        link = physx.PhysxArticulationLinkComponent(parent)
        for shape in shapes:
            shape.set_collision_groups(groups)
            link.attach(shape)
        _joined(parts).assign(link)
        link.disable_gravity = True
        entities.append(sapien.Entity().add_component(link))
        joint = link.joint
        joint.type, joint.pose_in_parent, joint.pose_in_child = kind, origin * axis, axis
        joint.limit, joint.friction = np.array(limits), 0.0
        set_drive(joint, solver.lag, *robot.drive)
        return link

    last = root
    for arm in robot.arm:
        parts, shapes = [(arm.inertial, IDENTITY)], _boxes(arm.boxes, surface)
        if arm is robot.arm[-1]:
            parts.append((hand.inertial, in_last_link))
            shapes += _boxes(hand.boxes, surface, in_last_link)
        origin = sapien.Pose(arm.origin) * _turn(0, arm.twist * math.pi / 2)
        last = add_link(last, "revolute_unwrapped", origin, _X_TO_Z, arm.limits, parts, shapes)
    for side in range(2):
        shapes = _boxes(finger.boxes[:-1], rubber)  # The last lies inside the palm.
        shapes[0].contact_offset = solver.pad_offset
        for shape in shapes:
            shape.patch_radius = shape.min_patch_radius = finger.patch_radius
        origin = in_last_link * finger_pose(hand, side, 0.0)
        parts = [(finger.inertial, IDENTITY)]
        add_link(last, "prismatic", origin, _X_TO_Y, (0.0, finger.travel), parts, shapes)

    entities[0].pose = base
    for entity in entities:
        scene.add_entity(entity)
    root.articulation.sleep_threshold = 0.0
    return root.articulation
