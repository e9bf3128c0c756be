"""An object model: convex pieces, and what is computed from them once."""

import dataclasses
import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Geometry:
    """A solid's mass properties and convex pieces, in metres, about its centre of mass."""

    points: np.ndarray  # [V, 3], piece after piece
    faces: np.ndarray  # [F, 3]
    piece_ends: np.ndarray  # [P] one past each piece's last vertex
    origin: np.ndarray  # [3] the centre of mass in the frame of the source mesh
    volume: np.ndarray  # []
    inertia: np.ndarray  # [3, 3] at density 1
    outline: np.ndarray  # [N, 3] a fixed number of extreme points
    rest_quaternions: np.ndarray  # [R, 4] stable on a table; the first is reached from upright
    rest_heights: np.ndarray  # [R] of the centre of mass
    rest_tops: np.ndarray  # [R] of the highest point

    @functools.cached_property
    def vertices(self) -> np.ndarray:
        """The points, in single precision."""
        return self.points.astype(np.float32)

    @property
    def pieces(self) -> list[np.ndarray]:
        """The vertices of each convex piece."""
        return np.split(self.vertices, self.piece_ends[:-1])

    @functools.cached_property
    def boxes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each piece's centre and half size if all are boxes along the axes, or else none."""
        boxes = [(piece.mean(0), np.ptp(piece, axis=0) / 2) for piece in self.pieces]
        boxy = all(
            len(piece) == 8 and np.allclose(np.abs(piece - centre), half_size, atol=1e-6)
            for piece, (centre, half_size) in zip(self.pieces, boxes, strict=True)
        )
        return boxes if boxy else []

    def scaled_inertia(self, scale: np.ndarray) -> np.ndarray:
        """At density 1, once it is stretched by `scale` [3]."""
        # Second moments of position scale with their two axes, and the inertia follows from them.
        second = (np.trace(self.inertia) / 2 * np.eye(3) - self.inertia) * np.outer(scale, scale)
        return (np.trace(second) * np.eye(3) - second) * scale.prod()

    def surface_points(self, count: int) -> np.ndarray:
        """Points [count, 3] spread uniformly over the pieces' faces, the same each time."""
        rng, corners = np.random.default_rng(0), self.vertices[self.faces].astype(float)
        areas = np.linalg.norm(np.cross(*(corners[:, 1:] - corners[:, :1]).swapaxes(0, 1)), axis=1)
        chosen = rng.choice(corners, count, p=areas / areas.sum())
        return np.einsum("nc,ncd->nd", rng.dirichlet(np.ones(3), count), chosen)

    def as_obj(self) -> str:
        """An OBJ file with one named object per convex piece, so that touching ones stay apart."""
        lines = [f"v {x:.9g} {y:.9g} {z:.9g}" for x, y, z in self.vertices]
        owners = np.searchsorted(self.piece_ends, self.faces[:, 0], side="right")
        for piece in range(len(self.piece_ends)):
            faces = self.faces[owners == piece] + 1
            lines += [f"o piece{piece}", *(f"f {a} {b} {c}" for a, b, c in faces)]
        return "\n".join(lines) + "\n"

    @classmethod
    def load(cls, path: Path) -> Geometry:
        """Reads a NumPy archive of the fields."""
        with np.load(path) as archive:
            return cls(**archive)


class ObjectModel(NamedTuple):
    """One member of a set of rigid objects."""

    name: str
    category: str
    density: float  # kg/m³ before randomization
    digest: str  # of the source's content
    path: Path  # of its geometry in the cache, with the same as an .obj file beside it
    geometry: Geometry
