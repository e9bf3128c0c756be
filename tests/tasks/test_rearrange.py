"""The task that self-play is for, and its holdouts."""

import jax
import numpy as np
import pytest
from conftest import HOME, advance, drawn, experiment_for, first, open_env, start
from scipy.spatial.transform import Rotation

from rma2_jax.assets.generated import arrangements
from rma2_jax.assets.generated.arrangements import ARRANGEMENTS, Symmetry
from rma2_jax.assets.object_sets import BLOCKS
from rma2_jax.goals.fixed import make_sampler
from rma2_jax.scene.episode import ABSENT, unpack_state
from rma2_jax.sim.simulator import Reading
from rma2_jax.tasks import controller, frames
from rma2_jax.tasks.base import Assistance, Difficulty, Options
from rma2_jax.tasks.rearrange import placement
from rma2_jax.tasks.rearrange.task import Rearrange, RearrangeConfig

SIDE = 0.051
fit = jax.jit(placement.fit)


@pytest.fixture(scope="module")
def block():
    return BLOCKS.read("block").models


def draw(models, count, episodes=128, holdout="", **options):
    task = Rearrange(models, Options(settings=RearrangeConfig(count, count), holdout=holdout))
    return task, drawn(make_sampler(task), episodes, "nominal", **options)


def trained(block, **settings):
    return Rearrange(block, Options(settings=RearrangeConfig(**settings)))


def pose(x=0.0, turn=(0, 0, 0)):
    return np.append([x, 0, 0], Rotation.from_rotvec(turn).as_quat(scalar_first=True))


def targets(*poses, kinds=None, symmetry=Symmetry.NONE, weight=1.0):
    count = len(poses)
    kinds = np.arange(count) if kinds is None else np.array(kinds)
    return placement.Targets(
        np.array(poses), kinds, np.full(count, symmetry), np.full(count, weight)
    )


@pytest.mark.parametrize(
    ("x", "turn", "options", "placed"),
    [
        (0.039, (0, 0.19, 0), {}, True),
        (0.041, (0, 0, 0), {}, False),
        (0, (0.21, 0, 0), {}, False),
        (0, (np.pi / 2, 0, 0), {}, False),
        (0, (np.pi / 2 + 0.19, 0, 0), {"symmetry": Symmetry.CUBE}, True),
        (0, (0, 0, np.pi / 4), {"symmetry": Symmetry.CUBE}, False),
        (0, (0, 0, np.pi / 2), {"symmetry": Symmetry.BOX}, False),
        (0, (0, 0, 2.0), {"symmetry": Symmetry.ROUND}, True),
        (0, (np.pi, 0, 0), {"symmetry": Symmetry.ROUND}, False),
        (0, (0, 3, 0), {"weight": 0.0}, True),
    ],
)
def test_tolerances_and_symmetries(x, turn, options, placed):
    assert fit(pose()[None], targets(pose(x, turn), **options)).placed == placed


def test_the_turn_is_the_world_rotation_that_reaches_the_goal():
    have, want = (Rotation.random(50, rng=seed) for seed in (0, 1))
    turns = jax.vmap(placement.turn_between)(*(r.as_quat(scalar_first=True) for r in (have, want)))
    np.testing.assert_allclose(turns, (want * have.inv()).as_rotvec(), atol=1e-4)


def test_only_identical_objects_take_each_others_places():
    have, want = np.array([pose(0), pose(1), pose(2)]), (pose(1), pose(0), pose(2))
    assert fit(have, targets(*want, kinds=[0, 0, 2])).placed.all()
    assert fit(have, targets(*want, kinds=[0, 1, 1])).placed.tolist() == [False, False, True]
    crowded = np.array([pose(0), pose(0.01), pose(2)])  # One goal does not serve two objects.
    assert fit(crowded, targets(*want, kinds=[0, 0, 0])).placed.tolist() == [True, False, True]


def test_rewards_by_hand(block):
    env = experiment_for(block, task="rearrange", num_objects=3).env
    batch = drawn(env.sampler, 20, "nominal")
    episode = first(jax.tree.map(lambda x: x[env.num_objects(batch) == 2], batch))
    judge = jax.jit(env.judge)

    def state(*placed):
        packed = np.zeros(24 + 3 * 15, np.float32)
        poses = np.where(np.c_[[*placed, 0]], episode.goal.targets.poses, episode.bodies.pose)
        unpack_state(packed).body_poses[:] = poses
        return packed

    def step(before, after):
        verdict = judge(episode, state(*before), Reading(state(*after), np.zeros(0)))
        return float(sum(verdict.rewards.values())), bool(verdict.terminated)

    assert step((0, 0), (0, 0)) == step((1, 0), (1, 0)) == (0, False)
    assert step((0, 0), (0, 1)) == (1, False)
    assert step((1, 0), (0, 0)) == (-1, False)
    assert step((1, 0), (1, 1)) == (6, True)


