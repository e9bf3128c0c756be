"""Brax's PPO on Playground's `PandaPickCube`, as its authors set it: `playground.py SECONDS`.

The task has no test of success. Here the box must come within 2.5 cm of its target at any step.
"""

import functools
import sys
from collections.abc import Iterator
from typing import Any

import referee

# isort: split
import jax
import jax.numpy as jnp
from brax.training.agents.ppo import networks, train
from mujoco_playground import registry, wrapper
from mujoco_playground.config import manipulation_params

TASK, RADIUS, JUDGED_AT_ONCE = "PandaPickCube", 0.025, 50


def main() -> None:
    """Trains, and is judged each time that Brax resets its environments."""
    judge, env = referee.Referee(float(sys.argv[1])), registry.load(TASK, None, {"impl": "jax"})
    settings = manipulation_params.brax_ppo_config(TASK).to_dict()
    network = functools.partial(networks.make_ppo_networks, **settings.pop("network_factory"))
    # The same training, but with a report at each of its resets.
    settings["num_evals"] = (settings["num_evals"] - 1) * settings["num_resets_per_eval"] + 1
    settings["num_resets_per_eval"], box = 1, env.mj_model.body("box").id

    @functools.partial(jax.jit, static_argnums=0)
    @functools.partial(jax.vmap, in_axes=(None, None, 0))
    def solves(make_policy: Any, params: Any, seed: Any) -> Any:
        policy, key = make_policy(params, deterministic=True), jax.random.PRNGKey(seed)

        def step(state: Any, _: None) -> Any:
            state = env.step(state, policy(state.obs, key)[0])
            return state, jnp.linalg.norm(state.data.xpos[box] - state.info["target_pos"])

        return (
            jax.lax.scan(step, env.reset(key), length=settings["episode_length"])[1].min() < RADIUS
        )

    def results(make_policy: Any, params: Any) -> Iterator[bool]:
        for seeds in jnp.arange(referee.EPISODES).reshape(-1, JUDGED_AT_ONCE):
            yield from solves(make_policy, params, referee.FIRST_TEST_SEED + seeds).tolist()

    def report(steps: int, make_policy: Any, params: Any) -> None:
        if steps and judge.is_over(steps, results(make_policy, params)):
            sys.exit()

    train.train(
        env,
        wrap_env_fn=wrapper.wrap_for_brax_training,
        network_factory=network,
        policy_params_fn=report,
        run_evals=False,
        **settings,
    )


if __name__ == "__main__":
    main()
