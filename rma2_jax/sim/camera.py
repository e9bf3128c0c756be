"""Depth cameras, by ray casting on the CPU."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import sapien

from rma2_jax.assets.model import Geometry
from rma2_jax.assets.rays import MISS, RayCaster
from rma2_jax.robots.parts import Box
from rma2_jax.robots.robot import Camera, Robot
from rma2_jax.sim.bodies import Solid
from rma2_jax.sim.robot import pose_of

_UNSCALED = np.ones(3, np.float32)
_NOT_PARALLEL = np.float32(1e-12)
_FINGER_STEPS = 4000  # per metre


@functools.cache
def _caster(geometry: Geometry) -> tuple[RayCaster, float]:
    """The model's caster, and the radius of a sphere about its origin that holds it."""
    radius = float(np.linalg.norm(geometry.vertices, axis=1).max())
    return RayCaster(geometry.vertices, geometry.faces), radius


@functools.cache
def _box_pose(box: Box) -> sapien.Pose:
    return pose_of(box.mount.matrix)


def _in_mesh(camera_in_mesh: sapien.Pose, scale: np.ndarray) -> np.ndarray:
    """The camera's axes and its origin, as columns [3, 4], in a mesh that has not been scaled."""
    return camera_in_mesh.to_transformation_matrix()[:3] / scale[:, None]


def _box_depth(camera: np.ndarray, columns: np.ndarray, centre: Any, half_size: Any) -> np.ndarray:
    """How far the rays [3, N] go before they meet a box. This is quicker than a mesh of one."""
    inverse = 1 / (camera[:, :3] @ columns + _NOT_PARALLEL)
    middle, half = (centre - camera[:, 3])[:, None] * inverse, half_size[:, None] * abs(inverse)
    (a, b, c), (d, e, f) = middle - half, middle + half  # Each pair of faces is met at these.
    enters, leaves = np.maximum(np.maximum(a, b), c), np.minimum(np.minimum(d, e), f)
    depth = np.where(enters < 0, leaves, enters)
    depth[(enters > leaves) | (depth <= 0)] = MISS
    return depth


def _boxes_depth(
    camera: sapien.Pose, columns: np.ndarray, boxes: Iterable[tuple[sapien.Pose, Box]]
) -> np.ndarray:
    """The same, for the nearest of a robot's boxes, each with the pose of its link."""
    depths = [
        _box_depth(_in_mesh((link * _box_pose(box)).inv() * camera, _UNSCALED), columns, 0, half)
        for link, box in boxes
        for half in [np.float32(box.size) / 2]
    ]
    return np.min(depths, axis=0)


class _DepthCamera:
    """Draws the table and solids. A subclass says where it is, and what it sees of the robot."""

    def __init__(self, robot: Robot, lens: Camera) -> None:
        self._robot, self._hand, self._lens = robot, robot.hand, lens
        self._hand_pose, self._finger = pose_of(robot.hand.mount.matrix), functools.cache(self._at)
        self._rays = lens.rays().reshape(-1, 3)  # The distance along one is the z-depth.
        self._columns = self._rays.T.copy()  # A vector multiplies long rows faster than short ones.
        self._unit_columns = self._columns / np.linalg.norm(self._columns, axis=0)

    def _steps(self, fingers: np.ndarray) -> Iterable[int]:
        travel = self._hand.travel
        return (round(min(max(0.0, x), travel) * _FINGER_STEPS) for x in fingers.tolist())

    def _at(self, side: int, steps: int) -> sapien.Pose:
        """A finger's pose in the hand, when it is so many steps open."""
        return pose_of(self._hand.finger_pose(side, steps / _FINGER_STEPS))

    def _rays_through(self, centre: np.ndarray, radius: float) -> np.ndarray:
        """The indices of the rays that meet a sphere, which is given in the camera's frame."""
        tangent_squared = float(centre @ centre) - radius**2
        nearest = math.sqrt(tangent_squared) if tangent_squared > 0 else -math.inf
        return (centre @ self._unit_columns >= nearest).nonzero()[0]

    def _draw(self, pose: sapien.Pose, robot: np.ndarray, solids: Iterable[Solid]) -> np.ndarray:
        """The z-depth [pixels, pixels] from `pose`, given that of the robot's own parts."""
        frame = pose.to_transformation_matrix()
        depth = frame[2, 3] / np.maximum(-frame[2, :3] @ self._columns, np.float32(1e-9))
        np.minimum(depth, robot, out=depth)
        for geometry, scale, place in solids:
            camera = _in_mesh(place.inv() * pose, scale)
            if len(geometry.boxes) == 1:
                np.minimum(depth, _box_depth(camera, self._columns, *geometry.boxes[0]), out=depth)
                continue
            caster, radius = _caster(geometry)
            rays = self._rays_through((pose.inv() * place).p, radius * max(scale.tolist()))
            if len(rays):
                seen = caster.distances(camera[:, 3], self._rays.take(rays, 0) @ camera[:, :3].T)
                depth[rays] = np.minimum(depth[rays], seen)
        return depth.clip(*self._lens.depths).reshape(self._lens.pixels, -1)


@functools.cache  # All the scenes of a process share one, and so its views of the fingers.
class WristCamera(_DepthCamera):
    """A camera on the hand. Of the robot it sees the fingers, which a skew does not shift."""

    def __init__(self, robot: Robot, lens: Camera) -> None:
        super().__init__(robot, lens)
        self._in_last_link = self._hand_pose * sapien.Pose(lens.position)
        self._finger_depth = functools.cache(self._cast_finger)

    def _cast_finger(self, side: int, opening: int) -> np.ndarray:
        """The fingers are fixed to the camera but for their opening, so each view is cast once."""
        boxes = [(self._finger(side, opening), box) for box in self._hand.fingers[side].boxes]
        return _boxes_depth(sapien.Pose(self._lens.position), self._columns, boxes)

    def render(self, pose: sapien.Pose, fingers: np.ndarray, solids: Iterable[Solid]) -> np.ndarray:
        """The image from `pose`."""
        views = map(self._finger_depth, (0, 1), self._steps(fingers), strict=True)
        return self._draw(pose, np.minimum(*views), solids)

    def see(self, origin: np.ndarray, links: Sequence[Any], skew: sapien.Pose, *scene: Any) -> Any:
        """The image, given a cell's origin and the arm's links, then the fingers and the solids."""
        return self.render(links[-1].entity_pose * self._in_last_link * skew, *scene)


class FixedCamera(_DepthCamera):
    """A camera in the scene. Of the robot it sees the collision boxes, from the forearm down."""

    def __init__(self, robot: Robot, lens: Camera) -> None:
        super().__init__(robot, lens)
        frame = np.eye(4, dtype=np.float32)
        frame[:3, :3], frame[:3, 3] = lens.axes().T, lens.position
        self._pose = sapien.Pose(frame)

    def see(self, origin: np.ndarray, links: Sequence[Any], skew: sapien.Pose, *scene: Any) -> Any:
        """As a wrist camera's."""
        (fingers, solids), hand = scene, links[-1].entity_pose * self._hand_pose
        arm = zip(links, self._robot.arm, strict=True)
        boxes = [(link.entity_pose, box) for link, about in arm for box in about.boxes]
        boxes += [(hand, box) for box in self._hand.boxes]
        for side, opening in enumerate(self._steps(fingers)):
            finger = hand * self._finger(side, opening)
            boxes += [(finger, box) for box in self._hand.fingers[side].exposed]
        pose = sapien.Pose(origin) * self._pose * skew
        return self._draw(pose, _boxes_depth(pose, self._columns, boxes), solids)
