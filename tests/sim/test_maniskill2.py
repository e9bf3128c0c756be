"""Our task against stock ManiSkill2. All but the first two need `RMA2_MANISKILL2_PYTHON`."""

import json
import os
import subprocess
import sys
import xml.etree.ElementTree as ET

import jax
import numpy as np
import pytest
import trimesh
from conftest import advance, episodes, open_env, run_binary, start
from scipy.spatial.transform import Rotation

from rma2_jax.errors import InputError
from rma2_jax.evaluation import evaluator
from rma2_jax.goals.fixed import FixedGoals, Stream, make_sampler
from rma2_jax.goals.ranges import RANGES
from rma2_jax.robots.panda import PANDA
from rma2_jax.runs import checkpoints
from rma2_jax.scene.episode import unpack_state
from rma2_jax.sim.maniskill import stock
from rma2_jax.sim.maniskill.simulator import Spec, StockSimulator
from rma2_jax.tasks import controller
from rma2_jax.tasks.base import Options
from rma2_jax.tasks.pick import Pick

COUNT, STEPS = 6, 45


@pytest.mark.parametrize(
    ("python", "cause"), [("/no/such/python", "no such file"), (sys.executable, "NumPy 2")]
)
def test_a_missing_or_wrong_interpreter_says_how_to_get_one(monkeypatch, python, cause):
    monkeypatch.setenv("RMA2_MANISKILL2_PYTHON", python)
    with pytest.raises(InputError, match=f"{cause}.*rma2-setup-maniskill2"):
        _ = Spec("PickCube-v0", {}).sizes


@pytest.fixture(scope="module")
def stock_python():
    if not os.environ.get("RMA2_MANISKILL2_PYTHON"):
        pytest.skip("RMA2_MANISKILL2_PYTHON is not set")
    return os.environ["RMA2_MANISKILL2_PYTHON"]


@pytest.fixture(scope="module")
def urdf(stock_python):
    script = "import mani_skill2; print(mani_skill2.PACKAGE_ASSET_DIR)"
    assets = subprocess.check_output([stock_python, "-I", "-c", script], text=True).strip()
    return ET.parse(f"{assets}/descriptions/panda_v2.urdf").getroot()


def numbers(element, *attributes):
    return [float(word) for name in attributes for word in element.get(name).split()]


def test_joints_and_inertias_match_the_urdf(urdf):
    for number, link in enumerate(PANDA.arm, 1):
        joint = urdf.find(f"joint[@name='panda_joint{number}']")
        assert numbers(joint.find("origin"), "xyz", "rpy") == [
            *link.mount.origin,
            link.mount.axes[1][2] * np.pi / 2,
            0,
            0,
        ]
        assert numbers(joint.find("limit"), "lower", "upper") == list(link.limits)
    inertials = {f"link{number}": link.inertial for number, link in enumerate(PANDA.arm, 1)}
    inertials |= {"hand": PANDA.hand.inertial, "leftfinger": PANDA.hand.fingers[0].inertial}
    for name, ours in inertials.items():
        theirs = urdf.find(f"link[@name='panda_{name}']/inertial")
        tensor = numbers(theirs.find("inertia"), "ixx", "iyy", "izz", "ixy", "ixz", "iyz")
        found = [
            *numbers(theirs.find("mass"), "value"),
            *numbers(theirs.find("origin"), "xyz"),
            *tensor,
        ]
        assert found == pytest.approx(np.hstack(ours))


def test_finger_boxes_match_the_urdf(urdf):
    theirs = [
        [
            *numbers(c.find("origin"), "xyz"),
            *numbers(c.find("geometry/box"), "size"),
            numbers(c.find("origin"), "rpy")[0],
        ]
        for c in urdf.findall("link[@name='panda_leftfinger']/collision")
    ]
    np.testing.assert_allclose(
        sorted(theirs), sorted(np.hstack(b).tolist() for b in PANDA.hand.fingers[0].boxes)
    )


