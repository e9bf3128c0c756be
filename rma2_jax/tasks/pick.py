"""Pick and place: bring an object's centre of mass to a point, and hold still."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.scene import panda
from rma2_jax.scene.episode import Bodies, Episode, RawState
from rma2_jax.scene.model import Grasps, ObjectModel
from rma2_jax.scene.shapes import is_cube
from rma2_jax.tasks import base, controller, frames, gripper, starts
from rma2_jax.tasks.base import Assistance, Observation, Physics, choose, falloff
from rma2_jax.tasks.frames import Frame

GOAL_RADIUS = 0.025
STILL_SPEED = 0.2
_TALL = 0.15
_HOME = np.pi * np.array([0, 1 / 8, 0, -5 / 8, 0, 3 / 4, 1 / 4], np.float32)
_HIGH_HOME = np.pi * np.array([0, 0, 0, -2 / 3, 0, 2 / 3, 1 / 4], np.float32)
_GOAL_DRAWS = 8  # All lie within 0.05 of the object less than once in 10¹² episodes.


class Goal(NamedTuple):
    """Where the object must go, and what is known of it at this episode's scale."""

    position: Array  # [3]
    mass: Array
    outline: Array  # [N, 3]
    grasps: Grasps  # [G, ...]


class _Shape(NamedTuple):
    """One row of the table of models."""

    density: Array
    volume: Array
    outline: Array
    rest_quaternions: Array
    rest_heights: Array
    rest_tops: Array
    grasps: Grasps


class _Aim(NamedTuple):
    """The grasp that is easiest to reach from where the gripper is."""

    grasp: Array
    distance: Array
    angle: Array  # The gripper must turn by this much, from 0 to π/2.


def _aim(tcp: Frame, pose: Array, grasps: Grasps) -> _Aim:
    undo = frames.inverse(pose[3:])
    point, x, y, z = frames.rotate(undo, jnp.vstack([tcp.position - pose[:3], tcp.axes]))
    centre, axis, approach = map(jnp.asarray, grasps[:3])
    distance = frames.norm(centre - point)
    angle = jnp.arctan2(abs(frames.dot(axis, x)), abs(frames.dot(axis, y)))
    index = jnp.argmin(distance + 0.04 * angle + 0.3 * (1 - frames.dot(approach, z)))
    return _Aim(index, distance[index], angle[index])


