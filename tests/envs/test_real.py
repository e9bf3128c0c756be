"""A real robot's imperfections, against physics and values worked out by hand."""

import jax
import numpy as np
import pytest
import trimesh
from conftest import HOME, PERFECT, episodes, experiment_for, first

import rma2_jax
from rma2_jax.envs.real import spoiled
from rma2_jax.goals.fixed import FixedGoals
from rma2_jax.robots import DEFAULT_ROBOT as ROBOT
from rma2_jax.robots.cameras import read_cameras
from rma2_jax.scene.episode import state_width, unpack_state
from rma2_jax.sim.protocol import SOLVERS, Setup
from rma2_jax.sim.simulator import Simulator
from rma2_jax.training.config import resolve


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """A crate that never fits the hand, a die that always does, and a heavy 7 cm block."""
    folder = tmp_path_factory.mktemp("blocks")
    for name, side in (("crate", 0.2), ("die", 0.02), ("ingot", 0.07)):
        trimesh.creation.box([side] * 3).export(folder / f"{name}.stl")
    models = resolve(objects=str(folder)).env.read_objects().models
    with pytest.raises(rma2_jax.InputError, match="fits the robot's hand"):
        experiment_for(models[:1], ranges="real")
    return experiment_for([m._replace(density=8000.0) for m in models], ranges="real").env


@pytest.fixture(scope="module")
def batch(env):
    return FixedGoals(env.sampler, env.ranges["real"], 0, 0).propose(512, 0)[1]


def simulate(cube, robots, targets=None, cameras=(), **body):
    """The reading of each robot, at the start or after one step."""
    setup = Setup(ROBOT, len(robots), [str(cube[0].path)], SOLVERS["reference"], True)
    setup = Setup(**vars(setup) | {"cameras": cameras, "hardware": True})
    hardware = jax.tree.map(lambda *rows: np.stack(rows), *robots)
    with Simulator(setup) as simulator:
        simulator.reset(
            np.ones(len(robots)), episodes(len(robots), **body)._replace(hardware=hardware)
        )
        if targets is not None:
            simulator.step(targets, 0.0)
        return simulator.read()


def test_the_ranges_are_covered_and_objects_fit_the_hand(env, batch):
    hardware = batch.hardware
    assert hardware.latency.min() < 0.002 and 0.098 < hardware.latency.max() <= 0.1
    assert (hardware.encoders[:, :7] == batch.noise.joints[:, :7]).all()
    assert (hardware.drives[..., 2] == [87] * 4 + [12] * 3 + [70] * 2).all()
    assert batch.goal.mass.max() == pytest.approx(3 - 0.73, rel=1e-4)
    assert env.protocol == {"left_out": ["crate"], "largest_scales": {"ingot": 1.05}}
    die, ingot = batch.bodies.scale[:, 0, 0].reshape(-1, 2).T
    assert env.names == ["die", "ingot"] and die.max() > 1.42 and 1.03 < ingot.max() <= 1.05


def test_targets_arrive_late_and_off_by_the_encoders_and_the_friction(env, batch):
    packed, wanted = np.zeros(state_width(1), "f"), np.float32(HOME + np.eye(9)[0])
    packed[:9] = HOME
    send = jax.jit(env.send)

    def sent(**changes):
        episode = first(batch)._replace(
            hardware=jax.tree.map(np.float32, PERFECT._replace(**changes))
        )
        memory, firsts = env.at_start(episode, packed), []
        for _ in range(3):
            (targets, _), memory = send(episode, packed, (wanted, 0.0), memory)
            firsts.append(float(targets[0]))
        return np.array(firsts)

    a, b, _ = prompt = sent()
    np.testing.assert_allclose(sent(latency=0.1), [0, 0, a], atol=1e-6)
    np.testing.assert_allclose(sent(latency=0.075), [0, a / 2, (a + b) / 2], atol=1e-6)
    np.testing.assert_allclose(sent(friction=1.0), prompt - 0.001, atol=1e-6)
    # The policy's world is shifted, and the robot starts from where it truly is.
    np.testing.assert_allclose(sent(encoders=0.005 * np.eye(9)[0]), prompt, atol=1e-4)


