"""The rigid parts of a robot: frames, boxes, masses and surfaces. Lengths are metres."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Vector = tuple[float, float, float]
_SIGNS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))


def plain(values: Any) -> Any:
    """An array as nested tuples of floats, which can be hashed and stored."""
    return tuple(map(plain, values)) if np.ndim(values) else float(values)


def moved(pose: np.ndarray, points: Any) -> np.ndarray:
    """Points [..., 3], carried by a 4 × 4 pose."""
    return points @ pose[:3, :3].T + pose[:3, 3]


class Mount(NamedTuple):
    """A frame in another: its origin, and its x, y and z."""

    origin: Vector
    axes: tuple[Vector, Vector, Vector] = ((1, 0, 0), (0, 1, 0), (0, 0, 1))

    @classmethod
    def of(cls, matrix: np.ndarray) -> Mount:
        """From a 4 × 4 pose."""
        return cls(plain(matrix[:3, 3]), plain(matrix[:3, :3].T))

    @property
    def matrix(self) -> np.ndarray:
        """As a 4 × 4 pose."""
        return np.vstack([np.transpose([*self.axes, self.origin]), (0.0, 0, 0, 1)])


class Box(NamedTuple):
    """A collision box in its link's frame, turned by `roll` about x."""

    centre: Vector
    size: Vector
    roll: float = 0.0

    @property
    def mount(self) -> Mount:
        """Its own frame."""
        cos, sin = math.cos(self.roll), math.sin(self.roll)
        return Mount(self.centre, ((1, 0, 0), (0, cos, sin), (0, -sin, cos)))

    @property
    def corners(self) -> np.ndarray:
        """All eight, in the link's frame."""
        return moved(self.mount.matrix, _SIGNS * self.size)


class Inertial(NamedTuple):
    """Mass, centre of mass, and the inertia about it as (xx, yy, zz) and (xy, xz, yz)."""

    mass: float
    centre: Vector
    moments: Vector
    products: Vector = (0.0, 0.0, 0.0)

    @classmethod
    def of(cls, mass: float, centre: Any, tensor: np.ndarray) -> Inertial:
        """With the inertia as a matrix."""
        return cls(*map(plain, (mass, centre, tensor.diagonal(), tensor[(0, 0, 1), (1, 2, 2)])))

    @property
    def tensor(self) -> np.ndarray:
        """The inertia as a matrix."""
        (xx, yy, zz), (xy, xz, yz) = self.moments, self.products
        return np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])


def joined(parts: Sequence[tuple[Inertial, np.ndarray]]) -> Inertial:
    """Rigidly joined parts, each at its pose, by the parallel axis theorem."""
    masses = [part.mass for part, _ in parts]
    centres = np.array([moved(pose, np.array(part.centre)) for part, pose in parts])
    centre, tensor = np.average(centres, axis=0, weights=masses), np.zeros((3, 3))
    for (part, pose), arm in zip(parts, centres - centre, strict=True):
        tensor += pose[:3, :3] @ part.tensor @ pose[:3, :3].T
        tensor += part.mass * (arm @ arm * np.eye(3) - np.outer(arm, arm))
    return Inertial.of(sum(masses), centre, tensor)


def packed(points: np.ndarray) -> bytes:
    """Points as little-endian single floats."""
    return np.asarray(points, "<f4").tobytes()


def unpacked(data: bytes) -> np.ndarray:
    """Those points [N, 3] again."""
    return np.frombuffer(data, "<f4").reshape(-1, 3)


class Surface(NamedTuple):
    """Triangles of one colour, for pictures."""

    link: int  # 0 for the base, and then the arm's links
    corners: bytes  # `packed`, three to a triangle
    colour: tuple[int, int, int]
    # Its frames in that link, at evenly spaced openings of this finger from shut to open.
    mounts: tuple[Mount, ...] = (Mount((0, 0, 0)),)
    finger: int = 0
