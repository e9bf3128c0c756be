"""The solid that closed surfaces bound, and its mass properties.

Integrals over each shell are exact. What they count twice, or cannot count because a shell has no
orientation, is measured along a bundle of parallel lines.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from rma2_jax.assets.meshes.shells import Shells

_LINES = 160  # along each side of the bundle
_OBLIQUE = Rotation.from_rotvec([0.5713, 0.8291, 0.3137]).as_matrix()  # No wall is drawn that way.
_OFFSET = np.array([0.31831, 0.27183, 0])  # Nor does a line pass through the middle.
_CHUNK = 500_000  # pairs of a line and a face


class MassProperties(NamedTuple):
    """At a density of 1."""

    volume: float
    centre: np.ndarray  # [3]
    inertia: np.ndarray  # [3, 3] about the centre


class _Crossings(NamedTuple):
    """Where lines pass through faces, in the order of line and then of depth."""

    points: np.ndarray  # [N, 3]
    shells: np.ndarray  # [N]
    steps: np.ndarray  # [N] 1 into a shell, and -1 out of it

    def length(self, wanted: np.ndarray) -> float:
        """Of the stretches after the crossings that `wanted` marks."""
        return float(np.diff(self.points[:, 2])[wanted[:-1]].sum())


class Solid:
    """The union of shells. One that lies in another and faces the other way is a cavity."""

    def __init__(self, shells: Shells) -> None:
        self.shells, self._middle = shells, shells.vertices.mean(0)
        centred = shells.vertices - self._middle
        # In these coordinates even a needle fills the bundle, whose lines have whole x and y.
        axes = np.linalg.eigh(centred.T @ centred)[1]
        frame = axes * np.sign(np.linalg.det(axes)) / np.ptp(centred @ axes, axis=0) @ _OBLIQUE
        self._frame = frame * _LINES / np.ptp(centred @ frame, axis=0)
        self._triangles = (centred @ self._frame + _OFFSET)[shells.faces]
        self._facing = np.where(shells.volumes < 0, -1, 1)
        self.signs = self._signs()  # [shells] 1 for matter, -1 for a cavity and 0 for a repeat

    @functools.cached_property
    def _crossings(self) -> _Crossings:
        points, faces, entering = _pierce(self._triangles)
        shells = self.shells.labels[faces]
        order = np.lexsort((*points.T[::-1], shells))
        points, shells, entering = points[order], shells[order], entering[order]
        # A shell with no orientation is entered and left by turns.
        by_turns = 1 - 2 * (np.arange(len(shells)) % 2)
        steps = np.where(self.shells.oriented[shells], entering * self._facing[shells], by_turns)
        order = np.lexsort(points.T[::-1])
        return _Crossings(points[order], shells[order], steps[order])

    @property
    def _sizes(self) -> np.ndarray:
        points, shells, steps = self._crossings
        return np.bincount(shells, -steps * points[:, 2], len(self._facing))

    @property
    def volumes(self) -> np.ndarray:
        """What each shell encloses."""
        oriented, exact = self.shells.oriented, abs(self.shells.volumes)
        if oriented.all():
            return exact
        return np.where(oriented, exact, self._sizes / np.linalg.det(self._frame))

    def _signs(self) -> np.ndarray:
        facing, labels = self._facing, self.shells.labels
        signs = np.ones(len(facing), int)
        if np.ptp(facing) == 0:
            return signs
        crossings, sizes = self._crossings, self._sizes
        low, high = np.full((len(signs), 3), np.inf), np.full((len(signs), 3), -np.inf)
        np.minimum.at(low, labels, self._triangles.min(1))
        np.maximum.at(high, labels, self._triangles.max(1))

        boxes = np.hstack([low, high])
        _, first, place = np.unique(boxes, axis=0, return_index=True, return_inverse=True)
        if not np.bincount(place, facing).any():  # Each shell is drawn again, facing the other way.
            signs = np.isin(np.arange(len(signs)), first).astype(int)
        for shell in np.flatnonzero(signs * sizes > 0):
            around = (low <= low[shell]).all(1) & (high >= high[shell]).all(1) & (signs != 0)
            around = np.flatnonzero(around & (place != place[shell]))
            for outer in around[np.argsort(-sizes[around])]:
                steps, shells = crossings.steps, crossings.shells
                inside = [np.cumsum(steps * (shells == s)) for s in (shell, outer)]
                if crossings.length(np.all(inside, 0)) > 0.99 * sizes[shell]:
                    signs[shell] = facing[shell] * facing[outer]
                    break
        return signs

    def mass_properties(self) -> MassProperties:
        """From the integral of p pᵀ over the solid, where p is (x, y, z, 1)."""
        exact = self.signs * self.shells.oriented
        corners = np.insert(self._triangles, 3, 1, -1)
        # A tetrahedron's integral is V/20 (Σ p pᵀ + Σp Σpᵀ). Each has a corner at the origin.
        weights = np.linalg.det(self._triangles) / 120 * (exact * self._facing)[self.shells.labels]
        rows = np.concatenate([corners, corners.sum(1, keepdims=True) + np.eye(4)[3]], 1)
        moments = np.einsum("f,fci,fcj->ij", weights, rows, rows, optimize=True)
        moments[3, 3] += weights.sum()

        points, shells, steps = self._crossings
        missing = (np.cumsum(steps * self.signs[shells]) > 0) - np.cumsum(steps * exact[shells])
        ends, lengths = np.insert(points, 3, 1, -1), np.diff(points[:, 2])
        middles, weights = (ends[:-1] + ends[1:]) / 2, missing[:-1] * lengths
        moments += (weights * middles.T) @ middles
        moments[2, 2] += (weights * lengths**2).sum() / 12

        size, back = max(moments[3, 3], 1e-30), np.linalg.inv(self._frame)
        mean, volume = moments[3, :3] / size, size * np.linalg.det(back)
        spread = volume * back.T @ (moments[:3, :3] / size - np.outer(mean, mean)) @ back
        centre = (mean - _OFFSET) @ back + self._middle
        inertia, unit = np.trace(spread) * np.eye(3) - spread, np.trace(spread) or 1.0
        # Rounding errors would otherwise choose the principal axes of a symmetric solid.
        return MassProperties(volume, centre.round(12) + 0.0, (inertia / unit).round(12) * unit)

    @property
    def outer_faces(self) -> tuple[np.ndarray, np.ndarray]:
        """The faces of matter, turned outward, and each one's shell."""
        _, faces, labels, hidden = self.shells
        faces = np.where(self._facing[labels, None] < 0, faces[:, ::-1], faces)
        kept = (self.signs[labels] > 0) & ~hidden
        return faces[kept], labels[kept]


