"""Trains the tuned peer until it solves 90% of 1,000 episodes: `learn.py WORKERS SEED SECONDS`.

It prints a line of JSON each time that it is judged. Its clock stops meanwhile, and it may stop at
the first policy that passes, both of which favour it.
"""

import json
import multiprocessing
import sys
import time

STARTED = time.perf_counter()

import torch  # noqa: E402
from common import CORES, Ppo, stock_cube, training_envs  # noqa: E402
from stable_baselines3.common.vec_env import VecNormalize  # noqa: E402

ROLLOUT, JUDGED_EVERY = 3200, 16_000
EPISODES, EPISODE_STEPS, ALLOWED_FAILURES = 1000, 200, 0.1
FIRST_TEST_SEED = 10**6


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


def judge() -> tuple[int, int]:
    """Failures and episodes. It gives up once there are three deviations too many failures."""
    failures = episodes = 0
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        for solved in pool.imap(solves, range(FIRST_TEST_SEED, FIRST_TEST_SEED + EPISODES)):
            failures, episodes = failures + (not solved), episodes + 1
            allowed = ALLOWED_FAILURES * episodes
            if failures > min(1 + allowed + 3 * allowed**0.5, ALLOWED_FAILURES * EPISODES):
                break
    return failures, episodes


if __name__ == "__main__":
    MODEL, ENV = tuned(int(sys.argv[1]), int(sys.argv[2])), stock_cube()
    seconds, passed, resumed = 0.0, False, STARTED
    while not passed and seconds < float(sys.argv[3]):
        MODEL.learn(JUDGED_EVERY, reset_num_timesteps=False)
        seconds += time.perf_counter() - resumed
        failures, episodes = judge()
        passed = episodes == EPISODES and failures <= ALLOWED_FAILURES * EPISODES
        row = {"seconds": round(seconds, 1), "steps": MODEL.num_timesteps, "episodes": episodes}
        print(json.dumps(row | {"success_rate": 1 - failures / episodes, "passed": passed}))
        resumed = time.perf_counter()
    MODEL.env.close()
