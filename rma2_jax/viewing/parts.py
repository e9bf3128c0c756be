"""What there is to draw: the robot's parts, the bodies and the goal, as triangles in the world."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from rma2_jax.assets.generated import shapes
from rma2_jax.assets.mechanism import MechanismModel
from rma2_jax.assets.model import Geometry
from rma2_jax.robots.parts import Box, Mount, Surface, moved, packed, unpacked
from rma2_jax.robots.robot import Robot
from rma2_jax.scene.episode import ABSENT, Bodies

_WHITE, _DARK, _FIXED = (236, 236, 232), (62, 66, 74), (150, 158, 170)
_COLOURS = (
    *((226, 88, 58), (52, 120, 210), (236, 178, 44), (146, 92, 196)),
    *((40, 172, 184), (222, 104, 164), (140, 104, 72), (150, 178, 54)),
)
_BALL = (40, 190, 90)


class Part(NamedTuple):
    """A surface of one colour."""

    triangles: np.ndarray  # [N, 3, 3]
    colour: tuple[int, int, int]
    tints: Any = 1.0  # [N] multiply it

    def moved(self, position: np.ndarray, axes: np.ndarray) -> Part:
        """In the frame whose origin and rows of axes these are."""
        moved = self.triangles.reshape(-1, 3) @ axes + position
        return self._replace(triangles=moved.reshape(-1, 3, 3))


def _hull(*points: np.ndarray) -> np.ndarray:
    hull = ConvexHull(np.vstack(points))
    return hull.points[hull.simplices]


def _sphere(count: int) -> np.ndarray:
    z, angle = np.linspace(-1, 1, count), np.arange(count) * np.pi * (3 - 5**0.5)
    radii = np.sqrt(1 - z**2)
    return np.column_stack([radii * np.cos(angle), radii * np.sin(angle), z])


def _drum(radius: float, low: float, high: float) -> np.ndarray:
    return _hull(shapes.lathe((radius, low), (radius, high), sides=24))


def _boxes(boxes: Iterable[Box]) -> np.ndarray:
    return np.vstack([_hull(box.corners) for box in boxes])


@functools.cache
def _made_up(robot: Robot) -> list[Surface]:
    """Looks for a robot that has no meshes."""
    arm, hand, ball = robot.arm, robot.hand, _sphere(90)
    radii, last = np.linspace(0.06, 0.042, len(arm)), len(arm)
    shown = [(0, _drum(radii[0], 0, arm[0].mount.origin[2]), _WHITE)]
    for i, (radius, link, after) in enumerate(zip(radii, arm, arm[1:], strict=False), 1):
        if link.mount.axes[2][2] != 1:
            shown.append((i, _drum(radius + 0.004, -0.062, 0.062), _DARK))
        if any(end := after.mount.origin):
            shown.append((i, _hull(radius * ball, (radius - 0.004) * ball + end), _WHITE))
    shown.append((last, _drum(radii[-1], -0.045, hand.mount.origin[2]), _WHITE))
    shown.append((last, moved(hand.mount.matrix, _boxes(hand.boxes[1:])), _WHITE))
    surfaces = [Surface(link, packed(triangles), colour) for link, triangles, colour in shown]
    for side, finger in enumerate(hand.fingers):
        ends = (hand.mount.matrix @ hand.finger_pose(side, x) for x in (0, hand.travel))
        mounts = tuple(map(Mount.of, ends))
        surfaces.append(Surface(last, packed(_boxes(finger.boxes)), _DARK, mounts, side))
    return surfaces


def robot(robot: Robot, links: np.ndarray, fingers: np.ndarray, first: int = 0) -> Iterator[Part]:
    """`links` [N, 4, 3] are each a position and three axes, and `fingers` the two openings.

    Links before the `first` are left out. The base is 0.
    """
    frames = [np.vstack([robot.base_position, np.eye(3)]), *links]
    shares = np.clip(fingers / robot.hand.travel, 0, 1)
    surfaces = robot.source.surfaces if robot.source else _made_up(robot)
    for surface in (surface for surface in surfaces if surface.link >= first):
        mounts, frame = (
            np.array([(m.origin, *m.axes) for m in surface.mounts]),
            frames[surface.link],
        )
        place = shares[surface.finger] * (len(mounts) - 1)
        mount = np.tensordot(np.maximum(1 - abs(np.arange(len(mounts)) - place), 0), mounts, 1)
        origin, *axes = mount @ frame[1:]
        part = Part(unpacked(surface.corners).reshape(-1, 3, 3), surface.colour)
        yield part.moved(frame[0] + origin, np.array(axes))


@functools.cache
def _solid(geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """Its triangles, and tints by the way that they face, which show how even a cube is turned."""
    triangles = geometry.vertices[geometry.faces]
    normals = np.cross(*(triangles[:, 1:] - triangles[:, :1]).swapaxes(0, 1))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
    return triangles, 1 + 0.22 * normals @ [[1, -1, -1], [-1, 1, -1], [1, 1, 1]]


def _posed(geometry: Geometry, scale: Any, pose: np.ndarray, colour: Any) -> Part:
    triangles, tints = _solid(geometry)
    axes = Rotation.from_quat(pose[3:], scalar_first=True).as_matrix().T
    return Part(triangles * scale, colour, tints if colour != _FIXED else 1.0).moved(pose[:3], axes)


def _moving(model: Any, body: Bodies, pose: np.ndarray, colour: Any) -> Part:
    """The part of a body that the raw state reports."""
    if isinstance(model, MechanismModel):
        solid = model.mechanism.solids[body.link]
        assert solid
        return _posed(solid, body.scale * model.mechanism.scale, pose, colour)
    return _posed(model.geometry, body.scale, pose, colour if body.density else _FIXED)


def _each(models: Any, bodies: Bodies) -> Iterator[tuple[int, Any, Bodies]]:
    for i, row in enumerate(zip(*bodies, strict=True)):
        if (body := Bodies(*row)).model != ABSENT:
            yield i, models[body.model], body


def bodies(models: Any, started: Bodies, poses: np.ndarray) -> Iterator[Part]:
    """The bodies at `poses` [K, 7]. A mechanism's other joints are drawn at zero."""
    for i, model, body in _each(models, started):
        yield _moving(model, body, poses[i], _COLOURS[i % len(_COLOURS)])
        if isinstance(model, MechanismModel):
            mechanism, turn = model.mechanism, Rotation.from_quat(body.pose[3:], scalar_first=True)
            scale = body.scale * mechanism.scale
            for link, solid in enumerate(mechanism.solids):
                if solid and link != body.link:
                    place = body.pose[:3] + turn.apply(scale * mechanism.centre(link))
                    yield _posed(solid, scale, np.append(place, body.pose[3:]), _FIXED)


def goal(models: Any, started: Bodies, poses: np.ndarray, radii: np.ndarray) -> Iterator[Part]:
    """A task's markers."""
    for pose, radius in zip(poses, radii, strict=True):
        if radius > 0:
            yield Part(_hull(radius * _sphere(150)) + pose[:3], _BALL)
    for i, model, body in _each(models, started):
        if i < len(radii) and radii[i] == 0:
            yield _moving(model, body, poses[i], _COLOURS[i % len(_COLOURS)])
