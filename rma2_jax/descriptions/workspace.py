"""Finds which way an arm faces, how large a table it can work on, and its homes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.descriptions.overrides import Overrides
from rma2_jax.errors import InputError
from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.robots.parts import plain
from rma2_jax.robots.robot import Homes, Robot
from rma2_jax.tasks import controller, frames

_BATCH, _ITERATIONS = 2048, 60
_LOOSE, _FIRM = 0.02, 0.3  # weights on rotation. At the first, the position comes first.
_SPANS, _DISTANCES = np.linspace(1, 0.2, 17).round(2), np.linspace(0.25, 0.75, 9)
_MOST_TILT = 0.9  # of the hand, at a goal
_MOST_SIZE = 1.5  # times the span
# From the table's centre, in the Panda's layout: x, y, z and the hand's yaw. First come places
# where the tasks put objects, at which it must point down, and then corners of the goals' volume.
_OBJECTS = (
    *((x, y, 0.02, 0) for x in (-0.1, 0.1) for y in (-0.1, 0.1)),
    *((0.05, 0.3, 0.1, 0), (0.1, -0.3, 0.02, 0)),
)
_GOALS = (
    *((x, y, 0.5, 0) for x, y in ((0.15, 0.25), (0.15, -0.25), (-0.15, 0.25), (-0.15, 0))),
    *((-0.15, 0, 0.02, 0), (0.15, 0.25, 0.02, 0), (0.15, -0.25, 0.02, 0)),
)


class Workspace(NamedTuple):
    """What the search found."""

    heading: float  # of the table's centre, from the base
    flipped: bool  # The hand's left and right are better exchanged.
    distance: float
    span: float
    size: float
    reach: float
    homes: Homes


class _Solved(NamedTuple):
    joints: Any
    miss: Any  # metres
    askew: Any  # the greatest distance between an axis and the wanted one
    tilt: Any
    links: Any  # their positions
    radius: Any  # of the TCP, at the joints that the search began with


def _solve(robot: Robot, start: Array, target: Array, weight: Array) -> _Solved:
    wanted = controller.level_frame(target[:3], target[3], 0.0)
    joints = controller.inverse_kinematics(start, wanted, _ITERATIONS, robot, weight)
    tcp = controller.tcp_frame(joints, robot)
    gaps = frames.norm(jnp.vstack(tcp) - jnp.vstack(wanted))
    tilt = jnp.arccos(jnp.clip(-tcp.axes[2, 2], -1, 1))
    links = controller.link_frames(joints, robot)[:, 0]
    radius = jnp.linalg.norm(controller.tcp_frame(start, robot).position[:2])
    return _Solved(joints, gaps[0], gaps[1:].max(), tilt, links, radius)


def _solver(robot: Robot) -> Callable[..., _Solved]:
    """Inverse kinematics for up to a batch of targets, which lie ahead along a heading."""
    compiled = jax.jit(jax.vmap(functools.partial(_solve, dataclasses.replace(robot, span=0.5))))

    def solve(starts: Any, targets: Any, weights: Any, heading: Any = 0, flip: Any = 0) -> _Solved:
        x, y, z, yaw = np.reshape(targets, (-1, 4)).T
        place = (x + 1j * y) * np.exp(1j * heading)
        turned = np.column_stack([place.real, place.imag, z, yaw + heading + np.pi * flip])
        rows = np.atleast_2d(starts), turned, np.ravel(weights)
        found = compiled(*(np.resize(np.float32(a), (_BATCH, *a.shape[1:])) for a in rows))
        return _Solved(*(np.asarray(column[: len(x)]) for column in jax.device_get(found)))

    return solve


def _posture(robot: Robot, solve: Any, given: Overrides) -> tuple[np.ndarray, float, bool, float]:
    """Joints that point down at the table, their heading and flip, and the arm's reach.

    Of many, they have the elbow up, the wrist not folded back, and room to their limits.
    """
    lower, upper = np.array([link.limits for link in robot.arm]).T
    middle, half = (lower + upper) / 2, np.minimum((upper - lower) / 2, np.pi)
    starts = middle + half * np.random.default_rng(0).uniform(-1, 1, (_BATCH, len(half)))
    reach = float(solve(starts, np.zeros((_BATCH, 4)), 1).radius.max())
    headings, flips = np.arange(_BATCH) % 4 * np.pi / 2, np.arange(_BATCH) // 4 % 2
    centre = np.tile([reach / 2, 0, reach / 12, 0], (_BATCH, 1))
    found = solve(given.home or starts, centre, _FIRM, headings, flips)
    usable = (found.miss < 0.002) & (found.askew < 0.02) & (found.links[:, 1:, 2].min(1) > 0)
    if not usable.any():
        raise InputError(
            f"{robot.name} cannot point its hand down at a table on which its base stands. If its "
            "fingers point another way than was found, give approach = [X, Y, Z] in a TOML file"
        )
    margins = np.minimum(found.joints - lower, upper - found.joints).clip(0, np.pi / 2)
    raised = 20 * found.links[..., 2] - 10 * np.linalg.norm(found.links[..., :2], axis=-1)
    scores = np.sqrt(margins).sum(1) + raised.mean(1) / reach
    scores -= 0.05 * abs(found.joints - (given.home or middle)).sum(1) + 0.3 * (headings > 0)
    best = np.where(usable, scores, -np.inf).argmax()
    return found.joints[best], float(headings[best]), bool(flips[best]), reach


def _layout(solve: Any, reach: float, clearance: float, given: Overrides) -> tuple[float, float]:
    """The largest span at which every place is reached, and the middle distance for it."""
    spans = np.array([given.layout_scale] if given.layout_scale else _SPANS)
    distances = np.array([given.distance] if given.distance else reach * _DISTANCES)
    targets = np.tile([*_OBJECTS, *_GOALS], (len(spans), len(distances), 1, 1))
    targets[..., :3] *= spans[:, None, None, None]
    targets[..., 0] += distances[:, None]
    is_exact = np.broadcast_to(np.arange(targets.shape[2]) < len(_OBJECTS), targets.shape[:3])
    found = solve(targets, np.where(is_exact, _FIRM, _LOOSE))
    exact = (found.miss < 0.003) & (found.askew < 0.05)
    near = (found.miss < 0.01) & (found.tilt < _MOST_TILT)
    fits = np.where(is_exact.ravel(), exact, near).reshape(is_exact.shape).all(-1)
    fits &= distances - 0.3 * spans[:, None] > clearance
    if not (fits.any() or given.layout_scale):
        raise InputError(
            "this arm cannot work on even a fifth of the Panda's table. To choose a layout, give "
            "layout_scale = SHARE and distance = METRES in a TOML file"
        )
    row = fits.any(1).argmax()
    return float(spans[row]), float(np.median(distances[fits[row] | ~fits.any()]).round(3))


def search(robot: Robot, clearance: float, given: Overrides) -> Workspace:
    """For a robot at the origin, whose base is `clearance` in radius."""
    seed, heading, flip, reach = _posture(robot, anywhere := _solver(robot), given)
    solve = functools.partial(anywhere, seed, heading=heading, flip=flip)
    span, distance = _layout(solve, reach, clearance, given)
    size = min(1, robot.hand.travel / DEFAULT_ROBOT.hand.travel, _MOST_SIZE * span)
    size = given.object_scale or round(size, 2)
    wanted = Homes(  # where the Panda's put its TCP
        low=(distance, 0, 0.17 * size, 0),
        high=(distance - 0.06 * span, 0, 0.265 * size, 0),
        sideways=(distance, 0, 0.17 * size, np.pi / 2),
        retracted=(distance - 0.3 * span, 0, 0.487 * span, 0),
    )
    homes = Homes(*plain(solve(wanted, _LOOSE).joints.astype(float).round(4)))
    homes = homes._replace(low=plain(given.home), high=plain(given.home)) if given.home else homes
    return Workspace(heading, flip, distance, span, size, round(reach, 3), homes)
