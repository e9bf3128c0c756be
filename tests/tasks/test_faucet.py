import collections
import json

import jax
import numpy as np
import pytest
from conftest import HOME, advance, drawn, enlarged, first, observe, open_env, start
from scipy.spatial.transform import Rotation

from rma2_jax.agents.methods import METHODS
from rma2_jax.assets.object_sets import FAUCETS
from rma2_jax.goals.fixed import make_sampler
from rma2_jax.scene.episode import RawState
from rma2_jax.tasks import controller
from rma2_jax.tasks.base import DEPLOYABLE_GROUPS, Options
from rma2_jax.tasks.faucet import Faucet
from rma2_jax.training.config import resolve

TCP = np.array(controller.tcp_frame(HOME).position)


@pytest.fixture(scope="module")
def task():
    return Faucet(FAUCETS.read("faucets").models)


@pytest.fixture(scope="module")
def sampler(task):
    return make_sampler(task)


def size(model):
    solids = model.mechanism.solids
    return (
        np.ptp(np.vstack([s.vertices + s.origin for s in solids]), axis=0) * model.mechanism.scale
    )


def state_with(angle, change=0.0, position=TCP, rotation=(1, 0, 0, 0)):
    pose, hinge = np.append(position, rotation)[None], np.array([[angle, change]])
    return RawState(HOME, np.zeros(9), np.zeros((2, 3)), pose, np.zeros((1, 6)), hinge)


def test_the_set_is_varied_and_has_a_held_out_split(task):
    models, held_out = task.models, FAUCETS.read("faucets", held_out=True).models
    assert (
        set(collections.Counter(m.category for m in models).values()) == {8} and len(models) == 64
    )
    assert len({m.digest for m in (*models, *held_out)}) == 80
    assert collections.Counter(len(m.mechanism.handles) for m in models) == {1: 40, 2: 24}
    axes = {tuple(np.abs(j.axis)) for m in models for j in m.mechanism.joints if j.is_handle}
    assert axes == {(0, 0, 1), (0, 1, 0)}
    np.testing.assert_allclose([size(model).max() for model in models], 0.3, rtol=1e-5)


@pytest.mark.parametrize("handles", [1, 2])
def test_they_are_sized_like_real_ones(task, real_data, handles):
    index = json.loads((real_data / "maniskill2_info_faucet_train.json").read_text()).values()
    real = [
        np.subtract(entry["bbox"]["max"], entry["bbox"]["min"]) * entry["scale"]
        for entry in index
        if sum(role == "switch" for *_, role in entry["semantics"]) == handles
    ]
    ours = [size(m) for m in task.models if len(m.mechanism.handles) == handles]
    np.testing.assert_allclose(np.median(ours, 0), np.median(real, 0), atol=0.035)


def test_starts_follow_the_protocol(task, sampler):
    batch = drawn(sampler, 1280)
    pose = batch.bodies.pose[:, 0]
    np.testing.assert_allclose(
        [pose[:, :2].min(0), pose[:, :2].max(0)], [[-0.105, -0.05], [-0.005, 0.05]], atol=1e-3
    )
    assert np.degrees(2 * np.arcsin(abs(pose[:, 6]).max())) == pytest.approx(15, abs=0.1)
    np.testing.assert_allclose(
        batch.joints.mean(0), [0, -0.785, 0, -2.356, 0, 1.57, 0.785, 0, 0], atol=0.003
    )
    twins = np.array([len(m.mechanism.handles) == 2 for m in task.models])[batch.bodies.model[:, 0]]
    assert np.mean(batch.goal.link[twins] == 2) == pytest.approx(0.5, abs=0.07)
    assert batch.goal.target.max() == pytest.approx(0.9 * np.pi / 2)


def test_no_handle_opens_by_itself(task, sampler):
    batch = drawn(sampler, 64)
    with open_env(task.models, 64, "close") as env:
        start(env, batch)
        assert abs(advance(env, 40, batch.joints).hinges[:, 0, 0]).max() < 0.02


