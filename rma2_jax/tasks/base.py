"""The interface of a task. Its methods are pure functions of one environment."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.assets import object_sets
from rma2_jax.assets.inventory import Model
from rma2_jax.errors import InputError
from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.robots.robot import Robot
from rma2_jax.scene.episode import ABSENT, CONTROL_HZ, Bodies, Episode, Noise, RawState, Sensors
from rma2_jax.settings import Flags, Settings
from rma2_jax.tasks import controller
from rma2_jax.tasks.frames import Frame

Observation = dict[str, Array]

_TABLE_MARGIN = 0.06

# In a task with a set of objects, these groups have a row for each, and these masks mark rows.
ITEM_GROUPS, ITEM_MASKS = ("object", "goal"), ("present", "focus")
# The observation groups that a real robot has. The others exist only in simulation.
DEPLOYABLE_GROUPS = ("agent", *ITEM_GROUPS, *ITEM_MASKS, "depth", "command")
# With dense rewards, frequent updates that trust the critic learn from fewer steps, and normalized
# layers bear the higher rate. It costs success on the peg, so each recipe chooses for itself.
QUICK = {
    "solver": "coarse",
    "activation": "elu",
    "layer_norm": True,
    "rollout_steps": 8,
    "gae_lambda": 0.75,
    "learning_rate": 1.5e-3,
}
# The part of their recipes that the harder tasks share.
THREE_PHASES = {
    "adapter_steps": 400_000,
    "tuning_steps": 900_000,
    "num_envs": 512,
    "minibatch_size": 640,
    "hidden": (384, 256, 128),
    "learning_rate": 5e-4,
    "final_learning_rate": 3e-5,
    "discount": 0.9,
    "acting_noise": 0.7,
}


class Physics(NamedTuple):
    """One draw of the randomized quantities."""

    scale: Array  # multiplies the object's size
    density: Array  # multiplies the object's density
    friction: Array
    disturbance: Array  # m/s²
    noise: Noise

    def episode(self, key: Array, joints: Array, bodies: Bodies, goal: Any) -> Episode:
        """An episode with this disturbance, which `key` seeds, and this noise."""
        return Episode(jax.random.key_data(key), joints, bodies, self.disturbance, self.noise, goal)

    def bodies(self, models: Array, densities: Array, poses: Array, link: Any = 0) -> Bodies:
        """One body or K of them, with this scale and this friction."""
        models, densities, poses = jnp.ravel(models), jnp.ravel(densities), jnp.atleast_2d(poses)
        scales, frictions = (
            jnp.full((len(poses), 3), self.scale),
            jnp.full(len(poses), self.friction),
        )
        return Bodies(models, scales, densities, frictions, poses, jnp.full(len(poses), link, int))


class Difficulty(NamedTuple):
    """How hard the goals of a task that `has_curriculum` are. The defaults are `--goals=fixed`."""

    distance: float = 1.0  # multiplies the way from start to goal
    rotation: float = 1.0  # multiplies the error in rotation
    lifting: float = 0.35  # the share of goals in the air
    stacking: float = 0.15  # the share of towers


class Assistance(NamedTuple):
    """The shares of episodes that have a training start. With none, starts are the test's."""

    held: float = 0.0
    scattered: float = 0.0
    difficulty: Difficulty = Difficulty()
    own: Any = None  # In training, what the task's `assistance` gave.

    @property
    def share(self) -> float:
        """Of both kinds of start together."""
        return self.held + self.scattered


class Options(NamedTuple):
    """What a task is built with."""

    reward: str = "shaped"
    settings: Any = None  # of the task's own class `Config`. None stands for its defaults.
    holdout: str = ""
    robot: Robot = DEFAULT_ROBOT


class Area(NamedTuple):
    """A box that stands on the table."""

    centre: tuple[float, float]
    half_size: tuple[float, float]
    height: float

    @property
    def bounds(self) -> tuple[Array, Array]:
        """Its lowest and highest corner."""
        centre, half_size = jnp.array(self.centre), jnp.array(self.half_size)
        return jnp.append(centre - half_size, 0), jnp.append(centre + half_size, self.height)

    @property
    def table(self) -> Area:
        """It is 6 cm larger each way. Nothing falls off its edge, but nothing counts past it."""
        x, y, height = (length + _TABLE_MARGIN for length in (*self.half_size, self.height))
        return Area(self.centre, (x, y), height)

    def holds(self, points: Array) -> Array:
        """Whether each of the points [..., 3] is inside."""
        low, high = self.bounds
        return ((points >= low) & (points <= high)).all(-1)


