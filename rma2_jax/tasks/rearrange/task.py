"""Rearrangement: bring each of up to ten objects to its pose, for sparse rewards alone."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.assets import object_sets
from rma2_jax.assets.generated import arrangements, shapes
from rma2_jax.assets.generated.arrangements import ARRANGEMENTS, Symmetry
from rma2_jax.assets.inventory import Model
from rma2_jax.assets.model import ObjectModel
from rma2_jax.errors import InputError
from rma2_jax.scene.episode import ABSENT, Episode, RawState, Sensors
from rma2_jax.settings import SHARES, STEPS, Flags, Settings, setting
from rma2_jax.tasks import base, controller, gripper, starts
from rma2_jax.tasks.base import Area, Assistance, Markers, Observation, Physics, choose
from rma2_jax.tasks.rearrange import features, layouts, placement, standing

SUCCESS_REWARD = 5.0
_AHEAD, _HEIGHT = -0.05, 0.3
_MAX_DEPTH = 0.4  # along x. The arm reaches no further with the gripper pointing down.
_FAR = 10.0
_MOST_LEAN = 0.6
_COUNTS = 1, 10
_TURNS = np.isin(np.arange(controller.LEVEL_ACTION_SIZE), (3, 4))  # of an action's entries
_SETTLE_STEPS = 5
_STOOD_READINGS = 3  # in a row, for a goal that stands in training
_LONGEST_TURN = 40  # of an Alice who chooses what to move
_RECIPE = {
    "method": "dr",
    "goals": "self_play",
    "ranges": "nominal",
    "steps": 11_000_000,
    "checkpoint_steps": 400_000,
    "loose_goals": 0.6,
    "held_starts": 0.4,
    "scattered_starts": 0.35,
    "episode_steps": 28,
    "alice_entropy_weight": 0.005,
    "goals_per_episode": 2,
    "abc_weight": 0.15,
    "action_bins": 5,
    "acting_noise": 0.5,
    "hidden": (256, 256),
    "discount": 0.94,
    "learning_rate": 6e-4,
    "final_learning_rate": 8e-5,
    "entropy_weight": 0.004,
}
_ASSORTED = {"shape_features": True, "standing_goals": True, "object_order": "learned"}


class RearrangeConfig(Settings):
    """The task rearrange."""

    num_objects: int = setting(1, "Objects in an episode. In training, the most.", _COUNTS)
    min_objects: int = setting(1, "The fewest in a training episode.", _COUNTS, training_only=True)
    count_steps: int = setting(
        0, "Steps over which the most objects grows from the fewest.", STEPS, training_only=True
    )
    shape_features: bool = setting(
        False, "Whether Bob sees each object's extent, and if its goal stands.", training_only=True
    )
    standing_goals: bool = setting(
        False, "Whether Alice and Bob must let go of objects in training.", training_only=True
    )
    match: str = setting("pose", "What a goal fixes.", of=("pose", "position"))
    area: float = setting(0.3, "The side of the placement area, in metres.", (0.15, 0.4))
    loose_goals: float = setting(
        0.0, "Share of training episodes with a wider angle tolerance.", SHARES, training_only=True
    )
    position_steps: int = setting(
        0, "The first steps, in which orientation does not count.", STEPS, training_only=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_objects > self.num_objects:
            raise InputError(f"--min_objects={self.min_objects} is above --num_objects")


class Goal(NamedTuple):
    """Where the objects must go, and what is known of them at this episode's scale."""

    targets: placement.Targets
    mass: Array  # [K]
    outlines: Array  # [K, N, 3]
    fills: Array  # [K] the share of its bounding box that each takes up
    standing: Array  # [K] Its target needs no holding up.
    lets_go: Array  # The gripper must leave those objects, and they must stay.


