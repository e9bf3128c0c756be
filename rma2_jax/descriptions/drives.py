"""Works out what a URDF does not say, or says wrongly: the payload, the gains and the limits."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from rma2_jax.descriptions.overrides import Overrides
from rma2_jax.descriptions.tree import Tree
from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.robots.parts import joined, plain
from rma2_jax.robots.robot import Limits, Robot
from rma2_jax.tasks import controller

_GRAVITY = 9.81
_OWN_MASS, _MARGIN = 1 / 3, 0.75  # The payload is within these shares of its mass and its strength.
_LIGHTEST = 0.05
_LAG = 0.1  # damping over stiffness, in seconds. Actions assume it of every robot.
_ARMATURE = 0.003  # seconds times the damping, for the motors' inertia
_SPEEDS, _SPEED = (0.05, 2 * np.pi), np.pi  # the believable, and a guess
_RAMP = 0.2  # seconds to full speed


def _stated(joints: Sequence[Any], what: str) -> np.ndarray:
    return np.nan_to_num([getattr(joint.limit, what, None) or 0.0 for joint in joints])


def _loads(robot: Robot) -> tuple[np.ndarray, np.ndarray, float, float]:
    """At home: each joint's torque for the arm and for a kilogram, the inertia, and the mass."""
    home, hand = jnp.array(robot.homes.low), robot.hand
    links = np.array(controller.link_frames(home, robot))
    parts = [link.inertial for link in robot.arm]
    parts[-1] = joined([(parts[-1], np.eye(4)), (hand.inertial, hand.mount.matrix)])
    masses = np.array([part.mass for part in parts])
    centres = links[:, 0] + np.vecmat([part.centre for part in parts], links[:, 1:])
    # Of each joint, on each link that it carries.
    levers = (
        np.cross(links[:, None, 3], centres - links[:, None, 0]) * np.tri(len(links)).T[..., None]
    )
    own, inertia = abs(levers[..., 2] @ masses), ((levers**2).sum(-1) @ masses).max()
    lifting = abs(np.array(controller.kinematics(home, robot)[1][2]))
    return _GRAVITY * own, _GRAVITY * lifting, float(inertia), float(masses.sum())


def driven(robot: Robot, tree: Tree, given: Overrides) -> Robot:
    """Under its payload it sags as the Panda does, for its size, and it never overshoots."""
    usual, joints = DEFAULT_ROBOT, [tree.named[name] for name in robot.joint_names]
    arm, distance = joints[: len(robot.arm)], -robot.base_position[0]
    own, per_kilogram, inertia, mass = _loads(robot)
    stated = np.array(given.torques or _stated(arm, "effort"))
    is_stated = stated > own
    spare = ((stated - own) / per_kilogram.clip(1e-3))[is_stated].min(initial=np.inf)
    payload = given.payload or float(
        f"{max(min(_MARGIN * spare, _OWN_MASS * mass), _LIGHTEST):.2g}"
    )
    needed = (own + payload * per_kilogram).max()
    torques = given.torques or np.where(is_stated, np.minimum(stated, 5 * needed), 2 * needed)
    speeds = _stated(arm, "velocity")
    is_believed = (speeds > _SPEEDS[0]) & (speeds <= _SPEEDS[1])
    speeds = np.array(given.speeds or np.where(is_believed, speeds, _SPEED))
    for joint, torque, speed in zip(arm, is_stated, is_believed, strict=True):
        if not (torque or given.torques):
            tree.note("the torque is missing or too small, and is guessed, for", joint.name)
        if not (speed or given.speeds):
            tree.note("the speed is missing or absurd, and is guessed, for", joint.name)

    strength = payload / usual.limits.payload
    for_sag = usual.drive[0] * strength * (distance / usual.base_position[0]) ** 2 / robot.span
    stiffness = given.stiffness or float(f"{max(for_sag, 4 * inertia / _LAG**2):.2g}")
    damping = given.damping or _LAG * stiffness
    grip = given.grip or usual.limits.grip * round(float(np.clip(strength, 0.3, 2)), 1)
    squeeze = grip / usual.limits.grip
    closing = (_stated(joints[len(arm) :], "velocity") / abs(robot.gearing)).min()
    (near, right, _), (far, left, top) = robot.span * np.add(
        usual.limits.workspace, usual.base_position
    )
    limits = Limits(
        speeds=plain(speeds),
        accelerations=plain(speeds / _RAMP),
        torques=plain(torques),
        gains=plain(np.clip(2 * np.divide(torques, max(torques)), 0.15, 1)),
        armature=0.0,
        finger_speed=float(np.clip(closing or usual.limits.finger_speed, 0.02, 0.1)),
        finger_drive=plain(squeeze * np.array(usual.limits.finger_drive)),
        grip=grip,
        payload=payload,
        workspace=plain([(max(distance + near, 0), right, 0), (distance + far, left, top)]),
    )
    hand = robot.hand._replace(drive=plain(squeeze * np.array(usual.hand.drive)))
    drive = plain((stiffness, damping, max(torques)))
    return dataclasses.replace(
        robot, hand=hand, drive=drive, limits=limits, armature=_ARMATURE * damping
    )