class Markers(NamedTuple):
    """How a picture shows the goal, with any number of rows."""

    poses: Array  # [N, 7]
    radii: Array  # [N] of a ball there. 0 draws the body of that row, and less draws nothing.

    @classmethod
    def ball(cls, position: Array, radius: float) -> Markers:
        """A ball about a point [3], or about each of some points [N, 3]."""
        points = jnp.atleast_2d(jnp.asarray(position))
        upright = jnp.tile(jnp.eye(4)[0], (len(points), 1))
        return cls(jnp.hstack([points, upright]), jnp.full(len(points), radius))


class Task(abc.ABC):
    """Starts, observations, reward and success."""

    Config: ClassVar[type[Settings]] = Settings  # Its own settings, which become flags.
    catalogue = object_sets.RIGID  # the object sets that it takes
    holdouts: ClassVar[tuple[str, ...]] = ()  # kinds of goal that `--holdout` may name
    legend: ClassVar[dict[str, str]] = {}  # What it adds to, or changes in, `gripper.LEGEND`.
    architecture: ClassVar[tuple[str, ...]] = ()  # Its settings that shape what networks see.
    test_ranges = "test"
    top_friction = 1.1  # of the training range
    action_size = controller.ACTION_SIZE
    control_hz = CONTROL_HZ
    num_objects = 1  # the most that an episode has to move
    ends_at_success = False  # Otherwise success is a state to stay in, and goes on paying.
    tracks_poses = False  # Its sensors report the bodies' rotations and velocities too.
    has_curriculum = False  # Its goals follow `Assistance.difficulty`.
    lifts = True  # The robot bears its bodies' weight, so a real one's payload bounds that.
    home = "high"  # Of the robot's homes, the one from which a real robot starts.
    robot = DEFAULT_ROBOT

    def __init__(self, models: Sequence[Any], options: Options = Options()) -> None:
        self.models, self.robot = models, options.robot
        self.config: Any = options.settings or self.Config()

    @classmethod
    def recipe(cls, chosen: Flags) -> dict[str, Any]:
        """Its defaults for the flags of `rma2-train`, given those that the user has chosen."""
        return {}

    @classmethod
    def evaluated(cls, trained: Any, holdout: str, changes: Flags) -> Any:
        """Its settings in an evaluation, from those of training and those that the user changes."""
        return trained.replace(**changes)

    @classmethod
    def holdout_models(cls, settings: Any, holdout: str) -> Sequence[Model]:
        """The objects of a holdout that brings its own."""
        return ()

    @classmethod
    def largest_scales(cls, models: Sequence[Any], robot: Robot) -> np.ndarray:
        """How large each model may be where the hand must fit it. 0 leaves it out."""
        return np.full(len(models), np.inf)

    @property
    def size(self) -> float:
        """Multiplies the objects' lengths, so that they suit both the hand and the layout."""
        return min(self.robot.size, self.robot.span)

    def assistance(self, step: float) -> Any:
        """Help of its own for `sample`, at a step of phase 1. Later phases count as infinity."""
        return None

    def tcp(self, state: RawState | Sensors) -> Frame:
        """The point between the fingertips, as it truly is or as it is measured."""
        return controller.grip_frame(state.joints, self.robot)

    @abc.abstractmethod
    def sample(self, key: Array, model: Array, physics: Physics, assist: Assistance) -> Episode:
        """An episode with the given model."""

    def known_goal(self, episode: Episode) -> Any:
        """What a real robot would be told of its goal."""
        return episode.goal

    def write_goal(self, known: Any) -> Array:
        """The known goal as the array that a controller takes. By default it is a position."""
        if getattr(known, "shape", None) != (3,):
            name = type(self).__name__
            raise InputError(f"{name}'s goal is no position, so it needs write_goal and read_goal")
        return known - jnp.array(self.robot.base_position)

    def read_goal(self, goal: Array) -> Any:
        """The known goal, from that array, whose positions are from the robot's base."""
        return goal + jnp.array(self.robot.base_position)

    def goal_places(self, goal: Array) -> Array:
        """The positions [N, 3] in that array, whose units a controller checks."""
        return jnp.atleast_2d(goal)[:, :3] if goal.size >= 3 else jnp.zeros((0, 3))

    def observe_sensors(self, sensors: Sensors, goal: Any) -> Observation:
        """The groups that are deployed, `agent`, `object` and `goal`, given the known goal.

        With a group `present` [K], `object` and `goal` are sets of K rows, and are not normalized.
        The group `focus` [K] then marks the row that the networks attend to.
        """
        return {}

    @abc.abstractmethod
    def observe(self, episode: Episode, state: RawState) -> Observation:
        """The groups made from the truth: `privileged`, and `progress` for the critic."""

    @abc.abstractmethod
    def rewards(self, episode: Episode, state: RawState) -> dict[str, Array]:
        """The named terms, whose sum is the reward for reaching `state`."""

    @abc.abstractmethod
    def success(self, episode: Episode, state: RawState) -> Array:
        """Whether `state` solves the episode."""

    def success_readings(self, episode: Episode) -> Array:
        """For how many readings in a row `success` must hold before it counts, and is paid."""
        return jnp.array(1)

    def masses(self, episode: Episode) -> Array:
        """The bodies' masses [K]. A fixed or absent one has none."""
        bodies, volumes = episode.bodies, jnp.array([m.geometry.volume for m in self.models])
        densities = (bodies.model != ABSENT) * bodies.density
        return densities * volumes[bodies.model] * bodies.scale.prod(-1)

    def markers(self, episode: Episode) -> Markers:
        """By default a picture shows no goal."""
        return Markers(episode.bodies.pose, jnp.full(len(episode.bodies.pose), -1.0))

    def protocol(self) -> dict[str, Any]:
        """What an evaluation's report must say of this task, beyond its name."""
        return {}

    def scores(self, episode: Episode, state: RawState) -> dict[str, Array]:
        """Further terms, each of which pays by how much a step has raised it."""
        return {}

    def action(self, output: Array) -> Array:
        """The action for a policy's output."""
        return controller.fine_action(output)

    def joint_targets(self, goal: Any, joints: Array, action: Array) -> Array:
        """The targets that carry out an action, given the known goal and the measured joints."""
        return controller.joint_targets(joints, action, self.robot)


