import jax
import numpy as np
import pytest
from conftest import HOME, advance, drawn, first, observe, open_env, start
from scipy import stats

from rma2_jax.goals.fixed import FixedGoals, Stream, make_sampler
from rma2_jax.goals.ranges import RANGES, widen
from rma2_jax.scene.episode import RawState
from rma2_jax.tasks import controller, gripper
from rma2_jax.tasks.base import DEPLOYABLE_GROUPS, Assistance, Options
from rma2_jax.tasks.pick import Pick

TCP = np.array(controller.tcp_frame(HOME).position)
GRIP = np.array([[0, 20.0, 0], [0, -20.0, 0]])


@pytest.fixture(scope="module")
def draw(cube, shapes):
    samplers = {"cube": make_sampler(Pick(cube)), "shapes": make_sampler(Pick(shapes))}

    return lambda objects, *args, **options: drawn(samplers[objects], *args, **options)


def one(batch, goal=None):
    episode = first(batch)
    return episode if goal is None else episode._replace(goal=episode.goal._replace(position=goal))


def state_with(position, forces=0 * GRIP, speed=0.0, rotation=(1, 0, 0, 0)):
    pose = np.append(position, rotation)[None]
    return RawState(
        HOME, np.append(np.full(7, speed), [9, 9]), forces, pose, np.zeros((1, 6)), np.zeros((1, 2))
    )


@pytest.mark.parametrize(
    ("distance", "speed", "expected"),
    [(0.024, 0.19, True), (0.026, 0.0, False), (0.0, 0.21, False), (0.0, -0.21, False)],
)
def test_success(cube, draw, distance, speed, expected):
    episode = one(draw("cube", 1), goal=TCP + np.array([0, distance, 0]))
    state = state_with(TCP, speed=speed)
    assert Pick(cube).success(episode, state) == expected
    assert (sum(Pick(cube).rewards(episode, state).values()) == 1) == expected


def test_rewards_by_hand(cube, draw):
    episode = one(draw("cube", 1, "nominal"), goal=TCP + np.array([0, 0, 0.1]))
    held, away = state_with(TCP, GRIP), state_with(TCP - np.array([0, 0, 0.1]))
    paper, shaped = Pick(cube, Options("paper")), Pick(cube)
    assert sum(paper.rewards(episode, held).values()) == pytest.approx(2.53788 / 5, abs=1e-4)
    assert sum(paper.rewards(episode, away).values()) == pytest.approx(0.53788 / 5, abs=1e-4)
    terms = {name: 8.5 * float(term) for name, term in shaped.rewards(episode, held).items()}
    expected = {"reach": 1.5, "align": 1, "tilt": 0, "grasp": 0.5, "carry": 1.656, "settle": 0.027}
    assert terms == pytest.approx(expected | {"success": 0}, abs=0.03)


@pytest.mark.parametrize(("reward", "paid"), [("shaped", 3 / 8.5), ("paper", 2 / 5)])
def test_alice_is_paid_for_a_grasp_wherever_the_goal_is(cube, draw, reward, paid):
    batch, task = draw("cube", 1, "nominal"), Pick(cube, Options(reward))
    near, far = (task.handling(one(batch, goal), state_with(TCP, GRIP)) for goal in (TCP, TCP + 1))
    assert near == far == pytest.approx(paid, abs=0.005)


@pytest.mark.parametrize(
    ("left", "expected"), [((0, 1, 0.5), True), ((0, 1, 0.7), False), ((0, 0.1, 0), False)]
)
def test_grasp_needs_both_fingers_pushed_outward(left, expected):
    assert gripper.is_grasping(state_with(TCP, np.array([left, GRIP[1]])), 30) == expected
    assert not gripper.is_grasping(state_with(TCP, -GRIP), 85)


