"""Peg insertion: pick up a square peg, and push it sideways into a hole 3 mm wider all round."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.assets import object_sets
from rma2_jax.assets.generated import shapes
from rma2_jax.assets.inventory import Model
from rma2_jax.scene.episode import Bodies, Episode, RawState, Sensors
from rma2_jax.settings import Flags
from rma2_jax.tasks import base, frames, gripper, starts
from rma2_jax.tasks.base import Assistance, Observation, Options, Physics, choose, falloff
from rma2_jax.tasks.frames import Frame

CLEARANCE = 0.003
_SHORTFALL = 0.015  # The tip may stop this far before the hole's centre.
_DENSITY = 1000.0
_LAYOUTS = 32  # The longest peg overlaps its block in under half of them.
_CORNERS = shapes.box((2, 2, 2)).astype(np.float32)


class Goal(NamedTuple):
    """The hole, and the peg's size. The block reaches `half_length` each way from the hole."""

    position: Array  # [3] of the hole's centre
    yaw: Array  # of the direction in which the peg goes in
    half_length: Array
    half_width: Array
    mass: Array

    @property
    def hole(self) -> Frame:
        """Its x points inward."""
        return frames.from_pose(jnp.append(self.position, frames.yaw(self.yaw)))

    @property
    def behind(self) -> Array:
        """How far behind its centre to hold the peg, so that the wrist will clear the block."""
        return jnp.minimum(0.04, self.half_length / 2)


class _Fit(NamedTuple):
    """The peg, in the hole's frame."""

    centre: Array
    direction: Array
    tip: Array
    roll: Array  # 0 whenever a face is level


def _fit(goal: Goal, pose: Array) -> _Fit:
    hole, peg = goal.hole, frames.from_pose(pose)
    centre, direction = hole.to_local(peg.position - hole.position), hole.to_local(peg.axes[0])
    tip, roll = centre + goal.half_length * direction, peg.axes[1, 2] * peg.axes[2, 2]
    return _Fit(centre, direction, tip, roll)


def _off_axis(point: Array) -> Array:
    return jnp.hypot(point[1], point[2])


def _overlap(poses: Array, half_sizes: Array) -> Array:
    """Whether two rectangles, (x, y, yaw) [2, 3] of `half_sizes` [2, 2], intersect."""
    angles = (poses[:, 2:] + jnp.array([0, jnp.pi / 2])).ravel()
    reach = (abs(jnp.cos(angles[:, None] - angles)) * half_sizes.ravel()).sum(1)
    x, y = poses[0, :2] - poses[1, :2]
    return (abs(x * jnp.cos(angles) + y * jnp.sin(angles)) < reach).all()


def _walls(goal: Goal, offset: Array) -> tuple[Array, Array]:
    """The poses [4, 7] and half sizes [4, 3] of a block whose hole is `offset` [2] off centre."""
    across = jnp.array([[0.0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]])
    middle = jnp.append(0.0, -offset)
    near, far = goal.half_width + CLEARANCE, goal.half_length + frames.dot(across, middle)
    centres = middle * (1 - abs(across)) + across * (near + far)[:, None] / 2
    half_sizes = jnp.where(across == 0, goal.half_length, (far - near)[:, None] / 2)
    turns = jnp.tile(frames.yaw(goal.yaw), (4, 1))
    return jnp.hstack([goal.position + goal.hole.to_world(centres), turns]), half_sizes