class Playable(Task):
    """A task whose goal can be any state of its objects, so that Alice can set it."""

    area: Area
    settle_steps = 0  # They follow Alice's own steps, and `settle` acts in them.

    @abc.abstractmethod
    def with_goal(self, episode: Episode, poses: Array) -> Episode:
        """The episode, with the bodies' poses [K, 7] as its goal."""

    @abc.abstractmethod
    def placed(self, episode: Episode, state: RawState) -> Array:
        """Whether each body [K] is at its goal. An absent one is."""

    def settle(self, episode: Episode, state: RawState) -> tuple[Array, Array]:
        """The policy's output that lets the bodies come to rest, and whether they have."""
        return jnp.zeros(self.action_size), jnp.array(True)

    def handling(self, episode: Episode, state: RawState) -> Array:
        """What each step pays Alice, whatever the goal."""
        return jnp.zeros(())

    @abc.abstractmethod
    def outlines(self, episode: Episode) -> Array:
        """The bodies' extreme points [K, N, 3], in their own frames."""


def falloff(x: Array) -> Array:
    """1 at zero, and towards 0 beyond one."""
    return 1 - jnp.tanh(x)


def stack[Tree](rows: Sequence[Tree]) -> Tree:
    """Trees as one table, on the host."""
    return jax.tree.map(lambda *column: np.stack(column), *rows)


def take(table: Any, row: Array | int) -> Any:
    """Rows of a table, at an index that may be traced."""
    return jax.tree.map(lambda column: jnp.asarray(column)[row], table)


def joined(groups: Mapping[str, Sequence[Any]]) -> Observation:
    """Each group's scalars and vectors, as one vector."""
    return {name: jnp.hstack(parts) for name, parts in groups.items()}


def choose[Tree](condition: Array, one: Tree, other: Tree) -> Tree:
    """`jnp.where` for whole trees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), one, other)


def pay(success: Array, terms: dict[str, Array]) -> dict[str, Array]:
    """The reward's terms, of which success takes the place with 1."""
    return {name: term * ~success for name, term in terms.items()} | {"success": 1.0 * success}
