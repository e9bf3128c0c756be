"""Finds grasps by ray casting. They shape the training reward and seed training starts.

For each of six ways up and each of several scales, candidates come down from above. One is good if
both contacts face the fingers, the open fingers and the palm are clear, and it lies near the centre
of mass. A deployed policy never sees them.
"""

import numpy as np

from rma2_jax.scene import panda
from rma2_jax.scene.model import Grasps
from rma2_jax.scene.rays import MISS, RayCaster

SCALES = (0.6, 0.75, 0.9, 1.05, 1.2, 1.4)
NUM_UPRIGHT = 12  # These come first. The rest serve an object that has been knocked over.
_NUM_TOPPLED = 4

_DOWN = np.array([0.0, 0.0, -1.0])
_TIP = (
    panda.FINGER_OFFSET + panda.FINGER_PAD.centre[2] + panda.FINGER_PAD.size[2] / 2
) - panda.TCP_OFFSET
_PALM = panda.TCP_OFFSET - panda.PALM.centre[2] - panda.PALM.size[2] / 2
_OPEN = panda.FINGER_TRAVEL
# The underside of the open gripper: (across the fingers, along their travel, above the TCP).
_UNDERSIDE = np.array(
    [(x, s * y, -_TIP) for x in (-0.009, 0.009) for y in (_OPEN, 0.047, 0.055) for s in (-1, 1)]
    + [(0.0, s * 0.066, 0.02) for s in (-1, 1)]
    + [(x, y, _PALM - 0.003) for x in (-0.018, 0.018) for y in np.linspace(-0.1, 0.1, 9)]
)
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


def find_grasps(vertices: np.ndarray, faces: np.ndarray, upright: np.ndarray) -> Grasps:
    """Grasps [scales, grasps] of a centred mesh, which `upright` rotates to rest."""
    rng = np.random.default_rng(0)
    by_way = []
    for way, rotation in enumerate(_WAYS_UP @ upright):
        turned = vertices @ rotation.T
        caster = RayCaster(turned, faces)
        tries, keep = (3000, NUM_UPRIGHT) if way == 0 else (500, _NUM_TOPPLED)
        found = [_top_down(caster, turned, faces, s, tries, keep, rng) for s in SCALES]
        centre, axis, approach, width, clear = map(np.stack, zip(*found, strict=True))
        by_way.append((centre @ rotation, axis @ rotation, approach @ rotation, width, clear))
    *measures, clear = (np.concatenate(part, axis=1) for part in zip(*by_way, strict=True))
    centre, axis, approach, width = (measure.astype(np.float32) for measure in measures)
    return Grasps(centre, axis, approach, width, clear)


def _top_down(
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

    def surface_height(points: np.ndarray) -> np.ndarray:
        return ceiling - caster.distances(points * [1, 1, 0] + [0, 0, ceiling], _DOWN)

    # Start on random faces, and draw half of the points in towards the centre of mass.
    corners = vertices[faces[rng.integers(len(faces), size=tries)]]
    centre = np.einsum("nc,ncd->nd", rng.dirichlet(np.ones(3), tries), corners)
    centre[::2] *= rng.random((len(centre[::2]), 1)) ** 2
    depth = rng.uniform(0.002, _PALM - 0.004, tries)
    lowest = floor + (_TIP + 0.002) / scale
    centre[:, 2] = np.maximum(surface_height(centre) - depth / scale, lowest)
    yaw = rng.uniform(0, np.pi, tries)
    axis = np.stack([np.cos(yaw), np.sin(yaw), np.zeros(tries)], -1)

    # Close the fingers twice: first to centre and align the candidate, then to judge it.
    sides = np.array([1.0, -1.0])[:, None, None]
    for final in (False, True):
        # The pads reach below the TCP, which matters for flat objects.
        pads = centre + _DOWN * 0.005 / scale + sides * axis * _OPEN / scale
        travel, normals = caster.hits(pads, -sides * axis)
        touched = (travel < 2 * _OPEN / scale).all(0)
        travel = np.where(touched, travel, 0.0)
        centre = centre + axis * (travel[1] - travel[0])[:, None] / 2
        facing = (normals * axis).sum(-1, keepdims=True)
        if not final:
            axis = (np.sign(facing) * normals).sum(0) * [1, 1, 0] + 1e-3 * axis
            axis /= np.linalg.norm(axis, axis=-1, keepdims=True)
    width = 2 * _OPEN / scale - travel.sum(0)
    slant = np.arccos(np.abs(facing[..., 0]).min(0).clip(0, 1))

    frame = np.stack([np.cross(axis, _DOWN), axis, np.broadcast_to(-_DOWN, axis.shape)], 1)
    underside = centre[:, None] + _UNDERSIDE @ frame / scale
    clear = (surface_height(underside) < underside[..., 2]).all(-1) & touched
    clear &= width > 1e-4

    offset = centre * scale
    cost = (
        np.linalg.norm(offset[:, :2], axis=-1)
        + 0.3 * np.abs(offset[:, 2])
        + np.maximum(0.012 - depth, 0.0)
        + 0.03 * slant
        + 0.1 * (slant > 0.6)
        + 1.5 * np.maximum(width * scale - 0.066, 0.0)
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
