"""What describes a robot: a chain of revolute joints, a hand with two fingers, and a camera.

Lengths are metres. The hand's frame has z along the fingers and y along their travel. In a vector
of joints, the arm's come first and the two fingers last.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

Vector = tuple[float, float, float]


class Box(NamedTuple):
    """A collision box in its link's frame, turned by `roll` about x."""

    centre: Vector
    size: Vector
    roll: float = 0.0


class Inertial(NamedTuple):
    """Mass, centre of mass, and the inertia about it as (xx, yy, zz) and (xy, xz, yz)."""

    mass: float
    centre: Vector
    moments: Vector
    products: Vector = (0.0, 0.0, 0.0)


class Link(NamedTuple):
    """An arm link: move by `origin`, make `twist` quarter turns about x, then turn about z."""

    origin: Vector
    twist: int
    limits: tuple[float, float]
    radius: float  # in pictures
    inertial: Inertial
    boxes: tuple[Box, ...] = ()


class Finger(NamedTuple):
    """The left finger, which opens along +y. The right one is the same, turned half a turn."""

    offset: float  # of its joint, along the hand's z
    travel: float
    inertial: Inertial
    boxes: tuple[Box, ...]  # The first is its pad, and the last lies inside the palm.
    friction: float
    patch_radius: float


class Hand(NamedTuple):
    """It is fixed to the last link, `offset` along that link's z and turned about it by `yaw`."""

    offset: float
    yaw: float
    tcp_offset: float  # of the tool centre point (TCP), along the hand's z
    inertial: Inertial
    boxes: tuple[Box, ...]  # the wrist, the palm, and then any others
    finger: Finger


class Camera(NamedTuple):
    """A depth camera that looks along its z. Up in its image is x, and right is y."""

    position: Vector  # in the hand's frame, whose axes it has, unless it is fixed in the world
    fov: float
    pixels: int
    depths: tuple[float, float]  # the least and the greatest that it reports
    aim: Vector | None = None  # The point that a fixed camera looks at.

    def axes(self) -> np.ndarray:
        """A fixed camera's x, y and z, as rows. It is level, and looking down has +x for up."""
        forward = np.subtract(self.aim or (0, 0, 0), self.position)
        right = np.cross(forward, (1e-6, 0, 1))
        rows = np.stack([np.cross(right, forward), right, forward])
        return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)

    def rays(self) -> np.ndarray:
        """Directions [rows, columns, 3] through the pixels' centres, with z = 1."""
        steps = ((np.arange(self.pixels) + 0.5) * 2 / self.pixels - 1) * math.tan(self.fov / 2)
        x, y = np.meshgrid(-steps, steps, indexing="ij")
        return np.stack([x, y, np.ones_like(x)], -1).astype(np.float32)


class Homes(NamedTuple):
    """The arm's joints at the start of an episode. The hand points down in each."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    sideways: tuple[float, ...]  # as `low`, with the hand turned a quarter turn
    retracted: tuple[float, ...]


class Limits(NamedTuple):
    """What the real robot can do, and where its hand may go."""

    speeds: tuple[float, ...]  # of the arm's joints
    accelerations: tuple[float, ...]
    torques: tuple[float, ...]
    # The share of `drive`'s gains that each gets. A light wrist chatters under all that damping.
    gains: tuple[float, ...]
    armature: float  # the inertia that its motor adds to each of the arm's joints
    finger_speed: float
    finger_drive: tuple[float, float, float]  # stiff, so that thin things too are gripped firmly
    grip: float  # the force with which the hand is asked to squeeze
    payload: float  # beside the hand's own mass
    workspace: tuple[Vector, Vector]  # the corners of a box for the TCP, from the base


@dataclasses.dataclass(frozen=True)
class Robot:
    """One robot, standing on the table at `base_position`."""

    joint_names: tuple[str, ...]
    base_position: Vector
    arm: tuple[Link, ...]
    hand: Hand
    camera: Camera
    drive: tuple[float, float, float]  # every joint's stiffness, damping and force limit
    homes: Homes
    limits: Limits

    @property
    def real_drives(self) -> np.ndarray:
        """Each joint's stiffness, damping and force limit [J, 3] on the real robot."""
        arm = np.column_stack([np.outer(self.limits.gains, self.drive[:2]), self.limits.torques])
        return np.array([*arm, *[self.limits.finger_drive] * 2], np.float32)

    @property
    def num_joints(self) -> int:
        """The arm's and the fingers' together."""
        return len(self.joint_names)

    @property
    def camera_in_tcp(self) -> Vector:
        """The camera's position in the TCP's frame."""
        x, y, z = self.camera.position
        return x, y, z - self.hand.tcp_offset
