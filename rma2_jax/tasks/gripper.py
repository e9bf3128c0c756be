"""What every task shares about the gripper: its senses, its grasp, and the disturbance on it."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.robots.robot import Camera, Robot
from rma2_jax.scene.episode import Episode, Noise, RawState, Sensors
from rma2_jax.tasks import controller, frames, images
from rma2_jax.tasks.frames import Frame

_MIN_FORCE = 0.5  # newtons: above what a finger's own inertia can cause
_FIXED_REACH = 3  # times the depths that matter to the wrist's camera
_DISTURBANCE_DECAY = 0.8
_DISTURBANCE_CHANCE = 0.1
# Directions of the gripper's frame along which the teacher is told an object's reach.
_DIRECTIONS = np.array(
    [(np.cos(a), np.sin(a), 0) for a in np.arange(6) * np.pi / 6]
    + [(0, 0, 1), (0.7, 0, 0.7), (-0.7, 0, 0.7), (0, 0.7, 0.7), (0, -0.7, 0.7)],
    np.float32,
)
# What an export says of the groups and the action. A number is a count of entries.
LEGEND = {
    "agent": "joint positions {joints}, joint velocities {joints}, the TCP's position 3, "
    "its x, y and z axes 9, its linear and angular velocity in its own frame 6",
    "offset": "offset(d) is d in the TCP's frame 3, then tanh(20 times that) 3",
    "depth": "32 x 32 x 2 from the wrist camera's z-depth d: log(0.15 / min(d, 0.5)), then "
    "tanh(40 h) for the height h of the point seen, or 0 where d is 1 or more",
    "command": "the last joint targets less the joints, then their last change, each as the TCP's "
    "linear and angular motion in its own frame 12, the fingers' target less their position 1, "
    "whether they are closing 1. These are of the limiter, which only the controller has",
    "action": "in the TCP's frame: a translation 3 in units of 0.1 m, a rotation vector 3 in units "
    "of 0.1 rad and of length at most 1, then each finger's target 1, from -0.01 m at -1 to 0.04 m "
    "at 1. This is ManiSkill's pd_ee_delta_pose",
}


def is_grasping(state: RawState | Sensors, degrees: float) -> Array:
    """Whether contact pushes each finger within `degrees` of its opening direction."""
    outward = state.finger_forces[:, 1] * jnp.array([1.0, -1.0])
    force = frames.norm(state.finger_forces)
    return jnp.all((force >= _MIN_FORCE) & (outward >= force * math.cos(math.radians(degrees))))


def nearest(state: RawState | Sensors, tcp: Frame, among: Array) -> Array:
    """The index of the body, of those that `among` marks, that the fingers are taken to touch."""
    return jnp.argmin(jnp.where(among, frames.norm(state.body_positions - tcp.position), jnp.inf))


def disturb(
    masses: Array,
    episode: Episode,
    state: RawState,
    previous: Array,
    step: Array,
    robot: Robot = DEFAULT_ROBOT,
) -> tuple[Array, Array]:
    """This step's disturbance [3] in m/s², and the forces [K, 3] that it puts on a held object.

    It decays each step, and now and then is redrawn in a uniform direction.
    """
    key = jax.random.wrap_key_data(episode.seed + jnp.uint32(step))
    chance, height, turn = jax.random.uniform(key, (3,))
    z, angle = 2 * height - 1, 2 * jnp.pi * turn
    radius = jnp.sqrt(1 - z**2)
    drawn = episode.disturbance * jnp.array([radius * jnp.cos(angle), radius * jnp.sin(angle), z])
    disturbance = jnp.where(chance < _DISTURBANCE_CHANCE, drawn, _DISTURBANCE_DECAY * previous)
    tcp = controller.tcp_frame(state.joints, robot)
    held = jnp.arange(len(masses)) == nearest(state, tcp, masses > 0)
    return disturbance, is_grasping(state, 85) * (held * masses)[:, None] * disturbance


def proprioception(sensors: Sensors, robot: Robot) -> Array:
    """Joint positions and velocities, and the TCP's pose and its velocity in its own frame."""
    tcp, jacobian = controller.kinematics(sensors.joints, robot)
    velocity = tcp.to_local((jacobian * sensors.joint_velocities[:-2]).sum(1).reshape(2, 3))
    parts = (sensors.policy_joints, sensors.joint_velocities, *tcp, velocity)
    return jnp.concatenate([part.ravel() for part in parts])


def agent_features(state: RawState, noise: Noise, robot: Robot = DEFAULT_ROBOT) -> Array:
    """The same, for a task that makes its deployed groups from the raw state, in `observe`."""
    sensors = Sensors(state.joints, state.joint_velocities, state.joints + noise.joints)
    return proprioception(sensors, robot)


def offset_features(tcp: Frame, offset: Array) -> Array:
    """A world offset in the gripper's frame, as it is and with the last centimetres magnified."""
    local = tcp.to_local(offset)
    return jnp.concatenate([local, jnp.tanh(20 * local)])


def biased_frame(pose: Array, noise: Noise, tcp: Frame) -> Frame:
    """A body's frame, with the episode's bias on its rotation and its axes in the gripper's."""
    rotation = frames.compose(frames.quaternion(noise.rotation), pose[3:])
    return Frame(pose[:3], tcp.to_local(frames.rotate(rotation, jnp.eye(3))))


def reach_features(in_gripper: Frame, outline: Array) -> Array:
    """How far a body's points [N, 3] reach, each way, along directions fixed to the gripper."""
    reach = frames.dot(in_gripper.to_local(jnp.asarray(_DIRECTIONS))[:, None], outline)
    return jnp.append(reach.max(1), reach.min(1))


def force_features(state: RawState | Sensors) -> Array:
    """The fingers' forces. Along x only the sum counts: the difference is the solver's whim."""
    return jnp.tanh(jnp.append(state.finger_forces[:, 1:], state.finger_forces[:, 0].sum()) / 20)


def depth_features(
    depth: Array, tcp: Frame, robot: Robot = DEFAULT_ROBOT, camera: Camera | None = None
) -> Array:
    """Two channels [pixels, pixels, 2] of order one: nearness, and height above the table.

    The height follows from the image and the robot's own pose. It is zero on the table, so objects
    stand out however the camera is held. By default it is the wrist's.
    """
    camera = camera or robot.camera
    frame, reach = images.camera_frame(tcp, robot, camera), _FIXED_REACH if camera.aim else 1
    height = frame.position[2] + depth * frames.dot(jnp.asarray(camera.rays()), frame.axes[:, 2])
    nearness = jnp.log(0.15 / jnp.minimum(depth / reach, 0.5))
    return jnp.stack([nearness, jnp.tanh(40 * height) * (depth < reach)], -1)


def are_depth_features(features: np.ndarray) -> bool:
    """Whether `depth_features` could give these [B, pixels, pixels, 2], give or take some noise.

    The fingers are always in view, so an image with nothing within half a metre is in other units.
    """
    nearness, height = np.moveaxis(features[..., :2], -1, 0)
    far, near = math.log(0.15 / 0.5), math.log(0.15 / 0.001)
    is_blank = (nearness.max((1, 2)) < far + 1e-3) & ~height.any((1, 2))
    in_range = far - 1 < nearness.min() and nearness.max() < near and abs(height).max() < 2
    return bool(in_range and not is_blank.any())
