"""A robot's kinematics, and the controller that turns an action into joint targets."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.robots.robot import Robot
from rma2_jax.tasks import frames
from rma2_jax.tasks.frames import Frame

ACTION_SIZE = 7
LEVEL_ACTION_SIZE = 6
_MAX_TRANSLATION = 0.1
_MAX_ROTATION = 0.1
_SQUEEZE = -0.01  # A finger's least target is past its stop, so that it presses.
_DAMPING = 0.03
_LEVEL_TRANSLATION, _LEVEL_ROTATION = 0.08, 0.5
_KEPT_PITCH = 0.6  # The rest springs back, or an exploring gripper would wander onto its side.
_SHUT, _WIDE = 0.875, 1.25  # of their travel. Aimed past the stop, fingers open within a step.
_LEVEL_LIMITS = np.array([(-1.8, -1.2), (2.9, 1.2)], np.float32)  # of yaw and pitch


def _turn(x: Array, y: Array, angle: Array | float) -> tuple[Array, Array]:
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return cos * x + sin * y, cos * y - sin * x


def link_frames(joints: Array, robot: Robot = DEFAULT_ROBOT) -> Array:
    """Each arm link's position and its three axes, as [links, 4, 3]."""

    def link(parent: Frame, row: Sequence[Array]) -> tuple[Frame, Array]:
        origin, twist, angle = row
        position, (x, y, z) = parent.position + parent.to_world(origin), parent.axes
        y, z = (1 - abs(twist)) * y + twist * z, (1 - abs(twist)) * z - twist * y
        child = Frame(position, jnp.stack([*_turn(x, y, angle), z]))
        return child, jnp.vstack(child)

    base = Frame(jnp.array(robot.base_position), jnp.eye(3))
    origins, twists, *_ = zip(*robot.arm, strict=True)
    rows = jnp.array(origins, float), jnp.array(twists, float), joints[: len(robot.arm)]
    # With one output, the loop is the same for every caller, and XLA runs it once for them all.
    return jax.lax.scan(link, base, rows)[1]


@functools.partial(jax.jit, static_argnames="robot")  # Traced once, however often a task asks.
def kinematics(joints: Array, robot: Robot = DEFAULT_ROBOT) -> tuple[Frame, Array]:
    """The TCP's frame, and the Jacobian [6, links] of its linear and angular world velocity."""
    links, hand = link_frames(joints, robot), robot.hand
    positions, axes, (origin, x, y, z) = links[:, 0], links[:, 3], links[-1]
    position = origin + (hand.offset + hand.tcp_offset) * z
    jacobian = jnp.concatenate([jnp.cross(axes, position - positions), axes], -1).T
    return Frame(position, jnp.stack([*_turn(x, y, hand.yaw), z])), jacobian


def tcp_frame(joints: Array, robot: Robot = DEFAULT_ROBOT) -> Frame:
    """The tool centre point, between the fingertips, with the hand's axes."""
    return kinematics(joints, robot)[0]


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
    joints: Array, target: Frame, iterations: int, robot: Robot = DEFAULT_ROBOT
) -> Array:
    """Arm joints near `joints` that put the TCP at `target`, or as near to it as they can.

    Damped least squares, Δq = Jᵀ(JJᵀ + λ²I)⁻¹e, which stays finite at a singularity.
    """
    lower, upper = np.array([link.limits for link in robot.arm], np.float32).T

    def improve(_: int, arm: Array) -> Array:
        tcp, jacobian = kinematics(arm, robot)
        turn = jnp.cross(tcp.axes, target.axes).sum(0) / 2
        error = jnp.concatenate([target.position - tcp.position, turn])
        gram = (jacobian[:, None] * jacobian).sum(-1) + _DAMPING**2 * jnp.eye(6)
        change = (jacobian * _solve(gram, error)[:, None]).sum(0)
        return jnp.clip(arm + change, lower, upper)

    return jax.lax.fori_loop(0, iterations, improve, joints[: len(lower)], unroll=iterations <= 2)


def joint_targets(joints: Array, action: Array, robot: Robot = DEFAULT_ROBOT) -> Array:
    """The joints' targets for an action in [-1, 1]⁷: ManiSkill's `pd_ee_delta_pose`.

    The action is a translation and a rotation vector, both in the TCP's frame and relative to its
    present pose, then the finger opening.
    """
    action, tcp = jnp.clip(action, -1.0, 1.0), tcp_frame(joints, robot)
    rotation = action[3:6] / jnp.maximum(frames.norm(action[3:6]), 1.0) * _MAX_ROTATION
    target = Frame(
        tcp.position + tcp.to_world(action[:3] * _MAX_TRANSLATION),
        frames.rotate(frames.quaternion(tcp.to_world(rotation)), tcp.axes),
    )
    opening = _SQUEEZE + (action[6] + 1) / 2 * (robot.hand.finger.travel - _SQUEEZE)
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
    tcp, travel = tcp_frame(joints, robot), robot.hand.finger.travel
    yaw, pitch = level_angles(tcp)
    position = tcp.position + frames.rotate(frames.yaw(yaw), _LEVEL_TRANSLATION * action[:3])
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
