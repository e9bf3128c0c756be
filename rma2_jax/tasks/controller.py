"""A robot's kinematics, and the controller that turns an action into joint targets."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.robots.parts import moved
from rma2_jax.robots.robot import Robot
from rma2_jax.tasks import frames
from rma2_jax.tasks.frames import Frame

ACTION_SIZE = 7
LEVEL_ACTION_SIZE = 6
MAX_TRANSLATION = 0.1
MAX_ROTATION = 0.1
_SQUEEZE = -0.01  # A finger's least target is past its stop, so that it presses.
_DAMPING, _TURN_WEIGHT = 0.03, 0.1
_TURNS = np.arange(6) >= 3  # of the rows of a Jacobian
_LEVEL_TRANSLATION, _LEVEL_ROTATION = 0.08, 0.5
_KEPT_PITCH = 0.6  # The rest springs back, or an exploring gripper would wander onto its side.
_SHUT, _WIDE = 0.875, 1.25  # of their travel. Aimed past the stop, fingers open within a step.
_LEVEL_LIMITS = np.array([(-1.8, -1.2), (2.9, 1.2)], np.float32)  # of yaw and pitch


def _turn(x: Array, y: Array, angle: Array | float) -> tuple[Array, Array]:
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return cos * x + sin * y, cos * y - sin * x


def link_frames(joints: Array, robot: Robot = DEFAULT_ROBOT) -> Array:
    """Each arm link's position and its three axes, as [links, 4, 3]."""

    def link(parent: Frame, row: Any) -> tuple[Frame, Array]:
        mount, angle = row
        origin, x, y, z = parent.to_world(mount)
        child = Frame(parent.position + origin, jnp.stack([*_turn(x, y, angle), z]))
        return child, jnp.vstack(child)

    base = Frame(jnp.array(robot.base_position), jnp.eye(3))
    mounts = np.float32([(link.mount.origin, *link.mount.axes) for link in robot.arm])
    rows = mounts, joints[: len(robot.arm)]
    # With one output, the loop is the same for every caller, and XLA runs it once for them all.
    return jax.lax.scan(link, base, rows)[1]


@functools.partial(jax.jit, static_argnames="robot")  # Traced once, however often a task asks.
def kinematics(joints: Array, robot: Robot = DEFAULT_ROBOT) -> tuple[Frame, Array]:
    """The TCP's frame, and the Jacobian [6, links] of its linear and angular world velocity."""
    links, hand = link_frames(joints, robot), robot.hand
    positions, axes, last = links[:, 0], links[:, 3], Frame(links[-1, 0], links[-1, 1:])
    tcp = moved(hand.mount.matrix, np.array([0, 0, hand.tcp_offset]))
    position = last.position + last.to_world(jnp.array(tcp, float))
    jacobian = jnp.concatenate([jnp.cross(axes, position - positions), axes], -1).T
    return Frame(position, last.to_world(jnp.array(hand.mount.axes, float))), jacobian


def tcp_frame(joints: Array, robot: Robot = DEFAULT_ROBOT) -> Frame:
    """The tool centre point, between the fingertips, with the hand's axes."""
    return kinematics(joints, robot)[0]


def grip_frame(joints: Array, robot: Robot) -> Frame:
    """The same, in the middle of the gap. Only a hand with a fixed jaw has the TCP elsewhere."""
    tcp = tcp_frame(joints, robot)
    return beside(tcp, robot.hand.drift * joints[-1]) if robot.hand.drift else tcp


def beside(frame: Frame, distance: Array) -> Frame:
    """Moved along its own y."""
    return frame._replace(position=frame.position + distance * frame.axes[1])


def _solve(matrix: Array, vector: Array) -> Array:
    """Gauss-Jordan elimination, for a small positive definite matrix, which needs no pivoting.

    Batched, this is several times quicker than a call of LAPACK or cuSOLVER for each matrix.
    """
    rows = jnp.column_stack([matrix, vector])
    for i in range(len(vector)):
        pivot = rows[i, 1:] / rows[i, 0]
        others = rows[:, 1:] - rows[:, :1] * pivot
        rows = jnp.where(np.arange(len(vector))[:, None] == i, pivot, others)
    return rows[:, 0]


