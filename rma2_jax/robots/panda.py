"""The Franka Panda.

Joint frames follow the modified Denavit-Hartenberg convention, and inertias are Franka's
identified values.
"""

import math

import numpy as np

from rma2_jax.robots.hand import Finger, Hand
from rma2_jax.robots.parts import Box, Inertial, Mount, Vector
from rma2_jax.robots.robot import Camera, Homes, Limits, Link, Robot

_HALF = math.sqrt(0.5)


def _times_pi(*shares: float) -> tuple[float, ...]:
    return tuple((np.pi * np.array(shares, np.float32)).tolist())


def _twisted(origin: Vector, turns: int) -> Mount:
    """Moved by `origin`, and then turned about x by -1, 0 or 1 quarter turns."""
    cos = 1 - abs(turns)
    return Mount(origin, ((1, 0, 0), (0, cos, turns), (0, -turns, cos)))


# fmt: off
_FINGER = Finger(
    offset=0.0584, inertial=Inertial(0.015, (0, 0, 0), (2.375e-6, 2.375e-6, 7.5e-7)), buried=1,
    boxes=(Box((0, 0.00758, 0.04525), (0.0175, 0.0152, 0.0185)),
           Box((0, 0.0159, 0.02835), (0.0175, 0.007, 0.0235), math.pi / 6),
           Box((0, 0.0185, 0.011), (0.022, 0.015, 0.02)),
           Box((0, 0.0068, 0.0022), (0.022, 0.0088, 0.0038))),
)
PANDA = Robot(
    "panda",
    (*(f"panda_joint{n}" for n in range(1, 8)), "panda_finger_joint1", "panda_finger_joint2"),
    strokes=((0.0, 0.04), (0.0, 0.04)),
    reach=0.95,
    base_position=(-0.615, 0.0, 0.0),
    arm=(
        Link(_twisted((0, 0, 0.333), 0), (-2.8973, 2.8973),
             Inertial(4.970684, (0.003875, 0.002081, -0.04762),
                      (0.70337, 0.70661, 0.009117), (-0.000139, 0.006772, 0.019169))),
        Link(_twisted((0, 0, 0), -1), (-1.7628, 1.7628),
             Inertial(0.646926, (-0.003141, -0.02872, 0.003495),
                      (0.007962, 0.02811, 0.025995), (-0.003925, 0.010254, 0.000704))),
        Link(_twisted((0, -0.316, 0), 1), (-2.8973, 2.8973),
             Inertial(3.228604, (0.027518, 0.039252, -0.066502),
                      (0.037242, 0.036155, 0.01083), (-0.004761, -0.011396, -0.012805))),
        Link(_twisted((0.0825, 0, 0), 1), (-3.0718, -0.0698),
             Inertial(3.587895, (-0.05317, 0.104419, 0.027454),
                      (0.025853, 0.019552, 0.028323), (0.007796, -0.001332, 0.008641))),
        Link(_twisted((-0.0825, 0.384, 0), -1), (-2.8973, 2.8973),
             Inertial(1.225946, (-0.011953, 0.041065, -0.038437),
                      (0.035549, 0.029474, 0.008627), (-0.002117, -0.004037, 0.000229)),
             (Box((0, 0.035, -0.105), (0.09, 0.15, 0.3)),)),
        Link(_twisted((0, 0, 0), 1), (-0.0175, 3.7525),
             Inertial(1.666555, (0.060149, -0.014117, -0.010517),
                      (0.001964, 0.004354, 0.005433), (0.000109, -0.001158, 0.000341)),
             (Box((0.042, 0.014, 0.005), (0.17, 0.125, 0.09)),)),
        Link(_twisted((0.088, 0, 0), 1), (-2.8973, 2.8973),
             Inertial(0.735522, (0.010517, -0.004252, 0.061597),
                      (0.012516, 0.010027, 0.004815), (-0.000428, -0.001196, -0.000741))),
    ),
    hand=Hand(
        Mount((0, 0, 0.107), ((_HALF, -_HALF, 0), (_HALF, _HALF, 0), (0, 0, 1))), tcp_offset=0.1034,
        inertial=Inertial(0.73, (-0.01, 0, 0.03), (0.001, 0.0025, 0.0017)),
        boxes=(Box((0, 0.017, -0.0275), (0.088, 0.142, 0.055)),
               Box((0, 0, 0.058), (0.034, 0.2, 0.016)),
               Box((0, -0.002, 0.02), (0.052, 0.202, 0.06))),
        fingers=(_FINGER, _FINGER), travel=0.04, drive=(1000.0, 100.0, 100.0),
    ),
    camera=Camera((0.0465, -0.02, 0.036), fov=1.57, pixels=32, depths=(0.01, 10.0)),
    drive=(1000.0, 100.0, 100.0),
    homes=Homes(
        low=_times_pi(0, 1 / 8, 0, -5 / 8, 0, 3 / 4, 1 / 4),
        high=_times_pi(0, 0, 0, -2 / 3, 0, 2 / 3, 1 / 4),
        sideways=_times_pi(0, 1 / 8, 0, -5 / 8, 0, 3 / 4, -1 / 4),
        retracted=(0, -0.785, 0, -2.356, 0, 1.57, 0.785),
    ),
    limits=Limits(
        speeds=(2.175,) * 4 + (2.61,) * 3,
        accelerations=(15, 7.5, 10, 12.5, 15, 20, 20),
        torques=(87,) * 4 + (12,) * 3,
        gains=(1, 1, 1, 1, 0.3, 0.3, 0.15), armature=0.1,
        finger_speed=0.05, finger_drive=(4000.0, 200.0, 70.0), grip=40.0, payload=3 - 0.73,
        workspace=((0.2, -0.6, 0.0), (0.9, 0.6, 0.8)),
    ),
)
# fmt: on