def test_the_drives_have_the_episodes_gains_and_torque_limits(cube):
    weak = ROBOT.real_drives * [1, 1, 0.0005]
    robots = [
        PERFECT._replace(drives=d) for d in (ROBOT.real_drives, ROBOT.real_drives * [2, 1, 1], weak)
    ]
    usual, stiff, limited = simulate(cube, robots, HOME + np.eye(9)[6] * 0.02).state[:, 6] - HOME[6]
    # A light joint closes 1 - exp(-t k / d) of its error, after its inertia's delay of I / d.
    share = 1 - 0.1 / 15 / 0.05
    assert usual == pytest.approx(0.02 * (1 - np.exp(-0.5 * share)), rel=0.1)
    assert stiff == pytest.approx(0.02 * (1 - np.exp(-share)), rel=0.1) and limited < usual / 3


def test_a_skewed_camera_and_a_fixed_one_see_from_where_they_are(cube):
    raised = PERFECT._replace(skew=np.array([0, 0, -0.01, 1, 0, 0, 0]))
    cameras = read_cameras("wrist,0.915:0.3:0.5:0.915:0.3:0:40,0.615:0:0.9:0.615:0:0:40", ROBOT)
    reading = simulate(cube, [PERFECT, raised], cameras=cameras)
    wrist, over_cube, over_hand = np.split(reading.depth, 3, -1)
    assert wrist[1, 0, 0] - wrist[0, 0, 0] == pytest.approx(0.01, abs=1e-4)
    np.testing.assert_allclose(over_cube[:, [0, 16], 16], [[0.5, 0.46], [0.51, 0.47]], atol=1e-4)
    assert over_hand[0, 0, -1] == pytest.approx(0.9) and over_hand[0, 16, 16] < 0.6
    assert unpack_state(reading.state).body_positions[0, 0, 2] == pytest.approx(0.02)


def test_depth_has_its_noise_its_holes_and_its_nearest_range():
    depth, draws = np.tile([0.06, 0.5], 20_000), np.random.default_rng(0).random(40_000)
    near, far = (
        spoiled(depth, draws, PERFECT._replace(depth_noise=0.02, holes=0.05, nearest=0.07))
        .reshape(-1, 2)
        .T
    )
    assert not near.any() and (far == 0).mean() == pytest.approx(0.05, abs=0.005)
    assert (far[far > 0].mean(), far[far > 0].std()) == pytest.approx((0.5, 0.01), abs=3e-4)


def test_a_camera_only_policy_trains_with_two_cameras_and_runs_everywhere(tmp_path):
    sizes = {"steps": 1, "adapter_steps": 1, "num_envs": 8, "rollout_steps": 8, "eval_episodes": 1}
    kind = {"ranges": "real", "method": "rma2_vision", "cameras": "wrist,front"}
    run = rma2_jax.train(tmp_path / "run", **kind, **sizes)
    assert (run.evaluation["ranges"], run.flags["episode_steps"]) == ("real", 100)
    assert abs(run.parameters["teacher-encoder-params-mlp0-extra-kernel"]).max() > 0
    assert run.parameters["adapter-params-cnn0-layer0-kernel"].shape[0] == 4 * 4 * 4
    report = run.evaluate(1, backend="mujoco")
    assert (report["steps_held_still"], report["episode_length"]) == (0, 200)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"cameras": "side"}, "which is not wrist, front"),
        ({"cameras": "900:0:500:600:0:0:50"}, "in metres"),
        ({"cameras": "1:0:1:0:0:0:0.9"}, "5 to 150 degrees"),
        ({"ranges": "real", "task": "rearrange"}, "self_play"),
    ],
)
def test_bad_settings_are_named(flags, message):
    with pytest.raises(rma2_jax.InputError, match=message):
        resolve(**flags)
