"""An env joins a task to a simulator. Its JAX methods are pure functions of one environment."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.agents.vocabulary import Vocabulary
from rma2_jax.envs.sense import features, sense
from rma2_jax.errors import InputError
from rma2_jax.goals import fixed
from rma2_jax.goals.ranges import ranges_of
from rma2_jax.robots.robot import Camera
from rma2_jax.scene.episode import ABSENT, Episode, RawState, Sensors, state_width, unpack_state
from rma2_jax.sim.protocol import SOLVERS, Setup
from rma2_jax.sim.simulator import Reading, Simulator
from rma2_jax.tasks import gripper
from rma2_jax.tasks.base import Observation, Task

TEST_SECONDS = 10  # for each object
Command = tuple[Array, ...]  # the arguments of the simulator's `step`


class Verdict(NamedTuple):
    """What a step earned."""

    rewards: dict[str, Array]
    success: Array
    terminated: Array  # The task is over, and nothing more can be earned.
    readings: Any = np.int32(1)  # Neither counts until success has held for so many in a row.


class Env:
    """A task in our own simulator. A subclass puts another simulator in its place."""

    is_real = False  # Its episodes have `hardware`.

    def __init__(
        self,
        task: Task,
        vocabulary: Vocabulary,
        physics_hz: int,
        cameras: Sequence[Camera] = (),
        left_out: Sequence[str] | None = None,
    ) -> None:
        """With the names of any objects that were `left_out`, the rest are fitted to the robot."""
        self.cameras = tuple(cameras) or (task.robot.camera,)
        self.task, self.names = task, [model.name for model in task.models]
        self.action_size, self.horizon = task.action_size, TEST_SECONDS * task.control_hz
        self.most_objects = task.num_objects
        self.ranges, self.protocol = ranges_of(task.top_friction), task.protocol()
        self.sampler, self.assistance = fixed.make_sampler(task), task.assistance
        self._identities, self._physics_hz = vocabulary.identities(task.models), physics_hz
        if left_out is not None:
            self._largest = task.largest_scales(task.models, task.robot)
            self.sampler = fixed.batched(self._sample)
            self.protocol = self.protocol | self._fit(left_out)

    def _sample(self, key: Array, *others: Any) -> Episode:
        return fixed.fitted(self.task, self._largest, jax.random.split(key), *others)

    def _fit(self, left_out: Sequence[str]) -> dict[str, Any]:
        """What a report must say of how the task was fitted to the robot."""
        robot, shrunk = self.task.robot, zip(self.names, self._largest.tolist(), strict=True)
        fit = {"name": robot.name, "layout_scale": robot.span, "object_scale": self.task.size}
        return {
            **({"robot": fit | {"payload": robot.limits.payload}} if robot.source else {}),
            "left_out": list(left_out),
            "largest_scales": {name: round(x, 2) for name, x in shrunk if x < np.inf},
        }

    def open(self, groups: int, num_envs: int, num_workers: int, depth: bool, solver: str) -> Any:
        """Starts the simulator, with `num_envs` environments in each group."""
        task, paths = self.task, [str(model.path) for model in self.task.models]
        settings = dataclasses.replace(SOLVERS[solver], physics_hz=self._physics_hz)
        scene = paths, settings, depth, self.num_bodies, groups, task.control_hz
        setup = Setup(task.robot, num_envs, *scene, self.cameras, self.is_real)
        return Simulator(setup, num_workers)

    @functools.cached_property
    def _shapes(self) -> tuple[Episode, Reading]:
        """Of one episode, and of one reading with an image."""
        source = fixed.FixedGoals(self.sampler, self.ranges["train"], 0, 0)
        episodes = jax.eval_shape(self.sampler, *source.arguments(0, 0))
        episode = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), episodes)
        width = state_width(len(episode.bodies.model), self.task.robot)
        pixels = self.task.robot.camera.pixels
        shapes = (width,), (pixels, len(self.cameras) * pixels)
        return episode, Reading(*(jax.ShapeDtypeStruct(shape, "f4") for shape in shapes))

    @property
    def num_bodies(self) -> int:
        """The rows of an episode's bodies."""
        return len(self._shapes[0].bodies.model)

    @property
    def known_goal_shape(self) -> Any:
        """The shapes of what a robot is told of its goal."""
        return jax.eval_shape(self.task.known_goal, self._shapes[0])

    @functools.cached_property
    def example(self) -> Observation:
        """The shapes of a batch of one observation, with every group."""
        shapes = jax.eval_shape(self._observe_ours, *self._shapes)
        return {g: jax.ShapeDtypeStruct((1, *x.shape), x.dtype) for g, x in shapes.items()}  # type: ignore[misc]

    def _observe_ours(self, episode: Episode, reading: Reading) -> Observation:
        """`observe`, for a reading of our own simulator's."""
        return self.observe(episode, reading)

    def blank(self, count: int) -> Any:
        """Zeros on the host, in the shape of what `at_start` gives for so many environments."""
        if not self.is_real:
            return ()
        shapes = jax.eval_shape(self.at_start, self._shapes[0], self._shapes[1].state)
        return jax.tree.map(lambda x: np.zeros((count, *x.shape), x.dtype), shapes)

    def at_start(self, episode: Episode, packed: Array) -> Any:
        """What `send` remembers of the commands that it has sent, before the first."""
        return ()

    def send(self, episode: Episode, packed: Array, command: Command, sent: Any) -> tuple[Any, Any]:
        """What reaches the simulator of a command, and what to remember."""
        return command, sent

    def check(self, groups: Sequence[str]) -> None:
        """Refuses a task whose methods give what cannot be trained on with these groups."""
        name, (episode, reading) = type(self.task).__name__, self._shapes
        for group in (g for g in ("agent", "privileged") if g in groups):
            if group not in self.example or self.example[group].ndim != 2:
                raise InputError(f"{name} must give the group {group}, as a vector")
        state = jax.eval_shape(self.unpack, reading.state)
        rewards = jax.eval_shape(self.task.rewards, episode, state)
        if not (isinstance(rewards, dict) and {x.shape for x in rewards.values()} == {()}):
            raise InputError(f"{name}.rewards must give a dict of scalars")

    def unpack(self, packed: Any) -> RawState:
        """Names the parts of packed states."""
        return unpack_state(packed, self.task.robot)

    def sense(self, episode: Episode, packed: Array, depth: Any = None) -> tuple[Sensors, Any]:
        """All that is deployed may depend on: the robot's readings, and its known goal."""
        sensors = sense(self.unpack(packed), depth, episode.noise, self.task.tracks_poses)
        return sensors, self.task.known_goal(episode)

    def observe(self, episode: Episode, reading: Any, age: Any = 0, sent: Any = ()) -> Observation:
        """Every observation group. It has `depth` if the reading has an image."""
        task, (sensors, goal) = self.task, self.sense(episode, reading.state, reading.depth)
        deployed = features(task, self.cameras, sensors, goal)
        true = task.observe(episode, self.unpack(reading.state))
        if twice := (deployed.keys() & true.keys()) - {"depth"}:
            raise InputError(f"both observe and observe_sensors give the group {min(twice)}")
        identity = jnp.asarray(self._identities)[episode.bodies.model[0]]
        return true | deployed | {"identity": identity}

    def judge(self, episode: Episode, before: Array, reading: Any) -> Verdict:
        """What the step from the packed state `before` to `reading` earned."""
        task, state = self.task, self.unpack(reading.state)
        old, new = task.scores(episode, self.unpack(before)), task.scores(episode, state)
        rewards = task.rewards(episode, state) | {name: new[name] - old[name] for name in new}
        success, readings = task.success(episode, state), task.success_readings(episode)
        return Verdict(rewards, success, success & task.ends_at_success, readings)

    def num_objects(self, episode: Episode) -> Array:
        """How many objects the episode has to move."""
        return ((episode.bodies.model != ABSENT) & (episode.bodies.density > 0)).sum(-1)

    def action(self, output: Array) -> Array:
        """The action for a policy's output."""
        return self.task.action(output)

    def command(
        self, episode: Episode, packed: Array, action: Array, disturbance: Array, age: Array
    ) -> tuple[Command, Array]:
        """What the simulator must do for `action`, and the disturbance `age` steps in."""
        task, (sensors, goal) = self.task, self.sense(episode, packed)
        masses, state = task.masses(episode), self.unpack(packed)
        disturbance, forces = gripper.disturb(masses, episode, state, disturbance, age, task.robot)
        return (task.joint_targets(goal, sensors.joints, action), forces), disturbance
