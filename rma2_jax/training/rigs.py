"""A rig joins a task to a simulator. Its JAX methods are pure functions of one environment."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.errors import InputError
from rma2_jax.goals import fixed
from rma2_jax.goals.ranges import RANGES, Ranges, draw_physics, ranges_of
from rma2_jax.scene.episode import ABSENT, Bodies, Episode, state_width, unpack_state
from rma2_jax.scene.model import Model
from rma2_jax.scene.panda import CAMERA_PIXELS, CONTROL_HZ
from rma2_jax.sim.maniskill.stock_env import Spec, StockEnv, StockReading
from rma2_jax.sim.protocol import SOLVERS, Setup
from rma2_jax.sim.vector_env import Reading, VectorEnv
from rma2_jax.tasks import TASKS, controller, gripper
from rma2_jax.tasks.base import Assistance, Observation
from rma2_jax.training.config import Config
from rma2_jax.training.methods import METHODS
from rma2_jax.training.vocabulary import Vocabulary

_TEST_SECONDS = 10

Env = VectorEnv | StockEnv
Command = tuple[tuple[Array, ...], Array]  # the arguments of the env's `step`, and the disturbance


class Verdict(NamedTuple):
    """What a step earned."""

    rewards: dict[str, Array]
    success: Array
    final: Array  # The task is over, and nothing more can be earned.


class Rig(Protocol):
    """What the collection loop needs to know about the world."""

    names: list[str]  # of the models that an episode can have
    action_size: int
    horizon: int  # A test episode has so many steps for each object.
    protocol: dict[str, Any]  # What a success rate must be read with.
    ranges: dict[str, Ranges]
    sampler: jax.stages.Wrapped

    def open(self, lanes: int, num_envs: int, num_workers: int, depth: bool, solver: str) -> Env:
        """Starts the simulator, with `num_envs` environments in each lane."""

    def example(self, key: Array) -> Observation:
        """An observation with the right shapes."""

    def observe(self, episode: Episode, reading: Any) -> Observation:
        """Every observation group. It has `depth` if the reading has an image."""

    def judge(self, episode: Episode, before: Array, reading: Any) -> Verdict:
        """What the step from the packed state `before` to `reading` earned."""

    def num_objects(self, episodes: Episode) -> np.ndarray:
        """For a batch on the host: how many objects each episode has to move."""

    def action(self, output: Array) -> Array:
        """The action for a policy's output."""

    def command(
        self, episode: Episode, reading: Any, action: Array, disturbance: Array, age: Array
    ) -> Command:
        """What the simulator must do for `action`, `age` steps into the episode."""


class SapienRig:
    """One of our tasks in our simulator."""

    def __init__(
        self, config: Config, models: Sequence[Model], vocabulary: Vocabulary, holdout: str = ""
    ) -> None:
        self.task = TASKS[config.task].build(models, config.task_options(holdout))
        self.action_size, self.horizon = self.task.action_size, _TEST_SECONDS * self.task.control_hz
        self.ranges, self.protocol = ranges_of(self.task.top_friction), self.task.protocol()
        self._identities = vocabulary.identities(models)
        self._physics_hz = config.physics_hz
        self.names, self.sampler = [model.name for model in models], fixed.make_sampler(self.task)

    def open(self, lanes: int, num_envs: int, num_workers: int, depth: bool, solver: str) -> Env:
        paths = [str(model.path) for model in self.task.models]
        settings = dataclasses.replace(SOLVERS[solver], physics_hz=self._physics_hz)
        rate = self.task.control_hz
        setup = Setup(num_envs, paths, settings, depth, self.num_bodies, lanes, rate)
        return VectorEnv(setup, num_workers)

    @property
    def num_bodies(self) -> int:
        """The rows of an episode's bodies."""
        return len(self._shapes.bodies.model)

    @functools.cached_property
    def _shapes(self) -> Episode:
        def draw(key: Array) -> Episode:
            physics = draw_physics(key, jnp.array(RANGES["train"]))
            return self.task.sample(key, jnp.zeros((), int), physics, Assistance())

        return jax.eval_shape(draw, jax.random.key(0))

    def check(self, groups: Sequence[str]) -> None:
        """Refuses a task whose methods give what cannot be trained on with these groups."""
        name, state = type(self.task).__name__, state_width(self.num_bodies)
        state = jax.eval_shape(unpack_state, jnp.zeros(state))
        seen, rewards = (
            jax.eval_shape(method, self._shapes, state)
            for method in (self.task.observe, self.task.rewards)
        )
        for group in (g for g in ("agent", "privileged") if g in groups):
            if group not in seen or seen[group].ndim != 1:
                raise InputError(f"{name}.observe must give the group {group}, as a vector")
        if not (isinstance(rewards, dict) and {x.shape for x in rewards.values()} == {()}):
            raise InputError(f"{name}.rewards must give a dict of scalars")

    def example(self, key: Array) -> Observation:
        episode = jax.tree.map(jnp.zeros_like, self._shapes)
        state = jnp.zeros(state_width(len(episode.bodies.model)))
        return SapienRig.observe(self, episode, Reading(state, jnp.zeros((CAMERA_PIXELS,) * 2)))

    def observe(self, episode: Episode, reading: Any) -> Observation:
        state = unpack_state(reading.state)
        groups = self.task.observe(episode, state)
        groups["identity"] = jnp.asarray(self._identities)[episode.bodies.model[0]]
        if reading.depth.size:
            groups["depth"] = gripper.depth_features(
                reading.depth, controller.tcp_frame(state.joints)
            )
        return groups

    def judge(self, episode: Episode, before: Array, reading: Any) -> Verdict:
        task, state = self.task, unpack_state(reading.state)
        old, new = task.scores(episode, unpack_state(before)), task.scores(episode, state)
        rewards = task.rewards(episode, state) | {name: new[name] - old[name] for name in new}
        success = task.success(episode, state)
        return Verdict(rewards, success, success & task.ends_at_success)

    def num_objects(self, episodes: Episode) -> np.ndarray:
        return ((episodes.bodies.model != ABSENT) & (episodes.bodies.density > 0)).sum(-1)

    def action(self, output: Array) -> Array:
        return self.task.action(output)

    def command(
        self, episode: Episode, reading: Any, action: Array, disturbance: Array, age: Array
    ) -> Command:
        state, masses = unpack_state(reading.state), self.task.masses(episode)
        disturbance, forces = gripper.disturb(masses, episode, state, disturbance, age)
        return (self.task.joint_targets(episode, state.joints, action), forces), disturbance


