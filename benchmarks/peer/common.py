"""Stock `PickCube-v0` at 120 Hz, and Stable-Baselines3's PPO on it."""

import contextlib
import os
import runpy
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv

CORES = len(os.sched_getaffinity(0))
_STOCK = runpy.run_path(str(Path(__file__).parents[2] / "rma2_jax/sim/maniskill/stock.py"))

torch.set_num_threads(1)  # While the workers step, idle threads would spin on their cores.


def stock_cube() -> gymnasium.Env:
    """The task, with no time limit."""
    return _STOCK["make_env"]("PickCube-v0", control_mode="pd_ee_delta_pose", sim_freq=120)


class _Continuing(gymnasium.Wrapper):
    """Runs on after a success, as the paper does. Else hovering near the goal would pay more."""

    def step(self, action: Any) -> Any:
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, False, truncated, info


def training_envs(workers: int) -> SubprocVecEnv:
    """One environment in each worker, with episodes of 50 steps."""
    stock_cube()  # Imports ManiSkill2 once, for all the forks.
    makers = [lambda: gymnasium.wrappers.TimeLimit(_Continuing(stock_cube()), 50)] * workers
    return SubprocVecEnv(makers, start_method="fork")


class Learner:
    """Runs updates on all cores, and adds up their time."""

    seconds = 0.0

    @contextlib.contextmanager
    def updating(self) -> Iterator[None]:
        """The block is one update."""
        start = time.perf_counter()
        torch.set_num_threads(CORES)
        yield
        torch.set_num_threads(1)
        self.seconds += time.perf_counter() - start


class Ppo(PPO, Learner):
    """Stock PPO."""

    def train(self) -> None:
        with self.updating():
            super().train()
