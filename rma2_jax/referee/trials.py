"""Evaluates a run in the simulator that is asked for. In MuJoCo, only its controller plays."""

import copy
import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from rma2_jax import runtime
from rma2_jax.deployment.controller import Controller
from rma2_jax.envs.real import spoiled
from rma2_jax.errors import InputError, extra
from rma2_jax.evaluation import evaluator
from rma2_jax.evaluation.setup import EvalSetup
from rma2_jax.goals.fixed import Outcome
from rma2_jax.referee.scene import TIMESTEP, Scene
from rma2_jax.scene.episode import Episode, RawState
from rma2_jax.settings import Flags
from rma2_jax.sim import pool
from rma2_jax.tasks import gripper, lookup

_TASKS = ("pick", "peg")
_BLOCK = 1024  # episodes that are drawn at a time


def evaluate(workdir: Path, flags: Flags, num_workers: int = 0) -> dict[str, Any]:
    """The report of `rma2-eval`."""
    if flags.get("backend") != "mujoco":
        return evaluator.evaluate(workdir, flags, num_workers)
    extra("mujoco")
    setup = EvalSetup(workdir, flags)
    if lookup(name := setup.world.config.task).family not in _TASKS:
        raise InputError(f"--backend=mujoco can judge {' and '.join(_TASKS)}, and not {name}")
    if setup.config.physics_hz or setup.latent != setup.agent.method.default_latent:
        raise InputError("--backend=mujoco runs the deployed policy, at a physics rate of its own")
    referee, source, count = Referee(workdir, setup), setup.source(), setup.config.episodes
    results: list[tuple[Outcome, float, int]] = []
    threads = ThreadPoolExecutor(pool.worker_count(num_workers))  # MuJoCo and JAX free the lock.
    with tqdm(desc="evaluation", total=count, unit="episode", leave=False, mininterval=1) as bar:
        while left := count - len(results):
            numbers, batch = source.propose(min(left, _BLOCK), 0)
            episodes = [jax.tree.map(lambda x, i=i: x[i], batch) for i in range(len(numbers))]
            for result in threads.map(referee.play, numbers.tolist(), episodes):
                results.append(result)
                bar.update()
    outcomes, speeds, faults = zip(*results, strict=True)
    return evaluator.report(setup, outcomes, max(speeds)) | {
        "backend": "mujoco",
        "solver": "Newton",
        "physics_hz": round(1 / TIMESTEP),
        "steps_held_still": sum(faults),
    }


class Referee:
    """The episodes and the test of success are the task's. All between them is MuJoCo's."""

    def __init__(self, workdir: Path, setup: EvalSetup) -> None:
        self._env, self._task = setup.env, setup.env.task
        acting = {"acting_noise": setup.config.acting_noise, "phase": setup.config.phase}
        self._controller = Controller(workdir, acting, checkpoint=setup.checkpoint)
        self._judge = jax.jit(self._judged)

    def _judged(self, episode: Episode, state: RawState, disturbance: Any, age: Any) -> Any:
        """Success, the goal as a controller takes it, the disturbance and its forces."""
        task = self._task
        pushed = gripper.disturb(task.masses(episode), episode, state, disturbance, age, task.robot)
        return task.success(episode, state), task.write_goal(task.known_goal(episode)), *pushed

    @runtime.standard_numerics()
    def play(self, number: int, episode: Episode) -> tuple[Outcome, float, int]:
        """The outcome, the top speed, and the steps with a fault."""
        task, hardware, rng = self._task, episode.hardware, np.random.default_rng(episode.seed)
        scene, controller = Scene(task.robot, task.models, episode), copy.copy(self._controller)
        controller.reset(number)
        judge = functools.partial(self._judge, jax.device_put(episode))
        disturbance, faults = np.zeros(3, np.float32), 0
        for age in range(self._env.horizon + 1):
            state = scene.state()
            success, goal, disturbance, forces = jax.device_get(judge(state, disturbance, age))
            if (success and age) or scene.is_broken or age == self._env.horizon:
                break
            views = [scene.image(camera) for camera in self._env.cameras[: controller.num_cameras]]
            depth = [spoiled(image, rng.random(image.shape), hardware) for image, _ in views]
            lenses = [intrinsics for _, intrinsics in views]
            seen = state.body_positions[0] + episode.noise.position - task.robot.base_position
            cameras: tuple[Any, Any] = (depth[0], lenses[0]) if len(views) == 1 else (depth, lenses)
            joints, velocities = scene.read()
            targets = controller.step(joints + scene.encoders, velocities, *cameras, seen, goal)
            faults += bool(controller.fault)
            scene.step(targets, forces, 1 / controller.control_hz)
        solved, model = bool(success) and not scene.is_broken, int(episode.bodies.model[0])
        return Outcome(number, model, solved, age, 0.0, scene.is_broken), scene.top_speed, faults
