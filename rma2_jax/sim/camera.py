"""The wrist depth camera, by ray casting on the CPU."""

import functools
import math
from collections.abc import Iterable

import numpy as np
import sapien

from rma2_jax.assets.generated import shapes
from rma2_jax.assets.model import Geometry
from rma2_jax.assets.rays import RayCaster
from rma2_jax.robots.robot import Robot
from rma2_jax.sim.bodies import Solid
from rma2_jax.sim.robot import box_pose, finger_pose, hand_pose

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
    caster: RayCaster, camera_in_mesh: sapien.Pose, rays: np.ndarray, scale: np.ndarray = _UNSCALED
) -> np.ndarray:
    frame = camera_in_mesh.to_transformation_matrix()[:3] / scale[:, None]
    return caster.distances(frame[:3, 3], rays @ frame[:3, :3].T)


@functools.cache  # All the scenes of a process share one, and so its views of the fingers.
class DepthCamera:
    """A robot's wrist camera."""

    def __init__(self, robot: Robot) -> None:
        self._hand, self._lens = robot.hand, robot.camera
        self.in_last_link = hand_pose(robot.hand) * sapien.Pose(robot.camera.position)
        self._rays = robot.camera.rays().reshape(-1, 3)  # The distance along one is the z-depth.
        self._columns = self._rays.T.copy()  # A vector multiplies long rows faster than short ones.
        self._unit_columns = self._columns / np.linalg.norm(self._columns, axis=0)
        self._boxes = [
            (RayCaster(shapes.box(box.size), _TRIANGLES), box_pose(box).inv())
            for box in robot.hand.finger.boxes
        ]
        self._finger_depth = functools.cache(self._cast_finger)

    def _cast_finger(self, side: int, opening: int) -> np.ndarray:
        """The fingers are fixed to the camera but for their opening, so each view is cast once."""
        finger = finger_pose(self._hand, side, opening / _FINGER_STEPS)
        camera = finger.inv() * sapien.Pose(self._lens.position)
        return np.min([_cast(box, pose * camera, self._rays) for box, pose in self._boxes], axis=0)

    def _rays_through(self, centre: np.ndarray, radius: float) -> np.ndarray:
        """The indices of the rays that meet a sphere, which is given in the camera's frame."""
        tangent_squared = float(centre @ centre) - radius**2
        nearest = math.sqrt(tangent_squared) if tangent_squared > 0 else -math.inf
        return (centre @ self._unit_columns >= nearest).nonzero()[0]

    def render(self, pose: sapien.Pose, fingers: np.ndarray, solids: Iterable[Solid]) -> np.ndarray:
        """The z-depth [pixels, pixels] of table, fingers and solids, from the camera at `pose`."""
        frame = pose.to_transformation_matrix()
        depth = frame[2, 3] / np.maximum(-frame[2, :3] @ self._columns, np.float32(1e-9))
        for side, opening in enumerate(fingers.tolist()):
            steps = round(min(max(0.0, opening), self._hand.finger.travel) * _FINGER_STEPS)
            np.minimum(depth, self._finger_depth(side, steps), out=depth)
        for geometry, scale, place in solids:
            caster, radius = _caster(geometry)
            rays = self._rays_through((pose.inv() * place).p, radius * max(scale.tolist()))
            if len(rays):
                seen = _cast(caster, place.inv() * pose, self._rays.take(rays, axis=0), scale)
                depth[rays] = np.minimum(depth[rays], seen)
        return depth.clip(*self._lens.depths).reshape(self._lens.pixels, -1)
