"""The checks that a reading must pass before a robot moves on it. They are pure, so they export."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.robots.robot import Robot

MAX_AGE = 0.15  # seconds
_FROZEN_JOINTS, _FROZEN_DEPTH = 0.3, 0.5  # seconds
_PULL, _MOTION, _ASTRAY = 0.02, 0.05, 0.5  # radians
_REACH = 2.0  # metres
_CLOSE, _DEEPEST = 0.15, 5.0
_SAMPLED = 24  # rows and columns of an image, from which its units are judged

# A fault's code is its place here, from 1. After the first two there are no joints to hold at.
FAULTS = (
    "joints holds a value that is not finite",
    "joints is outside the robot's range: give radians, and sliding fingers in metres",
    "a reading holds a value that is not finite",
    "joint_velocities is over twice the robot's limits: give radians a second",
    f"object_position or goal is over {_REACH:g} m from the base, or under the table: give metres",
    "intrinsics does not fit the depth image: give its 3 x 3 matrix, in pixels",
    f"depth is mostly over {_DEEPEST:g} m: give metres, not millimetres",
    "depth has no reading at all",
    f"the reading is stale: its age is over {MAX_AGE} s",
    "joints is stale: it has not changed, though the arm should be moving",
    "depth is stale: it has not changed, though the arm has moved",
    "the arm is far from its last targets: if it has been moved, call reset()",
)
NO_JOINTS = 2


class Watch(NamedTuple):
    """What earlier readings were. It starts as zeros."""

    motion: Array  # [2 J] the last joints and their velocities
    same_motion: Array  # the steps for which they have not changed
    views: Array  # [C, pixels, pixels] the last images
    same_views: Array  # [C]
    seen_from: Array  # [C, J] the joints when each last changed
    covered: Array  # [C] whether the last one with any reading was mostly holes, or close by


def is_finite(values: Array) -> Array:
    """Whether all are."""
    return (abs(values) < jnp.inf).all()


def check_image(image: Array, intrinsics: Array) -> Array:
    """Whether the intrinsics, and then the image's units, are wrong."""
    size = np.float32(image.shape[::-1])
    focal, centre = jnp.array([intrinsics[0, 0], intrinsics[1, 1]]), intrinsics[:2, 2]
    fits = (focal > 0.1 * size) & (focal < 12 * size) & (abs(centre / size - 0.5) < 0.3)
    some = image[:: -(-len(image) // _SAMPLED), :: -(-image.shape[1] // _SAMPLED)]
    read = (some > 0) & (some < jnp.inf)
    return jnp.array(
        [~fits.all(), 2.0 * (1.0 * (read & (some > _DEEPEST))).sum() > (1.0 * read).sum()]
    )


def check(
    robot: Robot,
    control_hz: int,
    reading: dict[str, Array],
    places: Array,
    views: Array,
    wrong_images: Array,
    targets: Array,
    before: Watch,
) -> tuple[Array, Watch]:
    """The first fault's code, or 0.

    `places` [N, 3] are from the base. In `views`, 0 is a hole and -1 is out of the camera's sight.
    """
    joints, velocities = reading["joints"], reading["joint_velocities"]
    ranges = [(a - 0.1, b + 0.1) for a, b in (link.limits for link in robot.arm)]
    lower, upper = np.float32([*ranges, *[(-0.01, robot.hand.travel + 0.01)] * 2]).T
    motion, gap = jnp.append(joints, velocities), abs(targets - joints)[:-2].max()
    same_motion = (motion == before.motion).all() * (before.same_motion + 1)
    read, far, seen = ((1.0 * x).sum((1, 2)) for x in (views > 0, views > _CLOSE, views >= 0))
    same = (views == before.views).all((1, 2)) & (read > 0)
    seen_from = jnp.where(same[:, None], before.seen_from, joints)
    same_views, moved = same * (before.same_views + 1), abs(seen_from - joints).max(1) > _MOTION
    faults = [
        ~is_finite(joints),
        ((joints < lower) | (joints > upper)).any(),
        ~is_finite(jnp.concatenate([x.ravel() for x in reading.values()])),
        (abs(velocities[:-2]) > 2 * np.float32(robot.limits.speeds)).any(),
        (abs(places) > _REACH).any() | (places[:, 2] < -0.05).any(),
        *wrong_images.any(0),
        # The table, or what the hand holds, can come too near to read, but not from afar.
        ((read == 0) & (before.covered == 0)).any(),
        reading["age"] > MAX_AGE,
        (same_motion >= _FROZEN_JOINTS * control_hz) & (gap > _PULL),
        ((same_views >= _FROZEN_DEPTH * control_hz) & moved).any(),
        gap > _ASTRAY,
    ]
    code = jnp.argmax(1.0 * jnp.array([*faults, True])) + 1
    covered = jnp.where(read > 0, 1.0 * (2 * far < seen), before.covered)
    watch = Watch(motion, same_motion, views, same_views, seen_from, covered)
    watch = Watch(*(jnp.where(abs(x) < jnp.inf, x, 0.0) for x in watch))
    return jnp.where(code > len(FAULTS), 0, code), watch
