"""The data that crosses the bridge: episodes go to the simulator and raw state comes back.

Shapes are for one environment with J joints and K bodies; a batch adds leading axes. The tuples are
pytrees of NumPy or JAX arrays. Quaternions are (w, x, y, z). A body's origin is its centre of mass.
"""

from typing import Any, NamedTuple

from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.robots.robot import Robot

Array = Any  # NumPy's or JAX's: this package may not import the latter.
ABSENT = -1  # The model of a body that an episode leaves out.
PHYSICS_HZ, CONTROL_HZ = 120, 20  # unless a run or a task sets its own


class Bodies(NamedTuple):
    """The things on the table. A mechanism is bolted down, and so is a body with no density."""

    model: Array  # [K] index into the object set, or `ABSENT`
    scale: Array  # [K, 3] multiplies the model's size along its axes; a mechanism's, alike
    density: Array  # [K] kg/m³
    friction: Array  # [K]
    pose: Array  # [K, 7]; of a mechanism, its foot's
    link: Array  # [K] the handle of a mechanism that stands for it in the raw state, or else 0


class Noise(NamedTuple):
    """Sensor biases that last for a whole episode."""

    joints: Array  # [J]
    position: Array  # [3]
    rotation: Array  # [3] rotation vector


class Hardware(NamedTuple):
    """How a real robot falls short of its description, for a whole episode."""

    latency: Array  # [] seconds from a reading until the drives have the targets made from it
    drives: Array  # [J, 3] stiffness, damping and force limit
    friction: Array  # [] N·m in each of the arm's joints
    encoders: Array  # [J] added to the true joints in every reading
    skew: Array  # [7] a camera's true pose, in the frame that it is taken to have
    view: Array  # [] the share of an image's rows that the camera's lens covers
    depth_noise: Array  # [] as a share of the depth
    holes: Array  # [] the share of pixels with no reading
    nearest: Array  # [] metres, within which there is no reading


class Episode(NamedTuple):
    """Everything that determines an episode, apart from the actions."""

    seed: Array  # [2] key data, from which the disturbances are drawn
    joints: Array  # [J] start positions
    bodies: Bodies
    disturbance: Array  # [] m/s²
    noise: Noise
    goal: Any  # the task's own tuple of arrays, which the simulator never reads
    turn: Any = ()  # Whose it is, under self-play.
    hardware: Any = ()  # on a robot with a real one's imperfections


class RawState(NamedTuple):
    """What the simulator reports after a reset or a step."""

    joints: Array  # [J]
    joint_velocities: Array  # [J]
    finger_forces: Array  # [2, 3] newtons of contact on the left and right finger, hand frame
    body_poses: Array  # [K, 7]
    body_velocities: Array  # [K, 6] linear, then angular
    hinges: Array  # [K, 2] a handle's angle, and how much the last step added to it

    @property
    def body_positions(self) -> Array:
        """The first part [K, 3] of the poses."""
        return self.body_poses[..., :3]


class Sensors(NamedTuple):
    """All that a deployed policy and its controller see. What is not measured is None."""

    joints: Array  # [J] as kinematics and inverse kinematics are given them
    joint_velocities: Array  # [J]
    policy_joints: Array  # [J] as the policy is told them. On a real robot these are `joints`.
    finger_forces: Array = None  # [2, 3]
    body_positions: Array = None  # [K, 3]
    body_rotations: Array = None  # [K, 4] These two need a task that `tracks_poses`.
    body_velocities: Array = None  # [K, 6]
    depth: Array = None  # [pixels, cameras × pixels], side by side


_BODY_WIDTH = 15


def state_width(num_bodies: int, robot: Robot = DEFAULT_ROBOT) -> int:
    """The length of one packed raw state."""
    return 2 * robot.num_joints + 6 + num_bodies * _BODY_WIDTH


def unpack_state(packed: Array, robot: Robot = DEFAULT_ROBOT) -> RawState:
    """Names the parts of packed states [..., width]. NumPy results are writable views."""
    n, end, batch = robot.num_joints, state_width(0, robot), packed.shape[:-1]
    bodies = packed[..., end:].reshape(*batch, -1, _BODY_WIDTH)
    forces = packed[..., 2 * n : end].reshape(*batch, 2, 3)
    poses, velocities, hinges = bodies[..., :7], bodies[..., 7:13], bodies[..., 13:]
    return RawState(packed[..., :n], packed[..., n : 2 * n], forces, poses, velocities, hinges)
