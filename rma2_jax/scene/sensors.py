"""What a robot can measure. A deployed policy and its controller see nothing else of the world."""

from typing import NamedTuple

from rma2_jax.scene.episode import Array


class Sensors(NamedTuple):
    """One environment's readings, for J joints and K bodies. What is not measured is None."""

    joints: Array  # [J] as kinematics and inverse kinematics are given them
    joint_velocities: Array  # [J]
    policy_joints: Array  # [J] as the policy is told them. On a real robot these are `joints`.
    finger_forces: Array = None  # [2, 3]
    body_positions: Array = None  # [K, 3]
    body_rotations: Array = None  # [K, 4] These two need a task that `tracks_poses`.
    body_velocities: Array = None  # [K, 6]
    depth: Array = None  # [pixels, pixels]
