"""One episode in MuJoCo. The robot is read from its maker's URDF, and its base is the origin."""

import functools
import importlib.metadata
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from rma2_jax.errors import extra
from rma2_jax.robots.parts import Mount, moved, unpacked
from rma2_jax.robots.robot import Camera, Robot, Source
from rma2_jax.scene.episode import ABSENT, Episode, Hardware, RawState

TIMESTEP = 0.002
_SHARE = "cmeel.prefix/share"
_URDF = "example-robot-data/robots/panda_description/urdf/panda.urdf"
_HAND, _FINGERS = "panda_hand", ("panda_leftfinger", "panda_rightfinger")
_COMPILER = '<mujoco><compiler strippath="false" fusestatic="false" discardvisual="true"/></mujoco>'
_FINGER_MASS = 0.1  # that its motor adds, which a URDF leaves out
# MuJoCo's usual contacts are so soft that a firm grip would sink into a light object.
_SOLREF, _SOLIMP = (2 * TIMESTEP, 1), (0.99, 0.999, 0.001, 0.5, 2)
_COLUMNS = 40  # of an image


@functools.cache
def _panda() -> Source:
    share = importlib.metadata.distribution("example-robot-data").locate_file(_SHARE)
    text, here = (share / _URDF).read_text().replace("package://", f"{share}/"), Mount((0, 0, 0))
    return Source(text, (), here, _HAND, here, _FINGERS, (), ())


def _add_hull(spec: Any, body: Any, points: np.ndarray) -> None:
    mujoco = extra("mujoco")
    mesh = spec.add_mesh(name=f"piece{len(spec.meshes)}", uservert=points.ravel())
    mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # Unused, and never refused.
    body.add_geom(type=mujoco.mjtGeom.mjGEOM_MESH, meshname=mesh.name)


def _robot_spec(robot: Robot, source: Source, hardware: Hardware) -> Any:
    """Every link and joint is the URDF's own, so a linkage is whole."""
    mujoco, count = extra("mujoco"), len(robot.arm)
    spec = mujoco.MjSpec.from_string(source.urdf.replace("</robot>", f"{_COMPILER}</robot>"))
    for root in spec.worldbody.bodies:
        turn = Rotation.from_matrix(source.root.matrix[:3, :3])
        root.pos = moved(source.root.matrix, root.pos)
        root.quat = (turn * Rotation.from_quat(root.quat, scalar_first=True)).as_quat(
            scalar_first=True
        )
    for link, points in source.hulls:
        _add_hull(spec, spec.body(link), unpacked(points))
    for body in spec.bodies[1:]:
        body.gravcomp = 1
        for geom in body.geoms:
            geom.conaffinity = 0  # It touches everything but itself.
            geom.friction[0] = robot.hand.friction if body.name in source.finger_links else 1
    for joint in spec.joints:
        joint.armature, joint.actfrclimited = _FINGER_MASS / robot.gearing[0] ** 2, False
    drives = zip(robot.joint_names, robot.named_drives(hardware.drives).tolist(), strict=True)
    ranges = [link.limits for link in robot.arm] + list(map(sorted, robot.strokes))
    for number, (name, (stiffness, damping, limit)) in enumerate(drives):
        joint = spec.joint(name)
        joint.range, joint.limited = ranges[number], True
        if number < count:
            joint.armature = robot.armature + robot.limits.armature
            joint.frictionloss = hardware.friction
        actuator = spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        actuator.set_to_position(stiffness, kv=damping)
        actuator.forcerange, actuator.forcelimited = (-limit, limit), True
    for equality in spec.equalities:  # The URDF's fingers mimic each other.
        equality.solref, equality.solimp = _SOLREF, _SOLIMP
    return spec


def _add_body(spec: Any, number: int, geometry: Any, scale: np.ndarray, density: float) -> Any:
    mujoco, body = extra("mujoco"), spec.worldbody.add_body(name=f"body{number}")
    for centre, half_size in geometry.boxes:
        body.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, pos=centre * scale, size=half_size * scale)
    for points in () if geometry.boxes else geometry.pieces:
        _add_hull(spec, body, points * scale)
    if density:
        inertia = geometry.scaled_inertia(scale) * density
        body.add_freejoint()
        body.mass, body.ipos = density * geometry.volume * scale.prod(), np.zeros(3)
        body.fullinertia = inertia[(0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)]
        body.explicitinertial = True
    return body


def _model(robot: Robot, source: Source, models: Sequence[Any], episode: Episode) -> Any:
    mujoco = extra("mujoco")
    spec = _robot_spec(robot, source, episode.hardware)
    spec.option.timestep, spec.option.impratio = TIMESTEP, 10
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    loose: list[Any] = []
    for number, (model, scale, density, _, pose, _) in enumerate(zip(*episode.bodies, strict=True)):
        assert model != ABSENT
        body = _add_body(spec, number, models[model].geometry, scale.astype(float), float(density))
        body.pos, body.quat = pose[:3] - robot.base_position, pose[3:]
        loose += body.geoms if density else []
    # A contact takes its friction from the geom of higher priority. Ours is the mean of both.
    for geom in spec.geoms:
        geom.solref, geom.solimp, geom.priority = _SOLREF, _SOLIMP, 1
        geom.friction[0] = (geom.friction[0] + episode.bodies.friction[0]) / 2
        geom.condim = 4 if geom.parent.name in source.finger_links else 3
    for geom in loose:
        geom.priority = 0
    return spec.compile()