def scripted(reading, step, height):
    """Goes over the object, descends, closes, and carries it to the goal, with a slight twist."""
    state = unpack_state(reading.state)
    tcp, body = reading.tcp[:, :3], state.body_poses[:, 0, :3]
    offset = (
        reading.goal - body
        if step >= 20
        else body + np.outer(height + 0.08 * (step < 6), [0, 0, 1]) - tcp
    )
    local = Rotation.from_quat(reading.tcp[:, 3:], scalar_first=True).inv().apply(offset)
    rest = [0.05, -0.05, 0.1, 1 if step < 15 else -1]
    return np.hstack([10 * local, np.tile(rest, (COUNT, 1))]).clip(-1, 1)


@pytest.fixture(scope="module", params=["cube", "shapes"])
def stock_run(request, stock_python):
    """Models, our episodes with ManiSkill2's goals, and its readings and actions [T, B, ...]."""
    models = request.getfixturevalue(request.param)
    models = [m for m in models if m.category in ("cube", "bottle")][:2]
    source = FixedGoals(make_sampler(Pick(models)), RANGES["nominal"], 0, Stream.EVALUATION)
    batch = source.propose(COUNT, 0)[1]
    spec = Spec.pick(models, control_mode="pd_ee_delta_pose", sim_freq=120)
    with StockSimulator(spec, COUNT) as env:
        env.reset(np.ones(COUNT, bool), batch)
        readings, actions = [env.read()], []
        for step in range(STEPS):
            actions.append(scripted(readings[-1], step, batch.goal.grasps.centre[:, 0, 2]))
            env.step(actions[-1])
            readings.append(env.read())
    batch = batch._replace(goal=batch.goal._replace(position=readings[0].goal))
    return models, batch, jax.tree.map(lambda *rows: np.stack(rows), *readings), actions


def test_kinematics_match(stock_run):
    readings = stock_run[2]
    ours = jax.vmap(controller.tcp_frame)(unpack_state(readings.state).joints.reshape(-1, 9))
    theirs = readings.tcp.reshape(-1, 7)
    np.testing.assert_allclose(ours.position, theirs[:, :3], atol=1e-5)
    axes = Rotation.from_quat(theirs[:, 3:], scalar_first=True).inv().as_matrix()
    np.testing.assert_allclose(ours.axes, axes, atol=1e-5)


def test_the_same_actions_give_the_same_motion(stock_run):
    """Open loop. ManiSkill2 also cancels Coriolis forces, which is most of the gap."""
    models, batch, readings, actions = stock_run
    theirs = unpack_state(readings.state)
    pose, model = theirs.body_poses[0, :, 0], batch.bodies.model[:, 0]
    np.testing.assert_allclose(
        pose[:, 2], batch.bodies.pose[:, 0, 2], atol=5e-4
    )  # Resting heights.
    targets, tcp = (
        jax.jit(jax.vmap(controller.joint_targets)),
        jax.jit(jax.vmap(controller.tcp_frame)),
    )
    with open_env(models, COUNT) as env:
        state = start(env, episodes(COUNT, pose[:, :3], pose[:, 3:], theirs.joints[0], model=model))
        errors = []
        for step, action in enumerate(actions[:8], 1):
            state = advance(env, 1, targets(state.joints, action))
            errors.append(
                np.linalg.norm(tcp(state.joints).position - readings.tcp[step, :, :3], axis=1)
            )
    assert np.linalg.norm(readings.tcp[8, :, :3] - readings.tcp[0, :, :3], axis=1).max() > 0.1
    assert np.max(errors) < 0.005


def test_reward_and_success_match_on_the_same_states(stock_run):
    models, batch, readings, _ = stock_run
    task, states = Pick(models, Options("paper")), unpack_state(readings.state[1:])

    def over_steps(function):
        return jax.vmap(jax.vmap(function), (None, 0))(batch, states)

    assert 0 < readings.success.mean() < 0.5
    np.testing.assert_array_equal(over_steps(task.success), readings.success[1:])
    np.testing.assert_allclose(
        sum(over_steps(task.rewards).values()), readings.reward[1:], atol=1e-5
    )


def test_the_pretrained_policy_works_in_stock_pick_cube(stock_python):
    settings = {"backend": "maniskill2", "episodes": 12}
    report = evaluator.evaluate(checkpoints.pretrained("pick_cube"), settings)
    assert (report["backend"], report["ranges"], report["deployed"]) == (
        "maniskill2",
        "nominal",
        True,
    )
    assert report["success_rate"] > 0.8