def inverse_kinematics(
    joints: Array,
    target: Frame,
    iterations: int,
    robot: Robot = DEFAULT_ROBOT,
    turn_weight: Array | None = None,
) -> Array:
    """Arm joints near `joints` that put the TCP at `target`, or as near to it as they can.

    Damped least squares, Δq = Jᵀ(JJᵀ + λ²I)⁻¹e, which stays finite at a singularity. An error of a
    radian counts as `turn_weight` metres. By default that is 1, but an arm with five joints puts
    the position first, and makes do with the nearest rotation.
    """
    makes_do = turn_weight is not None or len(robot.arm) < len(_TURNS)
    weight = _TURN_WEIGHT if turn_weight is None else turn_weight
    damping = (_DAMPING * robot.span / jnp.where(_TURNS & makes_do, weight, 1.0)) ** 2
    lower, upper = np.array([link.limits for link in robot.arm], np.float32).T

    def solved(jacobian: Array, error: Array) -> Array:
        gram = (jacobian[:, None] * jacobian).sum(-1) + damping * jnp.eye(6)
        return (jacobian * _solve(gram, error)[:, None]).sum(0)

    def improve(_: int, arm: Array) -> Array:
        tcp, jacobian = kinematics(arm, robot)
        turn = jnp.cross(tcp.axes, target.axes).sum(0) / 2
        error = jnp.concatenate([target.position - tcp.position, turn])
        nearer = jnp.clip(wanted := arm + solved(jacobian, error), lower, upper)
        if not makes_do:
            return nearer
        # The other joints make up for any that has met its limit.
        error -= (jacobian * (nearer - arm)).sum(1)
        return jnp.clip(nearer + solved(jacobian * (nearer == wanted), error), lower, upper)

    return jax.lax.fori_loop(0, iterations, improve, joints[: len(lower)], unroll=iterations <= 2)


def joint_targets(joints: Array, action: Array, robot: Robot = DEFAULT_ROBOT) -> Array:
    """The joints' targets for an action in [-1, 1]⁷: ManiSkill's `pd_ee_delta_pose`.

    The action is a translation and a rotation vector, both in the TCP's frame and relative to its
    present pose, then the finger opening.
    """
    action, tcp = jnp.clip(action, -1.0, 1.0), tcp_frame(joints, robot)
    rotation = action[3:6] / jnp.maximum(frames.norm(action[3:6]), 1.0) * MAX_ROTATION
    target = Frame(
        tcp.position + tcp.to_world(action[:3] * (robot.span * MAX_TRANSLATION)),
        frames.rotate(frames.quaternion(tcp.to_world(rotation)), tcp.axes),
    )
    opening = _SQUEEZE + (action[6] + 1) / 2 * (robot.hand.travel - _SQUEEZE)
    return jnp.concatenate([inverse_kinematics(joints, target, 2, robot), jnp.full(2, opening)])


def level_frame(position: Array, yaw: Array, pitch: Array | float) -> Frame:
    """The TCP with its fingers level. With no pitch it points down; with no yaw, its x is +x."""
    cos, sin = jnp.cos(pitch), jnp.sin(pitch)
    axes = jnp.array([[cos, 0, sin], [0, -1, 0], [sin, 0, -cos]])
    return Frame(position, frames.rotate(frames.yaw(yaw), axes))


def level_angles(tcp: Frame) -> tuple[Array, Array]:
    """The yaw and the pitch that `level_frame` would need."""
    x, y, z = tcp.axes
    middle = float(_LEVEL_LIMITS[:, 0].mean())
    yaw = (jnp.arctan2(y[0], -y[1]) - middle + jnp.pi) % (2 * jnp.pi) + middle - jnp.pi
    return yaw, jnp.arctan2(x[2], -z[2])


def level_targets(
    joints: Array, action: Array, low: Array, high: Array, robot: Robot = DEFAULT_ROBOT
) -> Array:
    """The joints' targets that keep the fingers level and the TCP in a box, for an action [6].

    The action is a translation along the gripper's heading, to its left and up; then changes of yaw
    and of pitch; then the fingers. Open ones squeeze below -0.1, and shut ones let go only above
    0.5, so that a policy that is still exploring keeps hold of things.
    """
    tcp, travel = tcp_frame(joints, robot), robot.hand.travel
    yaw, pitch = level_angles(tcp)
    move = robot.span * _LEVEL_TRANSLATION * action[:3]
    position = tcp.position + frames.rotate(frames.yaw(yaw), move)
    turned = jnp.array([yaw, _KEPT_PITCH * pitch]) + _LEVEL_ROTATION * action[3:5]
    angles = jnp.clip(turned, *_LEVEL_LIMITS)
    arm = inverse_kinematics(joints, level_frame(jnp.clip(position, low, high), *angles), 2, robot)
    squeezes = action[5] < jnp.where(joints[-2:].mean() < _SHUT * travel, 0.5, -0.1)
    return jnp.append(arm, jnp.full(2, jnp.where(squeezes, _SQUEEZE, _WIDE * travel)))


def fine_action(output: Array) -> Array:
    """The action for a policy's output: gentler near zero, and slower to tilt the gripper."""
    output = jnp.clip(output, -1.0, 1.0)
    translation = output[:3] * (0.15 + 0.85 * output[:3] ** 2)
    return jnp.concatenate([translation, 0.3 * output[3:5], output[5:]])
