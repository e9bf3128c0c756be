"""Each randomized quantity reaches the physics, shown by the motion that it causes."""

import dataclasses

import numpy as np
import pytest
from conftest import HOME, advance, episodes, open_env, start
from sapien import Pose, physx
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation

from rma2_jax.assets.object_sets import RIGID
from rma2_jax.robots.panda import PANDA
from rma2_jax.sim.bodies import Blueprint, Placement
from rma2_jax.sim.protocol import SOLVERS

STEP, GRAVITY = 0.05, 9.81
IN_GRIPPER = (0, 0, 0.17)
CLOSED = np.append(HOME[:7], [-0.01, -0.01])
both_solvers = pytest.mark.parametrize("solver", SOLVERS)


@both_solvers
def test_acceleration_is_force_over_mass(cube, solver):
    scale, density = np.array([1, 1, 0.56, 1.44]), np.array([400, 6000, 1000, 1000])
    with open_env(cube, 4, solver) as env:
        start(env, episodes(4, (0.3, 0.3, 1), scale=scale, density=density))
        state = advance(env, 1, forces=[0.1, 0, 0])
    mass = density * (0.04 * scale) ** 3
    np.testing.assert_allclose(state.body_velocities[:, 0, 0], 0.1 / mass * STEP, rtol=0.01)
    np.testing.assert_allclose(state.body_velocities[:, 0, 2], -GRAVITY * STEP, rtol=0.01)


@pytest.mark.parametrize("hz", [120, 500])
def test_impulse_per_step_is_the_same_at_any_physics_rate(cube, hz):
    with open_env(cube, 1, dataclasses.replace(SOLVERS["reference"], physics_hz=hz)) as env:
        start(env, episodes(1, (0.3, 0.3, 1)))
        pushed, coasting = advance(env, 1, forces=[0, 0.064, 0]), advance(env, 1)
    assert pushed.body_velocities[0, 0, 1] == pytest.approx(STEP, rel=0.01)
    assert coasting.body_velocities[0, 0, 1] == pytest.approx(STEP, rel=0.01)


def test_reweighing_changes_the_mass_and_keeps_the_motion(cube):
    push = np.array([[0.064, 0, 0]])  # 1 m/s² on the 64 g cube
    with open_env(cube, 2) as env:
        start(env, episodes(2, (0.3, 0.3, 5)))
        before = advance(env, 2, forces=push).body_velocities[:, 0, 0]
        env.reweigh(np.array([1, 4]))
        after = advance(env, 2, forces=push).body_velocities[:, 0, 0]
    np.testing.assert_allclose([before, after], [[0.1, 0.1], [0.2, 0.125]], rtol=0.02)


def test_inertia_follows_scale_and_density(cube):
    """On an edge, a cube tips at τ/I = mgr·sin θ / (4mr²/3), whatever its density."""
    scale, density = np.array([0.6, 1.4, 1.4]), np.array([1000, 400, 6000])
    radius, lean = 0.02 * np.sqrt(2) * scale, np.radians(20)
    position = np.stack([0.3 + 0 * scale, 0.3 + 0 * scale, radius * np.cos(lean)], 1)
    rotation = Rotation.from_euler("y", np.pi / 4 + lean).as_quat(scalar_first=True)
    with open_env(cube, 3) as env:
        start(env, episodes(3, position, rotation, scale=scale, density=density, friction=3.0))
        state = advance(env, 1)
    for spin, r in zip(state.body_velocities[:, 0, 4], radius, strict=True):
        fall = solve_ivp(
            lambda _, y, r=r: [y[1], 0.75 * GRAVITY / r * np.sin(y[0])], (0, STEP), [lean, 0]
        )
        assert spin == pytest.approx(fall.y[1, -1], rel=0.03)
    assert state.body_velocities[1, 0, 4] == pytest.approx(state.body_velocities[2, 0, 4], rel=0.01)


@both_solvers
def test_rest_height_follows_scale(cube, solver):
    scale = np.array([0.56, 1.0, 1.44])
    with open_env(cube, 3, solver) as env:
        start(env, episodes(3, (0.3, 0.3, 0.04), scale=scale))
        state = advance(env, 20)
    np.testing.assert_allclose(state.body_poses[:, 0, 2], 0.02 * scale, atol=3e-4)


@both_solvers
def test_slip_threshold_moves_with_friction(cube, solver):
    """Friction is the mean of the object's and the table's, which is 1."""
    friction, push = np.repeat([0.4, 0.9], 2), np.array([0.64, 0.76, 0.87, 1.03])
    forces = np.outer(push * 0.064 * GRAVITY, [1, 0, 0])[:, None]
    with open_env(cube, 4, solver) as env:
        start(env, episodes(4, friction=friction))
        state = advance(env, 6, forces=forces)
    assert (state.body_poses[:, 0, 0] - 0.3 > 0.005).tolist() == [False, True, False, True]


