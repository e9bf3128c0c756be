"""Finds grasps by ray casting. They shape the training reward and seed training starts.

For each of six ways up and each of several scales, candidates come down from above. One is good if
both contacts face the fingers, the open fingers and the palm are clear, and it lies near the centre
of mass. A deployed policy never sees them.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from rma2_jax.assets.model import Geometry, ObjectModel
from rma2_jax.assets.parallel import for_each
from rma2_jax.assets.rays import MISS, RayCaster
from rma2_jax.assets.sources import write_whole
from rma2_jax.robots.hand import Hand
from rma2_jax.robots.robot import Robot

SCALES = (0.6, 0.75, 0.9, 1.05, 1.2, 1.4)  # times the robot's `size`
NUM_UPRIGHT = 12  # These come first. The rest serve an object that has been knocked over.
_NUM_TOPPLED = 4

_DOWN = np.array([0.0, 0.0, -1.0])
_PAD_SPAN, _PALM_SPAN = (0, 0.007, 0.015), np.linspace(-0.5, 0.5, 9)
_WAYS_UP = np.array(
    [
        [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
        [[1, 0, 0], [0, -1, 0], [0, 0, -1]],
        [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
        [[1, 0, 0], [0, 0, 1], [0, -1, 0]],
        [[0, 0, -1], [0, 1, 0], [1, 0, 0]],
        [[0, 0, 1], [0, 1, 0], [-1, 0, 0]],
    ]
)


class Grasps(NamedTuple):
    """Parallel-jaw grasps in the model's frame, padded to a fixed count with repeats."""

    centre: np.ndarray  # [..., 3] where the TCP goes, at scale 1
    axis: np.ndarray  # [..., 3] along which the fingers close
    approach: np.ndarray  # [..., 3] along which the fingers point
    width: np.ndarray  # [...] between the two contacts, at scale 1
    clear: np.ndarray  # [...] whether the open gripper fits there and the contacts face it


def load_grasps(models: Sequence[ObjectModel], robot: Robot) -> list[Grasps]:
    """Each model's grasps [scales, grasps], found once for a hand and then read from the cache."""
    grip = robot.hand, robot.size
    name, found = hashlib.sha256(repr(grip).encode()).hexdigest()[:16], []
    paths = [model.path.with_stem(f"{model.path.stem}-{name}") for model in models]
    missing = {path: model for path, model in zip(paths, models, strict=True) if not path.exists()}
    for_each(_store, [(p, model.geometry, *grip) for p, model in missing.items()], "Finding grasps")
    for path in paths:
        with np.load(path) as archive:
            found.append(Grasps(**archive))
    return found


def largest_scale(grasps: Grasps, robot: Robot) -> float:
    """The scale past which no upright grasp fits the hand: infinite if none of `SCALES` is."""
    widths = np.where(grasps.clear, grasps.width, np.inf)[:, :NUM_UPRIGHT].min(1)
    if not (fits := np.isfinite(widths).nonzero()[0]).size:
        return 0.0
    return np.inf if fits[-1] == len(SCALES) - 1 else robot.size * SCALES[fits[-1]]


def _store(path: Path, geometry: Geometry, hand: Hand, size: float) -> None:
    write_whole(path, _find(geometry, hand, size * np.array(SCALES))._asdict())


def _find(geometry: Geometry, hand: Hand, scales: np.ndarray) -> Grasps:
    upright = Rotation.from_quat(geometry.rest_quaternions[0], scalar_first=True).as_matrix()
    vertices, faces = geometry.points, geometry.faces
    rng = np.random.default_rng(0)
    by_way = []
    for way, rotation in enumerate(_WAYS_UP @ upright):
        turned = vertices @ rotation.T
        caster = RayCaster(turned, faces)
        tries, keep = (3000, NUM_UPRIGHT) if way == 0 else (500, _NUM_TOPPLED)
        found = [_top_down(hand, caster, turned, faces, s, tries, keep, rng) for s in scales]
        centre, axis, approach, width, clear = map(np.stack, zip(*found, strict=True))
        by_way.append((centre @ rotation, axis @ rotation, approach @ rotation, width, clear))
    *measures, clear = (np.concatenate(part, axis=1) for part in zip(*by_way, strict=True))
    centre, axis, approach, width = (measure.astype(np.float32) for measure in measures)
    return Grasps(centre, axis, approach, width, clear)