def test_noise_biases_the_observation(cube, draw):
    task, noisy = Pick(cube), one(draw("cube", 1))
    clean = noisy._replace(noise=jax.tree.map(np.zeros_like, noisy.noise))
    seen, true = (observe(task, episode, state_with((0.1, 0, 0.02))) for episode in (noisy, clean))
    shift = noisy.noise.position * [1, -1, -1]
    np.testing.assert_allclose((seen["agent"] - true["agent"])[:9], noisy.noise.joints, atol=1e-6)
    np.testing.assert_allclose((seen["object"] - true["object"])[:3], shift, atol=1e-6)
    # The offset to the goal carries the same bias, or the two together would cancel it.
    np.testing.assert_allclose((seen["object"] - true["object"])[6:9], -shift, atol=1e-6)
    assert np.abs(seen["privileged"] - true["privileged"]).max() > 1e-3


def test_hidden_state_is_in_no_deployable_group(cube, draw):
    task, one_episode = Pick(cube), one(draw("cube", 1))
    hidden = one(draw("cube", 1, stream=Stream.TEACHER), goal=one_episode.goal.position)
    other = hidden._replace(noise=one_episode.noise._replace(rotation=hidden.noise.rotation))
    turned = state_with(TCP, GRIP, rotation=(0.8, 0, 0.6, 0))._replace(
        body_velocities=np.ones((1, 6))
    )
    a, b = observe(task, one_episode, state_with(TCP)), observe(task, other, turned)
    for group in a:
        assert np.array_equal(a[group], b[group]) == (group in DEPLOYABLE_GROUPS)


@pytest.mark.parametrize(
    ("ranges", "scale", "density", "friction", "push", "bias", "degrees"),
    [
        ("train", (0.7, 1.2), (500, 5000), (0.5, 1.1), 2.0, 0.005, 10),
        ("test", (0.56, 1.44), (400, 6000), (0.4, 1.32), 2.4, 0.006, 12),
    ],
)
def test_draws_are_uniform_and_independent(
    draw, ranges, scale, density, friction, push, bias, degrees
):
    batch = draw("cube", 2000, ranges)
    columns = [
        (batch.bodies.scale[:, 0, 0], scale),
        (batch.bodies.density[:, 0], density),
        (batch.bodies.friction[:, 0], friction),
        (batch.disturbance, (0, push)),
        (batch.noise.joints[:, 8], (-bias, bias)),
        (batch.noise.position[:, 0], (-bias, bias)),
        (np.degrees(batch.noise.rotation[:, 2]), (-degrees, degrees)),
        (batch.bodies.pose[:, 0, 0], (-0.1, 0.1)),
        (batch.bodies.pose[:, 0, 1], (-0.1, 0.1)),
        (batch.goal.position[:, 0], (-0.1, 0.1)),
    ]
    for values, (low, high) in columns:
        unit = (values - low) / (high - low)
        assert -1e-5 < unit.min() < 0.005 and 0.995 < unit.max() < 1 + 1e-5
        assert stats.kstest(unit, "uniform").pvalue > 1e-3
    correlation = np.corrcoef([values for values, _ in columns])
    assert np.abs(correlation - np.eye(len(columns))).max() < 0.09


def test_test_starts_follow_the_protocol(shapes, draw):
    batch = draw("shapes", 1200)
    position, goal = batch.bodies.pose[:, 0, :3], batch.goal.position
    assert np.linalg.norm(goal - position, axis=1).min() > 0.05
    np.testing.assert_allclose(np.abs(goal).max(0), [0.15, 0.25, 0.5], atol=0.003)
    tops = np.array([m.geometry.rest_tops[0] for m in shapes])[batch.bodies.model[:, 0]]
    tall = tops * batch.bodies.scale[:, 0, 0] > 0.15
    assert 0 < tall.sum() < 600 and abs(batch.joints[tall, 1].mean()) < 0.01
    np.testing.assert_allclose(batch.joints[~tall].mean(0), HOME, atol=0.003)
    np.testing.assert_allclose(batch.joints[~tall].std(0), [0.02] * 7 + [0, 0], atol=0.002)
    assert np.bincount(batch.bodies.model[:, 0]).tolist() == [20] * 60