class _StockRules:
    """ManiSkill2 runs its own controller, and gives its own reward and verdict."""

    _spec: Spec

    def open(self, lanes: int, num_envs: int, num_workers: int, depth: bool, solver: str) -> Env:
        return StockEnv(self._spec, num_envs, num_workers, depth, lanes)

    def judge(self, episode: Episode, before: Array, reading: Any) -> Verdict:
        return Verdict({"maniskill2": reading.reward}, reading.success, jnp.array(False))

    def num_objects(self, episodes: Episode) -> np.ndarray:
        return np.ones(len(episodes.seed), int)

    def command(
        self, episode: Episode, reading: Any, action: Array, disturbance: Array, age: Array
    ) -> Command:
        return (action,), disturbance


class StockPickRig(_StockRules, SapienRig):
    """Our observations of ManiSkill2's pick task, which draws its own starts and goals."""

    def __init__(self, config: Config, models: Sequence[Any], vocabulary: Vocabulary) -> None:
        super().__init__(config, models, vocabulary)
        self._spec = Spec.pick(models, control_mode=Config.control_mode, sim_freq=config.physics_hz)

    def observe(self, episode: Episode, reading: StockReading) -> Observation:
        goal = episode.goal._replace(position=reading.goal)
        return super().observe(episode._replace(goal=goal), reading)


class StockRig(_StockRules):
    """Any state-based ManiSkill2 task, whose whole observation is the group `agent`."""

    ranges, horizon = RANGES, _TEST_SECONDS * CONTROL_HZ

    def __init__(self, config: Config) -> None:
        options = {"control_mode": config.control_mode, "sim_freq": config.physics_hz}
        self._spec, self.names = Spec(config.env_id, options), [config.env_id]
        self.protocol: dict[str, Any] = {}
        self._width, self.action_size = self._spec.sizes
        self.sampler: jax.stages.Wrapped = jax.jit(
            jax.vmap(self._sample, (None, 0, None, None, None))
        )

    @staticmethod
    def _sample(key: Array, number: Array, *_: Any) -> Episode:
        seed = jax.random.key_data(jax.random.fold_in(key, number))
        unused: Any = ()
        return Episode(seed, unused, Bodies(jnp.zeros(1, int), *[unused] * 5), *[unused] * 3)

    def example(self, key: Array) -> Observation:
        return {"agent": jnp.zeros(self._width)}

    def observe(self, episode: Episode, reading: StockReading) -> Observation:
        return {"agent": reading.state}

    def action(self, output: Array) -> Array:
        return jnp.clip(output, -1.0, 1.0)


def make_rig(config: Config, models: Sequence[Model], vocabulary: Vocabulary, holdout: str) -> Rig:
    """The rig that `--backend` and `--env_id` ask for."""
    if config.env_id:
        return StockRig(config)
    if config.backend == "maniskill2" and config.task != "pick":
        raise InputError(
            f"--backend=maniskill2 can judge only pick, and this run is of {config.task}"
        )
    if config.backend == "maniskill2":
        return StockPickRig(config, models, vocabulary)
    rig, method = SapienRig(config, models, vocabulary, holdout), METHODS[config.method]
    if TASKS[config.task].is_own:
        rig.check(method.actor + method.encoder)
    return rig