def test_a_pushed_handle_turns_about_its_own_axis_at_the_rate_that_damping_allows(task, sampler):
    """A torque of 1 N m, less a tenth of the force, against a damping of 2 N m s."""
    batch = enlarged(drawn(sampler, 64, "nominal"))
    handle, levers = (
        batch.goal,
        np.array(["lever" in m.name or "mixer" in m.name for m in task.models]),
    )
    with open_env(task.models, 64) as env:
        state = before = start(env, batch)
        for _ in range(6):
            turns = Rotation.from_quat(state.body_poses[:, 0, 3:], scalar_first=True)
            forward = np.cross(handle.axis, -handle.pivot)[levers]
            forces = np.zeros((64, 1, 3))
            forces[levers, 0] = turns[levers].apply(forward / (forward**2).sum(1, keepdims=True))
            state = advance(env, 1, batch.joints, forces)
    angle, change = state.hinges[levers, 0].T
    expected = 0.05 * (1 - 0.1 / np.linalg.norm(forward, axis=1)) / 2
    assert np.median(change / expected) == pytest.approx(1, abs=0.1)
    assert np.median(angle / change) == pytest.approx(6, abs=0.1)
    old, new = (
        Rotation.from_quat(s.body_poses[:, 0, 3:], scalar_first=True) for s in (before, state)
    )
    np.testing.assert_allclose(
        (old.inv() * new).as_rotvec(), state.hinges[:, 0, :1] * handle.axis, atol=1e-3
    )
    pivots = [
        s.body_poses[:, 0, :3] + r.apply(np.array(handle.pivot))
        for s, r in ((before, old), (state, new))
    ]
    np.testing.assert_allclose(*pivots, atol=1e-4)
    np.testing.assert_allclose(
        before.body_poses[:, 0, :3] - batch.bodies.pose[:, 0, :3],
        old.apply(np.array(handle.centre)),
        atol=1e-5,
    )


def test_success_and_rewards_by_hand(task, sampler):
    episode = first(drawn(sampler, 1))
    point = np.array([[0.05, 0, 0]])
    handle = episode.goal._replace(
        lower=0.2, target=1.2, pivot=np.zeros(3), rim=point, surface=point
    )
    episode = episode._replace(goal=handle)
    assert task.success(episode, state_with(1.21)) and not task.success(episode, state_with(1.19))
    assert sum(task.rewards(episode, state_with(1.21)).values()) == 1
    # A fingertip is just behind the rim, as the handle turns about z.
    shaped = task.rewards(episode, state_with(0.7, 0.05, TCP - np.array([0.05, -0.052, 0])))
    expected = {"reach": 1.5, "turned": 1.5, "turning": 2.2848, "success": 0}
    assert {name: 8 * float(term) for name, term in shaped.items()} == pytest.approx(
        expected, abs=1e-3
    )
    # The point is midway between the open pads, 4 cm from each.
    paper = Faucet(task.models[:1], Options("paper")).rewards(
        episode, state_with(0.7, 0.05, TCP - point[0])
    )
    assert 10 * sum(paper.values()) == pytest.approx(0.8026 + 0.7152 + 0.4983, abs=1e-3)


def test_axis_angle_and_shape_are_in_no_deployable_group(task, sampler):
    episode, other = (
        jax.tree.map(lambda column, i=i: column[i], drawn(sampler, 64)) for i in (0, 30)
    )
    other = other._replace(
        noise=episode.noise, goal=other.goal._replace(target=episode.goal.target)
    )
    a, b = (
        observe(task, episode, state_with(0)),
        observe(task, other, state_with(0.5, 0.1, TCP, (0.8, 0, 0, 0.6))),
    )
    for group in a:
        assert np.array_equal(a[group], b[group]) == (group in DEPLOYABLE_GROUPS)


def test_a_folder_of_faucets_ends_on_the_close_solver_under_every_method(tmp_path):
    for method in METHODS:
        config = resolve(task="faucet", objects=str(tmp_path), method=method)
        assert (config.phases.last_solver, config.goals.focus) == ("close", 0.5 * (method != "adr"))
    assert resolve(task="faucet").phases.last_solver == "coarse"