class Pick(base.Playable):
    """ManiSkill's `PickCube` for the cube, and its `PickSingle` for every other object set."""

    area = base.Area((0.0, 0.0), (0.2, 0.25), 0.6)  # for Alice: it holds every fixed goal
    legend: ClassVar = {
        "object": "offset(object - TCP) 6, offset(goal - object) 6, the object's height 1",
        "goal": "offset(goal - TCP) 6",
    }

    def __init__(
        self, models: Sequence[ObjectModel], options: base.Options = base.DEFAULT_OPTIONS
    ) -> None:
        self.models = models
        self._is_cube = is_cube(models)
        self._terms = {"shaped": self._shaped_terms, "paper": self._paper_terms}[options.reward]
        rows = [
            _Shape._make([m.density, *(getattr(m.geometry, f) for f in _Shape._fields[1:])])
            for m in models
        ]
        self._shapes = jax.tree.map(lambda *column: np.stack(column), *rows)

    def sample(self, key: Array, model: Array, physics: Physics, assist: Assistance) -> Episode:
        """The object rests anywhere in a 20 cm square."""
        shape = jax.tree.map(lambda column: jnp.asarray(column)[model], self._shapes)
        seed, joint_key, key = jax.random.split(key, 3)
        draws = jax.random.uniform(key, (_GOAL_DRAWS + 5, 3))
        (x, y, turn), (resting, kind, _), goal_draws = draws[0], draws[1], draws[5:]
        scale, density = physics.scale, physics.density * shape.density

        rest = (resting * len(shape.rest_heights)).astype(int)
        position = jnp.array([0.2 * x - 0.1, 0.2 * y - 0.1, scale * shape.rest_heights[rest]])
        rotation = frames.compose(frames.yaw(2 * jnp.pi * turn), shape.rest_quaternions[rest])
        home = jnp.where(scale * shape.rest_tops[rest] > _TALL, _HIGH_HOME, _HOME)
        pose = jnp.append(position, rotation)

        goal = Goal(
            self._goal_position(position, goal_draws),
            density * shape.volume * scale**3,
            scale * shape.outline,
            starts.grasps_at(shape.grasps, scale),
        )
        held = starts.held(
            position, shape.rest_quaternions[0], goal.grasps, goal.position, draws[2:5]
        )
        nudged = starts.scattered(pose.at[:2].multiply(1.8), goal.outline, draws[2:5])
        start = choose(kind < assist.held, held, nudged)
        joints, pose = starts.begin(
            joint_key, home, panda.FINGER_TRAVEL, pose, start, kind < assist.share
        )
        body = Bodies(model, jnp.full(3, scale), density, physics.friction, pose, jnp.int32(0))
        return physics.episode(seed, joints, jax.tree.map(lambda value: value[None], body), goal)

    def _goal_position(self, start: Array, draws: Array) -> Array:
        half_area = jnp.array([0.1, 0.1] if self._is_cube else [0.15, 0.25])
        height = jnp.minimum(start[2] + 0.5 * draws[:, 2:], jnp.inf if self._is_cube else 0.5)
        goals = jnp.hstack([(2 * draws[:, :2] - 1) * half_area, height])
        return goals[jnp.argmax(frames.norm(goals - start) > 2 * GOAL_RADIUS)]

    def observe(self, episode: Episode, state: RawState) -> Observation:
        """Offsets are in the gripper's frame. Deployable ones use the object's biased position."""
        tcp, pose, goal = controller.tcp_frame(state.joints), state.body_poses[0], episode.goal
        seen = pose[:3] + episode.noise.position
        aim, grasping = _aim(tcp, pose, goal.grasps), gripper.is_grasping(state, 72)
        to_goal = frames.norm(goal.position - pose[:3])
        return {
            "agent": gripper.agent_features(state, episode.noise),
            "object": jnp.concatenate(
                [
                    gripper.offset_features(tcp, seen - tcp.position),
                    gripper.offset_features(tcp, goal.position - seen),
                    seen[2:],
                ]
            ),
            "goal": gripper.offset_features(tcp, goal.position - tcp.position),
            "privileged": _privileged(episode, state, tcp, aim, grasping),
            "progress": jnp.hstack(
                [
                    falloff(10 * aim.distance),
                    aim.angle,
                    falloff(jnp.array([3, 10, 25]) * to_goal),
                    self.success(episode, state),
                    jnp.log(goal.mass),
                    jnp.tanh(3 * tcp.to_local(state.body_velocities[0, :3])),
                ]
            ),
        }

    def success(self, episode: Episode, state: RawState) -> Array:
        """The centre of mass is within 2.5 cm of the goal, and no arm joint exceeds 0.2 rad/s."""
        return self.placed(episode, state)[0] & (
            abs(state.joint_velocities[:7]).max() <= STILL_SPEED
        )

    def placed(self, episode: Episode, state: RawState) -> Array:
        """Within 2.5 cm, at any orientation."""
        return frames.norm(episode.goal.position - state.body_poses[:, :3]) <= GOAL_RADIUS

    def with_goal(self, episode: Episode, poses: Array) -> Episode:
        """Only the position counts."""
        return episode._replace(goal=episode.goal._replace(position=poses[0, :3]))

    def outlines(self, episode: Episode) -> Array:
        """The object's, as a set of one."""
        return episode.goal.outline[None]

    def markers(self, episode: Episode) -> base.Markers:
        """The ball that the object's centre must be in."""
        return base.Markers.ball(episode.goal.position, GOAL_RADIUS)

    def rewards(self, episode: Episode, state: RawState) -> dict[str, Array]:
        """Success pays 1, in place of the terms that lead to it."""
        terms = self._terms(episode.goal, state, controller.tcp_frame(state.joints))
        return base.pay(self.success(episode, state), terms)

    def handling(self, episode: Episode, state: RawState) -> Array:
        """The terms for reaching and grasping. Without them Alice swats, and seldom lifts."""
        terms = self._terms(episode.goal, state, controller.tcp_frame(state.joints))
        return jnp.array([terms[name] for name in terms if name not in ("carry", "settle")]).sum()

    def _shaped_terms(self, goal: Goal, state: RawState, tcp: Frame) -> dict[str, Array]:
        aim = _aim(tcp, state.body_poses[0], goal.grasps)
        to_goal = frames.norm(goal.position - state.body_poses[0, :3])
        held = gripper.is_grasping(state, 72) * falloff(10 * aim.distance)
        still = falloff(jnp.linalg.norm(state.joint_velocities[:7]))
        terms = {
            "reach": falloff(5 * aim.distance) + falloff(30 * aim.distance) / 2,
            "align": (1 - aim.angle / (jnp.pi / 2) + falloff(3 * aim.angle)) / 2,
            "tilt": -1.5 * jnp.linalg.norm(tcp.axes[2, :2]) * (1 - 0.7 * held),
            "grasp": held / 2,
            "carry": held * (2 * falloff(3 * to_goal) + falloff(10 * to_goal)),
            "settle": held * falloff(25 * to_goal) * (1 + still),
        }
        return {name: term / 8.5 for name, term in terms.items()}

    def _paper_terms(self, goal: Goal, state: RawState, tcp: Frame) -> dict[str, Array]:
        to_object = frames.norm(state.body_poses[0, :3] - tcp.position)
        to_goal = frames.norm(goal.position - state.body_poses[0, :3])
        if self._is_cube:
            rate, bonus, total = 5, 1, 5
        else:
            rate, bonus, total = 3, 3, 10
            to_object = jnp.maximum(to_object - frames.norm(jnp.ptp(goal.outline, axis=0)), 0.0)
        grasp = gripper.is_grasping(state, 30) * bonus / total
        carry = grasp * falloff(rate * to_goal)
        return {"reach": falloff(rate * to_object) / total, "grasp": grasp, "carry": carry}


def _privileged(episode: Episode, state: RawState, tcp: Frame, aim: _Aim, grasping: Array) -> Array:
    """Hidden quantities, in forms that an adapter can hope to infer.

    No camera can tell a symmetric object's rotation matrix, so the biased orientation enters only
    through the object's reach and its nearest grasp. Mass cannot be felt until the object is held.
    """
    pose, goal = state.body_poses[0], episode.goal
    in_gripper = gripper.biased_frame(pose, episode.noise, tcp)
    offset = tcp.to_local(pose[:3] - tcp.position) + in_gripper.to_world(
        goal.grasps.centre[aim.grasp]
    )
    x, y, _ = in_gripper.to_world(goal.grasps.axis[aim.grasp])
    return jnp.hstack(
        [
            gripper.reach_features(in_gripper, goal.outline),
            offset,
            jnp.tanh(30 * offset),
            y * y - x * x,
            2 * x * y,
            jnp.tanh(8 * x * y),
            goal.grasps.width[aim.grasp],
            episode.bodies.friction,
            grasping,
            grasping * jnp.sqrt(goal.mass),
            gripper.force_features(state),
        ]
    )
