"""One PhysX scene that holds several environments side by side."""

import functools
import os
from pathlib import Path

import numpy as np
import sapien
from sapien import physx

from rma2_jax.assets.model import Geometry
from rma2_jax.scene.episode import ABSENT, unpack_state
from rma2_jax.sim.bodies import Blueprint, Placed, Placement
from rma2_jax.sim.camera import FixedCamera, WristCamera
from rma2_jax.sim.mechanisms import MechanismBlueprint
from rma2_jax.sim.protocol import Setup
from rma2_jax.sim.robot import IDENTITY, Fingers, build_robot

_SPACING = 1.5
_RESTITUTION = 0.1
_SLEEP_THRESHOLD = 5e-5  # PhysX's own default. SAPIEN's is a hundred times coarser.
_ALL_GROUPS = 0xFFFFFFFF
_NO_TORQUE = np.zeros(3, np.float32)
_UNTOUCHED = np.zeros(6, np.float32)
_PID = os.getpid()

_drive = physx.PhysxArticulationJoint.set_drive_target


@functools.cache
def _blueprint(path: str) -> Blueprint | MechanismBlueprint:
    if path.endswith(".json"):
        return MechanismBlueprint(Path(path))
    return Blueprint(Path(path), Geometry.load(Path(path)))


class _Cell:
    """One environment. It collides with the table and with itself alone."""

    def __init__(self, scene: sapien.Scene, index: int, setup: Setup) -> None:
        self.origin = np.array([index // 3 - 1, index % 3 - 1, 0], np.float32) * _SPACING
        self.groups = [1 << index, 1 << index, 0, 0]
        base = sapien.Pose(self.origin + setup.robot.base_position)
        no_self_collision = [*self.groups[:2], 1, 0]
        self.robot = build_robot(setup.robot, scene, base, no_self_collision, setup.solver)
        self.links, self.skew = self.robot.links[1 : 1 + len(setup.robot.arm)], IDENTITY
        for link in self.links if setup.hardware else ():
            link.joint.armature += setup.robot.limits.armature
        # PhysX allows 65,536 materials in all, so each is made once and then changed.
        self.materials = [physx.PhysxMaterial(1, 1, _RESTITUTION) for _ in range(setup.num_bodies)]
        self.bodies: list[Placed] = []


class World:
    """Resets and steps the environments that `records`, a view of the shared memory, describes."""

    def __init__(self, setup: Setup, records: np.ndarray) -> None:
        solver = setup.solver
        physx.set_scene_config(enable_tgs=solver.modern, enable_pcm=solver.modern)
        iterations = solver.position_iterations, solver.velocity_iterations
        physx.set_body_config(*iterations, _SLEEP_THRESHOLD)
        physx.set_shape_config(solver.contact_offset)
        self._system = physx.PhysxCpuSystem()
        self._system.timestep = 1 / (setup.control_hz * setup.substeps)
        self._scene = sapien.Scene([self._system])  # With no render system, it needs no Vulkan.
        self._scene.add_entity(_table())
        self._setup, self._cameras = (
            setup,
            [
                (FixedCamera if lens.aim else WristCamera)(setup.robot, lens)
                for lens in setup.lenses
            ],
        )
        self._fields = {name: records[name] for name in records.dtype.names or ()}
        self._state = unpack_state(records["state"], setup.robot)
        self._cells = [_Cell(self._scene, i, setup) for i in range(len(records))]
        self._joints = [joint for cell in self._cells for joint in cell.robot.active_joints]
        self._fingers = Fingers(setup.robot.hand)
        self._gains = np.append(np.ones(len(setup.robot.arm), np.float32), self._fingers.gains)
        self._origins = np.array([cell.origin for cell in self._cells])[:, None]

    def reset(self) -> None:
        """Starts the episodes of the records that ask for it, and reports their state."""
        fields, state, at_rest = self._fields, self._state, np.zeros_like(self._state.joints[0])
        for index in fields["reset"].nonzero()[0].tolist():
            fields["busy"][index] = _PID
            self._replace_bodies(index)
            cell, joints = self._cells[index], fields["joints"][index]
            cell.robot.qpos, cell.robot.qvel = self._gains * joints, at_rest
            if self._setup.hardware:
                cell.skew = sapien.Pose(*np.split(fields["skew"][index], [3]))
                drives = fields["drives"][index].tolist()
                drives[-2:] = map(self._fingers.drive, (0, 1), drives[-2:], strict=True)
                for joint, drive in zip(cell.robot.active_joints, drives, strict=True):
                    joint.set_drive_properties(*drive)
            parts = [part for body in cell.bodies for part in body.report()]
            fields["state"][index] = np.concatenate([joints, at_rest, _UNTOUCHED, *parts])
            state.body_poses[index, :, :3] -= cell.origin
            if self._setup.depth:
                self._render(index)
            fields["busy"][index] = 0

    def reweigh(self) -> None:
        """Multiplies the mass and inertia of the moving bodies. Their motion stays."""
        for cell, factor in zip(self._cells, self._fields["factor"].tolist(), strict=True):
            for part in (body.component for body in cell.bodies):
                if factor != 1 and isinstance(part, physx.PhysxRigidBodyComponent):
                    part.mass, part.inertia = factor * part.mass, factor * part.inertia

    def _replace_bodies(self, index: int) -> None:
        cell = self._cells[index]
        for body in cell.bodies:
            for entity in reversed(body.entities):
                self._scene.remove_entity(entity)
        cell.bodies, fields = [], self._fields
        arrays = cell.materials, fields["scale"][index].copy(), fields["pose"][index]
        numbers = [fields[n][index].tolist() for n in ("model", "density", "friction", "link")]
        for row in zip(*arrays, *numbers, strict=True):
            material, scale, pose, model, density, friction, link = row
            if model == ABSENT:
                cell.bodies.append(Placed())
                continue
            material.static_friction = material.dynamic_friction = friction
            where = sapien.Pose(pose[:3] + cell.origin, pose[3:])
            lag = self._setup.solver.lag
            placement = Placement(scale, density, where, link, material, cell.groups, lag)
            cell.bodies.append(_blueprint(self._setup.geometry_paths[model]).place(placement))
            cell.bodies[-1].join(self._scene)

    def step(self) -> None:
        """Advances every environment by one control step, and reports its state."""
        self._fields["busy"].fill(_PID)
        targets = self._gains * self._fields["targets"]
        list(map(_drive, self._joints, targets.ravel().tolist(), strict=True))
        pushes = [
            (body.component.add_force_torque, np.array(force, np.float32))
            for cell, forces in zip(self._cells, self._fields["forces"].tolist(), strict=True)
            for body, force in zip(cell.bodies, forces, strict=True)
            if any(force)
        ]
        for _ in range(self._setup.substeps):
            for push, force in pushes:  # PhysX forgets a force after each substep.
                push(force, _NO_TORQUE)
            self._system.step()
        self._report()
        if self._setup.depth:
            for index in range(len(self._cells)):
                self._render(index)
        self._fields["busy"].fill(0)

    def _report(self) -> None:
        parts: list[np.ndarray] = []  # In the order of `unpack_state`.
        for cell in self._cells:
            robot = cell.robot
            parts += robot.qpos, robot.qvel, robot.link_incoming_joint_forces[-2:, :3]
            for body in cell.bodies:
                parts += body.report()
        self._fields["state"][:] = np.concatenate(parts, None).reshape(len(self._cells), -1)
        state = self._state
        state.body_poses[..., :3] -= self._origins
        state.finger_forces[:] = np.matvec(self._fingers.to_contacts, state.finger_forces)
        for values in (state.joints[:, -2:], state.joint_velocities[:, -2:]):
            values[:] = values @ self._fingers.to_openings

    def _render(self, index: int) -> None:
        cell = self._cells[index]
        solids = [solid for body in cell.bodies for solid in body.solids()]
        scene = cell.origin, cell.links, cell.skew, self._state.joints[index, -2:], solids
        images = [camera.see(*scene) for camera in self._cameras]
        np.concatenate(images, 1, out=self._fields["depth"][index])


def _table() -> sapien.Entity:
    plane = physx.PhysxCollisionShapePlane(physx.PhysxMaterial(1.0, 1.0, 0.0))
    plane.local_pose = sapien.Pose(q=[0.5**0.5, 0, -(0.5**0.5), 0])  # Its normal is its x.
    plane.set_collision_groups([_ALL_GROUPS, _ALL_GROUPS, 0, 0])
    return sapien.Entity().add_component(physx.PhysxRigidStaticComponent().attach(plane))
