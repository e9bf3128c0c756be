import dataclasses

import jax
import numpy as np
import pytest
from conftest import HOME, advance, episodes, open_env, start
from scipy.spatial.transform import Rotation

from rma2_jax.robots.panda import PANDA
from rma2_jax.sim.protocol import SOLVERS
from rma2_jax.tasks import controller, frames

LOWER, UPPER = np.array([link.limits for link in PANDA.arm]).T
tcp_frame = jax.jit(controller.tcp_frame)
joint_targets = jax.jit(controller.joint_targets)


def test_forward_kinematics_by_hand():
    # Straight up: 0.333 + 0.316 + 0.384, and the wrist turned back down by 0.107 + 0.1034.
    upright = tcp_frame(np.zeros(9))
    np.testing.assert_allclose(upright.position, [-0.615 + 0.088, 0, 0.8226], atol=1e-5)
    home = tcp_frame(HOME)
    np.testing.assert_allclose(home.position, [0, 0, 0.17], atol=5e-4)
    np.testing.assert_allclose(home.axes, np.diag([1, -1, -1]), atol=1e-5)


def test_jacobian_is_the_derivative_of_the_position():
    joints = np.random.default_rng(0).uniform(LOWER, UPPER)
    derivative = jax.jacfwd(lambda q: controller.tcp_frame(q).position)(joints)
    np.testing.assert_allclose(controller.kinematics(joints)[1][:3], derivative, atol=1e-5)


def test_rotations_agree_with_scipy():
    for a, b, v in np.random.default_rng(0).normal(size=(10, 3, 3)):
        both = frames.compose(frames.quaternion(a), frames.quaternion(b))
        expected = (Rotation.from_rotvec(a) * Rotation.from_rotvec(b)).apply(v)
        np.testing.assert_allclose(frames.rotate(both, v), expected, atol=1e-5)


def test_action_is_a_delta_in_the_tcp_frame():
    targets = joint_targets(HOME, np.array([0.5, 0.3, -2, 0, 0, 3, 0.2]))
    before, after = tcp_frame(HOME), tcp_frame(targets)
    np.testing.assert_allclose(after.position - before.position, [0.05, -0.03, 0.1], atol=1e-3)
    turn = Rotation.from_matrix(np.array(before.axes @ after.axes.T)).as_rotvec()
    np.testing.assert_allclose(turn, [0, 0, 0.1], atol=2e-3)
    np.testing.assert_allclose(targets[7:], 0.02, atol=1e-6)


def test_rotation_is_limited_by_its_norm():
    after = tcp_frame(joint_targets(HOME, np.array([0, 0, 0, 1, 1, 1, -1.0])))
    turn = Rotation.from_matrix(np.array(tcp_frame(HOME).axes @ after.axes.T))
    assert turn.magnitude() == pytest.approx(0.1, abs=1e-3)


def test_targets_stay_finite_and_legal_at_singularities_and_limits():
    rng = np.random.default_rng(0)
    arms = np.choose(rng.integers(3, size=(500, 7)), [LOWER, UPPER, np.clip(0, LOWER, UPPER)])
    joints = np.pad(arms, ((0, 0), (0, 2)))
    targets = jax.vmap(controller.joint_targets)(joints, rng.uniform(-1, 1, (500, 7)))[:, :7]
    assert (targets >= LOWER - 1e-6).all() and (targets <= UPPER + 1e-6).all()
    assert (np.abs(targets - arms).max(1) > 1e-3).all()  # It never freezes.


def test_the_coarse_solver_moves_the_arm_as_the_reference_does(cube):
    """Without its extra inertia, so few iterations leave the first joint far behind."""

    def moves(solver):
        with open_env(cube, 8, solver) as env:
            rng, joints = np.random.default_rng(0), [start(env, episodes(8, (2, 2, 0.02))).joints]
            for change in rng.normal(0, 0.06, (10, 8, 9)) * (np.arange(9) < 7):
                joints.append(advance(env, 1, joints[-1] + change).joints)
        return np.diff(joints, axis=0)[..., :7]

    exact, coarse = moves("reference"), SOLVERS["coarse"]
    errors = [
        np.linalg.norm(moves(solver) - exact, axis=(0, 1)) / np.linalg.norm(exact, axis=(0, 1))
        for solver in (coarse, dataclasses.replace(coarse, lag=0))
    ]
    assert errors[0].max() < 0.25 and errors[1][0] > 0.6


def test_the_simulated_arm_follows_the_action(cube):
    """Stiffness 1000 and damping 100 close 1 - exp(-0.5), or 39%, of the gap in a step."""
    with open_env(cube, 1) as env:
        state, heights = start(env, episodes(1)), []
        for _ in range(5):
            action = np.array([0, 0, -0.2, 0, 0, 0, 1.0])
            state = advance(env, 1, joint_targets(state.joints[0], action))
            heights.append(tcp_frame(state.joints[0]).position[2])
    np.testing.assert_allclose(np.diff(heights)[1:], 0.39 * 0.02, rtol=0.1)
