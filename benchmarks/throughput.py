"""Steps per second on the cube, for both phases: the peer, ours matched to it, and our defaults.

The three take turns for several rounds, so that a machine whose speed drifts treats them alike.
"""

import dataclasses
import linecache
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
import processes

from rma2_jax.rollout.actor import Actor
from rma2_jax.rollout.collector import Collector
from rma2_jax.rollout.timer import Timer
from rma2_jax.runs import checkpoints
from rma2_jax.sim import world
from rma2_jax.training.config import Config
from rma2_jax.training.experiment import Experiment

_ROUNDS = 3
_PEER_WORKERS = (2, 8, 16, 32, 50)
_PEER_UPDATES = 3
_ALONE_SECONDS = 3
_OURS = {
    "matched": [
        # The peer's solver, task, networks, minibatches and epochs.
        *("--solver=reference", "--reward=paper", "--ranges=nominal", "--episode_successes=1001"),
        *("--held_starts=0", "--scattered_starts=0", "--hidden=512,256,128", "--activation=tanh"),
        *("--num_envs=200", "--rollout_steps=25", "--minibatch_size=5000", "--epochs=10"),
        *("--learning_rate=3e-4", "--final_learning_rate=3e-4", "--initial_std=1"),
        *("--adapter_history=50", "--adapter_hidden=256,128", "--adapter_reuse=1"),
        *("--steps=40000", "--adapter_steps=25000", "--eval_episodes=1"),
    ],
    "defaults": [],
}


class _RandomAgent:
    """Uniform actions, with no network."""

    def history_shape(self, _: Any) -> tuple[int]:
        return (0,)

    def blank_memory(self, *_: int, critic: bool) -> dict[str, Any]:
        return {}

    def act(self, _: Any, seen: Any, history: Any, last: Any, __: str) -> tuple[Any, ...]:
        def sample(key: Any, _: float) -> Any:
            return jax.random.uniform(key, last.shape, minval=-1)

        return seen, history, SimpleNamespace(sample=sample, log_prob=abs), {}


def _simulator_rates(workdir: Path) -> dict[str, int]:
    """Each phase's physics, camera, controller, observations and rewards, under random actions."""
    config = Config.of(checkpoints.require(workdir).settings)
    rng, rates = np.random.default_rng(0), {}
    for phase in Experiment(config, config.env.read_objects().models).phases(0):
        depth = phase.agent.method.sees_depth(phase.rollout.latent)
        rollout = dataclasses.replace(
            phase.rollout, keep=lambda _, step, *__: step.observation, looks_ahead=False
        )
        with phase.env.open(
            2, config.phases.num_envs // 2, 0, depth, config.phases.solver
        ) as simulator:
            collector = Collector(
                simulator, Actor(phase.env, _RandomAgent(), rollout), phase.source
            )
            collector.collect(None, 5, rng, phase.steps, Timer())
            steps, start = 0, time.perf_counter()
            while (seconds := time.perf_counter() - start) < _ALONE_SECONDS:
                steps += collector.collect(None, 10, rng, phase.steps, Timer()).steps
        rates[phase.name] = round(steps / seconds)
    return rates


def _ours(workdir: Path, flags: list[str]) -> dict[str, Any]:
    measured = processes.train(workdir, flags)
    for name, rate in _simulator_rates(workdir).items():
        measured["phases"][name]["simulator"] = rate
    return measured


def _physx_share(workdir: Path, flags: list[str]) -> float:
    """Of the workers' CPU time after start-up, in a run with no phase 2, PhysX's step's share."""
    profile = workdir.with_suffix(".txt")
    spy = [Path(sys.executable).with_name("py-spy"), "record", "--subprocesses", "--nonblocking"]
    train = processes.binary("train", workdir, [*flags, "--method=oracle", "--eval_episodes=1"])
    subprocess.run([*spy, "--format=raw", f"--output={profile}", "--", *train])
    inside = total = 0
    for stack, count in re.findall(r"^(.*) (\d+)$", profile.read_text(), re.MULTILINE):
        if "sim/worker.py" in stack and not re.search("World.__init__|importlib", stack):
            leaf = re.search(r"sim/world\.py:(\d+)\)$", stack)
            line = linecache.getline(world.__file__, int(leaf[1])) if leaf else ""
            inside, total = inside + int(count) * ("_system.step()" in line), total + int(count)
    return round(inside / total, 3)


def peer_workers() -> dict[int, int]:
    """The peer's end-to-end rate in phase 1, for each worker count."""
    return {
        count: round(processes.peer("rates.py", count, 2, "teacher")[0]["teacher"]["end_to_end"])
        for count in _PEER_WORKERS
    }


def measure(folder: Path, workers: int) -> dict[str, Any]:
    """Each round's figures. At defaults a round is a whole run, whose seed is its number."""
    rounds = []
    for seed in range(_ROUNDS):
        (phases,) = processes.peer("rates.py", workers, _PEER_UPDATES, "teacher", "adapter")
        rounded = {name: {k: round(v) for k, v in row.items()} for name, row in phases.items()}
        ours = {n: _ours(folder / f"{n}{seed}", [*f, f"--seed={seed}"]) for n, f in _OURS.items()}
        rounds.append({"peer": {"phases": rounded}} | ours)
    shares = {
        "matched": _physx_share(folder / "matched_profiled", _OURS["matched"]),
        "defaults": _physx_share(folder / "defaults_profiled", ["--steps=200000"]),
    }
    return {"rounds": rounds, "physx_share": shares}
