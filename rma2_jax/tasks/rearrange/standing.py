"""Whether objects stand by themselves, and how the gripper lets go of them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.robots.robot import Robot
from rma2_jax.scene.episode import RawState
from rma2_jax.tasks import controller, frames, gripper
from rma2_jax.tasks.rearrange.placement import POSITION_TOLERANCE

_LEAST_GAP = 0.001  # The gripper touches whatever it is nearer to.
_STILL = np.array([0.02, 0.5], np.float32)  # m/s and rad/s


def drops(poses: Array, outlines: Array, present: Array) -> tuple[Array, Array]:
    """How far each of K objects is above the table, and above whatever is under its centre."""
    points = poses[:, None, :3] + jax.vmap(frames.rotate)(poses[:, 3:], outlines)
    low, high, centres = points.min(1), points.max(1), poses[:, None, :3]
    over = ((centres > low) & (centres < high))[..., :2].all(-1) & (low[:, None, 2] > low[:, 2])
    return low[:, 2], low[:, 2] - jnp.where(over & present, high[:, 2], 0).max(1)


def stands(poses: Array, outlines: Array, present: Array) -> Array:
    """Whether each object would still be at its pose, within the tolerance, if it were dropped."""
    return present & (drops(poses, outlines, present)[1] <= POSITION_TOLERANCE)


def touched(state: RawState, outlines: Array, robot: Robot) -> Array:
    """Whether each object's hull is within a millimetre of one of the gripper's boxes.

    It looks for a separating axis among those that two boxes can have. That is exact for a block,
    and for other shapes it errs toward touching.
    """
    tcp, hand = controller.tcp_frame(state.joints, robot), robot.hand
    fingers = [
        hand.carried(side, np.array([box.corners for box in finger.boxes]), state.joints[side - 2])
        for side, finger in enumerate(hand.fingers)
    ]
    palm = np.array([box.corners for box in hand.boxes])
    boxes = jnp.concatenate([palm, *fingers]) - jnp.array([0, 0, hand.tcp_offset])

    def is_near(pose: Array, outline: Array) -> Array:
        own = tcp.to_local(frames.rotate(pose[3:], jnp.eye(3)))
        axes = jnp.vstack([jnp.eye(3), own, jnp.cross(own[:, None], jnp.eye(3)).reshape(9, 3)])
        body = frames.Frame(tcp.to_local(pose[:3] - tcp.position), own)
        points = body.position + body.to_world(outline)
        ours, its = (frames.dot(x[..., None, :], axes) for x in (boxes, points))
        gaps = jnp.maximum(ours.min(1) - its.max(0), its.min(0) - ours.max(1))
        return (gaps.max(1) < _LEAST_GAP).any()

    return jax.vmap(is_near)(state.body_poses, outlines)


def held_up(state: RawState, outlines: Array, present: Array, robot: Robot) -> Array:
    """Marks the object in the fingers, if there is one and it does not stand."""
    nearest = gripper.nearest(state, controller.tcp_frame(state.joints, robot), present)
    held = (jnp.arange(len(present)) == nearest) & gripper.is_grasping(state, 85)
    return held & ~stands(state.body_poses, outlines, present)


def let_go(state: RawState, holds_up: Array) -> Array:
    """The action that opens the fingers and then rises, or that stays to hold something up."""
    rises = ~gripper.is_grasping(state, 85)
    return jnp.array([0, 0, rises, 0, 0, 1 - 2 * holds_up], float)


def is_still(state: RawState) -> Array:
    """Whether each object has come to rest."""
    return (frames.norm(state.body_velocities.reshape(-1, 2, 3)) < _STILL).all(1)
