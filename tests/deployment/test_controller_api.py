"""`run.controller()`: it is what training runs, it is safe, and it exports."""

import copy
import functools
import json

import jax
import numpy as np
import onnxruntime
import pytest
from conftest import HOME

import rma2_jax
from rma2_jax.bin import export

LENS = np.array([[16, 0, 15.5], [0, 16, 15.5], [0, 0, 1]])
BASE = np.array([-0.615, 0, 0])
MOUNT = np.array([[0, -1, 0, 0.0465], [1, 0, 0, -0.02], [0, 0, 1, 0.036], [0, 0, 0, 1]])
ACCELERATIONS = np.array([15, 7.5, 10, 12.5, 15, 20, 20])


@functools.cache
def built(name):
    return rma2_jax.load(name).controller(acting_noise=0)


def fresh(name="real_pick"):
    return copy.copy(built(name))


def reading(joints=HOME, step=0):
    return {
        "joints": np.array(joints),
        "joint_velocities": np.zeros(9),
        "depth": np.full((32, 32), 0.237 + 1e-5 * step),
        "intrinsics": LENS,
        "object_position": np.array([0.7, 0.1, 0.02]),
        "goal": np.array([0.6, 0, 0.3]),
        "age": 0.0,
    }


def moving(controller, steps=4):
    targets = [HOME]
    for step in range(steps):
        targets.append(controller.step(**reading(targets[-1], step)))
    assert controller.fault is None and abs(targets[-1] - targets[-2]).max() > 0.01
    return targets


@pytest.mark.parametrize("name", ["real_pick", "real_pick_vision", "real_peg"])
def test_it_gives_the_targets_that_the_evaluation_gave(name):
    """The recorded group `command` holds how far the fingers' targets were ahead, and the arm's."""
    run, controller = rma2_jax.load(name), fresh(name)
    objects = {} if "peg" in name else {"objects": "cube"}
    (seen,) = run.rollout(1, ranges="nominal", acting_noise=0, **objects)
    task, state = controller.task, seen.state
    goal, features = (
        task.write_goal(task.known_goal(seen.episode)),
        jax.jit(controller._pipeline._limiter.features),
    )
    for t in range(14):
        place = None if "vision" in name else state.body_positions[t, 0] - BASE
        controller.step(
            state.joints[t], state.joint_velocities[t], seen.depth[t], LENS, place, goal
        )
        last = controller._pipeline._unravel(controller._memory).commanded
        np.testing.assert_allclose(
            features(last, state.joints[t + 1]), seen.observations["command"][t + 1], atol=2e-3
        )
    assert abs(last.targets - state.joints[0]).max() > 0.1


BAD = [
    ({"joints": np.full(9, np.nan)}, "joints holds a value that is not finite"),
    ({"joints": np.degrees(HOME)}, "give radians"),
    ({"joints": np.append(HOME[:7], [40, 40])}, "in metres"),
    ({"joint_velocities": np.full(9, np.inf)}, "not finite"),
    ({"joint_velocities": np.full(9, 30)}, "radians a second"),
    ({"object_position": [700, 100, 20]}, "give metres"),
    ({"goal": [0.6, np.nan, 0.3]}, "not finite"),
    ({"goal": [60, 0, 30]}, "give metres"),
    ({"intrinsics": LENS / 32}, "intrinsics does not fit"),
    ({"intrinsics": LENS.T}, "intrinsics does not fit"),
    ({"depth": np.full((32, 32), 237, np.uint16)}, "millimetres"),
    ({"depth": np.full((32, 32), np.nan)}, "no reading"),
    ({"age": 0.2}, "stale"),
    ({"joints": HOME + np.eye(9)[0]}, "call reset"),
]


@pytest.mark.parametrize("name", ["real_pick", "pick_cube"])
def test_a_bad_reading_brakes_holds_and_says_why_and_a_good_one_goes_on(name, caplog):
    for bad, message in BAD:
        controller = fresh(name)
        targets = moving(controller)
        caplog.clear()
        targets += [controller.step(**reading(targets[-1], 9 + i) | bad) for i in range(5)]
        assert message in controller.fault and caplog.text.count(message) == 1
        assert (targets[-1] == targets[-2]).all() and (targets[-1][7:] == targets[4][7:]).all()
        assert (abs(np.diff(targets, 2, 0))[:, :7] * 400 < ACCELERATIONS).all()
        assert abs(controller.step(**reading(targets[-1], 20)) - targets[-1]).max() > 1e-3
        assert controller.fault is None


