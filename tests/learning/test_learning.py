import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from rma2_jax.learning import losses, networks, ppo
from rma2_jax.learning.distributions import Categorical, Gaussian
from rma2_jax.learning.normalizer import Normalizer
from rma2_jax.learning.regression import Replay


def test_advantages_bootstrap_from_the_observation_before_a_reset():
    # Rows 0 to 2 are one episode, which times out at row 2. Row 3 starts the next.
    values = jnp.array([1.0, 2.0, 4.0, 100.0, 10.0])
    rewards, valid = jnp.array([1.0, 3.0, jnp.nan, 5.0]), jnp.array([True, True, False, True])
    # δ = (1 + 1 - 1, 3 + 2 - 2, none, 5 + 5 - 100), and γλ = 0.4.
    expected = [1 + 0.4 * 3, 3, 0, -90]
    np.testing.assert_allclose(losses.advantages(rewards, values, valid, 0.5, 0.8), expected)


def test_nothing_is_bootstrapped_after_a_final_step():
    values, rewards, valid = jnp.array([1.0, 2.0, 100.0]), jnp.array([0.0, 5.0]), jnp.ones(2, bool)
    found = losses.advantages(rewards, values, valid, 0.5, 0.8, jnp.array([False, True]))
    np.testing.assert_allclose(found, [0.4 * 3, 3])


def test_categorical_by_hand():
    chances = np.array([[0.2, 0.3, 0.5], [0.7, 0.2, 0.1]])
    ours = Categorical(np.log(chances))
    assert ours.log_prob(np.array([0.0, -1.0])) == pytest.approx(np.log(0.3 * 0.7))
    assert ours.entropy() == pytest.approx(stats.entropy(chances, axis=1).sum())
    assert ours.sample(jax.random.key(0), 0.0).tolist() == [1, -1]
    draws = jax.vmap(ours.sample)(jax.random.split(jax.random.key(0), 4000))
    np.testing.assert_allclose((draws[..., None] == np.r_[-1:2]).mean(0), chances, atol=0.025)


def test_clipped_surrogate_by_hand():
    ratio, advantage = jnp.array([1.5, 1.5, 0.5, 0.5]), jnp.array([2.0, -2.0, 2.0, -2.0])
    np.testing.assert_allclose(losses.clipped_surrogate(ratio, advantage, 0.2), [-2.4, 3, -1, 1.6])