def _held(goal: Goal, resting: Array, draws: Array, travel: float) -> starts.Start:
    """The peg in the fingers: on the table, or at the hole and the less aligned the further out."""
    (on_table, gap, _), shift, turn, slip = draws[0], *(2 * draws[1:4] - 1)
    gap = (0.15 + 0.3 * goal.half_length) * gap**2 - 0.3 * goal.half_length
    out = jnp.maximum(gap, 0.0)
    lean = frames.quaternion(turn * (0.005 + out * jnp.array([0.4, 0.6, 3.0])))
    rotation = frames.compose(frames.yaw(goal.yaw), lean)
    in_hole = jnp.append(-goal.half_length - gap, shift[:2] * (0.0015 + 0.6 * out))
    tip = goal.position + goal.hole.to_world(in_hole)
    tip = tip.at[2].max(goal.half_width + 0.2 * out)
    centre = tip - frames.rotate(rotation, jnp.array([goal.half_length, 0, 0]))
    pose = jnp.where(on_table < 0.2, resting, jnp.append(centre, rotation))
    grip = jnp.array([0.012 * slip[0] - goal.behind, 0, 0.003 * (1 + slip[1])])
    wrist = frames.compose(pose[3:], frames.quaternion(jnp.array([0, 0.04 * slip[2], 0])))
    tcp = Frame(pose[:3] + frames.rotate(pose[3:], grip), frames.rotate(wrist, starts.TOP_DOWN))
    opening = goal.half_width + 0.0005
    return starts.Start(tcp, opening, pose, opening < travel)


