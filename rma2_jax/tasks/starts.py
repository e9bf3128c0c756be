"""Starts that only training uses. Each function turns uniform draws into a `Start`.

A held start teaches carrying before grasping is learned. A scattered start teaches recovery: a good
policy rarely misses, so without them it would never see the states that a miss leads to.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.assets import grasps as grasp_search
from rma2_jax.assets.grasps import Grasps
from rma2_jax.robots.robot import Robot
from rma2_jax.tasks import controller, frames
from rma2_jax.tasks.base import choose, take
from rma2_jax.tasks.frames import Frame

TOP_DOWN: Any = np.diag([1.0, -1.0, -1.0]).astype(np.float32)
# Points under the palm and under the fingers at any opening, in the TCP's frame.
_UNDERSIDE = np.array(
    [(x, y, 0.01) for x in (-0.01, 0.01) for y in np.linspace(-0.055, 0.055, 7)]
    + [(x, y, -0.037) for x in (-0.025, 0.025) for y in np.linspace(-0.1, 0.1, 11)],
    np.float32,
)


class Start(NamedTuple):
    """Where the gripper and the object begin."""

    tcp: Frame
    opening: Array
    pose: Array  # [7] of the object
    usable: Array


def begin(
    robot: Robot, key: Array, home: Any, opening: float, pose: Array, start: Start, wanted: Array
) -> tuple[Array, Array]:
    """The joints and the object's pose: `start` if it is wanted and can be had, else home."""
    arm = jnp.array(home) + 0.02 * jax.random.normal(key, (len(home),))
    moved = controller.inverse_kinematics(arm, start.tcp, 8, robot)
    reached = frames.norm(controller.tcp_frame(moved, robot).position - start.tcp.position) < 0.001
    arm, fingers, pose = choose(
        wanted & start.usable & reached,
        (moved, start.opening, start.pose),
        (arm, jnp.float32(opening), pose),
    )
    return jnp.append(arm, jnp.full(2, fingers)), pose


def grasps_at(by_scale: Grasps, scale: Array) -> Grasps:
    """A model's grasps, from those that were found at the nearest scale."""
    nearest = jnp.argmin(abs(jnp.array(grasp_search.SCALES) - scale))
    grasps = take(by_scale, nearest)
    return grasps._replace(centre=scale * grasps.centre, width=scale * grasps.width)


def held(
    robot: Robot, position: Array, resting: Array, grasps: Grasps, goal: Array, draws: Array
) -> Start:
    """The gripper at a grasp: half on the table at `position`, and half in the air near `goal`."""
    (which, turn, lifted), offset, (spread, flipped, _) = draws[:3]
    index = (which * grasp_search.NUM_UPRIGHT).astype(int)
    grasp = take(grasps, index)
    axis, heading = frames.rotate(resting, grasp.axis), 2.4 * (turn - 0.5)
    facing = heading + jnp.where(flipped < 0.5, jnp.pi, -jnp.pi) / 2 - jnp.arctan2(axis[1], axis[0])
    rotation = frames.compose(frames.yaw(facing), resting)
    centre = frames.rotate(rotation, grasp.centre)

    aloft = goal + 0.15 * spread * (2 * offset - 1)
    aloft = aloft.at[2].set(jnp.clip(aloft[2], position[2] + 0.005, 0.45 - centre[2]))
    position = jnp.where(lifted < 0.5, aloft, position)
    opening = grasp.width / 2 + jnp.where(lifted < 0.5, 0.0005, 0.01 * spread)
    return Start(
        Frame(position + centre, frames.rotate(frames.yaw(heading), TOP_DOWN)),
        jnp.minimum(opening, robot.hand.finger.travel),
        jnp.append(position, rotation),
        grasp.clear & (grasp.width < 2 * robot.hand.finger.travel),
    )


def scattered(
    robot: Robot, pose: Array, outline: Array, draws: Array, heading: float = 0.0
) -> Start:
    """The gripper low, tilted and turned away from `heading`, beside or just over the object."""
    offset, turn, (spread, opening, height) = 2 * draws[0] - 1, 2 * draws[1] - 1, draws[2]
    lean = frames.quaternion(turn * jnp.array([0.6, 0.6, 0.0]) * abs(offset[2]))
    rotation = frames.compose(lean, frames.yaw(heading + 1.5 * turn[2]))
    position = jnp.append(pose[:2] + (0.02 + 0.12 * spread) * offset[:2], 0.0)
    tcp = Frame(position, frames.rotate(rotation, TOP_DOWN))

    # Raise it clear of the table, and of the object's box.
    corners = frames.rotate(pose[3:], outline)
    points = tcp.position + tcp.to_world(jnp.asarray(_UNDERSIDE))
    low, high = pose[:3] + corners.min(0) - 0.008, pose[:3] + corners.max(0) + 0.008
    over = ((points > low) & (points < high))[:, :2].all(1)
    lift = (jnp.where(over, high[2], 0.003) - points[:, 2]).max() + 0.1 * height**2
    tcp = tcp._replace(position=position.at[2].set(lift))
    return Start(
        tcp, jnp.minimum(1.5 * opening, 1.0) * robot.hand.finger.travel, pose, jnp.array(True)
    )
