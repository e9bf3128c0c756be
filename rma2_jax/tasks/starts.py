"""Starts that only training uses. Each function turns uniform draws into a `Start`.

A held start teaches carrying before grasping is learned. A scattered start teaches recovery: a good
policy rarely misses, so without them it would never see the states that a miss leads to.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.assets.grasps import NUM_UPRIGHT, SCALES, Grasps, load_grasps
from rma2_jax.assets.model import ObjectModel
from rma2_jax.robots.hand import Hand
from rma2_jax.robots.robot import Robot
from rma2_jax.tasks import controller, frames
from rma2_jax.tasks.base import choose, stack, take
from rma2_jax.tasks.frames import Frame

TOP_DOWN: Any = np.diag([1.0, -1.0, -1.0]).astype(np.float32)
_ASKEW = 0.05  # A start is not to be had if the hand's axes cannot come as near as this.


class Start(NamedTuple):
    """Where the gripper and the object begin."""

    tcp: Frame
    opening: Array
    pose: Array  # [7] of the object
    usable: Array
    aloft: Any = False  # The object is in the air, and so may go wherever the hand does.


class Shape(NamedTuple):
    """What a task needs of a rigid model to set it on the table, or in the fingers."""

    density: Array
    volume: Array
    outline: Array
    rest_quaternions: Array
    rest_heights: Array
    rest_tops: Array
    grasps: Grasps


def shapes_of(models: Sequence[ObjectModel], robot: Robot) -> Shape:
    """The table with a row for each model."""
    facts = (np.stack([getattr(m.geometry, f) for m in models]) for f in Shape._fields[1:-1])
    densities, grasps = np.array([m.density for m in models]), load_grasps(models, robot)
    return Shape._make([densities, *facts, stack(grasps)])


def begin(
    robot: Robot, key: Array, home: Any, pose: Array, start: Start, wanted: Any, opened: float = 1
) -> tuple[Array, Array]:
    """The joints and the object's pose: `start` if it is wanted and can be had, else home."""
    arm = jnp.array(home) + 0.02 * jax.random.normal(key, (len(home),))
    target = controller.beside(start.tcp, -robot.hand.drift * start.opening)
    moved = controller.inverse_kinematics(arm, target, 8, robot)
    gaps = frames.norm(jnp.vstack(tcp := controller.tcp_frame(moved, robot)) - jnp.vstack(target))
    reached = (gaps[0] < 0.001) & (gaps[1:] < _ASKEW).all()
    if robot.must_tilt:
        position = tcp.position + tcp.to_world(target.to_local(start.pose[:3] - target.position))
        carried = jnp.append(position, frames.compose(frames.between(target, tcp), start.pose[3:]))
        follows = start.aloft & ~reached & (gaps[1:] < 1).all() & (position[2] > start.pose[2] / 2)
        start = start._replace(pose=jnp.where(follows, carried, start.pose))
        reached |= follows
    usual, special = [arm, opened * robot.hand.travel, pose], [moved, *start[1:3]]
    arm, fingers, pose = choose(wanted & start.usable & reached, special, cast(Any, usual))
    return jnp.append(arm, jnp.full(2, fingers)), pose


def grasps_at(robot: Robot, by_scale: Grasps, scale: Array) -> Grasps:
    """A model's grasps, from those that were found at the nearest scale."""
    grasps = take(by_scale, jnp.argmin(abs(robot.size * jnp.array(SCALES) - scale)))
    return grasps._replace(centre=scale * grasps.centre, width=scale * grasps.width)


def held(
    robot: Robot, position: Array, resting: Array, grasps: Grasps, goal: Array, draws: Array
) -> Start:
    """The gripper at a grasp: half on the table at `position`, and half in the air near `goal`."""
    (which, turn, lifted), offset, (spread, flipped, _) = draws[:3]
    grasp = take(grasps, (which * NUM_UPRIGHT).astype(int))
    axis, heading = frames.rotate(resting, grasp.axis), 2.4 * (turn - 0.5)
    facing = heading + jnp.where(flipped < 0.5, jnp.pi, -jnp.pi) / 2 - jnp.arctan2(axis[1], axis[0])
    rotation = frames.compose(frames.yaw(facing), resting)
    centre, resting_height = frames.rotate(rotation, grasp.centre), position[2]

    aloft = goal + 0.15 * robot.span * spread * (2 * offset - 1)
    aloft = aloft.at[2].set(jnp.clip(aloft[2], position[2] + 0.005, 0.45 * robot.span - centre[2]))
    position = jnp.where(lifted < 0.5, aloft, position)
    opening = grasp.width / 2 + jnp.where(lifted < 0.5, 0.0005, 0.01 * spread)
    return Start(
        Frame(position + centre, frames.rotate(frames.yaw(heading), TOP_DOWN)),
        jnp.minimum(opening, robot.hand.travel),
        jnp.append(position, rotation),
        grasp.clear & (grasp.width < 2 * robot.hand.travel),
        (lifted < 0.5) & (aloft[2] > 2 * resting_height),
    )


def _underside(hand: Hand) -> np.ndarray:
    """Points under the palm and under the fingers at any opening, from between the fingertips."""
    pad, palm = hand.pad.size, hand.boxes[1].size
    layers = (
        (pad[0] / 2 + 0.001, hand.travel + pad[1], hand.tip + 0.0005, 7),
        (palm[0] / 2 + 0.008, palm[1] / 2, 0.0005 - hand.palm, 11),
    )
    return np.float32(
        [
            (s * x, y, z)
            for x, end, z, n in layers
            for s in (-1, 1)
            for y in np.linspace(-end, end, n)
        ]
    )


def scattered(robot: Robot, pose: Array, outline: Array, draws: Array, heading: float = 0) -> Start:
    """The gripper low, tilted and turned away from `heading`, beside or just over the object."""
    offset, turn, (spread, opening, height) = 2 * draws[0] - 1, 2 * draws[1] - 1, draws[2]
    most = 0.6 * (len(robot.arm) > 5)  # Five joints cannot lean every way.
    lean = frames.quaternion(turn * jnp.array([most, most, 0.0]) * abs(offset[2]))
    rotation = frames.compose(lean, frames.yaw(heading + 1.5 * turn[2]))
    position = jnp.append(pose[:2] + robot.span * (0.02 + 0.12 * spread) * offset[:2], 0.0)
    tcp = Frame(position, frames.rotate(rotation, TOP_DOWN))

    # Raise it clear of the table, and of the object's box.
    corners = frames.rotate(pose[3:], outline)
    points = tcp.position + tcp.to_world(jnp.asarray(_underside(robot.hand)))
    low, high = pose[:3] + corners.min(0) - 0.008, pose[:3] + corners.max(0) + 0.008
    over = ((points > low) & (points < high))[:, :2].all(1)
    lift = (jnp.where(over, high[2], 0.003) - points[:, 2]).max() + 0.1 * robot.span * height**2
    opening = jnp.minimum(1.5 * opening, 1.0) * robot.hand.travel
    return Start(tcp._replace(position=position.at[2].set(lift)), opening, pose, jnp.array(True))
