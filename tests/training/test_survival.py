"""Stops, faults and damage lose nothing."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import chex
import psutil
import pytest
import trimesh
from conftest import TINY, command, count_rows, in_process, rows, snapshot, wait_for

from rma2_jax.bin import evaluate, train
from rma2_jax.errors import WorkerError
from rma2_jax.runs import checkpoints
from rma2_jax.sim import pool, simulator
from rma2_jax.training import loop, trainer
from rma2_jax.training.config import resolve
from rma2_jax.training.simulation import Simulation

SMALL = {"num_envs": 16, "rollout_steps": 10, "eval_episodes": 1, "checkpoint_steps": 450}
# Every phase, a curriculum that is under way, a source with a memory, and self-play.
WHOLE = SMALL | {"steps": 1400, "adapter_steps": 1400, "tuning_steps": 1000, "goals": "self_play"}
WHOLE |= {"focus": 0.5, "alice_steps": 4, "episode_steps": 5, "memory_size": 4}
WHOLE |= {"policy_lag": 1, "held_starts": 0.6, "hidden": (32,), "curriculum_steps": 1200}


def untimed(folder):
    return [
        {k: v for k, v in r.items() if "time" not in k and "second" not in k} for r in rows(folder)
    ]


@contextlib.contextmanager
def after_each_update(monkeypatch, act):
    """Calls `act` with the number of updates that the run has had."""
    update = loop.Loop._update

    def hooked(self, simulation, end):
        made = update(self, simulation, end)
        act(self._runs[0].progress.updates, simulation)
        return made

    with monkeypatch.context() as patch:
        patch.setattr(loop.Loop, "_update", hooked)
        yield


def test_a_run_stopped_in_every_phase_ends_with_the_same_bits(tmp_path, monkeypatch):
    (parts := tmp_path / "parts").mkdir()
    for side in (3, 4, 5):
        trimesh.creation.icosphere(1, side / 200).export(parts / f"{side}.stl")
    config, calm, stopped = resolve(objects=parts, **WHOLE), tmp_path / "calm", tmp_path / "stopped"
    trainer.train(calm, config, trainer.Resources(num_workers=2))
    phases = [row["phase"] for row in rows(calm)]
    stops = [phases.index("adapter") - 2, phases.index("tuning") - 1, len(phases) - 1]

    def stop(updates, _):
        if stops and updates == stops[0]:
            raise KeyboardInterrupt(stops.pop(0))

    with after_each_update(monkeypatch, stop):
        for phase in ("teacher", "adapter", "tuning"):
            with pytest.raises(KeyboardInterrupt) as stopping:
                trainer.train(stopped, config, trainer.Resources(num_workers=1))
            assert checkpoints.require(stopped).progress.updates == stopping.value.args[0]
            resumed = checkpoints.load(stopped, resumable=True).progress
            assert resumed.steps[phase] and resumed.updates <= stopping.value.args[0]
            with (stopped / "metrics.jsonl").open("a") as file:
                file.write('{"phase": "tea')
        trainer.train(stopped, config, trainer.Resources(num_workers=1))
    chex.assert_trees_all_equal(*(checkpoints.require(run).arrays for run in (calm, stopped)))
    assert untimed(calm) == untimed(stopped)
    assert any("alice/kl" in row for row in rows(calm))


def test_with_a_policy_lag_the_workers_simulate_during_each_update(tmp_path, monkeypatch):
    """An update here cannot end until the next rollout has, and the last has none to wait for."""
    collect, learn, ended, seen = Simulation.collect, loop.Loop._learn, threading.Semaphore(0), []

    def collecting(simulation, weights, *rest):
        rollouts = collect(simulation, weights, *rest)
        seen.append(int(weights[0].normalizers["agent"].seen))
        ended.release()
        return rollouts

    def learning(self, *arguments):
        updates = self._runs[0].progress.updates
        assert all(ended.acquire(timeout=60) for _ in range((2, 1, 1, 0)[updates]))
        return learn(self, *arguments)

    monkeypatch.setattr(Simulation, "collect", collecting)
    monkeypatch.setattr(loop.Loop, "_learn", learning)
    sizes = {"num_envs": 8, "rollout_steps": 50, "steps": 1400, "eval_episodes": 1}
    trainer.train(tmp_path, resolve(method="oracle", policy_lag=1, **sizes))
    assert seen == [0, 0, 400, 800]  # Each rollout but the first is one update behind.


LONG = (*TINY, "--rollout_steps=15", "--steps=3600", "--checkpoint_steps=600", "--adapter_steps=1")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("undisturbed")
    in_process(train, f"--workdir={workdir}", *LONG)
    return workdir


def test_signals_leave_a_checkpoint_and_no_process(undisturbed, tmp_path):
    for sent, after in ((signal.SIGTERM, 7), (signal.SIGKILL, 13), (signal.SIGINT, 19)):
        arguments = command("train", f"--workdir={tmp_path}", *LONG)
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
            wait_for(lambda after=after: count_rows(tmp_path) >= after, process)
            workers = psutil.Process(process.pid).children()
            process.send_signal(sent)
            printed = process.communicate(timeout=60)[1]
        alive = psutil.wait_procs(workers, timeout=10)[1]
        assert workers and all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)
        if sent != signal.SIGKILL:
            assert process.returncode == 128 + sent and printed.endswith("interrupted\n")
            assert checkpoints.require(tmp_path).progress.updates >= after
    terminal, screen = os.openpty()
    with subprocess.Popen(
        ["env", "--default-signal=HUP", "setsid", "--ctty", *arguments], stdin=screen, stderr=screen
    ) as process:
        os.close(screen)
        wait_for(lambda: count_rows(tmp_path) >= 23, process)
        os.close(terminal)
    assert process.returncode == 128 + signal.SIGHUP
    assert checkpoints.require(tmp_path).progress.updates >= 23
    with subprocess.Popen(["nohup", *arguments], stdout=subprocess.DEVNULL) as process:
        wait_for(lambda: count_rows(tmp_path) >= 28, process)
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 0
    chex.assert_trees_all_equal(*(checkpoints.require(r).arrays for r in (undisturbed, tmp_path)))
    assert untimed(undisturbed) == untimed(tmp_path)
    assert len(list(tmp_path.glob("checkpoints/*"))) == 2


def test_a_stop_that_python_cannot_handle_still_ends_the_process():
    script = (
        "import hashlib; from rma2_jax.bin import signals; signals._GRACE_SECONDS = 0.1\n"
        "with signals.stoppable(): print(flush=True); hashlib.pbkdf2_hmac('md5', b'', b'', 2**30)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(0.2)
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM


def test_a_killed_or_hung_worker_is_replaced(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(pool, "_SECONDS", 3)
    others = psutil.Process().children()
    faults = {2: signal.SIGKILL, 3: signal.SIGKILL, 4: signal.SIGSTOP}

    def harm(updates, simulation):
        if updates in faults:
            os.kill(simulation._simulator.pids[0], faults[updates])

    config = resolve(steps=900, adapter_steps=1, num_envs=8, rollout_steps=15, eval_episodes=4)
    with after_each_update(monkeypatch, harm):
        assert trainer.train(tmp_path, config)["episodes"] == 4
    assert caplog.text.count("ended by SIGKILL") == 2 and "no answer" in caplog.text
    steps = [row["step"] for row in rows(tmp_path) if row["phase"] == "teacher"]
    assert steps == sorted(set(steps)) and len(steps) == 8
    assert psutil.Process().children() == others


def test_a_worker_that_keeps_failing_names_the_episode(tmp_path, monkeypatch):
    """This one crashes whenever it is to build the sixth shape."""
    script = (
        "import os, sys; from rma2_jax.sim import worker, world\n"
        "build = world.World._replace_bodies\n"
        "world.World._replace_bodies = lambda w, i: "
        "os.abort() if w._fields['model'][i, 0] == 5 else build(w, i)\n"
        "worker.serve(*map(int, sys.argv[1:]))"
    )
    monkeypatch.setattr(simulator, "_WORKER", (sys.executable, "-W", "ignore", "-c", script))
    config = resolve(objects="shapes", seed=3, **SMALL)
    name = config.env.read_objects().models[5].name
    with pytest.raises(WorkerError, match=rf"4 times.*SIGABRT, in episode 5 \({name}\).*--seed=3"):
        trainer.train(tmp_path, config)
    assert checkpoints.require(tmp_path).progress.updates == 0


@pytest.fixture
def unfinished(undisturbed, tmp_path):
    """A run whose newest checkpoint is the end of phase 1."""
    shutil.copytree(undisturbed, tmp_path, dirs_exist_ok=True)
    shutil.rmtree(max(tmp_path.glob("checkpoints/*"), key=lambda path: int(path.name)))
    (tmp_path / "eval.json").unlink()
    return tmp_path


def test_a_disk_that_fills_during_a_save_loses_nothing(unfinished, undisturbed, call):
    """A limit on a file's size fails a write as a full disk does."""
    before = snapshot(unfinished / "checkpoints")
    call(evaluate, f"--workdir={unfinished}", "--oracle", "--episodes=1")
    limited = ["prlimit", "--fsize=200000", *command("train", f"--workdir={unfinished}", *LONG)]
    result = subprocess.run(limited, capture_output=True, text=True)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "error: cannot write" in result.stderr.splitlines()[-1]
    assert snapshot(unfinished / "checkpoints").items() >= before.items()
    call(train, f"--workdir={unfinished}", *LONG)
    assert untimed(unfinished) == untimed(undisturbed)


def test_a_read_only_workdir_is_refused_and_unchanged(unfinished):
    before = snapshot(unfinished)
    subprocess.run(["chmod", "-R", "a-w", unfinished], check=True)
    mortal = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * (os.geteuid() == 0)
    arguments = [*mortal, *command("train", f"--workdir={unfinished}", *LONG)]
    result = subprocess.run(arguments, capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", unfinished], check=True)
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert "Permission denied" in result.stderr and snapshot(unfinished) == before
