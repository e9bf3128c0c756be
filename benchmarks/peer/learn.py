"""Trains the tuned peer until it solves 90% of 1,000 episodes: `learn.py WORKERS SEED SECONDS`."""

import multiprocessing
import sys
from collections.abc import Iterator

import referee

# isort: split
import torch
from common import CORES, Ppo, stock_cube, training_envs
from stable_baselines3.common.vec_env import VecNormalize

ROLLOUT, JUDGED_EVERY, EPISODE_STEPS = 3200, 16_000, 200


def tuned(workers: int, seed: int) -> Ppo:
    """The best of the settings that experiments/results/speed/peer_trials.json lists."""
    network = {"net_arch": [256, 128, 128], "activation_fn": torch.nn.ReLU, "log_std_init": -1}
    return Ppo(
        "MlpPolicy",
        VecNormalize(training_envs(workers), gamma=0.8),
        n_steps=ROLLOUT // workers,
        batch_size=400,
        n_epochs=8,
        gamma=0.8,
        gae_lambda=0.9,
        learning_rate=5e-4,
        target_kl=0.1,
        policy_kwargs=network,
        seed=seed,
    )


def solves(seed: int) -> bool:
    """One test episode, on mean actions. It runs in a fork, which has `MODEL` and `ENV`."""
    observation = ENV.reset(seed=seed)[0]
    for _ in range(EPISODE_STEPS):
        action = MODEL.predict(MODEL.env.normalize_obs(observation), deterministic=True)[0]
        observation, *_, info = ENV.step(action)
        if info["success"]:
            return True
    return False


def results() -> Iterator[bool]:
    """Test episodes, on every core."""
    first = referee.FIRST_TEST_SEED
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        yield from pool.imap(solves, range(first, first + referee.EPISODES))


if __name__ == "__main__":
    MODEL, ENV = tuned(int(sys.argv[1]), int(sys.argv[2])), stock_cube()
    judge, is_over = referee.Referee(float(sys.argv[3])), False
    while not is_over:
        MODEL.learn(JUDGED_EVERY, reset_num_timesteps=False)
        is_over = judge.is_over(MODEL.num_timesteps, results())
    MODEL.env.close()
