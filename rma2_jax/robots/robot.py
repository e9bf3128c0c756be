"""What describes a robot: a chain of revolute joints, a hand with two fingers, and a camera.

Lengths are metres. In a vector of joints, the arm's come first and the two fingers' openings last.
A run stores its robot, with each tuple's fields in order: so add fields last, and with a default.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np

from rma2_jax.robots.hand import Hand
from rma2_jax.robots.parts import Box, Inertial, Mount, Surface, Vector


class Link(NamedTuple):
    """An arm link. It turns about the z of its mount, which is fixed in the link before."""

    mount: Mount
    limits: tuple[float, float]
    inertial: Inertial
    boxes: tuple[Box, ...] = ()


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


class Source(NamedTuple):
    """What is kept of a robot's URDF, so that another simulator can build it as it was made."""

    urdf: str  # its joints and masses, with no shapes
    hulls: tuple[tuple[str, bytes], ...]  # convex pieces: a link's name, and `packed` points
    root: Mount  # its root link, in the frame of the base
    hand_link: str
    hand: Mount  # in that link
    finger_links: tuple[str, str]  # A fixed jaw's is the hand's.
    surfaces: tuple[Surface, ...]
    notes: tuple[str, ...]  # what had to be guessed or mended


@dataclasses.dataclass(frozen=True)
class Robot:
    """One robot, standing on the table at `base_position`."""

    name: str
    joint_names: tuple[str, ...]  # the arm's, and then the one or two that drive the gripper
    strokes: tuple[tuple[float, float], ...]  # each of the latter when shut, and when open
    base_position: Vector
    arm: tuple[Link, ...]
    hand: Hand
    camera: Camera
    drive: tuple[float, float, float]  # the stiffness, damping and force limit of the arm's joints
    homes: Homes
    limits: Limits
    reach: float  # of the TCP, from the base
    armature: float = 0.0  # inertia added to the arm's joints, and to the fingers' by their damping
    span: float = 1.0  # multiplies the tasks' layouts and the actions' translations
    size: float = 1.0  # multiplies the objects' lengths
    source: Source | None = None  # Objects are fitted to a robot that has one.

    @property
    def real_drives(self) -> np.ndarray:
        """Each joint's stiffness, damping and force limit [J, 3] on the real robot."""
        arm = np.column_stack([np.outer(self.limits.gains, self.drive[:2]), self.limits.torques])
        return np.array([*arm, *[self.limits.finger_drive] * 2], np.float32)

    @property
    def num_joints(self) -> int:
        """The arm's and the two fingers'."""
        return len(self.arm) + 2

    @property
    def must_tilt(self) -> bool:
        """With no joint to spare, an arm cannot keep its hand pointing down at every goal."""
        return len(self.arm) < 7

    @property
    def gearing(self) -> np.ndarray:
        """How far each of the gripper's named joints moves for a metre of opening."""
        return np.diff(self.strokes)[:, 0] / self.hand.travel

    def as_named(self, joints: Any) -> Any:
        """The positions of `joint_names`, from those of the arm and the fingers' openings."""
        openings = joints[-2:] if len(self.strokes) == 2 else joints[-2:].mean()
        gripper = np.array(self.strokes)[:, 0] + self.gearing * openings
        return joints.__array_namespace__().concat([joints[:-2], gripper])

    def from_named(self, values: Any, velocities: bool = False) -> Any:
        """The reverse, for positions or else for velocities."""
        n, shut = len(self.arm), np.array(self.strokes)[:, 0] * (not velocities)
        openings = (values[n:] - shut) / self.gearing * np.ones(2)
        return values.__array_namespace__().concat([values[:n], openings])

    def named_drives(self, drives: np.ndarray) -> np.ndarray:
        """Drives [J, 3], as those of `joint_names` that push as hard."""
        gripper = 2 / len(self.strokes) * drives[-1] / abs(self.gearing[:, None]) ** (2, 2, 1)
        return np.vstack([drives[:-2], gripper])
