"""MuJoCo's Franka is the robot that we train, and a policy's controller works on it."""

import jax
import numpy as np
import pytest
from conftest import HOME, PERFECT, episodes, first

import rma2_jax
from rma2_jax.referee.scene import Scene
from rma2_jax.robots import DEFAULT_ROBOT as ROBOT
from rma2_jax.tasks import controller, gripper

NO_FORCE = np.zeros((1, 3))


def scene(models, hardware=PERFECT, **body):
    return Scene(ROBOT, models, first(episodes(1, **body))._replace(hardware=hardware))


def test_the_urdfs_kinematics_agree_with_ours_to_a_tenth_of_a_millimetre(cube):
    for joints in HOME + np.random.default_rng(0).uniform(-0.5, 0.5, (3, 9)) * (np.arange(9) < 7):
        theirs = scene(cube, joints=joints).data.body("panda_hand_tcp")
        ours = jax.jit(controller.tcp_frame)(joints)
        np.testing.assert_allclose(theirs.xpos + ROBOT.base_position, ours.position, atol=1e-4)
        np.testing.assert_allclose(theirs.xmat.reshape(3, 3).T, ours.axes, atol=1e-4)


def test_the_camera_sees_the_table_and_the_cube_at_their_depths(cube):
    depth, intrinsics = scene(cube, position=(0.0465 + 0.1, 0.02, 0.02)).image(ROBOT.camera)
    assert depth[0, 0] == pytest.approx(0.2372, abs=1e-3)
    row = round(intrinsics[1, 2] - intrinsics[1, 1] * 0.1 / 0.1972)
    assert depth[row, 20] == pytest.approx(0.1972, abs=1e-3)


def test_targets_arrive_after_the_latency_and_the_top_speed_is_seen(cube):
    world = scene(cube, PERFECT._replace(latency=0.1))
    moved = []
    for _ in range(3):
        world.step(HOME + 0.5 * np.eye(9)[6], NO_FORCE, 0.05)
        moved.append(world.state().joints[6] - HOME[6])
    assert abs(moved[1]) < 1e-4 and moved[2] > 0.05 and world.top_speed > 1


def test_a_squeezed_cube_stays_held_and_the_fingers_feel_it(cube):
    world = scene(cube, position=(0, 0, 0.1698), joints=np.append(HOME[:7], [0.02, 0.02]))
    for _ in range(20):
        world.step(np.append(HOME[:7], [0.01, 0.01]), NO_FORCE, 0.05)
    state = world.state()
    assert state.body_positions[0, 2] == pytest.approx(0.1698, abs=0.003)
    np.testing.assert_allclose(state.finger_forces[:, 1], [40, -40], atol=2)
    assert gripper.is_grasping(state, 20) and world.model.body("body0").mass == pytest.approx(0.064)


def test_the_shipped_policy_picks_the_cube_within_the_speed_limits():
    report = rma2_jax.load("real_pick").evaluate(8, backend="mujoco", objects="cube")
    assert (report["backend"], report["ranges"], report["steps_held_still"]) == (
        "mujoco",
        "real",
        0,
    )
    assert report["success_rate"] >= 0.75 and 0.2 < report["top_speed"] < 1


def test_what_it_cannot_judge_is_refused():
    for name, flags, message in (
        ("faucet", {}, "not faucet"),
        ("peg", {"latent": "true"}, "deployed"),
    ):
        with pytest.raises(rma2_jax.InputError, match=message):
            rma2_jax.load(name).evaluate(1, backend="mujoco", **flags)