def test_holdouts_are_what_their_names_say_and_none_is_solved_at_the_start(block):
    for holdout in ("push", "flip", "pick_and_place", "stack"):
        task, batch = draw(block, 2, holdout=holdout)
        goals = batch.goal.targets
        heights = np.sort(goals.poses[..., 2], axis=1) - SIDE / 2
        assert task.area.holds(goals.poses[..., :3]).all()
        assert not jax.vmap(fit)(batch.bodies.pose, goals).placed.all(1).any()
        assert (goals.symmetries == (Symmetry.NONE if holdout == "flip" else Symmetry.CUBE)).all()
        ups = Rotation.from_quat(goals.poses[:, 0, 3:], scalar_first=True).inv().apply([0, 0, 1])
        assert len(np.unique(ups.round() + 0, axis=0)) == (6 if holdout == "flip" else 1)
        low, high = {"pick_and_place": (0.05, 0.25), "stack": (SIDE, SIDE)}.get(holdout, (0, 0))
        np.testing.assert_allclose(heights[:, 0], 0, atol=1e-5)
        assert low - 1e-5 < heights[:, 1].min() <= heights[:, 1].max() < high + 1e-5
    assert np.ptp(goals.poses[..., :2], axis=1).max() == 0
    assert 0.3 < (goals.poses[:, 0, 2] > SIDE).mean() < 0.7  # Either block may be on top.


def test_the_fixed_mixture_and_the_curriculums_parameters(block):
    sampler = make_sampler(Rearrange(block, Options(settings=RearrangeConfig(2, 2))))
    goals = drawn(sampler, 2000, "nominal").goal.targets
    stacked = np.ptp(goals.poses[..., 0], axis=1) == 0
    lifted = (goals.poses[:, 0, 2] > SIDE) & ~stacked
    flipped = goals.symmetries[:, 0] == Symmetry.NONE
    shares = [kind.mean() for kind in (stacked, lifted, flipped)]
    assert shares == pytest.approx([0.15, 0.35, 0.25], abs=0.03)
    easy = drawn(
        sampler, 50, "nominal", assist=Assistance(difficulty=Difficulty(0.0, 0.0, 0.0, 0.0))
    )
    assert jax.vmap(fit)(easy.bodies.pose, easy.goal.targets).placed.all()


def test_up_to_eight_objects_of_any_set_start_at_rest(shapes):
    task = Rearrange(shapes, Options(settings=RearrangeConfig(8)))
    batch = drawn(make_sampler(task), 48, "nominal", assist=Assistance(scattered=0.5))
    present = batch.bodies.model != ABSENT
    assert set(present.sum(1)) == set(range(1, 9))
    with open_env(shapes, 48, bodies=8, depth=True) as env:
        before, after = start(env, batch), advance(env, 5, batch.joints)
    assert abs(after.body_poses - before.body_poses)[..., :3].max() < 0.004
    assert abs(after.joints - batch.joints).max() < 0.005


@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_an_arrangement_stands_by_itself(name):
    """Its pieces neither overlap nor topple, so that it can be solved."""
    count = ARRANGEMENTS[name].counts[-1]
    models = arrangements.load(name, count)
    task, batch = draw(models, count, 4, name)
    goals = batch.goal.targets
    assert task.area.holds(goals.poses[..., :3]).all()
    with open_env(models, 4, bodies=count) as env:
        start(env, batch._replace(bodies=batch.bodies._replace(pose=goals.poses)))
        state = advance(env, 10, batch.joints)
    assert abs(state.body_poses - goals.poses)[..., :3].max() < 0.004
    assert jax.jit(jax.vmap(task.success))(batch, state).all()


def test_the_policy_ignores_order_and_absent_objects_and_at_first_all_out_of_focus(block):
    experiment = experiment_for(block, task="rearrange")
    new, rng = experiment.init(0).weights().policy, np.random.default_rng(0)
    trained = jax.tree.map(lambda x: x + 0.02 * rng.normal(size=x.shape), new)
    agent = rng.normal(size=experiment.env.example["agent"].shape)
    rows = {
        g: rng.normal(size=(1, 5, experiment.env.example[g].shape[-1])) for g in ("object", "goal")
    }

    def policy(weights, order, present, focus=0):
        inputs = {group: values[:, order] for group, values in rows.items()}
        inputs |= {"present": np.array([present], bool), "focus": np.array([order]) == focus}
        return experiment.agent.distribution(weights, inputs | {"agent": agent}).log_probs

    three = policy(trained, [0, 1, 2], [1, 1, 1])
    np.testing.assert_allclose(policy(trained, [2, 4, 0, 1, 3], [1, 0, 1, 1, 0]), three, atol=1e-5)
    assert abs(policy(trained, [0, 1, 3], [1, 1, 1]) - three).max() > 1e-3
    assert abs(policy(trained, [0, 1, 2], [1, 1, 1], focus=1) - three).max() > 1e-3
    np.testing.assert_allclose(policy(new, [0, 1, 2], [1, 1, 1]), policy(new, [0], [1]), atol=1e-6)