class Peg(base.Task):
    """ManiSkill's `PegInsertionSide`. The peg is body 0, and the block is four fixed boxes."""

    catalogue, top_friction, home = object_sets.PEGS, 1.5, "sideways"
    legend: ClassVar = {
        "object": "offset(peg - TCP) 6, the peg's centre in the hole's frame 3, its height 1",
        "goal": "offset(hole - TCP) 6, the hole's inward axis a in the TCP's frame 3, "
        "tanh(10 a_yz) 2, the TCP's position p in the hole's frame 3, tanh(60 p_yz) 2, "
        "tanh(15 p_yz) 2, the hole's height 1, the peg's half width 1",
    }

    def __init__(self, models: Sequence[Model], options: Options = Options()) -> None:
        super().__init__(models, options)
        self._terms = {"shaped": _shaped_terms, "paper": _paper_terms}[options.reward]

    @classmethod
    def recipe(cls, chosen: Flags) -> dict[str, Any]:
        """Training ends on the close solver, so that the policy meets the jams of a test."""
        steps = {"steps": 4_500_000, "final_share": 0.12, "curriculum_steps": 800_000}
        exploration = {"held_starts": 0.5, "scattered_starts": 0.15, "min_std": 0.12}
        return base.THREE_PHASES | steps | exploration

    def sample(self, key: Array, model: Array, physics: Physics, assist: Assistance) -> Episode:
        """A layout in which the peg and the block overlap is drawn again."""
        seed, joint_key, key = jax.random.split(key, 3)
        draws = jax.random.uniform(key, (2 * _LAYOUTS + 6, 3))
        (length, width, kind), offset = draws[0], 2 * draws[1, :2] - 1
        length = physics.scale * (0.075 + 0.05 * length)
        width = physics.scale * (0.015 + 0.01 * width)
        offset *= (length - width) / 2

        middle = jnp.array([[0, -0.15, np.pi / 2], [0, 0.3, np.pi / 2]])
        spread = jnp.array([[0.1, 0.15, np.pi / 3], [0.05, 0.1, np.pi / 8]])
        layouts = middle + spread * (2 * draws[6:].reshape(-1, 2, 3) - 1)
        layouts = layouts.at[..., :2].multiply(self.robot.span)
        footprints = jnp.array([[length, width], [length, length]])
        peg, block = layouts[jnp.argmin(jax.vmap(_overlap, (0, None))(layouts, footprints))]
        pose = jnp.hstack([peg[:2], width, frames.yaw(peg[2])])
        off_centre = frames.rotate(frames.yaw(block[2]), jnp.append(0.0, offset))
        hole = jnp.append(block[:2], length) + off_centre
        density, half_size = _DENSITY * physics.density, jnp.array([length, width, width])
        goal = Goal(hole, block[2], length, width, density * 8 * half_size.prod())

        home, travel = self.robot.homes.sideways, self.robot.hand.travel
        missed = starts.scattered(self.robot, pose, half_size * _CORNERS, draws[2:5], np.pi / 2)
        before = goal.hole.to_local(missed.tcp.position - hole)[0] < -length - 0.12 * self.size
        held = _held(goal, pose, draws[2:6], travel)
        start = choose(kind < assist.held, held, missed._replace(usable=before))
        joints, pose = starts.begin(self.robot, joint_key, home, pose, start, kind < assist.share)
        walls, half_sizes = _walls(goal, offset)
        bodies = Bodies(
            model=jnp.full(5, model),
            scale=2 * jnp.vstack([half_size, half_sizes]) / shapes.CUBE_SIDE,
            density=jnp.zeros(5).at[0].set(density),
            friction=jnp.ones(5).at[0].set(physics.friction),
            pose=jnp.vstack([pose, walls]),
            link=jnp.zeros(5, int),
        )
        return physics.episode(seed, joints, bodies, goal)

    def known_goal(self, episode: Episode) -> Goal:
        """The hole's pose and width."""
        return episode.goal._replace(half_length=None, mass=None)

    def write_goal(self, known: Goal) -> Array:
        """The hole's centre 3, the yaw of the way in, and the peg's half width."""
        return jnp.hstack([super().write_goal(known.position), known.yaw, known.half_width])

    def read_goal(self, goal: Array) -> Goal:
        """The peg's length and mass stay hidden."""
        return Goal._make([super().read_goal(goal[:3]), goal[3], None, goal[4], None])

    def observe_sensors(self, sensors: Sensors, goal: Goal) -> Observation:
        """Positions are given from the gripper, and in the hole's frame."""
        tcp, hole, seen = self.tcp(sensors), goal.hole, sensors.body_positions[0]
        tcp_in_hole, seen_in_hole = hole.to_local(jnp.stack([tcp.position, seen]) - hole.position)
        inward = tcp.to_local(hole.axes[0])
        groups = {
            "agent": [gripper.proprioception(sensors, self.robot)],
            "object": [gripper.offset_features(tcp, seen - tcp.position), seen_in_hole, seen[2]],
            "goal": [
                gripper.offset_features(tcp, hole.position - tcp.position),
                *(inward, jnp.tanh(10 * inward[1:])),
                *(tcp_in_hole, jnp.tanh(60 * tcp_in_hole[1:]), jnp.tanh(15 * tcp_in_hole[1:])),
                *(hole.position[2], goal.half_width),
            ],
        }
        return base.joined(groups)

    def observe(self, episode: Episode, state: RawState) -> Observation:
        """The peg's length and orientation are hidden."""
        tcp, pose, goal = self.tcp(state), state.body_poses[0], episode.goal
        hole, fit, axis = goal.hole, _fit(goal, pose), frames.from_pose(pose).axes[0]
        grasping, to_mouth = gripper.is_grasping(state, 72), fit.tip[0] + goal.half_length
        groups = {
            "privileged": [
                gripper.offset_features(tcp, pose[:3] - goal.behind * axis - tcp.position),
                *(tcp.to_local(axis), jnp.tanh(8 * tcp.to_local(axis)[1:])),
                *(to_mouth, jnp.tanh(30 * to_mouth), fit.tip[1:]),
                *(jnp.tanh(100 * fit.tip[1:]), jnp.tanh(25 * fit.tip[1:])),
                *(jnp.tanh(15 * fit.direction[1:]), jnp.tanh(10 * fit.roll), goal.half_length),
                episode.bodies.friction[0],
                *(grasping, grasping * jnp.sqrt(goal.mass), gripper.force_features(state)),
            ],
            "progress": [
                *_shaped_terms(goal, state, tcp).values(),
                *(self.success(episode, state), jnp.log(goal.mass)),
                jnp.tanh(3 * hole.to_local(state.body_velocities[0, :3])),
            ],
        }
        return base.joined(groups)

    def success(self, episode: Episode, state: RawState) -> Array:
        """The tip has gone in by the front, to within 1.5 cm of the hole's centre or beyond it."""
        goal, fit = episode.goal, _fit(episode.goal, state.body_poses[0])
        deep = (fit.tip[0] >= -_SHORTFALL) & (fit.tip[0] <= goal.half_length)
        centred = abs(fit.tip[1:]).max() <= goal.half_width + CLEARANCE
        return deep & centred & (fit.direction[0] > 0.9)

    def markers(self, episode: Episode) -> base.Markers:
        """The peg, with its tip at the hole's centre."""
        goal = episode.goal
        position = goal.position - goal.half_length * goal.hole.axes[0]
        pose = jnp.append(position, frames.yaw(goal.yaw))
        return base.Markers(episode.bodies.pose.at[0].set(pose), jnp.full(5, -1.0).at[0].set(0))

    def rewards(self, episode: Episode, state: RawState) -> dict[str, Array]:
        """Success pays 1, in place of the terms that lead to it."""
        terms = self._terms(episode.goal, state, self.tcp(state))
        return base.pay(self.success(episode, state), terms)


