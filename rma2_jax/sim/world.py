"""One PhysX scene that holds several environments side by side."""

import functools
from pathlib import Path

import numpy as np
import sapien
from sapien import physx

from rma2_jax.scene import panda
from rma2_jax.scene.episode import unpack_state
from rma2_jax.scene.model import Geometry
from rma2_jax.sim.bodies import build_body
from rma2_jax.sim.camera import CAMERA_IN_LAST_LINK, render_depth
from rma2_jax.sim.protocol import Setup
from rma2_jax.sim.robot import build_panda

_SPACING = 1.5
_RESTITUTION = 0.1
_SLEEP_THRESHOLD = 5e-5  # PhysX's own default. SAPIEN's is a hundred times coarser.
_ALL_GROUPS = 0xFFFFFFFF
# From the force that each finger's joint passes on, in that joint's frame, to the contact force
# that it balances, in the hand's. A finger weighs 15 g, so its inertia adds under half a newton.
_JOINT_TO_CONTACT = np.array([[1, -1, -1], [-1, 1, -1]], np.float32)


@functools.cache
def _geometry(path: str) -> Geometry:
    return Geometry.load(Path(path))


class _Cell:
    """One environment. It collides with the table and with itself alone."""

    def __init__(self, scene: sapien.Scene, index: int, num_bodies: int) -> None:
        self.origin = np.array([index // 3 - 1, index % 3 - 1, 0], np.float32) * _SPACING
        self.groups = [1 << index, 1 << index, 0, 0]
        base = sapien.Pose(self.origin + panda.BASE_POSITION)
        self.robot = build_panda(scene, base, [*self.groups[:2], 1, 0])  # No self-collision.
        self.drives = [joint.set_drive_target for joint in self.robot.active_joints]
        self.last_link = self.robot.links[len(panda.ARM)]
        # PhysX allows 65,536 materials in all, so each is made once and then changed.
        self.materials = [physx.PhysxMaterial(1.0, 1.0, _RESTITUTION) for _ in range(num_bodies)]
        self.bodies: list[physx.PhysxRigidDynamicComponent] = []
        self.shapes: list[tuple[Geometry, float]] = []

    def drive(self, targets: list[float]) -> None:
        for drive, target in zip(self.drives, targets, strict=True):
            drive(target)


class World:
    """Resets and steps the environments that `records`, a view of the shared memory, describes."""

    def __init__(self, setup: Setup, records: np.ndarray) -> None:
        solver = setup.solver
        physx.set_scene_config(enable_tgs=solver.modern, enable_pcm=solver.modern)
        physx.set_body_config(
            solver.position_iterations, solver.velocity_iterations, _SLEEP_THRESHOLD
        )
        physx.set_shape_config(solver.contact_offset)
        self._system = physx.PhysxCpuSystem()
        self._system.timestep = 1 / solver.physics_hz
        self._scene = sapien.Scene([self._system])  # With no render system, it needs no Vulkan.
        self._scene.add_entity(_table())
        self._setup, self._records = setup, records
        self._state = unpack_state(records["state"])
        self._cells = [_Cell(self._scene, i, setup.num_bodies) for i in range(len(records))]

    def reset(self) -> None:
        """Starts the episodes of the records that ask for it, and reports their state."""
        for index in np.flatnonzero(self._records["reset"]).tolist():
            cell, record = self._cells[index], self._records[index]
            for body in cell.bodies:
                self._scene.remove_entity(body.entity)
            cell.bodies, cell.shapes = [], []
            for k, material in enumerate(cell.materials):
                geometry = _geometry(self._setup.geometry_paths[record["model"][k]])
                scale, pose = float(record["scale"][k]), record["pose"][k]
                material.static_friction = material.dynamic_friction = record["friction"][k]
                body = build_body(
                    geometry, scale, float(record["density"][k]), material, cell.groups
                )
                entity = sapien.Entity().add_component(body)
                entity.pose = sapien.Pose(pose[:3] + cell.origin, pose[3:])
                self._scene.add_entity(entity)
                cell.bodies.append(body)
                cell.shapes.append((geometry, scale))
            cell.robot.qpos, cell.robot.qvel = record["joints"], np.zeros(panda.NUM_JOINTS)
            cell.drive(record["joints"].tolist())
            self._report(index)
            self._state.finger_forces[index] = 0.0

    def step(self) -> None:
        """Advances every environment by one control step, and reports its state."""
        for cell, targets in zip(self._cells, self._records["targets"].tolist(), strict=True):
            cell.drive(targets)
        forces, no_torque = self._records["forces"], np.zeros(3, np.float32)
        pushes = [
            (self._cells[i].bodies[k].add_force_torque, forces[i, k])
            for i, k in np.argwhere(forces.any(-1)).tolist()
        ]
        for _ in range(self._setup.solver.physics_hz // panda.CONTROL_HZ):
            for push, force in pushes:  # PhysX forgets a force after each substep.
                push(force, no_torque)
            self._system.step()
        for index in range(len(self._cells)):
            self._report(index)
        wrenches = np.array([cell.robot.link_incoming_joint_forces for cell in self._cells])
        self._state.finger_forces[:] = wrenches[:, -2:, [1, 0, 2]] * _JOINT_TO_CONTACT

    def _report(self, index: int) -> None:
        cell, state = self._cells[index], self._state
        state.joints[index], state.joint_velocities[index] = cell.robot.qpos, cell.robot.qvel
        poses = [body.entity_pose for body in cell.bodies]
        for k, (body, pose) in enumerate(zip(cell.bodies, poses, strict=True)):
            state.body_poses[index, k, :3] = pose.p - cell.origin
            state.body_poses[index, k, 3:] = pose.q
            state.body_velocities[index, k, :3] = body.linear_velocity
            state.body_velocities[index, k, 3:] = body.angular_velocity
        if self._setup.depth:
            self._records["depth"][index] = render_depth(
                cell.last_link.entity_pose * CAMERA_IN_LAST_LINK,
                state.joints[index, -2:],
                [(*shape, pose) for shape, pose in zip(cell.shapes, poses, strict=True)],
            )


def _table() -> sapien.Entity:
    plane = physx.PhysxCollisionShapePlane(physx.PhysxMaterial(1.0, 1.0, 0.0))
    plane.local_pose = sapien.Pose(q=[0.5**0.5, 0, -(0.5**0.5), 0])  # Its normal is its x.
    plane.set_collision_groups([_ALL_GROUPS, _ALL_GROUPS, 0, 0])
    return sapien.Entity().add_component(physx.PhysxRigidStaticComponent().attach(plane))
