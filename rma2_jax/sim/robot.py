"""Builds a robot as a PhysX articulation."""

import math
from collections.abc import Iterable

import numpy as np
import sapien
from sapien import physx

from rma2_jax.robots.hand import Finger, Hand
from rma2_jax.robots.parts import Box, Inertial, Mount, joined
from rma2_jax.robots.robot import Robot
from rma2_jax.sim.bodies import MassProperties, set_drive
from rma2_jax.sim.protocol import Solver

IDENTITY = sapien.Pose()
# PhysX joints move about or along their frame's x.
_X_TO_Z = Mount((0, 0, 0), ((0, 0, 1), (0, 1, 0), (-1, 0, 0)))
# A fixed jaw keeps a joint, which reports the force on it, and is too heavy and stiff to move.
_LOCKED_RANGE, _LOCKED_MASS, _LOCKED_DRIVE = (-1e-4, 1e-4), 100.0, (1e6, 1e4)


def pose_of(matrix: np.ndarray) -> sapien.Pose:
    """SAPIEN's form of a 4 × 4 pose."""
    return sapien.Pose(matrix.astype(np.float32))


def _joint_frame(finger: Finger) -> Mount:
    """In the finger's own frame."""
    if finger.roll:
        return Mount((0, *finger.pivot))
    slope = math.atan2(finger.rise, finger.rate)
    cos, sin = math.cos(slope), math.sin(slope)
    return Mount((0, 0, 0), ((0, cos, sin), (-1, 0, 0), (0, -sin, cos)))


class Fingers:
    """How the fingers' openings, drives and forces are to PhysX's joints."""

    def __init__(self, hand: Hand) -> None:
        self._rates = np.array([finger.rate for finger in hand.fingers])
        self.gains = np.float32([f.roll or math.hypot(f.rate, f.rise) for f in hand.fingers])
        # A fixed jaw reads as the one that faces it.
        moving = np.where(self.gains != 0, (0, 1), (1, 0))
        self.to_openings = np.eye(2, dtype=np.float32)[:, moving] / self.gains[moving]
        # From the force that each joint passes on to the contact force that it balances, in the
        # hand's frame. A finger weighs 15 g, so its inertia adds under half a newton. A jaw that
        # turns keeps its own frame, in which y is across its pad.
        frames = [hand.finger_pose(i, 0) @ _joint_frame(hand.fingers[i]).matrix for i in (0, 1)]
        self.to_contacts = -np.float32(frames)[:, :3, :3]

    def drive(self, side: int, drive: Iterable[float]) -> Iterable[float]:
        """The joint's drive with which a pad pushes as a sliding one would under `drive`."""
        if not (gain := abs(float(self.gains[side]))):
            return _LOCKED_DRIVE
        return (self._rates[side] * np.array(drive) / gain ** np.array([2, 2, 1])).tolist()


def _boxes(
    boxes: Iterable[Box], material: physx.PhysxMaterial, frame: sapien.Pose = IDENTITY
) -> list[physx.PhysxCollisionShape]:
    shapes = []
    for box in boxes:
        shape = physx.PhysxCollisionShapeBox(np.array(box.size) / 2, material)
        shape.local_pose = frame * pose_of(box.mount.matrix)
        shapes.append(shape)
    return shapes


def build_robot(
    robot: Robot, scene: sapien.Scene, base: sapien.Pose, groups: list[int], solver: Solver
) -> physx.PhysxArticulation:
    """Adds the robot to `scene`. Its links are the base, the arm's, and the two fingers.

    The hand is merged into the last arm link, which is exact and saves the solver a body. Links
    feel no gravity, which is perfect gravity compensation.
    """
    hand, fingers, in_last_link = robot.hand, Fingers(robot.hand), robot.hand.mount.matrix
    surface = physx.PhysxMaterial(1.0, 1.0, 0.0)
    rubber = physx.PhysxMaterial(hand.friction, hand.friction, 0.0)
    root = physx.PhysxArticulationLinkComponent()
    entities = [sapien.Entity().add_component(root)]
    root.joint.type = "fixed"

    def add_link(
        parent: physx.PhysxArticulationLinkComponent,
        slides: bool,
        origin: np.ndarray,
        axis: Mount,
        limits: Iterable[float],
        inertial: Inertial,
        shapes: Iterable[physx.PhysxCollisionShape],
    ) -> physx.PhysxArticulationLinkComponent:
        link = physx.PhysxArticulationLinkComponent(parent)
        for shape in shapes:
            shape.set_collision_groups(groups)
            link.attach(shape)
        centre = np.array(inertial.centre)
        MassProperties.from_tensor(inertial.mass, centre, inertial.tensor).assign(link)
        link.disable_gravity = True
        entities.append(sapien.Entity().add_component(link))
        joint = link.joint
        joint.type = "prismatic" if slides else "revolute_unwrapped"
        joint.pose_in_parent = pose_of(origin @ axis.matrix)
        joint.pose_in_child = pose_of(axis.matrix)
        joint.limit, joint.friction = np.array(sorted(limits)), 0.0
        return link

    # Without their motors' inertia, light fingers would sink into what they squeeze.
    last, lag = root, solver.lag + robot.armature / robot.drive[1]
    for arm in robot.arm:
        inertial, shapes = arm.inertial, _boxes(arm.boxes, surface)
        if arm is robot.arm[-1]:
            inertial = joined([(inertial, np.eye(4)), (hand.inertial, in_last_link)])
            shapes += _boxes(hand.boxes, surface, pose_of(in_last_link))
        last = add_link(last, False, arm.mount.matrix, _X_TO_Z, arm.limits, inertial, shapes)
        set_drive(last.joint, lag, *robot.drive)
    for side, (finger, gain) in enumerate(zip(hand.fingers, fingers.gains.tolist(), strict=True)):
        shapes = _boxes(finger.exposed, rubber)
        shapes[0].contact_offset = solver.pad_offset
        for shape in shapes:
            shape.patch_radius = shape.min_patch_radius = hand.patch_radius
        frames = in_last_link @ hand.finger_pose(side, 0.0), _joint_frame(finger)
        limits = (0.0, gain * hand.travel) if gain else _LOCKED_RANGE
        joint = add_link(last, not finger.roll, *frames, limits, finger.inertial, shapes).joint
        set_drive(joint, lag, *fingers.drive(side, hand.drive))
        joint.armature += _LOCKED_MASS * (not gain)

    entities[0].pose = base
    for entity in entities:
        scene.add_entity(entity)
    root.articulation.sleep_threshold = 0.0
    return root.articulation