def _shaped_terms(goal: Goal, state: RawState, tcp: Frame) -> dict[str, Array]:
    peg, fit = frames.from_pose(state.body_poses[0]), _fit(goal, state.body_poses[0])
    distance = frames.norm(peg.position - goal.behind * peg.axes[0] - tcp.position)
    turn = frames.norm(tcp.axes[0] - peg.axes[0])
    held = gripper.is_grasping(state, 72) * falloff(8 * distance)
    astray = _off_axis(fit.tip) + _off_axis(fit.centre)
    on_axis = _off_axis(fit.tip) < 0.008
    left = jnp.where(on_axis, -fit.tip[0], goal.half_length + abs(fit.tip[0] + goal.half_length))
    left = jnp.maximum(left, 0.0)
    terms = {
        "reach": falloff(5 * distance) + falloff(30 * distance) / 2,
        "align": (1 - turn / 2 + falloff(3 * turn)) / 2,
        "tilt": -jnp.linalg.norm(tcp.axes[2, :2]) * (1 - 0.7 * held),
        "grasp": held,
        "aim": 2 * held * (falloff(4 * astray) + falloff(25 * astray + 3 * abs(fit.roll))),
        "insert": held * (falloff(4 * left) + 3 * jnp.maximum(1 - left / goal.half_length, 0.0)),
    }
    return {name: term / 13 for name, term in terms.items()}


def _paper_terms(goal: Goal, state: RawState, tcp: Frame) -> dict[str, Array]:
    peg, fit = frames.from_pose(state.body_poses[0]), _fit(goal, state.body_poses[0])
    x, y, z = frames.dot(tcp.axes, peg.axes)
    turn = jnp.arccos(jnp.clip((abs(x - y) - z - 1) / 2, -1, 1)) / jnp.pi
    offset = peg.position - 0.06 * peg.axes[0] - tcp.position
    too_low = jnp.maximum(peg.position[2] + goal.half_width + 0.01 - tcp.position[2], 0.0)
    a, b = _off_axis(fit.tip), _off_axis(fit.centre)
    grasp = (turn < 0.2) * gripper.is_grasping(state, 20)
    terms = {
        "align": 1 - turn,
        "reach": jnp.where(
            turn < 0.2,
            falloff(4 * jnp.maximum(frames.norm(offset) - 0.015, 0.0)),
            -10 * (too_low + jnp.linalg.norm(offset[:2])),
        ),
        "grasp": 2.0 * grasp,
        "aim": 3 * grasp * falloff((a + b) / 2 + 4.5 * jnp.maximum(a, b)),
        "insert": grasp * (jnp.maximum(a, b) < 0.01) * (3 + 5 * falloff(5 * frames.norm(fit.tip))),
    }
    return {name: term / 25 for name, term in terms.items()}
