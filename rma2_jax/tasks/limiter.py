"""Turns the joint targets that a policy wants into ones that a real robot may be given.

The targets follow a path of bounded speed and acceleration, which never comes so near the edge of
the workspace that it could not brake in time. So the bounds hold however late the readings are.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.robots.robot import Robot
from rma2_jax.tasks import controller

_MARGIN = 0.95
_QUICKEST = 1.25 / 0.8  # A drive's stiffness over its damping may be this many times the nominal.
# Wishes stay this far inside the hard bounds, so the hand slides along them and does not stick.
_SLACK, _JOINT_SLACK = 0.002, 0.02
_CLOSES, _OPENS = 0.2, 0.55  # of the fingers' travel. Between them, they go on as they were.
_BLENDS = np.array([0.4, 1.0], np.float32)  # from braking to the wanted move


class Commanded(NamedTuple):
    """What the robot was last told."""

    targets: Array  # [J]
    moves: Array  # [J] from the targets before those
    closing: Array  # 1 while the fingers close or squeeze, and 0 while they open


def _shrunk(vector: Array, bounds: np.ndarray) -> Array:
    """In the same direction, with no entry past its bound."""
    return vector / jnp.maximum((abs(vector) / bounds).max(), 1.0)


class Limiter:
    """For a robot whose drives are given new targets `control_hz` times a second."""

    def __init__(self, robot: Robot, control_hz: int) -> None:
        self._robot, limits = robot, robot.limits
        speeds, rate = _MARGIN * np.float32(limits.speeds), robot.drive[0] / robot.drive[1]
        # A joint moves at `rate` times its error. That is greatest just after a new target, when
        # the joint outruns the targets by x / (1 - exp(-x)).
        x = _QUICKEST * rate / control_hz
        self._move = speeds * (1 - math.exp(-x)) / x / control_hz
        self._change = _MARGIN * np.float32(limits.accelerations) / control_hz**2
        self._lead = speeds / (_QUICKEST * rate)  # A joint that was held back catches up so fast.
        self._finger_move = limits.finger_speed / control_hz
        self.squeeze = limits.grip / limits.finger_drive[0]  # by which the fingers' targets lead
        self._joint_range = np.float32([link.limits for link in robot.arm]).T
        self._box = np.float32(limits.workspace) + np.float32(robot.base_position)

    def start(self, joints: Array) -> Commanded:
        """At rest where the robot is. Fingers that are not open count as closing."""
        travel, fingers = self._robot.hand.travel, joints[-2:].mean()
        arm = jnp.clip(joints[:-2], *self._joint_range)
        targets = jnp.append(arm, jnp.full(2, jnp.clip(fingers, 0.0, travel)))
        return Commanded(targets, jnp.zeros_like(targets), 1.0 * (fingers < 0.95 * travel))

    def hold(self, last: Commanded) -> Commanded:
        """The arm brakes as hard as it may, and the fingers keep their grip."""
        moves = jnp.append(self._braked(last.moves[:-2]), jnp.zeros(2))
        return Commanded(last.targets + moves, moves, last.closing)

    def follow(self, last: Commanded, joints: Array, wanted: Array) -> Commanded:
        """The next step towards the `wanted` targets, given the measured joints."""
        arm = self._arm_move(last.targets[:-2], last.moves[:-2], joints[:-2], wanted[:-2])
        # A real hand is told to grasp or to open, and cannot follow a stream of widths.
        travel, target = self._robot.hand.travel, last.targets[-1]
        closing = wanted[-2:].mean() < travel * jnp.where(last.closing > 0, _OPENS, _CLOSES)
        shut = jnp.clip(joints[-2:].mean() - self.squeeze, 0.0, target)
        gap = jnp.where(closing, shut, travel) - target
        moves = jnp.append(arm, jnp.full(2, jnp.clip(gap, -self._finger_move, self._finger_move)))
        return Commanded(last.targets + moves, moves, 1.0 * closing)

    def features(self, last: Commanded, joints: Array) -> Array:
        """The group `command`, which tells a policy what is still on its way to the drives."""
        tcp, jacobian = controller.kinematics(joints, self._robot)
        ahead = last.targets - joints
        twists = (jacobian * jnp.stack([ahead, last.moves])[:, None, :-2]).sum(-1)
        local = tcp.to_local(twists.reshape(4, 3)).ravel()
        return jnp.hstack([local, ahead[-2:].mean(), last.closing])

    def _braked(self, move: Array) -> Array:
        return move - _shrunk(move, self._change)

    def _arm_move(self, targets: Array, move: Array, joints: Array, wanted: Array) -> Array:
        gap = self._inside(joints + _shrunk(wanted - joints, self._lead)) - targets
        # From a speed of u changes a step, braking covers u(u + 1) / 2 of them.
        distance = jnp.maximum((abs(gap) / self._change).max(), 1.0)
        arrives = gap * (jnp.sqrt(1 + 8 * distance) - 1) / (2 * distance)
        eager = move + _shrunk(_shrunk(arrives, self._move) - move, self._change)
        # Braking was found safe a step ago, so there is always a move to fall back on.
        chosen = braked = self._braked(move)
        moves = braked + _BLENDS[:, None] * (eager - braked)
        size = jnp.maximum((abs(moves) / self._change).max(1, keepdims=True), 1.0)
        steps = jnp.ceil(size)
        ways = moves * steps * (1 - (steps - 1) / (2 * size))
        points = targets + jnp.vstack([0 * targets, ways / 2, ways])
        excess = jax.vmap(self._excess)(points)
        worse = (excess[1:] - jnp.maximum(excess[0], 0.0)).reshape(2, len(moves), -1).max((0, 2))
        for i in range(len(moves)):
            chosen = jnp.where(worse[i] <= 0, moves[i], chosen)
        return chosen

    def _bounds(self, axes: Array) -> tuple[Array, Array]:
        """The box for a TCP with these axes. Its floor keeps fingertips and palm off the table."""
        hand = self._robot.hand
        pad, palm = hand.pad.size, abs(hand.boxes[1].corners).max(0)
        widest = (1 + abs(hand.drift)) * hand.travel + pad[1]
        corners = [(pad[0] / 2, widest, hand.tip), (palm[0], palm[1], -hand.palm)]
        down = jnp.append(abs(axes[:2, 2]), -axes[2, 2])
        drop = (np.float32(corners) * down).sum(1).max()
        return self._box[0] + jnp.maximum(drop, 0.0) * np.float32([0, 0, 1]), self._box[1]

    def _inside(self, arm: Array) -> Array:
        tcp = controller.tcp_frame(arm, self._robot)
        inside = tcp._replace(position=jnp.clip(tcp.position, *self._bounds(tcp.axes)))
        arm = controller.inverse_kinematics(arm, inside, 2, self._robot)
        lower, upper = self._joint_range
        return jnp.clip(arm, lower + _JOINT_SLACK, upper - _JOINT_SLACK)

    def _excess(self, arm: Array) -> Array:
        """How far past each hard bound these targets are."""
        tcp = controller.tcp_frame(arm, self._robot)
        (low, high), (lower, upper) = self._bounds(tcp.axes), self._joint_range
        outside = jnp.append(low - tcp.position, tcp.position - high) - _SLACK
        return jnp.hstack([outside, lower - arm, arm - upper])
