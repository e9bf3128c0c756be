import jax
import numpy as np
import pytest
from conftest import HOME, advance, drawn, first, observe, open_env, start
from scipy.spatial.transform import Rotation

from rma2_jax.assets.object_sets import PEGS
from rma2_jax.goals.fixed import make_sampler
from rma2_jax.goals.ranges import ranges_of
from rma2_jax.scene.episode import RawState
from rma2_jax.tasks import controller, gripper
from rma2_jax.tasks.base import DEPLOYABLE_GROUPS, Assistance, Options
from rma2_jax.tasks.peg import Goal, Peg

TCP = np.array(controller.tcp_frame(HOME).position)
GRIP = np.array([[0, 20.0, 0], [0, -20.0, 0]])


@pytest.fixture(scope="module")
def task():
    return Peg(PEGS.read("peg").models)


@pytest.fixture(scope="module")
def sampler(task):
    return make_sampler(task)


@pytest.fixture(scope="module")
def episode(sampler):
    """A 20 × 4 cm peg, and a hole along x whose mouth is 10 cm before the TCP."""
    return first(drawn(sampler, 1))._replace(
        goal=Goal(TCP + np.array([0.2, 0, 0]), 0.0, 0.1, 0.02, 0.32)
    )


def state_with(position, rotation=(1, 0, 0, 0), forces=0 * GRIP):
    pose = np.append(position, rotation)[None]
    return RawState(HOME, np.zeros(9), forces, pose, np.zeros((1, 6)), np.zeros((1, 2)))


@pytest.mark.parametrize(
    ("centre", "rotation", "expected"),
    [
        ((-0.114, 0.002, -0.002), (1, 0, 0, 0), True),
        ((-0.116, 0, 0), (1, 0, 0, 0), False),
        ((-0.1, 0.024, 0), (1, 0, 0, 0), False),
        ((-0.1, 0, 0.024), (1, 0, 0, 0), False),
        ((0.25, 0, 0), (1, 0, 0, 0), False),  # Held behind the block.
        ((0.1, 0, 0), (0, 0, 0, 1), False),  # Put in from behind.
    ],
)
def test_success(task, episode, centre, rotation, expected):
    state = state_with(episode.goal.position + centre, rotation)
    assert task.success(episode, state) == expected
    assert (sum(task.rewards(episode, state).values()) == 1) == expected


def test_rewards_by_hand(task, episode):
    """The peg is held, on the hole's axis, with its tip 4 cm or 6 cm in."""
    shaped = task.rewards(episode, state_with(TCP + np.array([0.04, 0, 0]), forces=GRIP))
    expected = {"reach": 1.5, "align": 1, "tilt": 0, "grasp": 1, "aim": 4, "insert": 1.9645}
    assert {k: 13 * float(v) for k, v in shaped.items()} == pytest.approx(
        expected | {"success": 0}, abs=2e-3
    )
    paper = Peg(task.models, Options("paper")).rewards(
        episode, state_with(TCP + np.array([0.06, 0, 0]), forces=GRIP)
    )
    assert 25 * sum(paper.values()) == pytest.approx(1 + 1 + 2 + 3 + 3 + 5 * 0.80262, abs=0.01)


def test_length_orientation_and_physics_are_in_no_deployable_group(task, episode):
    other = episode._replace(
        goal=episode.goal._replace(half_length=0.12, mass=2.0),
        bodies=jax.tree.map(lambda column: 2 * column, episode.bodies),
    )
    a, b = (
        observe(task, episode, state_with(TCP)),
        observe(task, other, state_with(TCP, (0.8, 0, 0.6, 0), GRIP)),
    )
    for group in a:
        assert np.array_equal(a[group], b[group]) == (group in DEPLOYABLE_GROUPS)


def test_friction_reaches_higher_than_in_other_tasks(task):
    ranges = ranges_of(task.top_friction)
    assert [*ranges["train"].friction, *ranges["test"].friction] == pytest.approx(
        [0.5, 1.5, 0.4, 1.8]
    )


