"""The wrist depth camera, by ray casting on the CPU."""

import functools
import math
from collections.abc import Iterable

import numpy as np
import sapien

from rma2_jax.scene import panda, shapes
from rma2_jax.scene.model import Geometry
from rma2_jax.scene.rays import RayCaster
from rma2_jax.sim.bodies import Solid
from rma2_jax.sim.robot import HAND_IN_LAST_LINK, box_pose, finger_pose

CAMERA_IN_LAST_LINK = HAND_IN_LAST_LINK * sapien.Pose(panda.CAMERA_POSITION)
# With z = 1, the distance along a ray is the z-depth.
_RAYS = panda.camera_rays().reshape(-1, 3)
_COLUMNS = _RAYS.T.copy()  # A vector multiplies long rows faster than short ones.
_UNIT_COLUMNS = _COLUMNS / np.linalg.norm(_COLUMNS, axis=0)
_UNSCALED = np.ones(3, np.float32)
_FINGER_STEPS = 4000  # per metre
_QUADS = np.array(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)
_TRIANGLES = np.concatenate([_QUADS[:, :3], _QUADS[:, [0, 2, 3]]])


@functools.cache
def _caster(geometry: Geometry) -> tuple[RayCaster, float]:
    """The model's caster, and the radius of a sphere about its origin that holds it."""
    radius = float(np.linalg.norm(geometry.vertices, axis=1).max())
    return RayCaster(geometry.vertices, geometry.faces), radius


def _cast(
    caster: RayCaster,
    camera_in_mesh: sapien.Pose,
    scale: np.ndarray = _UNSCALED,
    rays: np.ndarray = _RAYS,
) -> np.ndarray:
    frame = camera_in_mesh.to_transformation_matrix()[:3] / scale[:, None]
    return caster.distances(frame[:3, 3], rays @ frame[:3, :3].T)


def _rays_through(centre: np.ndarray, radius: float) -> np.ndarray:
    """The indices of the rays that meet a sphere, which is given in the camera's frame."""
    tangent_squared = float(centre @ centre) - radius**2
    nearest = math.sqrt(tangent_squared) if tangent_squared > 0 else -math.inf
    return (centre @ _UNIT_COLUMNS >= nearest).nonzero()[0]


@functools.cache
def _box_caster(box: panda.Box) -> RayCaster:
    return RayCaster(shapes.box(box.size), _TRIANGLES)


@functools.cache
def _finger_depth(side: int, opening: int) -> np.ndarray:
    """The fingers are fixed to the camera but for their opening, so each view is cast once."""
    camera = finger_pose(side, opening / _FINGER_STEPS).inv() * sapien.Pose(panda.CAMERA_POSITION)
    views = [_cast(_box_caster(box), box_pose(box).inv() * camera) for box in panda.FINGER_BOXES]
    return np.min(views, axis=0)


def render_depth(camera: sapien.Pose, fingers: np.ndarray, solids: Iterable[Solid]) -> np.ndarray:
    """The z-depth [pixels, pixels] of table, fingers and solids."""
    frame = camera.to_transformation_matrix()
    depth = frame[2, 3] / np.maximum(-frame[2, :3] @ _COLUMNS, np.float32(1e-9))
    for side, opening in enumerate(fingers.tolist()):
        steps = round(min(max(0.0, opening), panda.FINGER_TRAVEL) * _FINGER_STEPS)
        np.minimum(depth, _finger_depth(side, steps), out=depth)
    for geometry, scale, pose in solids:
        caster, radius = _caster(geometry)
        rays = _rays_through((camera.inv() * pose).p, radius * max(scale.tolist()))
        if len(rays):
            seen = _cast(caster, pose.inv() * camera, scale, _RAYS.take(rays, axis=0))
            depth[rays] = np.minimum(depth[rays], seen)
    return depth.clip(*panda.CAMERA_RANGE).reshape(panda.CAMERA_PIXELS, -1)
