"""A gripper with two fingers. Its frame has z along the fingers, and y along their travel.

Whatever the mechanism, a finger's coordinate is its opening: half of the gap between the pads.
"""

from typing import Any, NamedTuple

import numpy as np

from rma2_jax.robots.parts import Box, Inertial, Mount


class Finger(NamedTuple):
    """One rigid body, as if it were the left finger, which opens along +y."""

    offset: float  # of its frame, along the hand's z
    inertial: Inertial
    boxes: tuple[Box, ...]  # The first is its pad.
    buried: int = 0  # So many of the last boxes lie inside the palm.
    # For each metre of opening, its pad moves out by `rate`. That is 0 for a fixed jaw, and 2 for
    # the jaw that faces one. It either slides, and goes forward by `rise` as it does, or else it
    # turns by `roll` about an axis along x, through the y and z of `pivot`.
    rate: float = 1.0
    rise: float = 0.0
    roll: float = 0.0
    pivot: tuple[float, float] = (0.0, 0.0)

    @property
    def exposed(self) -> tuple[Box, ...]:
        """The boxes that can touch something."""
        return self.boxes[: len(self.boxes) - self.buried]


class Hand(NamedTuple):
    """It is fixed to the arm's last link."""

    mount: Mount
    tcp_offset: float  # of the tool centre point (TCP), along the hand's z
    inertial: Inertial
    boxes: tuple[Box, ...]  # the wrist, the palm, and then any others
    fingers: tuple[Finger, Finger]  # The right one is turned half a turn about z.
    travel: float  # the greatest opening
    drive: tuple[float, float, float]  # each finger's stiffness, damping and force limit
    friction: float = 2.0
    patch_radius: float = 0.1

    @property
    def pad(self) -> Box:
        """The left finger's."""
        return self.fingers[0].boxes[0]

    @property
    def tip(self) -> float:
        """How far the shut fingers reach past the TCP."""
        return self.fingers[0].offset + self.pad.centre[2] + self.pad.size[2] / 2 - self.tcp_offset

    @property
    def palm(self) -> float:
        """How far the palm is behind the TCP."""
        return self.tcp_offset - self.boxes[1].centre[2] - self.boxes[1].size[2] / 2

    @property
    def drift(self) -> float:
        """The middle of the gap lies this many openings along y from the TCP."""
        return (self.fingers[0].rate - self.fingers[1].rate) / 2

    def carried(self, side: int, points: np.ndarray, opening: Any) -> Any:
        """Points [..., 3] of the left (0) or right (1) finger, in the hand's frame.

        `opening` is a scalar of NumPy or of JAX, and so is the result.
        """
        xp, finger, sign = opening.__array_namespace__(), self.fingers[side], 1 - 2 * side
        x, y, z = np.moveaxis(points - np.array([0, *finger.pivot]), -1, 0)
        if finger.roll:
            cos, sin = xp.cos(finger.roll * opening), xp.sin(finger.roll * opening)
            y, z = cos * y - sin * z, sin * y + cos * z
        else:
            y, z = y + finger.rate * opening, z + finger.rise * opening
        y, z = y + finger.pivot[0], z + finger.pivot[1] + finger.offset
        return xp.stack([sign * x, sign * y, z], -1)

    def finger_pose(self, side: int, opening: float) -> np.ndarray:
        """A finger's 4 × 4 pose in the hand."""
        origin, *ends = self.carried(side, np.eye(4, 3, -1), np.float64(opening))
        return Mount(origin, tuple(ends - origin)).matrix
