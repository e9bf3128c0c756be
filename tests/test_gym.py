"""The Gymnasium interface."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rma2_jax.gym
from rma2_jax.tasks import TASKS


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("task", list(TASKS))
def test_every_task_passes_the_checker(task):
    with gymnasium.make(f"rma2/{task.title()}-v0", render_mode="rgb_array") as env:
        check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
        picture = env.unwrapped.render()
        assert picture.shape == (360, 480, 3) and picture.std() > 10
        assert "privileged" not in env.observation_space.spaces


def test_the_vector_env_resets_on_the_step_after_an_end():
    envs = gymnasium.make_vec("rma2/Pick-v0", 3, max_episode_steps=2, depth=False, privileged=True)
    assert isinstance(envs, rma2_jax.gym.VectorEnv)
    first, _ = envs.reset(seed=1)
    steps = [envs.step(np.zeros((3, 7))) for _ in range(5)]
    assert [bool(step[3].all()) for step in steps] == [False, True, False, False, True]
    assert [bool(step[1].any()) for step in steps] == [True, True, False, True, True]
    assert steps[2][0] in envs.observation_space and set(first) == {
        "agent",
        "object",
        "goal",
        "privileged",
    }
    np.testing.assert_allclose(steps[1][0]["goal"], first["goal"], atol=1e-2)
    assert abs(steps[2][0]["goal"] - first["goal"]).max() > 0.05
    with pytest.raises(rma2_jax.InputError, match="finite"):
        envs.step(np.full((3, 7), np.nan))
    envs.close()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"range": "test"}, "did you mean ranges"),
        ({"latent": "zero"}, "not a setting of an env"),
        ({"num_workers": -1}, "num_workers=-1"),
        ({"num_workers": 1.5}, "num_workers=1.5"),
        ({"max_episode_steps": 0}, "max_episode_steps=0"),
        ({"num_envs": 0}, "num_envs=0"),
        ({"render_mode": "human"}, "choose from rgb_array"),
    ],
)
def test_a_wrong_setting_is_named(settings, message):
    with pytest.raises(rma2_jax.InputError, match=message):
        gymnasium.make_vec("rma2/Pick-v0", **settings)


def test_a_reset_mask_resets_those_alone():
    def run(**options):
        envs.reset(seed=1)
        seen = [envs.step(np.full((3, 7), 0.2))[0] for _ in range(2)][-1]
        if options:
            seen, info = envs.reset(options=options)
            assert info["_is_success"].tolist() == options["reset_mask"].tolist()
        return seen["agent"], *(envs.step(np.zeros((3, 7))) for _ in range(3))

    envs = gymnasium.make_vec("rma2/Pick-v0", 3, max_episode_steps=3, depth=False)
    calm, masked = run(), run(reset_mask=np.array([False, True, False]))
    assert (calm[0] == masked[0]).all(1).tolist() == [True, False, True]
    np.testing.assert_allclose(masked[1][0]["agent"][::2], calm[1][0]["agent"][::2], atol=1e-3)
    assert [step[3].tolist() for step in masked[1::2]] == [
        [True, False, True],
        [False, True, False],
    ]
    for bad in (np.array([0, 1, 2]), np.zeros(3, bool), np.ones(2, bool)):
        with pytest.raises(rma2_jax.InputError, match="reset_mask"):
            envs.reset(options={"reset_mask": bad})
    envs.close()


@pytest.mark.parametrize(("limit", "length"), [(None, 200), (5, 5), (230, 230), (-1, None)])
def test_max_episode_steps_is_the_limit(limit, length):
    with gymnasium.make("rma2/Pick-v0", max_episode_steps=limit, depth=False, solver="fast") as env:
        env.reset(seed=0)
        assert next((n for n in range(1, 240) if env.step(np.zeros(7))[3]), None) == length


def test_stable_baselines3_learns_to_reach():
    sb3 = pytest.importorskip("stable_baselines3", reason=".ci/run installs it")
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    options = {"depth": False, "solver": "fast", "max_episode_steps": 20}
    envs = VecNormalize(make_vec_env("rma2/Pick-v0", seed=0, env_kwargs=options))
    model = sb3.PPO(
        "MultiInputPolicy", envs, 1e-3, 512, 128, gamma=0.8, seed=0, stats_window_size=400
    )
    returns = [episode["r"] for episode in model.learn(8000).ep_info_buffer]
    envs.close()
    assert np.mean(returns[-50:]) > np.mean(returns[:50]) + 0.3
