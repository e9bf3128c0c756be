"""Goals that stand: what the gripper touches, how Alice lets go, and the holdout `tower`."""

import jax
import numpy as np
import pytest
from conftest import HOME, advance, drawn, first, open_env, start
from scipy.spatial.transform import Rotation

from rma2_jax.assets.generated.shapes import BLOCK_SIDE as SIDE
from rma2_jax.assets.generated.shapes import box
from rma2_jax.assets.object_sets import BLOCKS
from rma2_jax.goals.fixed import make_sampler
from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.scene.episode import state_width, unpack_state
from rma2_jax.tasks import controller
from rma2_jax.tasks.base import Assistance, Options
from rma2_jax.tasks.rearrange import standing
from rma2_jax.tasks.rearrange.task import Rearrange, RearrangeConfig

CORNERS = box([SIDE] * 3)
touched = jax.jit(standing.touched, static_argnums=2)


def blocks(holdout="", **settings):
    options = Options(settings=RearrangeConfig(2, 2, **settings), holdout=holdout)
    return Rearrange(BLOCKS.read("block").models, options)


def state_of(joints, poses):
    state = unpack_state(np.zeros(state_width(len(poses)), np.float32))
    state.joints[:], state.body_poses[:] = joints, poses
    return state


@pytest.mark.parametrize(
    ("offset", "turn", "opening", "touches"),
    [
        ((0, 0, 0), 0, 0.04, False),  # between open fingers
        ((0, 0, 0), 0, SIDE / 2 + 0.002, False),
        ((0, 0, 0), 0, SIDE / 2, True),
        ((0, 0.014, 0), 0, 0.04, True),  # against either one
        ((0, -0.014, 0), 0, 0.04, True),
        ((0, 0, 0), np.pi / 4, 0.039, False),  # Its half diagonal is 36 mm.
        ((0, 0, 0), np.pi / 4, 0.036, True),
        ((0, 0, -0.009), 0, 0.04, False),  # The palm is 37.4 mm behind the TCP.
        ((0, 0, -0.012), 0, 0.04, True),
        ((0, 0, 0.037), 0, 0.0, False),  # The fingertips are 9.5 mm ahead of it.
        ((0, 0, 0.035), 0, 0.0, True),
    ],
)
def test_what_the_gripper_touches_by_hand(offset, turn, opening, touches):
    position, axes = map(np.array, controller.tcp_frame(HOME))
    rotation = Rotation.from_matrix(axes.T) * Rotation.from_rotvec([0, 0, turn])
    pose = np.append(position + offset @ axes, rotation.as_quat(scalar_first=True))
    state = state_of(np.append(HOME[:7], [opening] * 2), pose[None])
    assert touched(state, CORNERS[None], DEFAULT_ROBOT)[0] == touches


@pytest.mark.parametrize(
    ("x", "gap", "stands"), [(0, 0, 1), (0.02, 0.035, 1), (0, 0.045, 0), (0.03, 0, 0)]
)
def test_a_goal_stands_within_4_cm_of_what_is_under_its_centre(x, gap, stands):
    poses = np.array([[0, 0, SIDE / 2, 1, 0, 0, 0], [x, 0, 1.5 * SIDE + gap, 1, 0, 0, 0]])
    outlines = np.stack([CORNERS] * 2)
    assert standing.stands(poses, outlines, np.ones(2, bool)).tolist() == [1, stands]
    assert standing.stands(poses, outlines, np.arange(2) > 0).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("holdout", "in_hand", "readings"), [("stack", True, 1), ("tower", False, 11)]
)
def test_a_block_in_the_fingers_is_a_stack_and_no_tower(holdout, in_hand, readings):
    task = blocks(holdout, standing_goals=True)
    episode = first(drawn(make_sampler(task), 1, "nominal"))
    poses = episode.goal.targets.poses.copy()
    assert sorted(poses[:, 2]) == pytest.approx([SIDE / 2, 1.5 * SIDE], abs=1e-5)
    poses[:, 3:] = 1, 0, 0, 0
    targets = episode.goal.targets._replace(poses=poses)
    episode = episode._replace(goal=episode.goal._replace(targets=targets))

    @jax.jit
    def arm(rise):
        tcp = controller.level_frame(poses[poses[:, 2].argmax(), :3] + rise * np.eye(3)[2], 0.0, 0)
        return controller.inverse_kinematics(HOME, tcp, 20)

    success = jax.jit(task.success)
    assert success(episode, state_of(np.append(arm(0.0), [SIDE / 2] * 2), poses)) == in_hand
    assert success(episode, state_of(np.append(arm(0.05), [SIDE / 2] * 2), poses))
    assert task.success_readings(episode) == readings


def test_alice_lets_go_of_all_but_what_she_holds_up_and_so_builds_towers():
    task, count = blocks(standing_goals=True), 128
    batch = drawn(make_sampler(task), count, "nominal", assist=Assistance(held=1.0))
    settle, targets = (jax.jit(jax.vmap(f)) for f in (task.settle, task.joint_targets))
    measure = jax.jit(jax.vmap(standing.drops))

    def play(state, actions):
        return advance(env, 2, np.array(targets(task.known_goal(batch), state.joints, actions)))

    with open_env(task.models, count, bodies=2) as env:
        state = start(env, batch)
        for _ in range(3):
            state = play(state, np.tile(-np.eye(6)[5], (count, 1)))
        _, gaps = measure(state.body_poses, batch.goal.outlines, np.ones((count, 2), bool))
        for _ in range(task.settle_steps):
            state = play(state, settle(batch, state)[0])
    heights, after = measure(state.body_poses, batch.goal.outlines, np.ones((count, 2), bool))
    touches = jax.vmap(touched, (0, 0, None))(state, batch.goal.outlines, task.robot)[:, 0]
    high, low = gaps[:, 0] > 0.05, gaps[:, 0] < 0.035
    assert high.sum() > 20 and touches[high].all() and abs(after - gaps)[high, 0].max() < 0.01
    settled = settle(batch, state)[1]
    assert low.sum() > 40 and not touches[low].any() and settled.mean() > 0.95
    assert (abs(after[low, 0]) < 0.002).mean() > 0.95  # One may be balanced on an edge.
    assert (heights[low, 0] > 0.9 * SIDE).sum() >= 3
    rolling = state._replace(body_velocities=state.body_velocities + np.eye(6)[0] * 0.05)
    assert not settle(batch, rolling)[1].any()
