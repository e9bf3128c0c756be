"""`Policy`, and its export under onnxruntime."""

import dataclasses
import itertools
import json
import pickle
import shutil
import subprocess
import sys

import gymnasium
import numpy as np
import onnxruntime
import pytest

import rma2_jax
import rma2_jax.gym
from rma2_jax.bin import export
from rma2_jax.runs import checkpoints
from rma2_jax.tasks import controller, gripper


class Exported:
    """Drives one episode with nothing but the file, as `docs/deployment.md` does."""

    def __init__(self, session, seed=0):
        self.session, self.rng = session, np.random.default_rng(seed)
        self.shapes = {given.name: given.shape for given in session.get_inputs()}
        self.about = session.get_modelmeta().custom_metadata_map
        self.memory = np.zeros(self.shapes["memory"], np.float32)

    def act(self, observation):
        noise = getattr(self.rng, self.about["noise"])(size=self.shapes["noise"])
        given = observation | {"memory": self.memory, "noise": noise.astype(np.float32)}
        action, self.memory = self.session.run(None, {name: given[name] for name in self.shapes})
        return action


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")

    def session(name):
        if not (folder / name).exists():
            rma2_jax.load(name).export(folder / name)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(folder / name, options)

    return session


@pytest.mark.parametrize(("name", "task"), [("peg", "Peg"), ("rearrange", "Rearrange")])
def test_the_export_matches_jax_step_by_step(exported, name, task):
    policy, other = rma2_jax.load(name).policy(seed=3), Exported(exported(name), seed=3)
    objects = {"num_objects": other.shapes["present"][0]} if "present" in other.shapes else {}
    with gymnasium.make(f"rma2/{task}-v0", **objects) as env:
        observation, _ = env.reset(seed=0)
        for _ in range(40):
            action = policy.act(observation)
            np.testing.assert_allclose(other.act(observation), action, atol=1e-4)
            observation, *_ = env.step(action)


def test_the_export_keeps_its_success_in_closed_loop(exported):
    envs = gymnasium.make_vec("rma2/Peg-v0", 16, ranges="test")
    session = exported("peg")
    drivers = [Exported(session, seed) for seed in range(16)]
    observations, _ = envs.reset(seed=0)
    for _ in range(90):
        rows = [{group: x[i] for group, x in observations.items()} for i in range(16)]
        observations, *_, info = envs.step([d.act(r) for d, r in zip(drivers, rows, strict=True)])
    envs.close()
    assert info["is_success"].mean() > 0.6


@pytest.mark.parametrize("name", ["peg", "rearrange"])
def test_a_value_that_is_not_finite_holds_the_export_still_for_one_step(exported, name):
    session = exported(name)
    given = {x.name: np.full(x.shape, 0.5, np.float32) for x in session.get_inputs()}
    for group, value in itertools.product(given, (np.nan, -np.inf)):
        bad = given[group].copy()
        bad.flat[1] = value
        action, memory = session.run(None, given | {group: bad})
        assert action.tolist() == [0] * (len(action) - 1) + [0.5]
        assert np.isfinite(memory).all() and (memory != 0.5).sum() == (group == "memory")


def test_a_pickled_policy_goes_on_as_the_original_does_and_needs_no_run(tmp_path):
    run = shutil.copytree(checkpoints.pretrained("peg"), tmp_path / "run")
    policy = rma2_jax.load(run).policy(seed=1)
    observation = {g: np.full(s, 0.1) for g, s in policy._step.shapes.items()}
    policy.act(observation)
    data = pickle.dumps(policy)
    shutil.rmtree(run)
    np.testing.assert_array_equal(pickle.loads(data).act(observation), policy.act(observation))


