"""The peer's steps per second, as JSON: `rates.py WORKERS UPDATES [PHASE...]`.

Phase 1 has the paper's network, minibatch and epochs. Phase 2 is kinder than the paper's:
ManiSkill2 cannot render without Vulkan, so its images are blank and free, and its adapter has our
layers, which are far cheaper. Like the paper's, it looks back 50 steps and uses each sample once.
"""

import json
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from common import Learner, Ppo, training_envs
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

ROLLOUT, HISTORY, LATENT, ADAPTER_MINIBATCH = 5000, 50, 16, 256


class Adapter(nn.Module):
    """The layers of `rma2_jax.learning.networks.Adapter`."""

    def __init__(self, row: int) -> None:
        super().__init__()
        relu, flat = nn.ReLU(), nn.Flatten()
        convolutions = nn.Conv2d(2, 24, 4, 4), relu, nn.Conv2d(24, 48, 2, 2), relu
        self.past = nn.Sequential(flat, nn.Linear(HISTORY * row, 256), relu)
        self.sight = nn.Sequential(*convolutions, flat, nn.Linear(768, 128), relu)
        hidden = nn.Linear(384, 256), relu, nn.Linear(256, 128), relu
        self.head = nn.Sequential(*hidden, nn.Linear(128, LATENT))

    def forward(self, history: torch.Tensor) -> torch.Tensor:
        image = torch.zeros(len(history), 2, 32, 32)
        return self.head(torch.cat([self.past(history), self.sight(image)], -1))


def rates(update: Callable[[], int], learner: Learner, updates: int) -> dict[str, float]:
    """Times `update`, which collects, learns and returns its steps, after a first call."""
    update()
    learner.seconds, start = 0.0, time.perf_counter()
    steps = sum(update() for _ in range(updates))
    return {"learner": steps / learner.seconds, "end_to_end": steps / (time.perf_counter() - start)}


def simulator_rate(envs: VecEnv) -> float:
    """Under random actions, with no network."""
    actions = np.random.default_rng(0).uniform(-1, 1, (ROLLOUT // envs.num_envs, envs.num_envs, 7))
    envs.reset()
    start = time.perf_counter()
    for action in actions:
        envs.step(action)
    return actions[..., 0].size / (time.perf_counter() - start)


def teacher_rates(model: Ppo, updates: int) -> dict[str, float]:
    """Phase 1."""

    def update() -> int:
        model.learn(1, reset_num_timesteps=False)
        return model.n_steps * model.n_envs

    return rates(update, model, updates)


def adapter_rates(model: Ppo, updates: int) -> dict[str, float]:
    """Phase 2. Its target is arbitrary, which costs the same as a true one."""
    envs, learner = model.env, Learner()
    observation = envs.reset()
    history = torch.zeros(envs.num_envs, HISTORY, observation.shape[1] + 7)
    adapter = Adapter(history.shape[-1])
    optimizer = torch.optim.Adam(adapter.parameters(), 1e-4)

    def update() -> int:
        nonlocal observation, history
        samples = []
        for _ in range(4 * ADAPTER_MINIBATCH // envs.num_envs):
            with torch.no_grad():
                adapter(history)
            action = model.predict(observation)[0]
            observation = envs.step(action)[0]
            row = torch.tensor(np.hstack([observation, action]), dtype=torch.float32)
            history = torch.cat([history[:, 1:], row[:, None]], 1)
            samples.append(history)
        with learner.updating():
            for batch in torch.cat(samples).split(ADAPTER_MINIBATCH):
                optimizer.zero_grad()
                nn.functional.mse_loss(adapter(batch), batch[:, -1, :LATENT]).backward()
                optimizer.step()
        return len(samples) * envs.num_envs

    return rates(update, learner, 2 * updates)


def main(workers: str, updates: str, *phases: str) -> None:
    """Prints each phase's rates."""
    envs = training_envs(int(workers))
    alone = {"simulator": simulator_rate(envs)} if "adapter" in phases else {}
    model = Ppo(
        "MlpPolicy",
        envs,
        n_steps=ROLLOUT // envs.num_envs,
        batch_size=ROLLOUT,
        n_epochs=10,
        gamma=0.85,
        policy_kwargs={"net_arch": [512, 256, 128]},
    )
    jobs = {"teacher": teacher_rates, "adapter": adapter_rates}
    print(json.dumps({phase: alone | jobs[phase](model, int(updates)) for phase in phases}))
    envs.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
