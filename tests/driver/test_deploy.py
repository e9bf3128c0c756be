"""`rma2-deploy`, against a franky-sim that each test starts on loopback."""

import functools
import importlib
import io
import json
import os
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from rma2_jax.bin import deploy
from rma2_jax.driver import sensors


@pytest.fixture(scope="module", autouse=True)
def _one_controller():
    build = deploy.Controller
    once = functools.cache(lambda workdir: build(workdir, {}))
    with mock.patch.object(deploy, "Controller", lambda workdir, *_: once(workdir)):
        yield


@pytest.fixture
def robot(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments")
    with importlib.import_module("rehearse").rehearsal(tmp_path) as started:
        assert started.address.startswith("127.")
        while not started.shared["joints"].any():
            time.sleep(0.01)
        yield started


@pytest.fixture
def run(robot, tmp_path, call, monkeypatch):
    def deploying(*flags, answers="yes\nyes\n", then=""):
        """`then` is run in the user's `read`, with `n` counting its calls."""
        monkeypatch.setattr(sys, "stdin", io.StringIO(answers))
        hook = "n, usual = 0, read\ndef read():\n    global n\n    n += 1\n"
        (file := tmp_path / "own.py").write_text(
            f"{robot.sensors.read_text()}\n{hook}    {then}\n    return usual()\n"
        )
        goal, log = robot.lay_out(np.random.default_rng(0)), tmp_path / "log.jsonl"
        usual = f"--address={robot.address}", f"--sensors={file}", f"--goal={goal}", f"--log={log}"
        return call(deploy, "--pretrained=real_pick", "--norealtime", *usual, *flags)

    return deploying


def logged(tmp_path):
    return [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]


def test_it_picks_the_cube_and_logs_every_step(run, robot, tmp_path):
    assert run("--seconds=1").startswith("20 steps")
    rows = logged(tmp_path)
    assert len(rows) == 20 and rows[-1]["time"] - rows[0]["time"] == pytest.approx(0.95, abs=0.1)
    robot.shared["ends"] = 1  # The sensors go stale once the cube is at its goal.
    with pytest.raises(SystemExit, match="stale"):
        run("--seconds=40", f"--log={tmp_path}/whole.jsonl")
    assert robot.shared["solved"] and 0.2 < robot.shared["top_speed"] < 1
    assert robot.shared["joints"][-1] == pytest.approx(0.02, abs=0.009)


def test_a_dry_run_and_any_answer_but_yes_move_nothing(run, robot, tmp_path):
    before = robot.shared["joints"].copy()
    assert run("--dry_run", "--seconds=0.5").startswith("dry run of 10 steps")
    assert abs(np.subtract(logged(tmp_path)[-1]["targets"], before)).max() > 0.005
    with pytest.raises(SystemExit, match="exists"):
        run()
    for number, answer in enumerate(("", "no\n")):
        with pytest.raises(SystemExit, match="not yes"):
            run(f"--log={tmp_path}/{number}.jsonl", answers=answer)
    with pytest.raises(SystemExit, match=r"not started.*millimetres"):
        run(f"--log={tmp_path}/mm.jsonl", then="return usual() | {'depth': np.full((32, 32), 300)}")
    np.testing.assert_allclose(robot.shared["joints"], before, atol=0.002)


def test_the_policy_never_runs_at_a_real_time_priority(run):
    run("--seconds=0.2", then="import os; assert os.sched_getscheduler(0) == os.SCHED_OTHER")
    assert os.sched_getscheduler(0) == os.SCHED_OTHER


def test_a_late_reading_stops_it(run, robot, tmp_path):
    with pytest.raises(SystemExit, match=r"stopped at step 7: the reading is stale"):
        run(then="n == 10 and __import__('time').sleep(3)")
    assert len(logged(tmp_path)) == 8


def test_ctrl_c_brings_the_moving_arm_to_rest(run, robot, tmp_path):
    with mock.patch("os._exit", side_effect=SystemExit) as leave, pytest.raises(SystemExit):
        run(then="n == 10 and __import__('signal').raise_signal(2)")
    assert (
        leave.call_args.args == (130,)
        and np.abs(logged(tmp_path)[-1]["joint_velocities"]).max() > 0.1
    )
    before = robot.shared["joints"].copy()
    time.sleep(0.5)
    np.testing.assert_allclose(robot.shared["joints"][:7], before[:7], atol=0.01)


def test_the_address_has_no_default(call):
    with pytest.raises(SystemExit, match="--address is required"):
        call(deploy, "--pretrained=real_pick")


def test_a_realsenses_counts_become_metres(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyrealsense2", rs := mock.MagicMock())
    frame = rs.pipeline().wait_for_frames().get_depth_frame()
    frame.get_data.return_value, frame.get_units.return_value = np.uint16([[0, 2500]]), 1e-4
    frame.profile.as_video_stream_profile().intrinsics = mock.Mock(fx=1, fy=2, ppx=3, ppy=4)
    with sensors.realsense("any") as read:
        np.testing.assert_allclose(read()["depth"], [[0, 0.25]])
        assert read()["intrinsics"] == [[1, 0, 3], [0, 2, 4], [0, 0, 1]]
    rs.pipeline().stop.assert_called_once()