def test_the_metadata_says_how_to_use_it(exported):
    about = exported("peg").get_modelmeta().custom_metadata_map
    assert (about["format_version"], about["control_hz"], about["task"]) == ("1", "20", "peg")
    assert json.loads(about["joint_order"])[6:8] == ["panda_joint7", "panda_finger_joint1"]
    assert "metres" in about["units"] and "0.1 m" in about["action"]
    assert list(json.loads(about["observation"])) == ["agent", "object", "goal", "depth"]


def test_the_policy_repeats_the_evaluations_actions_and_a_reset_forgets():
    run = rma2_jax.load("pick_cube")
    (recording,), policy = run.rollout(1), run.policy()

    def observation(step):
        tcp = controller.tcp_frame(recording.state.joints[step])
        groups = {group: x[step] for group, x in recording.observations.items()}
        return groups | {"depth": gripper.depth_features(recording.depth[step], tcp)}

    steps = [observation(step) for step in range(8)]
    np.testing.assert_allclose([policy.act(o) for o in steps], recording.actions[:8], atol=1e-4)
    assert abs(policy.act(steps[0]) - recording.actions[0]).max() > 1e-2
    policy.reset()
    pair = {group: np.stack([x, x]) for group, x in steps[0].items()}
    policy.act(pair)
    policy.reset([True, False])
    gaps = abs(policy.act(pair) - recording.actions[0]).max(1)
    assert gaps[0] < 1e-4 < gaps[1]
    for bad, message in (([0, 1], "indices"), ([True], "has 1 rows"), ([0.0, 2.0], "indices")):
        with pytest.raises(rma2_jax.InputError, match=message):
            policy.reset(np.array(bad))
    millimetres, tcp = 1000 * recording.depth[0], controller.tcp_frame(recording.state.joints[0])
    for bad, message in (
        ({"agent": steps[0]["agent"]}, "lacks object and goal and depth"),
        (steps[0] | {"goal": np.zeros(5)}, r"goal has shape \(5,\), not \(6,\)"),
        (steps[0] | {"goal": np.full(6, np.nan)}, "not finite"),
        (steps[0], "call reset"),
        (steps[0] | {"depth": np.stack([millimetres] * 2, -1)}, "millimetres"),
        (steps[0] | {"depth": gripper.depth_features(millimetres, tcp)}, "millimetres"),
        (steps[0] | {"object": 1000 * steps[0]["object"]}, "object is far outside"),
    ):
        with pytest.raises(rma2_jax.InputError, match=message):
            policy.act(bad)


def test_normalized_layers_are_exported(tmp_path):
    sizes = {"steps": 1, "num_envs": 8, "rollout_steps": 8, "eval_episodes": 1}
    run = rma2_jax.train(tmp_path / "run", method="dr", layer_norm=True, **sizes)
    session, rng = (
        onnxruntime.InferenceSession(run.export(tmp_path / "a.onnx")),
        np.random.default_rng(0),
    )
    given = {x.name: rng.normal(size=x.shape).astype("f") for x in session.get_inputs()}
    action = session.run(None, given | {"noise": 0 * given["noise"]})[0]
    np.testing.assert_allclose(action, run.policy(acting_noise=0).act(given), rtol=1e-3, atol=1e-6)
    assert abs(action).max() > 1e-3


def test_a_teacher_cannot_be_deployed(tmp_path, call):
    shipped = checkpoints.require(checkpoints.pretrained("pick_cube"))
    settings = shipped.settings | {"method": "oracle"}
    checkpoints.save(tmp_path, dataclasses.replace(shipped, settings=settings))
    with pytest.raises(SystemExit, match="acts on hidden physics"):
        call(export, f"--workdir={tmp_path}", f"--out={tmp_path}/a.onnx")
    assert not list(tmp_path.glob("*.onnx"))


def test_importing_parses_no_flags_and_starts_nothing():
    script = (
        "import sys, psutil, rma2_jax; assert 'jax' not in sys.modules\n"
        "rma2_jax.load('peg').flags; assert not psutil.Process().children()"
    )
    subprocess.run([sys.executable, "-c", script, "--unknown=flag"], check=True)
