"""Pick and place: bring an object's centre of mass to a point, and hold still."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.assets.generated.shapes import is_cube
from rma2_jax.assets.grasps import Grasps, largest_scale, load_grasps
from rma2_jax.assets.model import ObjectModel
from rma2_jax.robots.robot import Robot
from rma2_jax.scene.episode import Episode, RawState, Sensors
from rma2_jax.settings import Flags
from rma2_jax.tasks import base, frames, gripper, starts
from rma2_jax.tasks.base import Assistance, Observation, Options, Physics, choose, falloff
from rma2_jax.tasks.frames import Frame

GOAL_RADIUS = 0.025
STILL_SPEED = 0.2
_TALL = 0.15
_GOAL_DRAWS = 8  # All lie within 0.05 of the object less than once in 10¹² Panda episodes.

_RECIPES: dict[str, dict[str, Any]] = {
    "cube": {
        "curriculum_steps": 120_000,
        "hidden": (128, 128),
        "final_learning_rate": 1e-4,
        "held_starts": 0.25,
        "adapter_hidden": (128, 128),
        "adapter_reuse": 3,
        "encoder_hidden": (64,),
        "latent_size": 16,
        "min_std": 0.15,
        "minibatch_size": 256,
        "discount": 0.85,
    },
    "shapes": {"steps": 1_500_000, "adapter_steps": 200_000, "curriculum_steps": 300_000},
}
# With normalized layers or less noise, the policy fumbles cubes that are larger than in training.
_CUBE_ALONE = base.QUICK | {
    "steps": 500_000,
    "adapter_steps": 90_000,
    "curriculum_steps": 80_000,
    "rollout_steps": 6,
    "layer_norm": False,
    "learning_rate": 1.2e-3,
    "gae_lambda": 0.8,
    "min_std": 0.25,
    "entropy_weight": 0.005,
    "acting_noise": 0.5,
}
# On the coarse solver, real objects are learned worse.
_REAL_ALONE = base.QUICK | {
    "solver": "fast",
    "steps": 1_400_000,
    "adapter_steps": 220_000,
    "curriculum_steps": 250_000,
    "learning_rate": 1.2e-3,
    "gae_lambda": 0.8,
}
_WITH_ALICE = {
    "adapter_steps": 300_000,
    "alice_steps": 30,
    "alice_epochs": 4,
    "alice_discount": 0.95,
    "alice_lambda": 0.9,
    "alice_entropy_weight": 0.002,
    "goals_per_episode": 2,
    "abc_weight": 0.02,  # Bob's reward is dense, so he has little to learn from her.
}


class Goal(NamedTuple):
    """Where the object must go, and what is known of it at this episode's scale."""

    position: Array  # [3]
    mass: Array
    outline: Array  # [N, 3]
    grasps: Grasps  # [G, ...]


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

    legend: ClassVar = {
        "object": "offset(object - TCP) 6, offset(goal - object) 6, the object's height 1",
        "goal": "offset(goal - TCP) 6",
    }

    def __init__(self, models: Sequence[ObjectModel], options: Options = Options()) -> None:
        super().__init__(models, options)
        self._is_cube, span = is_cube(models), self.robot.span
        # For Alice. It holds every fixed goal.
        self.area = base.Area((0.0, 0.0), (0.2 * span, 0.25 * span), 0.6 * span)
        self._terms = {"shaped": self._shaped_terms, "paper": self._paper_terms}[options.reward]
        self._shapes = starts.shapes_of(models, self.robot)

    @classmethod
    def recipe(cls, chosen: Flags) -> dict[str, Any]:
        """Generated objects are learned sooner than real ones, and self-play takes longer."""
        recipe = _RECIPES.get(objects := chosen["objects"], {"acting_noise": 0.7})
        if chosen.get("goals") == "self_play":
            return recipe | _WITH_ALICE | ({"steps": 2_000_000} if objects in _RECIPES else {})
        return recipe | {"cube": _CUBE_ALONE, "shapes": {}}.get(objects, _REAL_ALONE)

    @classmethod
    def largest_scales(cls, models: Sequence[ObjectModel], robot: Robot) -> np.ndarray:
        """Some part of the upright object must fit between the open fingers."""
        return np.array([largest_scale(g, robot) for g in load_grasps(models, robot)])

    @property
    def size(self) -> float:
        """One object needs only to suit the hand."""
        return self.robot.size

    def sample(self, key: Array, model: Array, physics: Physics, assist: Assistance) -> Episode:
        """The object rests anywhere in a 20 cm square."""
        shape = base.take(self._shapes, model)
        seed, joint_key, key = jax.random.split(key, 3)
        draws = jax.random.uniform(key, (_GOAL_DRAWS + 5, 3))
        (x, y, turn), (resting, kind, _), goal_draws = draws[0], draws[1], draws[5:]
        scale, density = physics.scale, physics.density * shape.density

        rest = (resting * len(shape.rest_heights)).astype(int)
        place = self.robot.span * (0.2 * jnp.array([x, y]) - 0.1)
        position = jnp.append(place, scale * shape.rest_heights[rest])
        rotation = frames.compose(frames.yaw(2 * jnp.pi * turn), shape.rest_quaternions[rest])
        homes, is_tall = self.robot.homes, scale * shape.rest_tops[rest] > _TALL * self.size
        home = jnp.where(is_tall, jnp.array(homes.high), jnp.array(homes.low))
        pose = jnp.append(position, rotation)

        goal = Goal(
            self._goal_position(position, goal_draws),
            density * shape.volume * scale**3,
            scale * shape.outline,
            starts.grasps_at(self.robot, shape.grasps, scale),
        )
        upright = shape.rest_quaternions[0]
        held = starts.held(self.robot, position, upright, goal.grasps, goal.position, draws[2:5])
        nudged = starts.scattered(self.robot, pose.at[:2].multiply(1.8), goal.outline, draws[2:5])
        start = choose(kind < assist.held, held, nudged)
        joints, pose = starts.begin(self.robot, joint_key, home, pose, start, kind < assist.share)
        return physics.episode(seed, joints, physics.bodies(model, density, pose), goal)

    def _goal_position(self, start: Array, draws: Array) -> Array:
        half_area = self.robot.span * jnp.array([0.1, 0.1] if self._is_cube else [0.15, 0.25])
        top = 0.5 * self.robot.span
        height = jnp.minimum(start[2] + top * draws[:, 2:], jnp.inf if self._is_cube else top)
        goals = jnp.hstack([(2 * draws[:, :2] - 1) * half_area, height])
        return goals[jnp.argmax(frames.norm(goals - start) > 2 * GOAL_RADIUS)]

    def known_goal(self, episode: Episode) -> Array:
        """Only its position."""
        return episode.goal.position

    def observe_sensors(self, sensors: Sensors, goal: Array) -> Observation:
        """Offsets are in the gripper's frame."""
        tcp, seen = self.tcp(sensors), sensors.body_positions[0]
        offsets = (gripper.offset_features(tcp, d) for d in (seen - tcp.position, goal - seen))
        return {
            "agent": gripper.proprioception(sensors, self.robot),
            "object": jnp.concatenate([*offsets, seen[2:]]),
            "goal": gripper.offset_features(tcp, goal - tcp.position),
        }

    def observe(self, episode: Episode, state: RawState) -> Observation:
        """The object's shape, orientation and physics are hidden."""
        tcp, pose, goal = self.tcp(state), state.body_poses[0], episode.goal
        aim, grasping = _aim(tcp, pose, goal.grasps), gripper.is_grasping(state, 72)
        to_goal = frames.norm(goal.position - pose[:3]) / self.robot.span
        progress = [
            *(falloff(10 * aim.distance), aim.angle, falloff(jnp.array([3, 10, 25]) * to_goal)),
            *(self.success(episode, state), jnp.log(goal.mass)),
            jnp.tanh(3 * tcp.to_local(state.body_velocities[0, :3])),
        ]
        hidden = _privileged(episode, state, tcp, aim, grasping)
        return base.joined({"privileged": hidden, "progress": progress})

    def success(self, episode: Episode, state: RawState) -> Array:
        """The centre of mass is within 2.5 cm of the goal, and no arm joint exceeds 0.2 rad/s."""
        is_still = abs(state.joint_velocities[:-2]).max() <= STILL_SPEED
        return self.placed(episode, state)[0] & is_still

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
        terms = self._terms(episode.goal, state, self.tcp(state))
        return base.pay(self.success(episode, state), terms)

    def handling(self, episode: Episode, state: RawState) -> Array:
        """The terms for reaching and grasping. Without them Alice swats, and seldom lifts."""
        terms = self._terms(episode.goal, state, self.tcp(state))
        return jnp.array([terms[name] for name in terms if name not in ("carry", "settle")]).sum()

    def _shaped_terms(self, goal: Goal, state: RawState, tcp: Frame) -> dict[str, Array]:
        aim = _aim(tcp, state.body_poses[0], goal.grasps)
        to_goal = frames.norm(goal.position - state.body_poses[0, :3]) / self.robot.span
        to_grasp, excused = aim.distance / self.size, 1.0 if self.robot.must_tilt else 0.7
        held = gripper.is_grasping(state, 72) * falloff(10 * to_grasp)
        still = falloff(jnp.linalg.norm(state.joint_velocities[:-2]))
        terms = {
            "reach": falloff(5 * to_grasp) + falloff(30 * to_grasp) / 2,
            "align": (1 - aim.angle / (jnp.pi / 2) + falloff(3 * aim.angle)) / 2,
            "tilt": -1.5 * jnp.linalg.norm(tcp.axes[2, :2]) * (1 - excused * held),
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


def _privileged(episode: Episode, state: RawState, tcp: Frame, aim: _Aim, grasping: Array) -> Any:
    """Hidden quantities, in forms that an adapter can hope to infer.

    No camera can tell a symmetric object's rotation matrix, so the biased orientation enters only
    through the object's reach and its nearest grasp. Mass cannot be felt until the object is held.
    """
    pose, goal = state.body_poses[0], episode.goal
    in_gripper = gripper.biased_frame(pose, episode.noise, tcp)
    centre, axis, _, width, _ = base.take(goal.grasps, aim.grasp)
    offset = tcp.to_local(pose[:3] - tcp.position) + in_gripper.to_world(centre)
    x, y, _ = in_gripper.to_world(axis)
    return [
        gripper.reach_features(in_gripper, goal.outline),
        *(offset, jnp.tanh(30 * offset), y * y - x * x, 2 * x * y, jnp.tanh(8 * x * y), width),
        *(episode.bodies.friction, grasping, grasping * jnp.sqrt(goal.mass)),
        gripper.force_features(state),
    ]
