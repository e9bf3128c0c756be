"""Recurrent networks, and PPO along sequences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen

from rma2_jax.learning import networks, ppo
from rma2_jax.learning.networks import Memory

WIDTH = 8


def test_the_cell_is_flaxs_gru():
    rng, key = np.random.default_rng(0), jax.random.key(0)
    x, state = rng.normal(size=(2, 5, WIDTH)).astype("f4")
    params = networks.Gru().init(key, x, Memory(state))
    _, sown = networks.Gru().apply(params, x, Memory(state), mutable="intermediates")
    own, zeros = params["params"], np.zeros(WIDTH, "f4")
    parts = (np.split(kernel, 3, 1) for kernel in (own["input"]["kernel"], own["recurrent"]))
    theirs = {}
    for gate, driven, recurrent in zip("nrz", *parts, strict=True):
        theirs[f"i{gate}"] = {"kernel": driven, "bias": zeros}
        theirs[f"h{gate}"] = {"kernel": recurrent, "bias": zeros}
    expected, _ = linen.GRUCell(WIDTH).apply({"params": theirs}, state, x)
    np.testing.assert_allclose(jax.tree.leaves(sown)[0], expected, atol=1e-5)


def test_a_sequence_gives_what_its_steps_give_and_new_memory_changes_nothing():
    rng, key, network = np.random.default_rng(0), jax.random.key(0), networks.Mlp((6, 6), 2)
    x, first = rng.normal(size=(4, 7, 3)), rng.random((4, 7)) < 0.25
    stored = rng.normal(size=(4, 7, WIDTH))
    new = network.init(key, x[:, 0], None, Memory(stored[:, 0]))
    recalled = network.apply(new, x, None, Memory(stored, first))
    np.testing.assert_allclose(recalled, network.apply(new, x), atol=1e-6)

    params = jax.tree.map(lambda p: p + 0.3 * rng.normal(size=p.shape), new)
    whole, state = network.apply(params, x, None, Memory(stored, first)), stored[:, 0]
    assert abs(whole - network.apply(params, x)).max() > 0.1
    for t in range(7):
        memory = Memory(state * ~first[:, t, None])
        output, sown = network.apply(params, x[:, t], None, memory, mutable="intermediates")
        np.testing.assert_allclose(output, whole[:, t], atol=1e-5)
        (state,) = jax.tree.leaves(sown)


@pytest.mark.parametrize("recurrent", [True, False])
def test_only_a_recurrent_policy_learns_to_repeat_a_cue_that_is_gone(recurrent):
    """Each episode of four steps begins with a sign, and only its last action is paid."""
    actor, critic = networks.Actor((16,), 1, 0.6, 0.1, "tanh"), networks.Mlp((16,), 1)

    def memory(x):
        return Memory(jnp.zeros((*x.shape[:-1], WIDTH)), x[..., 0] != 0) if recurrent else None

    def policy(params, x):
        return actor.apply(params, x, memory=memory(x))

    config = ppo.PpoConfig(128, learning_rate=1e-2, discount=0.5)
    value = lambda params, x: critic.apply(params, x, memory=memory(x))[..., 0]  # noqa: E731
    learner = ppo.Ppo(policy, value, config, recurrent=recurrent)

    @jax.jit
    def improve(state, key):
        signs = jax.random.rademacher(key, (64, 3), float).repeat(4, 1)[:, :9]
        x = (signs * (np.arange(9) % 4 == 0))[..., None]
        chosen = policy(state.params["policy"], x[:, :-1])
        actions = chosen.sample(jax.random.fold_in(key, 1))
        rewards = (np.arange(8) % 4 == 3) * signs[:, :-1] * jnp.sign(actions[..., 0])
        columns = x, actions, chosen.log_prob(actions), rewards, jnp.ones((64, 8), bool)
        batch = ppo.Batch(*(column.swapaxes(0, 1) for column in columns))
        return *learner.update(state, batch, key, 0.0), rewards[:, 3::4].mean()

    key, x = jax.random.key(0), jnp.ones((1, 1))
    state = ppo.State.create(*(n.init(key, x, memory=memory(x)) for n in (actor, critic)))
    for i in range(40):
        state, metrics, reward = improve(state, jax.random.key(i))
        assert metrics["first_kl"] < 1e-6
    assert reward > 0.9 if recurrent else reward < 0.3
