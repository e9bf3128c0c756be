"""Facts about the Franka Panda. The physics, the kinematics and the camera all read this table.

Lengths are metres. Joint frames follow the modified Denavit-Hartenberg convention, and inertias
are Franka's identified values. The hand frame has z along the fingers and y along their travel.
"""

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
    inertial: Inertial
    boxes: tuple[Box, ...] = ()


# fmt: off
ARM = (
    Link((0, 0, 0.333), 0, (-2.8973, 2.8973),
         Inertial(4.970684, (0.003875, 0.002081, -0.04762),
                  (0.70337, 0.70661, 0.009117), (-0.000139, 0.006772, 0.019169))),
    Link((0, 0, 0), -1, (-1.7628, 1.7628),
         Inertial(0.646926, (-0.003141, -0.02872, 0.003495),
                  (0.007962, 0.02811, 0.025995), (-0.003925, 0.010254, 0.000704))),
    Link((0, -0.316, 0), 1, (-2.8973, 2.8973),
         Inertial(3.228604, (0.027518, 0.039252, -0.066502),
                  (0.037242, 0.036155, 0.01083), (-0.004761, -0.011396, -0.012805))),
    Link((0.0825, 0, 0), 1, (-3.0718, -0.0698),
         Inertial(3.587895, (-0.05317, 0.104419, 0.027454),
                  (0.025853, 0.019552, 0.028323), (0.007796, -0.001332, 0.008641))),
    Link((-0.0825, 0.384, 0), -1, (-2.8973, 2.8973),
         Inertial(1.225946, (-0.011953, 0.041065, -0.038437),
                  (0.035549, 0.029474, 0.008627), (-0.002117, -0.004037, 0.000229)),
         (Box((0, 0.035, -0.105), (0.09, 0.15, 0.3)),)),
    Link((0, 0, 0), 1, (-0.0175, 3.7525),
         Inertial(1.666555, (0.060149, -0.014117, -0.010517),
                  (0.001964, 0.004354, 0.005433), (0.000109, -0.001158, 0.000341)),
         (Box((0.042, 0.014, 0.005), (0.17, 0.125, 0.09)),)),
    Link((0.088, 0, 0), 1, (-2.8973, 2.8973),
         Inertial(0.735522, (0.010517, -0.004252, 0.061597),
                  (0.012516, 0.010027, 0.004815), (-0.000428, -0.001196, -0.000741))),
)
# fmt: on

BASE_POSITION = (-0.615, 0.0, 0.0)

# The hand is fixed to the last link, this far along its z and turned about it.
HAND_OFFSET = 0.107
HAND_YAW = -math.pi / 4
HAND_INERTIAL = Inertial(0.73, (-0.01, 0, 0.03), (0.001, 0.0025, 0.0017))
PALM = Box((0, 0, 0.058), (0.034, 0.2, 0.016))
WRIST = Box((0, 0.017, -0.0275), (0.088, 0.142, 0.055))  # The last link fits best in this frame.
HAND_BOXES = (WRIST, PALM, Box((0, -0.002, 0.02), (0.052, 0.202, 0.06)))

# The tool centre point (TCP) and the finger joints, along the hand's z.
TCP_OFFSET = 0.1034
FINGER_OFFSET = 0.0584
FINGER_TRAVEL = 0.04
FINGER_INERTIAL = Inertial(0.015, (0, 0, 0), (2.375e-6, 2.375e-6, 7.5e-7))
# The left finger, which opens along +y. The right one is the same, turned half a turn about z.
FINGER_PAD = Box((0, 0.00758, 0.04525), (0.0175, 0.0152, 0.0185))
FINGER_BOXES = (
    FINGER_PAD,
    Box((0, 0.0159, 0.02835), (0.0175, 0.007, 0.0235), math.pi / 6),
    Box((0, 0.0185, 0.011), (0.022, 0.015, 0.02)),
    Box((0, 0.0068, 0.0022), (0.022, 0.0088, 0.0038)),
)
FINGER_FRICTION = 2.0
FINGER_PATCH_RADIUS = 0.1

JOINT_NAMES = (
    *(f"panda_joint{n}" for n in range(1, 8)),
    "panda_finger_joint1",
    "panda_finger_joint2",
)
NUM_JOINTS = len(JOINT_NAMES)
DRIVE_STIFFNESS = 1000.0
DRIVE_DAMPING = 100.0
DRIVE_FORCE_LIMIT = 100.0

PHYSICS_HZ = 120
CONTROL_HZ = 20

# The wrist camera looks along the hand's z. Up in its image is the hand's x, and right is y.
CAMERA_POSITION = (0.0465, -0.02, 0.036)
CAMERA_IN_TCP = (*CAMERA_POSITION[:2], CAMERA_POSITION[2] - TCP_OFFSET)
CAMERA_FOV = 1.57
CAMERA_PIXELS = 32
CAMERA_RANGE = (0.01, 10.0)


def camera_rays() -> np.ndarray:
    """Directions [rows, columns, 3] through the pixels' centres, in the hand frame, with z = 1."""
    steps = ((np.arange(CAMERA_PIXELS) + 0.5) * 2 / CAMERA_PIXELS - 1) * math.tan(CAMERA_FOV / 2)
    x, y = np.meshgrid(-steps, steps, indexing="ij")
    return np.stack([x, y, np.ones_like(x)], -1).astype(np.float32)
