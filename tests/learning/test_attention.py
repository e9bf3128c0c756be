"""The learned focus on one item of a set."""

import jax
import numpy as np
import optax

from rma2_jax.learning import networks

NETWORK = networks.Mlp((32,), 1, item_hidden=(32,))


def apply(params, rows, present):
    return NETWORK.apply(params, rows[:, 0, :0], networks.Items(rows, present, None))[:, 0]


def fresh():
    rows, present = np.zeros((1, 2, 2)), np.ones((1, 2))
    return NETWORK.init(jax.random.key(0), rows[:, 0, :0], networks.Items(rows, present, None))


def test_order_and_padding_do_not_count_and_a_lone_item_is_in_focus():
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda p: p + 0.1 * rng.normal(size=p.shape), fresh())
    rows, order = rng.normal(size=(6, 5, 2)), np.array([2, 4, 0, 1, 3])
    three = apply(params, rows[:, :3], np.ones((6, 3)))
    padded = apply(params, rows[:, order], np.tile(order < 3, (6, 1)))
    np.testing.assert_allclose(padded, three, atol=1e-5)
    one = networks.Items(rows[:, :1], np.ones((6, 1)), np.ones((6, 1)))
    ruled = NETWORK.apply(params, rows[:, 0, :0], one)[:, 0]
    np.testing.assert_allclose(apply(params, one.rows, one.present), ruled, atol=1e-6)
    assert abs(three - ruled).max() > 0.01


def test_it_learns_to_choose_among_three_and_then_chooses_among_ten():
    """The answer is the second entry of the item whose first entry is least."""

    def error(params, key, count):
        rows = jax.random.uniform(key, (256, count, 2), minval=-1)
        wanted = rows[np.arange(256), rows[..., 0].argmin(1), 1]
        return abs(apply(params, rows, np.ones((256, count))) - wanted).mean()

    @jax.jit
    def learn(params, state, key):
        moves, state = adam.update(jax.grad(error)(params, key, 3), state)
        return optax.apply_updates(params, moves), state

    adam, params = optax.adam(1e-2), fresh()
    state = adam.init(params)
    for i in range(200):
        params, state = learn(params, state, jax.random.key(i))
    assert error(params, jax.random.key(999), 10) < 0.15  # Any constant answer has 0.5 or more.