def _area(side: float, models: Sequence[ObjectModel], count: int, size: float, span: float) -> Area:
    """A square of that side, or as much more as the objects need to lie apart."""
    width = np.mean([2 * np.linalg.norm(m.geometry.outline[:, :2], axis=1).max() for m in models])
    surface = max((span * side) ** 2, 1.5 * count * (size * float(width) + 0.02) ** 2)
    depth = min(math.sqrt(surface), span * _MAX_DEPTH)
    return Area((span * _AHEAD, 0.0), (depth / 2, surface / depth / 2), span * _HEIGHT)


class Rearrange(base.Playable):
    """OpenAI's task for self-play. The groups `object` and `goal` have a row for each object."""

    Config, catalogue, test_ranges = RearrangeConfig, object_sets.BLOCKS, "nominal"
    holdouts: ClassVar = (*layouts.MOVES, *ARRANGEMENTS)
    architecture = ("shape_features",)
    action_size = controller.LEVEL_ACTION_SIZE
    ends_at_success = tracks_poses = has_curriculum = True
    control_hz = 10  # Sparse rewards are found sooner in fewer, longer steps.
    legend: ClassVar = {
        "agent": gripper.LEGEND["agent"] + ", the gripper's yaw and pitch 2",
        "action": "a translation 3 along the gripper's heading, to its left and up, in units of "
        "0.08 m; changes of yaw and pitch 2 in units of 0.5 rad; the fingers 1, which squeeze "
        "below -0.1 if each is 0.035 m open or more, and below 0.5 if not. The pitch's change is "
        "added to 0.6 of the present pitch. Goals with no orientation ignore both changes",
        "present": "1 for each row that is an object, and 0 for padding",
        "focus": "1 for the object to move next, and 0 for the others: the one with the least "
        "100 done + 20 goal's height + distance to the TCP. Done is placed, and if held then "
        "within 0.015 m",
        "object": "a row for each object, as tasks.rearrange.features.observe lays it out",
        "goal": "a row for each object: 5 d and tanh(25 d) for d = goal - TCP in the frame of the "
        "gripper's heading 6, 8 times the goal's height 1. With shape_features, then 1 if the "
        "goal is within 0.04 m of what is under it, and -1 if not",
    }

    def __init__(self, models: Sequence[ObjectModel], options: base.Options) -> None:
        super().__init__(models, options)
        self.num_objects, self._holdout = self.config.num_objects, options.holdout
        self._shapes = starts.shapes_of(models, self.robot)
        self._symmetries = np.array([Symmetry.CUBE * shapes.is_cubic(model) for model in models])
        self._turn_weight, self._arrangement = float(self.config.match == "pose"), None
        side, self.settle_steps = self.config.area, _SETTLE_STEPS * self.config.standing_goals
        if self._holdout in ARRANGEMENTS:
            pieces = arrangements.pieces_of(self._holdout, self.num_objects)
            self._arrangement = layouts.arranged(pieces, models)
            side = max(side, 2 * float(abs(self._arrangement.poses[:, :2]).max()) + 0.08)
        self.area = _area(side, models, self.num_objects, self.size, self.robot.span)

    @classmethod
    def recipe(cls, chosen: Flags) -> dict[str, Any]:
        """A Bob who goes on from another run has already learned positions."""
        steps = 0 if chosen.get("init") else max(chosen.get("steps", _RECIPE["steps"]), 0)
        recipe = _RECIPE | (_ASSORTED if chosen.get("objects") == "assorted" else {})
        turn = 10 * chosen.get("num_objects", 1)
        if {**recipe, **chosen}.get("object_order") == "learned":
            turn, recipe["count_steps"] = min(turn, _LONGEST_TURN), steps // 2
        return recipe | {"position_steps": min(steps // 3, 1_000_000), "alice_steps": turn}

    @classmethod
    def evaluated(cls, trained: RearrangeConfig, holdout: str, changes: Flags) -> RearrangeConfig:
        """Every episode has the same number of objects."""
        usual = ARRANGEMENTS[holdout].counts[-1] if holdout in ARRANGEMENTS else trained.num_objects
        count = changes.get("num_objects", max(usual, 2 * (holdout in layouts.STACKS)))
        if holdout in layouts.STACKS and count == 1:
            raise InputError(f"--holdout={holdout} needs at least 2 objects")
        return trained.replace(**{**changes, "num_objects": count}, min_objects=count)

    @classmethod
    def holdout_models(cls, settings: RearrangeConfig, holdout: str) -> Sequence[Model]:
        """An arrangement's pieces."""
        return arrangements.load(holdout, settings.num_objects) if holdout in ARRANGEMENTS else ()

    def assistance(self, step: float) -> tuple[float, bool, int]:
        """The share of loose goals, whether goals have an orientation yet, and the most objects."""
        config, least, most = self.config, self.config.min_objects, self.num_objects
        if step < config.count_steps:
            most = least + int((most - least) * step / config.count_steps)
        return config.loose_goals, step >= config.position_steps, most

    def sample(self, key: Array, model: Array, physics: Physics, assist: Assistance) -> Episode:
        """The objects lie apart in the area. The first is of `model`, and the others of any."""
        least, rows, index = self.config.min_objects, self.num_objects, jnp.arange(self.num_objects)
        loose_share, turns, most = assist.own or (0.0, True, rows)
        seed, start_key, goal_key, hand_key, key = jax.random.split(key, 5)
        (many, *_), others, rests, (loose, *_) = jax.random.uniform(key, (4, rows))
        present = index < least + (many * (most - least + 1)).astype(int)
        models = (others * len(self.models)).astype(int).at[0].set(model)
        models = index if self._arrangement else models
        shape, symmetries = base.take((self._shapes, self._symmetries), models)
        rests = (rests * shape.rest_quaternions.shape[1]).astype(int)
        resting, area = shape.rest_quaternions[index, rests], self.area
        objects = layouts.Objects(present, resting, physics.scale * shape.outline, symmetries)

        poses = layouts.scatter(start_key, area, objects, resting, jnp.full((rows, 2), _FAR))
        if self._arrangement:
            targets = layouts.set_down(goal_key, area, self._arrangement, physics.scale)
        else:
            kind = assist.difficulty, self._holdout
            targets = layouts.moves(goal_key, area, objects, poses, *kind)
        first, turns = base.take(shape, 0), self._turn_weight * turns
        joints, poses = self._start(hand_key, objects, poses, first, physics.scale, assist, turns)
        density = physics.density * shape.density
        bodies = physics.bodies(jnp.where(present, models, ABSENT), density, poses)
        # A loose goal's tolerance is spread evenly in its logarithm, up to half a turn.
        slack = jnp.maximum(1 - loose / (loose_share + 1e-9), 0)
        weight = turns * (placement.ANGLE_TOLERANCE / np.pi) ** slack
        targets = targets._replace(turn_weights=weight * targets.turn_weights)
        masses = present * density * shape.volume * physics.scale**3
        fills = shape.volume / jnp.ptp(shape.outline, 1).prod(-1)
        stands = standing.stands(targets.poses, objects.outlines, present)
        lets_go = self._holdout == "tower" or bool(assist.own and self.config.standing_goals)
        goal = Goal(targets, masses, objects.outlines, fills, stands, jnp.array(lets_go))
        return physics.episode(seed, joints, bodies, goal)

    def _start(
        self,
        key: Array,
        objects: layouts.Objects,
        poses: Array,
        first: starts.Shape,
        scale: Array,
        assist: Assistance,
        turns: float,
    ) -> tuple[Array, Array]:
        """The joints and the objects' poses. The gripper is 8 to 20 cm above the tallest object.

        In a training start it is just over the first object, or at one of its grasps.
        """
        key, joint_key = jax.random.split(key)
        draws = jax.random.uniform(key, (6, 3))
        (x, y, turn), (rise, kind, lean), (beside, away, _) = draws[3:]
        spread = 2 * jnp.array([x, y]) - 1
        anywhere = jnp.array(self.area.centre) + jnp.array(self.area.half_size) * spread
        top = (objects.present * (poses[:, 2] + objects.extents(objects.resting)[2])).max()
        position = jnp.where(
            kind < assist.share,
            jnp.append(poses[0, :2] + 0.05 * spread, top + 0.015 + 0.04 * rise),
            jnp.append(anywhere, top + self.robot.span * (0.08 + 0.12 * rise)),
        )
        robot, tcp = self.robot, controller.level_frame(position, turn - 0.2, 0.0)
        above = starts.Start(tcp, jnp.float32(robot.hand.travel), poses[0], jnp.array(True))

        # An object in the air is clear of the others, and as often as not over the second.
        down = objects.extents(objects.resting.at[0].set(first.rest_quaternions[0]))[1][0]
        second = jnp.roll(poses, -1, 0)[0, :2] + 0.03 * spread
        has_others = objects.present.sum() > 1
        place = jnp.where(has_others & (beside < 0.5), second, anywhere)
        aloft = jnp.append(place, down + has_others * top + 0.005 + 0.2 * robot.span * rise**2)
        grasps, resting = starts.grasps_at(robot, first.grasps, scale), first.rest_quaternions[0]
        on_table = poses[0, :3].at[2].set(down)
        held = starts.held(robot, on_table, resting, grasps, aloft, draws.at[1].set(0.5))
        pitch = turns * _MOST_LEAN * (2 * lean - 1)
        yaw, _ = controller.level_angles(held.tcp)
        # Over an object that is on the table, the open gripper may have some way still to go.
        way = (held.pose[2] <= down) * jnp.maximum(2 * away - 0.6, 0)
        position = held.tcp.position + way * jnp.append(0.005 * spread, 0.035)
        opening = jnp.where(way > 0, above.opening, held.opening)
        held = held._replace(tcp=controller.level_frame(position, yaw, pitch), opening=opening)

        start = choose((kind < assist.held) & held.usable, held, above)
        joints, pose = starts.begin(robot, joint_key, robot.homes.high, poses[0], start, True)
        return joints, poses.at[0].set(pose)

    def action(self, output: Array) -> Array:
        """Gentler near zero."""
        output = jnp.clip(output, -1.0, 1.0)
        return output * (0.15 + 0.85 * abs(output))

    def known_goal(self, episode: Episode) -> features.KnownGoal:
        """All but the masses."""
        targets, _, outlines, fills, stands, _ = episode.goal
        return features.KnownGoal(targets, outlines, _present(episode), fills, stands)

    def write_goal(self, known: features.KnownGoal) -> Array:
        """A row for each object: its goal's position 3 and quaternion 4, and its box's sides 3."""
        poses, sides = known.targets.poses, jnp.ptp(known.outlines, 1)
        return jnp.hstack([poses[:, :3] - jnp.array(self.robot.base_position), poses[:, 3:], sides])

    def read_goal(self, goal: Array) -> features.KnownGoal:
        """Each object is taken for its box, and one with equal sides for a cube."""
        poses = jnp.hstack([super().read_goal(goal[:, :3]), goal[:, 3:7]])
        sides, index, ones = goal[:, 7:], np.arange(len(goal)), jnp.ones(len(goal))
        outlines = sides[:, None] * shapes.box((1, 1, 1)).astype(np.float32)
        symmetries = jnp.where(jnp.ptp(sides, 1) < 0.002, Symmetry.CUBE, Symmetry.NONE)
        targets = placement.Targets(poses, jnp.asarray(index), symmetries, self._turn_weight * ones)
        stands = standing.stands(poses, outlines, ones > 0)
        return features.KnownGoal(targets, outlines, ones > 0, ones, stands)

    def joint_targets(self, goal: Any, joints: Array, action: Array) -> Array:
        """The TCP stays over the table. The wrist keeps still if the goal has no orientation."""
        action = jnp.where(_TURNS & ~goal.targets.turn_weights.any(), 0.0, action)
        return controller.level_targets(joints, action, *self.area.table.bounds, self.robot)

    def observe_sensors(self, sensors: Sensors, goal: Any) -> Observation:
        """A row for each object."""
        return features.observe(sensors, goal, self.robot, self.config.shape_features)

    def observe(self, episode: Episode, state: RawState) -> Observation:
        """Scale, friction and the mass of what is held are hidden."""
        bodies, goal, present = episode.bodies, episode.goal, _present(episode)
        mass = goal.mass[gripper.nearest(state, self.tcp(state), present)]
        weight = gripper.is_grasping(state, 72) * jnp.sqrt(mass)
        left = (present & ~self.placed(episode, state)).sum()
        return {
            "privileged": jnp.hstack([bodies.scale[0, 0], bodies.friction[0], weight]),
            "progress": jnp.hstack([left / 2, goal.targets.turn_weights[0]]),
        }

    def placed(self, episode: Episode, state: RawState) -> Array:
        """Within 4 cm and 0.2 rad."""
        return placement.fit(state.body_poses, episode.goal.targets).placed | ~_present(episode)

    def success(self, episode: Episode, state: RawState) -> Array:
        """Every object is placed, and the gripper touches none that it must let go of."""
        goal, placed = episode.goal, self.placed(episode, state).all()
        if not (self.config.standing_goals or self._holdout == "tower"):  # Spares the geometry.
            return placed
        touched = standing.touched(state, goal.outlines, self.robot)
        return placed & ~(goal.lets_go & goal.standing & touched).any()

    def success_readings(self, episode: Episode) -> Array:
        """A tower must stand for a second, and in training whatever is let go of for a moment."""
        readings = 1 + self.control_hz if self._holdout == "tower" else _STOOD_READINGS
        return jnp.where(episode.goal.lets_go & episode.goal.standing.any(), readings, 1)

    def rewards(self, episode: Episode, state: RawState) -> dict[str, Array]:
        """Success pays 5."""
        return {"success": SUCCESS_REWARD * self.success(episode, state)}

    def scores(self, episode: Episode, state: RawState) -> dict[str, Array]:
        """An object earns 1 when it becomes placed, and loses it when it leaves."""
        return {"placed": self.placed(episode, state).sum(dtype=float)}

    def markers(self, episode: Episode) -> Markers:
        """Each object at its goal, or a ball if only its position counts."""
        radius = 0.0 if self._turn_weight else placement.POSITION_TOLERANCE
        return Markers(episode.goal.targets.poses, jnp.where(_present(episode), radius, -1.0))

    def protocol(self) -> dict[str, Any]:
        """The area and the tolerances."""
        return {
            "num_objects": self.num_objects,
            "area": [round(2 * half, 3) for half in self.area.half_size] + [self.area.height],
            "position_tolerance": placement.POSITION_TOLERANCE,
            "angle_tolerance": placement.ANGLE_TOLERANCE if self._turn_weight else None,
            "control_hz": self.control_hz,
        }

    def outlines(self, episode: Episode) -> Array:
        """As the episode holds them."""
        return episode.goal.outlines

    def with_goal(self, episode: Episode, poses: Array) -> Episode:
        """Each object must go to its own pose, and no other rotation counts as the same."""
        index = jnp.arange(len(poses))
        weights = episode.goal.targets.turn_weights
        targets = placement.Targets(poses, index, jnp.zeros_like(index), weights)
        stands = standing.stands(poses, episode.goal.outlines, _present(episode))
        lets_go = jnp.array(self.config.standing_goals)
        goal = episode.goal._replace(targets=targets, standing=stands, lets_go=lets_go)
        return episode._replace(goal=goal)

    def settle(self, episode: Episode, state: RawState) -> tuple[Array, Array]:
        """The gripper leaves every object but one that it holds up."""
        present = _present(episode)
        held = standing.held_up(state, episode.goal.outlines, present, self.robot)
        return standing.let_go(state, held.any()), (
            standing.is_still(state) | held | ~present
        ).all()


def _present(episode: Episode) -> Array:
    return episode.bodies.model != ABSENT
