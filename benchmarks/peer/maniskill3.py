"""PPO on ManiSkill 3's `PickCube-v1`, on the CPU: `maniskill3.py SECONDS`.

Its authors' script needs CUDA's physics, so this is Stable-Baselines3 with their settings. Their
4,096 environments become a few processes, and an update keeps its size.
"""

import os
import sys
from collections.abc import Iterator
from unittest import mock

import referee

# isort: split
import gymnasium
import mani_skill.envs  # noqa: F401
import torch
from mani_skill.utils.building.actor_builder import ActorBuilder
from mani_skill.utils.wrappers.gymnasium import CPUGymWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv

WORKERS, UPDATE, MINIBATCHES = 2 * len(os.sched_getaffinity(0)), 16_384, 32


def cube() -> gymnasium.Env:
    """An episode ends at success or after 50 steps."""
    options = {"sim_backend": "physx_cpu", "render_backend": "none"}
    options |= {"obs_mode": "state", "control_mode": "pd_joint_delta_pos"}
    # Nothing is drawn, but the task still makes materials, and those need a GPU.
    with (
        mock.patch("sapien.render.RenderMaterial"),
        mock.patch.object(ActorBuilder, "add_box_visual"),
        mock.patch.object(ActorBuilder, "add_sphere_visual"),
    ):
        return CPUGymWrapper(gymnasium.make("PickCube-v1", **options))


def worker() -> gymnasium.Env:
    """Their PPO bootstraps every ending, and Stable-Baselines3 only a truncation."""
    torch.set_num_threads(1)
    return _Bootstrapped(cube())


class _Bootstrapped(gymnasium.Wrapper):
    def step(self, action: object) -> tuple:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        return observation, reward, False, terminated or truncated, {}


def results(model: PPO, env: gymnasium.Env) -> Iterator[bool]:
    """Test episodes, on mean actions."""
    for number in range(referee.EPISODES):
        observation, solved, late = (
            env.reset(seed=referee.FIRST_TEST_SEED + number)[0],
            False,
            False,
        )
        while not (solved or late):
            action = model.predict(observation, deterministic=True)[0]
            observation, _, solved, late, _ = env.step(action)
        yield bool(solved)


def main() -> None:
    """Trains, and is judged after every second update."""
    judge, test_env = referee.Referee(float(sys.argv[1])), cube()
    network = {"net_arch": [256] * 3, "activation_fn": torch.nn.Tanh, "log_std_init": -0.5}
    model = PPO(
        "MlpPolicy",
        SubprocVecEnv([worker] * WORKERS),
        n_steps=UPDATE // WORKERS,
        batch_size=UPDATE // MINIBATCHES,
        n_epochs=8,
        gamma=0.8,
        gae_lambda=0.9,
        learning_rate=3e-4,
        target_kl=0.1,
        policy_kwargs=network,
        seed=0,
        device="cpu",
    )
    is_over = False
    while not is_over:
        model.learn(2 * UPDATE, reset_num_timesteps=False)
        is_over = judge.is_over(model.num_timesteps, results(model, test_env))
    model.env.close()


if __name__ == "__main__":
    main()