def test_frozen_joints_and_a_frozen_camera_are_stale():
    controller, targets = fresh(), HOME
    for step in range(8):
        controller.step(**reading(HOME, step))
        assert (controller.fault or "").startswith("joints is stale") == (step >= 6)
    controller.reset()
    for step in range(12):
        targets = controller.step(**reading(targets))
        assert (controller.fault or "").startswith("depth is stale") == (step >= 10)


def test_a_table_that_comes_too_near_to_read_is_no_fault():
    controller, targets = fresh(), HOME
    for depth in (0.2, 0.1, 0, 0):
        targets = controller.step(**reading(targets) | {"depth": np.full((32, 32), depth)})
        assert controller.fault is None


def test_mistakes_in_the_call_are_errors():
    for bad, message in (
        ({"joints": HOME[:7]}, r"joints has shape \(7,\), not \(9,\)"),
        ({"joints": np.full(9, np.nan)}, "no place at which to hold"),
        ({"object_position": None}, "needs object_position"),
        ({"depth": np.ones((32, 32, 3))}, "must have rows and columns"),
        ({"goal": "up"}, "array of numbers"),
    ):
        with pytest.raises(rma2_jax.InputError, match=message):
            fresh().step(**reading() | bad)
    millimetres = MOUNT * [1, 1, 1, 1000]
    for pose, message in ((np.eye(3), "4 x 4"), (2 * MOUNT, "rotation"), (millimetres, "metres")):
        with pytest.raises(rma2_jax.InputError, match=message):
            rma2_jax.load("real_pick").controller(pose)


@pytest.mark.parametrize("name", ["faucet", "rearrange"])
def test_the_other_tasks_have_controllers_that_act_as_their_policies(name):
    run, controller = rma2_jax.load(name), fresh(name)
    (seen,) = run.rollout(1, ranges="real", imperfections="none", acting_noise=0)
    task, state, count = controller.task, seen.state, controller.task.num_objects
    goal = task.write_goal(task.known_goal(seen.episode))
    others = {"object_rotation": state.body_poses[0, :, 3:], "finger_forces": np.zeros((2, 3))}
    place = state.body_positions[0] + seen.episode.noise.position - BASE
    arguments = state.joints[0], np.zeros(9), seen.depth[0], LENS, place, goal
    move = (
        controller.step(*arguments, object_velocity=np.zeros((count, 6)), **others)
        - state.joints[0]
    )
    later = (state.joints[2] - state.joints[0])[:7]
    assert move[:7] @ later > 0.7 * np.linalg.norm(move[:7]) * np.linalg.norm(later)


@pytest.mark.parametrize("name", ["real_pick", "rearrange"])
def test_the_exported_controller_matches_through_faults(name, tmp_path, call):
    np.savetxt(pose := tmp_path / "pose.csv", MOUNT, delimiter=",")
    flags = "--controller", "--image_size=64x48", f"--camera_pose={pose}"
    call(export, f"--pretrained={name}", f"--out={tmp_path}/c.onnx", *flags)
    session = onnxruntime.InferenceSession(tmp_path / "c.onnx")
    shapes, about = (
        {x.name: x.shape for x in session.get_inputs()},
        session.get_modelmeta().custom_metadata_map,
    )
    controller, rng = fresh(name), np.random.default_rng(0)
    assert json.loads(about["stiffness"]) == controller.stiffness.tolist()
    memory, targets = np.zeros(shapes["memory"]), HOME
    for step in range(8):
        given = reading(targets) | {"intrinsics": [[40, 0, 31.5], [0, 40, 23.5], [0, 0, 1]]}
        given["depth"] = np.where(
            rng.random((48, 64)) < 0.05, np.nan, rng.uniform(0.2, 0.24, (48, 64))
        )
        if name == "rearrange":
            given["object_position"] = [[0.6, 0.1, 0.025], [0.5, -0.1, 0.025]]
            given["goal"] = [[0.5, y, 0.025, 1, 0, 0, 0, 0.05, 0.05, 0.05] for y in (0.1, 0)]
            given |= {"object_rotation": np.eye(4)[[0, 3]], "object_velocity": np.zeros((2, 6))}
            given["finger_forces"] = np.zeros((2, 3))
        given |= {"joints": np.full(9, np.nan)} if step == 4 else {}
        targets = controller.step(**given)
        given |= {"memory": memory, "noise": np.zeros(shapes["noise"])}
        exported, fault, memory = session.run(None, {k: np.asarray(given[k], "f") for k in shapes})
        np.testing.assert_allclose(exported, targets, atol=2e-4)
        assert json.loads(about["faults"])[str(int(fault))] == (controller.fault or "none")
        assert (fault > 0) == (step == 4)
