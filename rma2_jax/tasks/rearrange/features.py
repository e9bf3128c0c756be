"""What a deployed policy sees of the objects and their goals in `rearrange`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rma2_jax.robots.robot import Robot
from rma2_jax.scene.episode import Sensors
from rma2_jax.tasks import controller, frames, gripper
from rma2_jax.tasks.base import Observation
from rma2_jax.tasks.frames import Frame
from rma2_jax.tasks.rearrange import placement

_SNUG = 0.015  # A held object keeps the focus until it is this near its goal.


class KnownGoal(NamedTuple):
    """What a real robot would be told of its K objects."""

    targets: placement.Targets
    outlines: Array  # [K, N, 3]
    present: Array
    fills: Array  # the share of its bounding box that each takes up
    standing: Array  # Each target needs no holding up.


def observe(sensors: Sensors, goal: KnownGoal, robot: Robot, shapes: bool) -> Observation:
    """Vectors are in the frame that the gripper's heading gives, as its actions are."""
    tcp, (targets, outlines, present, *_) = controller.tcp_frame(sensors.joints, robot), goal
    yaw, pitch = controller.level_angles(tcp)
    view = Frame(tcp.position, frames.rotate(frames.yaw(yaw), jnp.eye(3)))
    seen = jnp.hstack([sensors.body_positions, sensors.body_rotations])
    fit = placement.fit(seen, targets)
    touched = jnp.arange(len(seen)) == gripper.nearest(sensors, tcp, present)
    feel = jnp.append(gripper.force_features(sensors), gripper.is_grasping(sensors, 72))

    def vector(offset: Array) -> Array:
        local = view.to_local(offset)
        return jnp.append(5 * local, jnp.tanh(25 * local))

    def reach(frame: Frame, pose: Array, outline: Array) -> Array:
        body = Frame(pose[:3], frame.to_local(frames.rotate(pose[3:], jnp.eye(3))))
        return abs(gripper.reach_features(body, outline))

    def describe(pose: Array, motion: Array, outline: Array, fit: placement.Fit) -> Array:
        turn = view.to_local(fit.turns)
        parts = (
            *(vector(pose[:3] - tcp.position), 8 * pose[2]),
            jnp.tanh(view.to_local(motion.reshape(2, 3)) * jnp.array([[3], [0.3]])).ravel(),
            jnp.tanh(60 * (reach(tcp, pose, outline) - 0.03)),
            *(vector(fit.offsets), turn / 1.5, jnp.tanh(4 * turn)),
            (frames.rotate(frames.quaternion(turn), jnp.eye(3)) - jnp.eye(3)).ravel(),
            *(jnp.tanh(3 * frames.norm(turn)), 2.0 * fit.placed - 1),
        )
        return jnp.hstack(parts)

    rows = [jax.vmap(describe)(seen, sensors.body_velocities, outlines, fit)]
    rows.append(touched[:, None] * feel)
    assigned = placement.assign(seen[:, :3], targets)
    places = targets.poses[assigned, :3]
    wanted = [jax.vmap(vector)(places - tcp.position), 8 * places[:, 2:]]
    if shapes:  # The reach above tells only what fits between the fingers.
        extents = jax.vmap(reach, (None, 0, 0))(view, seen, outlines)
        rows += 15 * (extents - 0.05), 2 * goal.fills[:, None] - 1
        wanted.append(2.0 * goal.standing[assigned, None] - 1)
    is_held = touched & (feel[-1] > 0)
    done = fit.placed & (~is_held | (frames.norm(fit.offsets) < _SNUG))
    sets = {"object": jnp.hstack(rows), "goal": jnp.hstack(wanted)}
    return {name: jnp.where(present[:, None], rows, 0) for name, rows in sets.items()} | {
        "present": present,
        "focus": placement.next_to_move(present, done, places[:, 2], seen[:, :3] - tcp.position),
        "agent": jnp.hstack([gripper.proprioception(sensors, robot), yaw, pitch]),
    }
