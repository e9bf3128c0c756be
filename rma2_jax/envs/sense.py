"""Turns the simulator's raw state into what a robot could measure, with every bias."""

import jax

from rma2_jax.scene.episode import Array, Noise, RawState, Sensors
from rma2_jax.tasks import frames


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