def test_starts_follow_the_protocol(sampler):
    batch = drawn(sampler, 2000, "nominal")
    goal, peg, walls = batch.goal, batch.bodies.pose[:, 0], batch.bodies.pose[:, 1:]
    block = walls[:, 2, :2]  # The wall over the hole is centred on the block.
    room = (goal.half_length - goal.half_width) / 2
    columns = [
        (goal.half_length, 0.075, 0.125),
        (goal.half_width, 0.015, 0.025),
        (peg[:, 0], -0.1, 0.1),
        (peg[:, 1], -0.3, 0),
        (np.degrees(2 * np.arctan2(peg[:, 6], peg[:, 3])), 30, 150),
        (block[:, 0], -0.05, 0.05),
        (block[:, 1], 0.2, 0.4),
        (np.degrees(goal.yaw), 67.5, 112.5),
        ((goal.position[:, 2] - goal.half_length) / room, -1, 1),
    ]
    for values, low, high in columns:
        assert (values.min(), values.max()) == pytest.approx((low, high), abs=0.01 * (high - low))
    assert batch.joints[:, 6].mean() == pytest.approx(-np.pi / 4, abs=0.002)


def test_no_peg_starts_inside_its_block(sampler):
    batch = drawn(sampler, 4000)
    peg, goal = batch.bodies.pose[:, 0], batch.goal
    tips = (
        peg[:, :3]
        + Rotation.from_quat(peg[:, 3:], scalar_first=True).apply([1, 0, 0])
        * goal.half_length[:, None]
    )
    local = Rotation.from_rotvec(-goal.yaw[:, None] * [0, 0, 1]).apply(
        tips - batch.bodies.pose[:, 3, :3]
    )
    gaps = abs(local[:, :2]).max(1) - goal.half_length
    assert 0 < gaps.min() < 0.01


@pytest.mark.parametrize("solver", ["close", "reference"])
def test_the_hole_has_3_mm_of_play_each_way(task, sampler, solver):
    """A peg that lies right in the hole is pushed against each wall in turn."""
    batch = jax.tree.map(np.array, drawn(sampler, 16, "nominal"))
    goal, turns = batch.goal, Rotation.from_rotvec(batch.goal.yaw[:, None] * [0, 0, 1])
    batch.bodies.pose[:, 0] = np.hstack([goal.position, turns.as_quat(scalar_first=True)])
    with open_env(task.models, 16, solver, bodies=5) as env:
        for axis, sign in ((1, 1), (1, -1), (2, 1), (2, -1)):
            start(env, batch)
            push = (
                30
                * sign
                * turns.apply(np.eye(3)[axis])[:, None]
                * jax.vmap(task.masses)(batch)[..., None]
            )
            state = advance(env, 6, batch.joints, push)
            moved = turns.inv().apply(state.body_poses[:, 0, :3] - goal.position)
            np.testing.assert_allclose(moved[:, axis], 0.003 * sign, atol=2e-4)
    np.testing.assert_allclose(state.body_poses[:, 1:], batch.bodies.pose[:, 1:], atol=1e-6)


def test_held_starts_hold_the_peg_and_are_not_yet_solved(task, sampler):
    batch = drawn(sampler, 64, "train", assist=Assistance(held=1.0))
    with open_env(task.models, 64, "fast", bodies=5) as env:
        assert not jax.vmap(task.success)(batch, start(env, batch)).any()
        state = advance(env, 4, np.hstack([batch.joints[:, :7], np.full((64, 2), -0.01)]))
    assert jax.vmap(lambda s: gripper.is_grasping(s, 72))(state).mean() > 0.95


def test_the_camera_sees_a_stretched_body(task, sampler):
    """A 20 × 4 × 4 cm peg lies under the camera, which is 23.7 cm up, pointing along x."""
    batch = jax.tree.map(np.array, drawn(sampler, 1, "nominal"))
    batch.joints[:], batch.bodies.scale[0, 0] = HOME, (5, 1, 1)
    batch.bodies.pose[0, 0] = (TCP[0] + 0.0465, 0.02, 0.02, 1, 0, 0, 0)
    with open_env(task.models, 1, depth=True, bodies=5) as env:
        start(env, batch)
        top = np.isclose(env.read().depth[0], TCP[2] + 0.0674 - 0.04, atol=1e-3)
    assert (top[:, 16].sum(), top[16].sum()) == (16, 4)
