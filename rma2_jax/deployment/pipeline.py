"""From a robot's raw readings to safe joint targets, as pure functions that training also runs."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.interpreters import partial_eval

from rma2_jax.deployment import guards
from rma2_jax.deployment.policy import Step
from rma2_jax.envs.sense import features
from rma2_jax.errors import InputError
from rma2_jax.goals.hardware import BLIND
from rma2_jax.robots.robot import Camera, Robot
from rma2_jax.scene.episode import Sensors
from rma2_jax.tasks import controller, images
from rma2_jax.tasks.base import Observation, choose
from rma2_jax.tasks.frames import Frame
from rma2_jax.tasks.limiter import Commanded, Limiter

Reading = dict[str, Any]
_OPTICAL = np.float32([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])  # its axes, in those of a `Camera`
_FURTHEST_MOUNT, _MOST_TILT = 0.2, 45  # metres and degrees from the camera of training


class _Memory(NamedTuple):
    started: Array
    commanded: Commanded
    watch: guards.Watch
    policy: Array


def _mount(camera: Camera, pose: Any) -> Frame:
    """A user's optical frame in a camera's, from its pose in the hand's frame or the base's."""
    matrix = np.asarray(pose, np.float32)
    rotation = matrix[:3, :3] if matrix.shape == (4, 4) else np.zeros((3, 3))
    if not (
        np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01) and np.linalg.det(rotation) > 0
    ):
        raise InputError("camera_pose must be a 4 x 4 matrix of a rotation and a translation")
    axes: Any = camera.axes() if camera.aim else np.eye(3, dtype=np.float32)
    mount = Frame(axes @ (matrix[:3, 3] - np.float32(camera.position)), rotation.T @ axes.T)
    distance, tilt = (
        np.linalg.norm(mount.position),
        np.degrees(np.arccos(mount.axes[2, 2].clip(-1, 1))),
    )
    if not (distance <= _FURTHEST_MOUNT and tilt <= _MOST_TILT):
        raise InputError(
            f"camera_pose is {distance:.2f} m and {tilt:.0f} degrees from the camera of training, "
            f"and may be {_FURTHEST_MOUNT} m and {_MOST_TILT}. Is it in metres, with z forward?"
        )
    return mount


def _mounts(cameras: Sequence[Camera], robot: Robot, poses: Any) -> list[Frame]:
    if poses is None:
        return [Frame(jnp.zeros(3), jnp.asarray(_OPTICAL))] * len(cameras)
    poses = np.array(poses, np.float32, ndmin=3)
    if len(poses) != len(cameras):
        raise InputError(f"camera_pose must have a 4 x 4 matrix for each of {len(cameras)} cameras")
    if poses.shape[1:] == (4, 4):
        poses[[bool(camera.aim) for camera in cameras], :3, 3] += np.float32(robot.base_position)
    return list(map(_mount, cameras, poses, strict=True))


class Pipeline:
    """`look` takes each camera's image at any size, and a call takes what it gave, and the rest."""

    def __init__(self, step: Step, camera_pose: Any = None) -> None:
        self.step, env = step, step.setup.env
        if step.setup.world.config.env_id:
            raise InputError(f"this run is of {env.names[0]}; only our own tasks have a controller")
        self.task, self.robot, self._cameras = env.task, env.task.robot, env.cameras
        self._limiter = Limiter(self.robot, self.task.control_hz)
        self.stiffness, self.damping, _ = self.robot.named_drives(self.robot.real_drives).T
        self._blind = BLIND * (step.setup.checkpoint.settings["ranges"] == "real")
        self._base = np.float32(self.robot.base_position)
        self.mounts = _mounts(env.cameras, self.robot, camera_pose)[
            : len(env.cameras) * ("depth" in step.shapes)
        ]
        self.shapes = self._needed(env.known_goal_shape)
        count, side, n = len(self.mounts), self.robot.camera.pixels, self.robot.num_joints
        self.view_shape = count, side, side
        watch = (2 * n,), (), self.view_shape, (count,), (count, n), (count,)
        blank = _Memory(
            jnp.zeros(()),
            Commanded(jnp.zeros(n), jnp.zeros(n), jnp.zeros(())),
            guards.Watch(*map(jnp.zeros, watch)),
            jnp.zeros(step.memory_size),
        )
        flat, self._unravel = ravel_pytree(blank)
        self.memory_size = len(flat)

    def _needed(self, known_goal: Any) -> dict[str, tuple[int, ...]]:
        """The readings that this task and this policy use, but for images, with their shapes."""
        name, count, n = (
            type(self.task).__name__,
            self.task.num_objects,
            len(self.robot.joint_names),
        )
        goal = jax.eval_shape(self.task.write_goal, known_goal).shape
        each = (count,) * ("present" in self.step.shapes or count > 1)
        shapes = {"joints": (n,), "joint_velocities": (n,), "age": (), "goal": goal}
        optional = {"object_position": (*each, 3), "finger_forces": (2, 3)}
        optional |= {"object_rotation": (*each, 4), "object_velocity": (*each, 6)}

        def observe(reading: Reading) -> Observation:
            groups = self.task.observe_sensors(*self._sensed(self._with_openings(reading)))
            if lacking := self.step.shapes.keys() - {*groups, "depth", "command"}:
                raise InputError(
                    f"a controller needs {name}.observe_sensors to give {min(lacking)}"
                )
            return {group: x for group, x in groups.items() if group in self.step.shapes}

        given = {k: jax.ShapeDtypeStruct(shape, "f4") for k, shape in (shapes | optional).items()}
        traced = jax.make_jaxpr(observe)(given).jaxpr
        used = set(itertools.compress(sorted(given), partial_eval.dce_jaxpr(traced, True)[1]))
        self._blanks = {k: np.zeros(shape, np.float32) for k, shape in optional.items()}
        return shapes | {k: shape for k, shape in optional.items() if k in used}

    def _with_openings(self, reading: Reading) -> Reading:
        """The fingers' openings take the place of the gripper's own joints."""
        names = "joints", "joint_velocities"
        return reading | {k: self.robot.from_named(reading[k], k != "joints") for k in names}

    def _sensed(self, reading: Reading) -> tuple[Sensors, Any]:
        joints, velocities, forces = (
            reading[k] for k in ("joints", "joint_velocities", "finger_forces")
        )
        position, *others = (reading[f"object_{k}"] for k in ("position", "rotation", "velocity"))
        rows = (
            position.reshape(-1, 3) + self._base,
            *(x if x.ndim == 2 else x[None] for x in others),
        )
        sensors = Sensors._make([joints, velocities, joints, forces, *rows, jnp.zeros(0)])
        return sensors, self.task.read_goal(reading["goal"])

    def look(self, index: int, image: Array, intrinsics: Array) -> tuple[Array, Array]:
        """What the camera of training would have read, and `guards.check_image` of this one's."""
        view = images.resampled(image, intrinsics, self.mounts[index], self._cameras[index])
        return view, guards.check_image(image, intrinsics)

    def __call__(
        self, reading: Reading, looks: Sequence[tuple[Array, Array]], memory: Array, noise: Array
    ) -> tuple[Array, Array, Array]:
        """The targets, a fault's code or 0, and the next memory. After a fault the robot brakes."""
        reading = self._with_openings(reading)
        past, joints, limiter = self._unravel(memory), reading["joints"], self._limiter
        last = choose(past.started > 0, past.commanded, limiter.start(joints))
        sensors, goal = self._sensed(self._blanks | reading)
        views, wrong = jnp.zeros(self.view_shape), jnp.zeros((0, 2), bool)
        if looks:
            views, wrong = map(jnp.stack, zip(*looks, strict=True))
            tcp = controller.tcp_frame(joints, self.robot)
            sensors = sensors._replace(depth=self._depth(views, tcp))
        places = [sensors.body_positions - self._base, self.task.goal_places(reading["goal"])]
        seen = reading, jnp.vstack(places), views, wrong, last.targets
        fault, watch = guards.check(self.robot, self.task.control_hz, *seen, past.watch)

        groups = features(self.task, self._cameras, sensors, goal)
        groups["command"] = limiter.features(last, joints)
        action, policy = self.step({g: groups[g] for g in self.step.shapes}, past.policy, noise)
        moving = limiter.follow(last, joints, self.task.joint_targets(goal, joints, action)), policy
        is_finite = guards.is_finite(jnp.hstack([moving[0].targets, action, policy]))
        fault = jnp.where((fault == 0) & ~is_finite, guards.NO_JOINTS + 1, fault)
        commanded, policy = choose(fault == 0, moving, (limiter.hold(last), past.policy))
        started = (past.started > 0) | (fault == 0) | (fault > guards.NO_JOINTS)
        after = jnp.where(
            started, ravel_pytree(_Memory(jnp.ones(()), commanded, watch, policy))[0], 0
        )
        return jnp.where(started, self.robot.as_named(commanded.targets), jnp.nan), fault, after

    def _depth(self, views: Array, tcp: Frame) -> Array:
        def whole(view: Array, camera: Camera) -> Array:
            table = images.bare_table(images.camera_frame(tcp, self.robot, camera), camera)
            return images.filled(jnp.where(view < 0, table, view * (view > self._blind)))

        return jnp.hstack(list(map(whole, views, self._cameras, strict=True)))
