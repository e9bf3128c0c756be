"""The ways in which a real robot is imperfect, and their ranges."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.errors import check_choice
from rma2_jax.goals.ranges import Interval
from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.robots.robot import Robot
from rma2_jax.scene.episode import Hardware, Noise
from rma2_jax.tasks import frames


class HardwareRanges(NamedTuple):
    """Each is drawn uniformly, once an episode. The defaults are of a perfect robot."""

    latency: Interval = (0, 0)  # seconds
    stiffness: Interval = (1, 1)  # multiplies every drive's
    damping: Interval = (1, 1)
    joint_friction: Interval = (0, 0)  # N·m, for an arm as strong as the Panda
    encoders: Interval = (0, 0)  # the share of the joints' bias that reaches the kinematics
    camera_turn: Interval = (0, 0)  # degrees about each axis
    camera_shift: Interval = (0, 0)  # metres along each
    view: Interval = (9, 9)  # the share of an image's rows that the lens covers, or more than all
    depth_noise: Interval = (0, 0)  # the standard deviation, as a share of the depth
    holes: Interval = (0, 0)  # the share of pixels
    nearest: Interval = (0, 0)  # metres


IMPERFECTIONS: dict[str, dict[str, Interval]] = {
    "latency": {"latency": (0, 0.1)},
    "encoders": {"encoders": (1, 1)},
    "drives": {"stiffness": (0.8, 1.25), "damping": (0.8, 1.25), "joint_friction": (0, 1)},
    "camera": {"camera_turn": (-2, 2), "camera_shift": (-0.004, 0.004), "view": (0.55, 1.45)},
    "depth": {"depth_noise": (0, 0.02), "holes": (0, 0.06), "nearest": (0.07, 0.1)},
}
# A policy that was trained on these ranges is never shown a reading up to this.
BLIND = IMPERFECTIONS["depth"]["nearest"][0]


def hardware_ranges(names: Collection[str] = IMPERFECTIONS, blind: float = 0) -> HardwareRanges:
    """A robot with these imperfections, whose camera reads nothing nearer than `blind`."""
    ranges = HardwareRanges(nearest=(blind, blind))
    for name in names:
        check_choice("imperfections", name, [*IMPERFECTIONS, "none"])
        ranges = ranges._replace(**IMPERFECTIONS.get(name, {}))
    return ranges


def draw_hardware(key: Array, ranges: HardwareRanges, noise: Noise, robot: Robot) -> Hardware:
    """One robot, whose encoders are off by the arm's part of `noise`."""
    low, high = np.float32(ranges).T[..., None]
    each = HardwareRanges(*jax.random.uniform(key, (len(low), 3), minval=low, maxval=high))
    one: Any = jax.tree.map(lambda row: row[0], each)
    turn = frames.quaternion(jnp.deg2rad(jnp.asarray(each.camera_turn)))
    return Hardware(
        one.latency,
        robot.real_drives * jnp.array([one.stiffness, one.damping, 1]),
        one.joint_friction * (max(robot.limits.torques) / max(DEFAULT_ROBOT.limits.torques)),
        jnp.append(one.encoders * noise.joints[:-2], jnp.zeros(2)),
        jnp.append(jnp.asarray(each.camera_shift), turn),
        *(one.view, one.depth_noise, one.holes, one.nearest),
    )