def test_gaussian_agrees_with_scipy():
    mean, std, action = np.array([0.5, -3.0]), np.array([0.2, 2.0]), np.array([0.1, 1.0])
    ours, theirs = Gaussian(mean, np.log(std)), stats.norm(mean, std)
    assert ours.log_prob(action) == pytest.approx(theirs.logpdf(action).sum(), rel=1e-5)
    assert ours.entropy() == pytest.approx(theirs.entropy().sum(), rel=1e-5)
    assert ours.penalty() == 4
    draws = jax.vmap(lambda key: ours.sample(key, 0.5))(jax.random.split(jax.random.key(0), 4000))
    np.testing.assert_allclose(draws.std(0), std / 2, rtol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_normalizer_matches_the_valid_samples_however_they_are_split(seed):
    rng = np.random.default_rng(seed)
    samples, valid = rng.normal(5, 3, (300, 2)), rng.random(300) < 0.8
    samples[~valid], valid[:5] = np.nan, False
    normalizer = Normalizer.create((2,))
    for rows in np.split(np.arange(300), [5, rng.integers(6, 299)]):
        normalizer = normalizer.update(samples[rows], valid[rows])
    np.testing.assert_allclose(normalizer.mean, samples[valid].mean(0), rtol=1e-5)
    np.testing.assert_allclose(normalizer.variance, samples[valid].var(0), rtol=1e-4)


def test_replay_keeps_the_latest_samples():
    replay, rng = Replay(5), np.random.default_rng(0)
    replay.add({"x": np.arange(1, 4)})
    assert set(replay.sample(rng, (100,))["x"]) == {1, 2, 3}
    replay.add({"x": np.arange(4, 8)})
    assert set(replay.sample(rng, (100,))["x"]) == {3, 4, 5, 6, 7}


def test_an_unknown_identity_uses_no_dictionary_row():
    encoder, features = networks.Encoder((8,), 4, 2, 3, 5), jnp.ones((2, 6))
    identity = jnp.array([[-1, -1], [0, 2]])
    params = encoder.init(jax.random.key(0), features, identity)
    for row, used in enumerate(([], [2])):
        grads = jax.grad(lambda p, row=row: encoder.apply(p, features, identity)[row].sum())(params)
        assert np.flatnonzero(grads["params"]["instances"]["embedding"].any(1)).tolist() == used


class Bandit:
    """The best action is half the input."""

    def __init__(self):
        self.actor, critic = networks.Actor((16,), 1, 0.5, 0.05, "tanh"), networks.Mlp((16,), 1)
        self.ppo = ppo.Ppo(
            self.actor.apply,
            lambda params, x: critic.apply(params, x)[..., 0],
            ppo.PpoConfig(
                learning_rate=1e-2,
                final_learning_rate=1e-3,
                discount=0.5,
                minibatch_size=128,
                entropy_weight=0.0,
                max_kl=1.0,
            ),
        )
        key, x = jax.random.key(0), jnp.zeros((1, 1))
        self.start = ppo.State.create(self.actor.init(key, x), critic.init(key, x))
        self.update = jax.jit(self.ppo.update)

    def batch(self, state, seed, reward_scale=1.0):
        inputs = np.random.default_rng(seed).uniform(-1, 1, (9, 64, 1)).astype(np.float32)
        policy = self.actor.apply(state.params["policy"], inputs[:-1])
        actions = policy.sample(jax.random.key(seed))
        rewards = reward_scale * (1 - abs(actions - inputs[:-1] / 2))[..., 0]
        return ppo.Batch(inputs, actions, policy.log_prob(actions), rewards, np.ones((8, 64), bool))


@pytest.fixture(scope="module")
def bandit():
    return Bandit()


@pytest.mark.parametrize("reward_scale", [0.01, 1.0, 100.0])
def test_ppo_learns_at_any_reward_scale(bandit, reward_scale):
    state = bandit.start
    for i in range(30):
        batch = bandit.batch(state, i, reward_scale)
        state, metrics = bandit.update(state, batch, jax.random.key(i), i / 30)
        assert metrics["first_kl"] < 1e-6 and metrics["value_loss"] < 2
    inputs = jnp.linspace(-0.9, 0.9, 7)[:, None]
    np.testing.assert_allclose(
        bandit.actor.apply(state.params["policy"], inputs).mean, inputs / 2, atol=0.06
    )


def test_a_stale_batch_is_weighed_by_its_ratio_and_still_has_the_whole_clip(bandit):
    batch, key = bandit.batch(bandit.start, 0), jax.random.key(0)
    still = bandit.ppo.config.replace(learning_rate=1e-8, final_learning_rate=1e-8)
    plain = dataclasses.replace(bandit.ppo, config=still, lagged=False)
    lagged = dataclasses.replace(plain, lagged=True)
    stale = batch._replace(log_probs=batch.log_probs - np.log(1.5))
    updates = [jax.jit(x.update)(bandit.start, stale, key, 0) for x in (plain, lagged)]
    clipped = [metrics["clip_fraction"] for _, metrics in updates]
    assert clipped == [1, 0]
    fresh, weighed = (x._prepare(bandit.start, stale)[0].advantages for x in (plain, lagged))
    np.testing.assert_allclose(weighed, 1.5 * fresh, rtol=1e-4)


def test_ppo_ignores_samples_that_are_not_valid(bandit):
    batch = bandit.batch(bandit.start, 0)
    batch.valid[3] = False
    spoiled = batch._replace(
        rewards=batch.rewards.at[3].set(1e6), actions=batch.actions.at[3].set(9)
    )
    states = [bandit.update(bandit.start, b, jax.random.key(0), 0.0)[0] for b in (batch, spoiled)]
    jax.tree.map(np.testing.assert_array_equal, *states)