class Scene:
    """`top_speed` is the greatest share of its limit at which an arm joint has moved."""

    def __init__(self, robot: Robot, models: Sequence[Any], episode: Episode) -> None:
        self._mujoco = mujoco = extra("mujoco")
        self._robot, self._hardware, self.top_speed = robot, episode.hardware, 0.0
        self.encoders = episode.hardware.encoders[: len(robot.joint_names)]  # The fingers' are 0.
        source = robot.source or _panda()
        self.model = model = _model(robot, source, models, episode)
        self.data = data = mujoco.MjData(self.model)
        self._bodies = [data.body(f"body{i}") for i in range(len(episode.bodies.model))]
        self._fingers = [data.body(name) for name in source.finger_links]
        self._hand, self._in_hand = data.body(source.hand_link), source.hand.matrix
        self._named = [
            model.joint(name).id for name in robot.joint_names
        ]  # They precede any body's.
        data.qpos[self._named] = data.ctrl[:] = robot.as_named(episode.joints)
        for follower, leader, terms in zip(
            model.eq_obj1id, model.eq_obj2id, model.eq_data, strict=True
        ):
            data.qpos[follower] = terms[0] + terms[1] * data.qpos[leader]
        self._arriving: dict[int, np.ndarray] = {}  # targets, by the physics step that they reach
        self._steps = 0
        mujoco.mj_forward(self.model, data)

    def step(self, targets: np.ndarray, forces: np.ndarray, seconds: float) -> None:
        """The drives get `targets`, which are as the encoders count, after the robot's latency."""
        data, arm, peaks = self.data, self._named[: len(self._robot.arm)], []
        arrival = self._steps + round(float(self._hardware.latency) / TIMESTEP)
        self._arriving[arrival] = targets - self.encoders
        for body, force in zip(self._bodies, forces, strict=True):
            body.xfrc_applied[:3] = force
        for _ in range(round(seconds / TIMESTEP)):
            if self._steps in self._arriving:
                data.ctrl[:] = self._arriving.pop(self._steps)
            self._mujoco.mj_step(self.model, data)
            self._steps += 1
            peaks.append(data.qvel[arm])
        self.top_speed = max(self.top_speed, (np.abs(peaks) / self._robot.limits.speeds).max())
        self._mujoco.mj_rnePostConstraint(self.model, data)
        self._mujoco.mj_kinematics(self.model, data)

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """The named joints' true positions and velocities."""
        return self.data.qpos[self._named], self.data.qvel[self._named]

    def hand_pose(self) -> np.ndarray:
        """The hand's frame, from the base."""
        return Mount(self._hand.xpos, self._hand.xmat.reshape(3, 3).T).matrix @ self._in_hand

    @property
    def is_broken(self) -> bool:
        """Whether the physics has blown up, after which MuJoCo starts over by itself."""
        return bool(self.data.warning[self._mujoco.mjtWarning.mjWARN_BADQACC].number)

    def state(self) -> RawState:
        """The truth, in the tasks' frame. The bodies' velocities are left at zero."""
        robot, base = self._robot, self._robot.base_position
        joints = map(robot.from_named, self.read(), (False, True), strict=True)
        forces = np.array([finger.cfrc_ext[3:] for finger in self._fingers])
        poses = np.array([[*body.xpos + base, *body.xquat] for body in self._bodies])
        unused = np.zeros((len(poses), 6)), np.zeros((len(poses), 2))
        parts = *joints, forces @ self.hand_pose()[:3, :3], poses, *unused
        return RawState(*(part.astype(np.float32) for part in parts))

    def image(self, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
        """A camera's exact z-depth, from where it truly is, and its intrinsics."""
        if camera.aim:
            origin, axes = np.subtract(camera.position, self._robot.base_position), camera.axes().T
        else:
            pose = self.hand_pose()
            origin, axes = moved(pose, np.array(camera.position)), pose[:3, :3]
        skew = self._hardware.skew
        origin = origin + axes @ skew[:3]
        axes = axes @ Rotation.from_quat(skew[3:], scalar_first=True).as_matrix()
        rows = 2 * round(_COLUMNS / 2 * min(float(self._hardware.view), 1))
        rays, intrinsics = _lens(rows, camera.fov)
        return cast(self.model, self.data, origin, rays @ axes.T), intrinsics


@functools.cache
def _lens(rows: int, fov: float) -> tuple[np.ndarray, np.ndarray]:
    focal, row, column = _COLUMNS / 2 / math.tan(fov / 2), (rows - 1) / 2, (_COLUMNS - 1) / 2
    down, right = np.mgrid[:rows, :_COLUMNS]
    rays = np.stack([(row - down) / focal, (right - column) / focal, np.ones(down.shape)], -1)
    return rays, np.array([[focal, 0, column], [0, focal, row], [0, 0, 1]])


def cast(
    model: Any, data: Any, origin: np.ndarray, rays: np.ndarray, groups: Any = None
) -> np.ndarray:
    """How many of its own lengths each ray [..., 3] goes before it meets something, or else 0."""
    count = rays.size // 3
    geoms, depth = np.empty(count, np.int32), np.empty(count)
    arguments = groups, True, -1, geoms, depth, None, count, 10.0
    extra("mujoco").mj_multiRay(model, data, origin, rays.ravel(), *arguments)
    return depth.clip(0).reshape(rays.shape[:-1])