def _pierce(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where the lines along z with whole x and y meet triangles, which, and if from the front."""
    low = np.ceil(triangles[..., :2].min(1)).astype(int)
    spans = np.floor(triangles[..., :2].max(1)).astype(int) - low + 1
    counts, found = spans.prod(1), []
    cuts = np.flatnonzero(np.diff(counts.cumsum() // _CHUNK)) + 1
    for chunk in np.split(np.arange(len(triangles)), cuts):
        faces = np.repeat(chunk, counts[chunk])
        within = np.arange(len(faces)) - np.searchsorted(faces, faces)
        lines = low[faces] + np.column_stack(np.divmod(within, spans[faces, 1]))
        x, y = (triangles[faces, :, axis] - lines[:, axis, None] for axis in range(2))
        # Twice the area opposite each corner. Two faces get the same number for a shared edge.
        areas = x[:, [1, 2, 0]] * y[:, [2, 0, 1]] - x[:, [2, 0, 1]] * y[:, [1, 2, 0]]
        hit = (areas > 0).all(1) | (areas < 0).all(1)
        faces, areas = faces[hit], areas[hit]
        depths = (areas * triangles[faces, :, 2]).sum(1) / areas.sum(1)
        entering = np.where(areas[:, 0] < 0, 1, -1)
        found.append((np.column_stack([lines[hit], depths]), faces, entering))
    points, faces, entering = map(np.concatenate, zip(*found, strict=True))
    return points, faces, entering
