"""Envs in stock ManiSkill2, which runs its own controller and gives its own reward and verdict."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rma2_jax.agents.vocabulary import Vocabulary
from rma2_jax.envs.env import TEST_SECONDS, Command, Env, Verdict
from rma2_jax.goals.ranges import RANGES
from rma2_jax.scene.episode import CONTROL_HZ, Bodies, Episode
from rma2_jax.sim.maniskill.simulator import Spec, StockReading, StockSimulator
from rma2_jax.tasks.base import Observation, Task


class StockPickEnv(Env):
    """Our observations of ManiSkill2's pick task, which draws its own starts and goals."""

    def __init__(self, task: Task, vocabulary: Vocabulary, physics_hz: int) -> None:
        super().__init__(task, vocabulary, physics_hz)
        self._spec = Spec.pick(task.models, control_mode="pd_ee_delta_pose", sim_freq=physics_hz)

    def open(self, groups: int, num_envs: int, num_workers: int, depth: bool, solver: str) -> Any:
        return StockSimulator(self._spec, num_envs, num_workers, depth, groups)

    def _observe_ours(self, episode: Episode, reading: Any) -> Observation:
        return super().observe(episode, reading)

    def observe(self, episode: Episode, reading: Any, age: Any = 0, sent: Any = ()) -> Observation:
        goal = episode.goal._replace(position=reading.goal)
        return super().observe(episode._replace(goal=goal), reading)

    def judge(self, episode: Episode, before: Array, reading: StockReading) -> Verdict:
        return Verdict({"maniskill2": reading.reward}, reading.success, jnp.array(False))

    def num_objects(self, episode: Episode) -> Array:
        return jnp.array(1)

    def command(
        self, episode: Episode, packed: Array, action: Array, disturbance: Array, age: Array
    ) -> tuple[Command, Array]:
        return (action,), disturbance


class StockEnv(StockPickEnv):
    """Any state-based ManiSkill2 task, whose whole observation is the group `agent`."""

    def __init__(self, spec: Spec) -> None:
        self._spec, self.names, self.protocol = spec, [spec.env_id], {}
        self.ranges, self.horizon, self.most_objects = RANGES, TEST_SECONDS * CONTROL_HZ, 1
        width, self.action_size = spec.sizes
        self.example = {"agent": jnp.zeros((1, width))}
        self.sampler = jax.jit(jax.vmap(_sample, (None, 0, None, None, None)))
        self.assistance = lambda step: None

    def observe(self, episode: Episode, reading: Any, age: Any = 0, sent: Any = ()) -> Observation:
        return {"agent": reading.state}

    def action(self, output: Array) -> Array:
        return jnp.clip(output, -1.0, 1.0)


def _sample(key: Array, number: Array, *_: Any) -> Episode:
    seed = jax.random.key_data(jax.random.fold_in(key, number))
    return Episode(seed, (), Bodies(jnp.zeros(1, int), *[()] * 5), (), (), ())  # type: ignore[arg-type]