@both_solvers
def test_fingers_feel_the_grip_and_the_weight(cube, solver):
    joints = np.append(HOME[:7], [0.02, 0.02])
    with open_env(cube, 2, solver) as env:
        start(env, episodes(2, [IN_GRIPPER, (0.3, 0.3, 0.02)], joints=joints, density=6000))
        state = advance(env, 12, CLOSED)
    held, empty = state.finger_forces
    # The drive pushes with 1000 N/m over 3 cm, less what the solver leaves unconverged.
    assert 20 < held[0, 1] < 31 and -31 < held[1, 1] < -20
    assert held[:, 2].sum() == pytest.approx(0.384 * GRAVITY, rel=0.25)  # The hand's z is down.
    assert np.abs(empty).max() < 0.1


@both_solvers
def test_nothing_survives_a_reset(cube, solver):
    gripping = episodes(2, IN_GRIPPER, joints=np.append(HOME[:7], [0.02, 0.02]))
    with open_env(cube, 2, solver) as env:
        fresh, expected = start(env, episodes(2)), advance(env, 3)
        start(env, gripping)
        before = advance(env, 3, CLOSED + 0.1, forces=[0, 0, 1])
        env.reset(np.array([True, False]), episodes(2))
        reset, after = advance(env, 0), advance(env, 3)
    assert np.abs(before.finger_forces[0]).max() > 0
    for part in zip(reset, fresh, before, after, expected, strict=True):
        np.testing.assert_array_equal(part[0][0], part[1][0])
        np.testing.assert_array_equal(part[0][1], part[2][1])  # The other is left alone.
        np.testing.assert_allclose(part[3][0], part[4][0], atol=1e-4)


def test_the_finger_box_that_is_not_built_lies_inside_the_palm():
    box = PANDA.hand.fingers[0].boxes[-1]
    for opening in (0, PANDA.hand.travel):
        corners = PANDA.hand.carried(0, box.corners, np.float64(opening))
        assert (
            box.roll == 0
            and (abs(corners - PANDA.hand.boxes[1].centre) * 2 < PANDA.hand.boxes[1].size).all()
        )


def test_touching_pieces_stay_apart_in_the_physics():
    """Were a bowl's pieces joined, they would be one solid hull."""
    models = RIGID.read("shapes").models[::6]
    placement = Placement(np.ones(3), 1000.0, Pose(), 0, physx.PhysxMaterial(1, 1, 0), [1, 1, 0, 0])
    bodies = [Blueprint(m.path, m.geometry).place(placement).component for m in models]
    pieces = [len(m.geometry.pieces) for m in models]
    assert [len(body.collision_shapes) for body in bodies] == pieces and max(pieces) > 10


def test_a_stretched_cube_has_the_inertia_of_a_box(cube):
    placement = Placement(
        np.array([5.0, 1, 2]), 1000.0, Pose(), 0, physx.PhysxMaterial(1, 1, 0), [1, 1, 0, 0]
    )
    body = Blueprint(cube[0].path, cube[0].geometry).place(placement).component
    axes = body.cmass_local_pose.to_transformation_matrix()[:3, :3]
    expected = 0.64 / 12 * np.diag([0.04**2 + 0.08**2, 0.2**2 + 0.08**2, 0.2**2 + 0.04**2])
    assert body.mass == pytest.approx(0.64)
    np.testing.assert_allclose(axes * body.inertia @ axes.T, expected, atol=1e-8)


def test_neighbours_in_a_scene_do_not_collide(cube):
    with open_env(cube, 2) as env:
        start(env, episodes(2, [(0.3, 1.5, 0.02), (0.3, 0.0, 0.03)]))  # They share a spot.
        state = advance(env, 10)
    np.testing.assert_allclose(state.body_poses[:, 0, 2], 0.02, atol=3e-4)


def _drift_from_rest(models):
    """How far each model's centre moves in a second, from its computed resting pose."""
    geometry = [model.geometry for model in models]
    position = [(0.3, 0.3, g.rest_heights[-1]) for g in geometry]
    rotation = [g.rest_quaternions[-1] for g in geometry]
    with open_env(models, len(models)) as env:
        start(env, episodes(len(models), position, rotation, model=np.arange(len(models))))
        return np.linalg.norm(advance(env, 20).body_poses[:, 0, :3] - position, axis=1)


def test_generated_shapes_stay_at_rest(shapes):
    assert _drift_from_rest(shapes).max() < 0.002


def test_ycb_objects_stay_at_rest(real_data):
    assert _drift_from_rest(RIGID.read(str(real_data / "ycb")).models).max() < 0.005