def _top_down(
    hand: Hand,
    caster: RayCaster,
    vertices: np.ndarray,
    faces: np.ndarray,
    scale: float,
    tries: int,
    keep: int,
    rng: np.random.Generator,
) -> Grasps:
    """The best `keep` grasps from above. The gripper is shrunk in place of scaling the mesh."""
    floor, ceiling = vertices[:, 2].min(), vertices[:, 2].max() + 1.0
    plate, gap, tip, palm = hand.boxes[1], hand.travel, hand.tip, hand.palm
    # The underside of the open gripper: (across the fingers, along their travel, above the TCP).
    outline = np.array(
        [(x, s * (gap + y), -tip) for x in (-0.009, 0.009) for y in _PAD_SPAN for s in (-1, 1)]
        + [(0.0, s * (gap + 0.026), 0.02) for s in (-1, 1)]
        + [(x, y * plate.size[1], palm - 0.003) for x in (-0.018, 0.018) for y in _PALM_SPAN]
    )

    def surface_height(points: np.ndarray) -> np.ndarray:
        return ceiling - caster.distances(points * [1, 1, 0] + [0, 0, ceiling], _DOWN)

    # Start on random faces, and draw half of the points in towards the centre of mass.
    corners = vertices[faces[rng.integers(len(faces), size=tries)]]
    centre = np.einsum("nc,ncd->nd", rng.dirichlet(np.ones(3), tries), corners)
    centre[::2] *= rng.random((len(centre[::2]), 1)) ** 2
    depth = rng.uniform(0.002, palm - 0.004, tries)
    lowest = floor + (tip + 0.002) / scale
    centre[:, 2] = np.maximum(surface_height(centre) - depth / scale, lowest)
    yaw = rng.uniform(0, np.pi, tries)
    axis = np.stack([np.cos(yaw), np.sin(yaw), np.zeros(tries)], -1)

    # Close the fingers twice: first to centre and align the candidate, then to judge it.
    sides = np.array([1.0, -1.0])[:, None, None]
    for final in (False, True):
        # The pads reach below the TCP, which matters for flat objects.
        pads = centre + _DOWN * 0.005 / scale + sides * axis * gap / scale
        travel, normals = caster.hits(pads, -sides * axis)
        touched = (travel < 2 * gap / scale).all(0)
        travel = np.where(touched, travel, 0.0)
        centre = centre + axis * (travel[1] - travel[0])[:, None] / 2
        facing = (normals * axis).sum(-1, keepdims=True)
        if not final:
            axis = (np.sign(facing) * normals).sum(0) * [1, 1, 0] + 1e-3 * axis
            axis /= np.linalg.norm(axis, axis=-1, keepdims=True)
    width = 2 * gap / scale - travel.sum(0)
    slant = np.arccos(np.abs(facing[..., 0]).min(0).clip(0, 1))

    frame = np.stack([np.cross(axis, _DOWN), axis, np.broadcast_to(-_DOWN, axis.shape)], 1)
    underside = centre[:, None] + outline @ frame / scale
    clear = (surface_height(underside) < underside[..., 2]).all(-1) & touched
    clear &= width > 1e-4

    offset = centre * scale
    cost = (
        np.linalg.norm(offset[:, :2], axis=-1)
        + 0.3 * np.abs(offset[:, 2])
        + np.maximum(0.012 - depth, 0.0)
        + 0.03 * slant
        + 0.1 * (slant > 0.6)
        + 1.5 * np.maximum(width * scale - 0.825 * 2 * gap, 0.0)
        + 1.0 * ~clear
    )
    best = _distinct_best(cost, offset, axis, keep)
    clear &= slant < 0.7
    return Grasps(centre[best], axis[best], np.tile(_DOWN, (keep, 1)), width[best], clear[best])


def _distinct_best(cost: np.ndarray, centre: np.ndarray, axis: np.ndarray, keep: int) -> np.ndarray:
    """Indices of `keep` nearly cheapest grasps that differ in yaw or place, repeated if too few."""
    cost, limit = cost.copy(), cost.min() + 0.015
    chosen: list[int] = []
    while len(chosen) < keep and cost.min() <= limit:
        best = int(cost.argmin())
        chosen.append(best)
        parallel = np.abs(axis @ axis[best]) > np.cos(np.pi / 12)
        cost[parallel & (np.linalg.norm(centre - centre[best], axis=-1) < 0.04)] = MISS
    return np.resize(chosen, keep)
