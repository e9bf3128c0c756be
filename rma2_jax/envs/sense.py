"""Turns the raw state into what a robot could measure, with every bias, and that into features."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from rma2_jax.robots.robot import Camera
from rma2_jax.scene.episode import Array, Noise, RawState, Sensors
from rma2_jax.tasks import controller, frames, gripper
from rma2_jax.tasks.base import Observation, Task


def sense(state: RawState, depth: Array, noise: Noise, tracks_poses: bool) -> Sensors:
    """As in the paper, the bias on the joints reaches the policy and not the kinematics."""
    sensors = Sensors(
        joints=state.joints,
        joint_velocities=state.joint_velocities,
        policy_joints=state.joints + noise.joints,
        finger_forces=state.finger_forces,
        body_positions=state.body_positions + noise.position,
        depth=depth,
    )
    if not tracks_poses:
        return sensors
    bias = frames.quaternion(noise.rotation)
    rotations = jax.vmap(frames.compose, (None, 0))(bias, state.body_poses[:, 3:])
    return sensors._replace(body_rotations=rotations, body_velocities=state.body_velocities)


def features(task: Task, cameras: Sequence[Camera], sensors: Sensors, goal: Any) -> Observation:
    """The deployed groups. If there are images, `depth` has two channels for each camera."""
    groups = task.observe_sensors(sensors, goal)
    if not sensors.depth.size:
        return groups
    tcp = controller.tcp_frame(sensors.joints, task.robot)
    views = zip(jnp.hsplit(sensors.depth, len(cameras)), cameras, strict=True)
    channels = [gripper.depth_features(image, tcp, task.robot, camera) for image, camera in views]
    return groups | {"depth": jnp.concatenate(channels, -1)}