def test_ppo_trains_on_a_stock_task(stock_python, tmp_path):
    flags = ("--backend=maniskill2", "--num_envs=4", "--steps=6000", "--eval_episodes=2")
    flags += ("--rollout_steps=50", "--episode_steps=25", "--minibatch_size=100")
    result = run_binary("train", f"--workdir={tmp_path}", "--env_id=LiftCube-v0", *flags)
    assert "episodes of LiftCube-v0" in result.stdout, result.stderr
    rows = (tmp_path / "metrics.jsonl").read_text().splitlines()
    rewards = [json.loads(row)["reward/maniskill2"] for row in rows]
    assert np.mean(rewards[-5:]) > 1.5 * np.mean(rewards[:3])


def _part(name, size, centre, angles):
    geometry = f'<geometry><mesh filename="box.obj" scale="{size}"/></geometry>'
    mesh = f'<origin xyz="{centre}" rpy="{angles}"/>{geometry}'
    return f'<visual name="{name}">{mesh}</visual><collision>{mesh}</collision>'


def _furniture(folder):
    """A model of two links in PartNet-Mobility's layout, where ManiSkill2 would download it."""
    fixed = _part("leg", "1 1 2", "0 0 1", "0 0 0")
    moving = _part("handle-seat", "0.1 0.3 0.05", "-0.6 0.2 1", "0.1 0.2 0.3")
    model = folder / "data/partnet_mobility/dataset/1"
    model.mkdir(parents=True)
    trimesh.creation.box().export(model / "box.obj")
    (model / "mobility_cvx.urdf").write_text(
        f'<robot name="a"><link name="link_0">{fixed}</link><link name="link_1">{moving}</link>'
        '<joint name="joint_0" type="prismatic"><parent link="link_0"/><child link="link_1"/>'
        '<axis xyz="-1 0 0"/><limit lower="0" upper="0.3"/></joint></robot>'
    )
    info = {"scale": 0.5, "initial_qpos": [0], "position": [0, 0, 0.5], "rotation": [1, 0, 0, 0]}
    (folder / "models.json").write_text(json.dumps({"1": info}))


@pytest.mark.parametrize("env_id", ["OpenCabinetDrawer-v1", "PushChair-v1"])
def test_tasks_that_read_visual_meshes_run_on_downloads_in_the_current_folder(
    stock_python, tmp_path, monkeypatch, env_id
):
    _furniture(tmp_path)
    monkeypatch.chdir(tmp_path)
    spec = Spec(env_id, {"model_json": "models.json", "sim_freq": 120})
    with StockSimulator(spec, 1) as env:
        env.reset(np.ones(1, bool), episodes(1))
        first = env.read()
        env.step(np.ones((1, spec.sizes[1])))
        second = env.read()
    assert np.isfinite(second.reward).all() and second.reward.all()
    assert (first.state != second.state).any()


def test_visual_meshes_lie_where_sapien_puts_the_same_collision_meshes(stock_python, tmp_path):
    _furniture(tmp_path)
    script = (
        f"import runpy; make = runpy.run_path({stock.__file__!r})['make_env']\n"
        "env = make('OpenCabinetDrawer-v1', model_json='models.json')\n"
        "from mani_skill2.utils.trimesh_utils import get_actor_mesh\n"
        "meshes = env.target_handle_mesh, get_actor_mesh(env.target_link, False)\n"
        "print([mesh.bounds.tolist() for mesh in meshes])"
    )
    output = subprocess.check_output([stock_python, "-I", "-c", script], cwd=tmp_path)
    ours, theirs = json.loads(output.splitlines()[-1])
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    np.testing.assert_allclose(np.mean(ours, 0), [-0.3, 0.1, 0.5], atol=1e-5)


def test_an_unknown_stock_task_lists_the_choices(stock_python):
    with pytest.raises(InputError, match=r"unknown --env_id=Juggle-v0.*PickCube-v0"):
        _ = Spec("Juggle-v0", {}).sizes
