"""What each method acts on."""

import jax
import numpy as np
import pytest
from conftest import experiment_for

from rma2_jax.agents.methods import METHODS
from rma2_jax.tasks.base import DEPLOYABLE_GROUPS


def acting(models, method):
    experiment = experiment_for(models, method=method)
    weights, rng = experiment.init(0).weights(), np.random.default_rng(0)

    def observation():
        groups = {k: rng.normal(size=(3, *v.shape[1:])) for k, v in experiment.env.example.items()}
        return groups | {"identity": rng.integers(2, size=(3, 2))}

    def act(groups, latent):
        history = np.zeros((3, *experiment.agent.history_shape(groups)))
        return experiment.agent.act(weights, groups, history, np.zeros((3, 7)), latent)[2].mean

    return observation, jax.jit(act, static_argnums=1)


@pytest.mark.parametrize(
    ("method", "difference"),
    [
        ("rma2", {"depth"}),
        ("no_oe", {"depth"}),
        ("no_va", set()),
        ("dr", set()),
        ("adr", set()),
        ("dr_vision", {"depth", "object"}),
        ("rma2_vision", {"depth", "object"}),
        ("oracle", {"privileged", "identity"}),
    ],
)
def test_each_method_acts_on_its_own_groups_alone(shapes, method, difference):
    observation, act = acting(shapes[5:7], method)
    first, second, latent = observation(), observation(), METHODS[method].default_latent
    used = {g for g in first if (act(first, latent) != act(first | {g: second[g]}, latent)).any()}
    assert used == {"agent", "object", "goal"} ^ difference
    assert used <= set(DEPLOYABLE_GROUPS) or method == "oracle"


@pytest.mark.parametrize("method", METHODS)
def test_a_method_renders_depth_only_where_it_sees_it(method):
    row = METHODS[method]
    assert row.sees_depth("true") == (method == "dr_vision")
    assert row.sees_depth(row.default_latent) == (method not in ("no_va", "oracle", "dr", "adr"))


def test_only_no_oe_trains_a_teacher_that_ignores_identity(shapes):
    for method, sees in (("rma2", True), ("no_oe", False)):
        observation, act = acting(shapes[5:7], method)
        seen = observation()
        assert (
            act(seen, "true") != act(seen | {"identity": 1 - seen["identity"]}, "true")
        ).any() == sees


def test_a_real_robots_groups_start_unheard_and_the_adapter_hears_only_its_past_estimates(cube):
    experiment = experiment_for(cube, ranges="real", method="rma2_vision")
    agent, weights, rng = experiment.agent, experiment.init(0).weights(), np.random.default_rng(0)
    seen = {k: rng.normal(size=v.shape) for k, v in experiment.env.example.items()}
    seen |= {"identity": np.zeros((1, 2), int)}
    history, action = np.zeros((1, *agent.history_shape(seen))), np.zeros((1, 7))
    act = jax.jit(agent.act, static_argnums=4)
    other = seen | {"command": -seen["command"], "hardware": -seen["hardware"]}
    means = [act(weights, groups, history, action, "true")[2].mean for groups in (seen, other)]
    np.testing.assert_array_equal(*means)
    inputs, history, *_ = act(weights, seen, history, action, "estimated")
    z = inputs["z"]
    assert z.shape == (1, 16 + 13) and (history[:, -1, -29:] == z).all()
    estimate = jax.jit(agent.estimate)
    np.testing.assert_allclose(estimate(weights.adapter, history, seen["depth"]), z, atol=1e-6)
    assert (estimate(weights.adapter, history.at[:, -2, -29:].set(1), seen["depth"]) != z).all()


def test_zeroed_and_shuffled_latents(shapes):
    observation, act = acting(shapes[5:7], "rma2")
    first = observation()
    second = first | {"depth": first["depth"] * np.array([2, 1, 1])[:, None, None, None]}
    changed = {
        z: (act(first, z) != act(second, z)).any(1).tolist()
        for z in ("estimated", "zero", "shuffled")
    }
    assert changed == {"estimated": [1, 0, 0], "zero": [0, 0, 0], "shuffled": [0, 1, 0]}