def test_curriculum_widens_linearly_from_nominal(draw):
    np.testing.assert_allclose(widen(RANGES["train"], 0.5)[:2], [[0.85, 1.1], [0.75, 3]], rtol=1e-6)
    spans = [
        np.ptp(draw("cube", 500, "train", step=step, curriculum_steps=100).bodies.scale)
        for step in (0, 20, 100, 900)
    ]
    np.testing.assert_allclose(spans, [0, 0.1, 0.5, 0.5], atol=0.01)


def test_an_episode_depends_on_its_number_and_stream_alone(cube):
    sampler = make_sampler(Pick(cube))
    whole = [FixedGoals(sampler, RANGES["test"], 0, s).propose(70, 0)[1].seed for s in Stream]
    assert len(np.unique(np.concatenate(whole), axis=0)) == 70 * len(Stream)
    source = FixedGoals(sampler, RANGES["test"], 0, Stream.TEACHER)
    parts = [source.propose(count, 0)[1].seed for count in (1, 31, 5, 33)]
    np.testing.assert_array_equal(np.concatenate(parts), whole[0])


def test_held_starts_hold_the_object(shapes, draw):
    batch = draw("shapes", 120, "train", assist=Assistance(held=1.0))
    with open_env(shapes, 120, "fast") as env:
        start(env, batch)
        state = advance(env, 8, np.hstack([batch.joints[:, :7], np.full((120, 2), -0.01)]))
    assert (batch.bodies.pose[:, 0, 2] > 0.1).mean() > 0.25
    assert jax.vmap(lambda s: gripper.is_grasping(s, 72))(state).mean() > 0.8


def test_scattered_starts_touch_nothing(shapes, draw):
    batch = draw("shapes", 120, "train", assist=Assistance(scattered=1.0))
    with open_env(shapes, 120, "fast") as env:
        start(env, batch)
        state = advance(env, 1, batch.joints)
    assert np.abs(batch.joints[:, :7] - HOME[:7]).max(1).mean() > 0.5
    assert np.abs(state.joint_velocities).max() < 0.01


def test_disturbance_moves_a_held_object_only(cube, draw):
    """In free fall it shows as sideways acceleration. It decays by 0.8, or is redrawn."""
    task, batch, count = Pick(cube), jax.tree.map(np.array, draw("cube", 64)), 64
    batch.bodies.pose[:, 0, :3] = (0.5, 0.5, 50)
    disturb = jax.jit(jax.vmap(gripper.disturb, (0, 0, 0, 0, None)))
    masses, pushes, measured = jax.vmap(task.masses)(batch), [np.zeros((count, 3))], []
    with open_env(cube, count) as env:
        state = start(env, batch)
        for step in range(30):
            assert not disturb(masses, batch, state, pushes[-1], step)[1].any()
            held = state._replace(finger_forces=np.tile(GRIP, (count, 1, 1)))
            push, forces = disturb(masses, batch, held, pushes[-1], step)
            state, before = advance(env, 1, forces=forces), state.body_velocities[:, 0, :2]
            measured.append((state.body_velocities[:, 0, :2] - before * np.exp(-0.005)) / 0.05)
            pushes.append(push)
    pushes = np.array(pushes)
    np.testing.assert_allclose(measured, pushes[1:, :, :2], atol=0.02)
    redrawn = ~np.isclose(pushes[1:], 0.8 * pushes[:-1]).all(-1)
    assert redrawn.mean() == pytest.approx(0.1, abs=0.02)
    directions = (pushes[1:] / batch.disturbance[:, None])[redrawn]
    np.testing.assert_allclose(np.linalg.norm(directions, axis=1), 1, rtol=1e-4)
    assert np.abs(directions.mean(0)).max() < 0.15
