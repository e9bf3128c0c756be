"""The interface of a task. Its methods are pure functions of one environment."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from rma2_jax.scene import panda
from rma2_jax.scene.episode import ABSENT, Bodies, Episode, Noise, RawState
from rma2_jax.scene.model import Model
from rma2_jax.tasks import controller

_Tree = TypeVar("_Tree")
Observation = dict[str, Array]

_TABLE_MARGIN = 0.06

# The observation groups that a real robot has. The others exist only in simulation.
DEPLOYABLE_GROUPS = ("agent", "object", "goal", "present", "focus", "depth")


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


class Difficulty(NamedTuple):
    """How hard the hand-made goals of `rearrange` are. The defaults are `--goals=fixed`."""

    distance: float = 1.0  # multiplies the way from start to goal
    rotation: float = 1.0  # multiplies the error in rotation
    lifting: float = 0.35  # the share of goals in the air
    stacking: float = 0.15  # the share of towers


class Assistance(NamedTuple):
    """The shares of episodes that have a training start. With none, starts are the test's."""

    held: float = 0.0
    scattered: float = 0.0
    loose: float = 0.0  # The share in which `rearrange` forgives more than 0.2 rad.
    turns: bool = True  # If not, its goals have no orientation.
    difficulty: Difficulty = Difficulty()

    @property
    def share(self) -> float:
        """Of both kinds of start together."""
        return self.held + self.scattered


class Options(NamedTuple):
    """The settings that a task is built with. All but the first are for `rearrange`."""

    reward: str = "shaped"
    least: int = 1  # objects in an episode
    most: int = 1
    turns: bool = True  # Goals have an orientation.
    area: float = 0.3  # the side of the placement area
    holdout: str = ""


DEFAULT_OPTIONS = Options()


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
    def table(self) -> "Area":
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
    def ball(cls, position: Array, radius: float) -> "Markers":
        """A ball about a point [3], or about each of some points [N, 3]."""
        points = jnp.atleast_2d(jnp.asarray(position))
        upright = jnp.tile(jnp.eye(4)[0], (len(points), 1))
        return cls(jnp.hstack([points, upright]), jnp.full(len(points), radius))


class Task(abc.ABC):
    """Starts, observations, reward and success."""

    models: Sequence[Any]  # the object set
    legend: ClassVar[dict[str, str]] = {}  # What it adds to, or changes in, `gripper.LEGEND`.
    top_friction = 1.1  # of the training range
    action_size = controller.ACTION_SIZE
    control_hz = panda.CONTROL_HZ
    ends_at_success = False  # Otherwise success is a state to stay in, and goes on paying.

    def __init__(self, models: Sequence[Model], options: Options) -> None:
        self.models = models

    @abc.abstractmethod
    def sample(self, key: Array, model: Array, physics: Physics, assist: Assistance) -> Episode:
        """An episode with the given model."""

    @abc.abstractmethod
    def observe(self, episode: Episode, state: RawState) -> Observation:
        """The groups `agent`, `object`, `goal`, `privileged`, and `progress` for the critic.

        With a group `present` [K], `object` and `goal` are sets of K rows, and are not normalized.
        The group `focus` [K] then marks the row that the networks attend to.
        """

    @abc.abstractmethod
    def rewards(self, episode: Episode, state: RawState) -> dict[str, Array]:
        """The named terms, whose sum is the reward for reaching `state`."""

    @abc.abstractmethod
    def success(self, episode: Episode, state: RawState) -> Array:
        """Whether `state` solves the episode."""

    def masses(self, episode: Episode) -> Array:
        """The bodies' masses [K]. A fixed or absent one has none."""
        bodies, volumes = episode.bodies, jnp.array([m.geometry.volume for m in self.models])
        return (
            (bodies.model != ABSENT)
            * bodies.density
            * volumes[bodies.model]
            * bodies.scale.prod(-1)
        )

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

    def joint_targets(self, episode: Episode, joints: Array, action: Array) -> Array:
        """The drive targets [9] that carry out an action."""
        return controller.joint_targets(joints, action)


class Playable(Task):
    """A task whose goal can be any state of its objects, so that Alice can set it."""

    area: Area

    @abc.abstractmethod
    def with_goal(self, episode: Episode, poses: Array) -> Episode:
        """The episode, with the bodies' poses [K, 7] as its goal."""

    @abc.abstractmethod
    def placed(self, episode: Episode, state: RawState) -> Array:
        """Whether each body [K] is at its goal. An absent one is."""

    def handling(self, episode: Episode, state: RawState) -> Array:
        """What each step pays Alice, whatever the goal."""
        return jnp.zeros(())

    @abc.abstractmethod
    def outlines(self, episode: Episode) -> Array:
        """The bodies' extreme points [K, N, 3], in their own frames."""


def falloff(x: Array) -> Array:
    """1 at zero, and towards 0 beyond one."""
    return 1 - jnp.tanh(x)


def choose(condition: Array, one: _Tree, other: _Tree) -> _Tree:
    """`jnp.where` for whole trees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), one, other)


def pay(success: Array, terms: dict[str, Array]) -> dict[str, Array]:
    """The reward's terms, of which success takes the place with 1."""
    return {name: term * ~success for name, term in terms.items()} | {"success": 1.0 * success}
