"""The paper's stack, run under the ManiSkill2 interpreter: `peer_ppo.py WORKERS SECONDS`.

Stable-Baselines3 PPO with `SubprocVecEnv` on stock `PickCube-v0` at 120 Hz, with the paper's
network, minibatch and epochs. It prints its steps per second, overall and by stage, as JSON.
"""

import json
import os
import runpy
import sys
import time
from pathlib import Path

import torch
from gymnasium.wrappers import TimeLimit
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv

STOCK = runpy.run_path(str(Path(__file__).parents[1] / "rma2_jax/sim/maniskill/stock.py"))
ROLLOUT = 5000


def make_env() -> TimeLimit:
    """One training environment."""
    env = STOCK["make_env"]("PickCube-v0", control_mode="pd_ee_delta_pose", sim_freq=120)
    return TimeLimit(env, 50)


class TimedPpo(PPO):
    """Adds up the time spent in updates. Only they use all cores: idle threads would spin."""

    learning = 0.0

    def train(self) -> None:
        start = time.perf_counter()
        torch.set_num_threads(len(os.sched_getaffinity(0)))
        super().train()
        torch.set_num_threads(1)
        self.learning += time.perf_counter() - start


def main(workers: int, seconds: float) -> None:
    """Trains for about `seconds`, after one rollout that is not timed."""
    torch.set_num_threads(1)
    model = TimedPpo(
        "MlpPolicy",
        SubprocVecEnv([make_env] * workers, start_method="fork"),
        n_steps=ROLLOUT // workers,
        batch_size=ROLLOUT,
        n_epochs=10,
        gamma=0.85,
        policy_kwargs={"net_arch": [512, 256, 128]},
    )
    model.learn(1)
    model.learning, first, start = 0.0, model.num_timesteps, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        model.learn(1, reset_num_timesteps=False)
    model.env.close()
    times = {
        "end_to_end": elapsed,
        "collecting": elapsed - model.learning,
        "learning": model.learning,
    }
    print(json.dumps({name: (model.num_timesteps - first) / t for name, t in times.items()}))


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