@pytest.mark.parametrize(
    ("done", "heights", "chosen"),
    [
        ((0, 0, 0), (0.5, 0.5, 0.5), 1),  # the nearest
        ((0, 1, 0), (0.5, 0.5, 0.5), 0),
        ((0, 0, 0), (1.5, 2.5, 0.5), 2),  # a tower's base, however far
        ((0, 0, 1), (1.5, 2.5, 0.5), 0),
        ((1, 0, 1), (0.5, 6.0, 0.5), 1),
    ],
)
def test_the_focus_is_on_the_lowest_goal_that_is_not_done(done, heights, chosen):
    present, away = np.array([1, 1, 1, 0], bool), np.outer([0.2, 0.1, 0.4, 0.0], [1, 0, 0])
    focus = placement.next_to_move(present, np.append(done, 0), SIDE * np.append(heights, 0), away)
    np.testing.assert_array_equal(focus, np.eye(4)[chosen])


def test_loose_goals_forgive_more_only_in_their_share_of_training_episodes(block):
    _, batch = draw(block, 1, 1000, own_assistance=trained(block, loose_goals=0.6).assistance)
    tolerances = 0.2 / batch.goal.targets.turn_weights[:, 0]
    assert (tolerances < 0.2001).mean() == pytest.approx(0.4, abs=0.05)
    assert 2.9 < tolerances.max() <= np.pi
    assert (draw(block, 1, holdout="flip")[1].goal.targets.turn_weights == 1).all()


def test_goals_gain_their_orientation_and_the_wrist_its_freedom_together(block):
    for step, free in ((99, False), (100, True)):
        task, batch = draw(
            block, 1, 1, own_assistance=trained(block, position_steps=100).assistance, step=step
        )
        episode, turning = first(batch), np.array([0, 0, 0, 1.0, 0, 0])
        turned = (
            jax.jit(task.joint_targets)(task.known_goal(episode), episode.joints, turning)[6]
            - episode.joints[6]
        )
        assert episode.goal.targets.turn_weights[0] == free == (abs(turned) > 0.1)


def test_a_held_start_keeps_its_block_unless_the_fingers_open_fully(block):
    task, batch = draw(block, 2, 48, assist=Assistance(held=1.0))
    aloft, targets = batch.bodies.pose[:, 0, 2] > 0.08, jax.jit(jax.vmap(task.joint_targets))
    with open_env(block, 48, bodies=2) as env:
        states = [start(env, batch)]
        for fingers in (0.3, 1.0):
            for _ in range(8):
                action = np.tile([0, 0, 0, 0, 0, fingers], (48, 1))
                state = advance(
                    env, 1, np.array(targets(task.known_goal(batch), states[-1].joints, action))
                )
                states.append(state)
    first, kept, dropped = (states[i].body_poses[aloft, 0, 2] for i in (0, 8, 16))
    assert aloft.mean() > 0.3 and np.median(first - kept) < 0.01
    assert np.median(kept - dropped) > 0.03


def test_level_angles_invert_level_frame():
    for yaw, pitch in ((0.0, 0.0), (2.8, -0.9), (-1.7, 0.6)):
        frame = controller.level_frame(np.zeros(3), yaw, pitch)
        assert controller.level_angles(frame) == pytest.approx((yaw, pitch), abs=1e-5)
    assert controller.level_angles(controller.tcp_frame(HOME)) == pytest.approx((0, 0), abs=1e-5)


def test_a_script_flips_a_block_with_the_tasks_actions(block):
    task, batch = draw(block, 1, 16)
    upright = batch.bodies.pose.copy()
    upright[..., 3:] = 1, 0, 0, 0
    batch = batch._replace(bodies=batch.bodies._replace(pose=upright))

    @jax.jit
    @jax.vmap
    def towards(joints, place, height, pitch, fingers):
        tcp = controller.tcp_frame(joints)
        yaw, now = controller.level_angles(tcp)
        way = frames.rotate(frames.yaw(-yaw), place.at[2].set(height) - tcp.position)
        action = jax.numpy.hstack(
            [10 * way, 2 * (np.pi / 2 - yaw), 2 * (pitch - 0.6 * now), fingers]
        )
        return task.joint_targets(task.known_goal(first(batch)), joints, action.clip(-1, 1))

    with open_env(block, 16) as env:
        state = start(env, batch)
        grasp = (0.1, 0.8, 1), (0.025, 0.8, 1), (0.025, 0.8, -1)
        for stage in (*grasp, (0.1, 0.8, -1), (0.1, -0.77, -1)):
            for _ in range(24):
                goal = upright[:, 0, :3], *np.repeat(np.c_[[*stage]], 16, 1)
                state = advance(env, 1, np.array(towards(state.joints, *goal)))
    turned = Rotation.from_quat(state.body_poses[:, 0, 3:], scalar_first=True).as_rotvec()
    assert (abs(turned - [-np.pi / 2, 0, 0]).max(1) < 0.2).mean() > 0.8
    assert np.median(state.body_poses[:, 0, 2]) > 0.08
