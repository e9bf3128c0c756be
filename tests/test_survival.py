"""Stops, faults and damage lose nothing."""

import contextlib
import dataclasses
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import chex
import numpy as np
import psutil
import pytest
from conftest import TINY, command, rows, snapshot

from rma2_jax.bin import evaluate, train
from rma2_jax.errors import InputError, WorkerError
from rma2_jax.sim import pool, vector_env
from rma2_jax.training import checkpoints, loop, trainer
from rma2_jax.training.recipes import resolve

SMALL = {"num_envs": 16, "rollout_steps": 10, "eval_episodes": 1, "checkpoint_steps": 450}
# Every phase, a curriculum that is under way, a source with a memory, and self-play.
WHOLE = SMALL | {"steps": 1400, "adapter_steps": 1400, "tuning_steps": 1000, "goals": "self_play"}
WHOLE |= {"objects": "shapes", "focus": 0.5, "alice_steps": 4, "episode_steps": 5}
WHOLE |= {"held_starts": 0.6, "hidden": (32,), "curriculum_steps": 1200}


def untimed(folder):
    return [
        {k: v for k, v in r.items() if "time" not in k and "second" not in k} for r in rows(folder)
    ]


def wait_for(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.01)


def count_rows(folder):
    path = folder / "metrics.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


@contextlib.contextmanager
def after_each_update(monkeypatch, act):
    """Calls `act` with the number of updates that the run has had."""
    update = loop.Loop._update

    def hooked(self, phases, simulation):
        made = update(self, phases, simulation)
        act(self._members[0].progress.updates, simulation)
        return made

    with monkeypatch.context() as patch:
        patch.setattr(loop.Loop, "_update", hooked)
        yield


def test_a_run_stopped_in_every_phase_ends_with_the_same_bits(tmp_path, monkeypatch):
    config, calm, stopped = resolve(**WHOLE), tmp_path / "calm", tmp_path / "stopped"
    trainer.train(calm, config, trainer.Means(num_workers=2))
    phases = [row["phase"] for row in rows(calm)]
    stops = [phases.index("adapter") - 2, phases.index("tuning") - 1, len(phases) - 1]

    def stop(updates, _):
        if stops and updates == stops[0]:
            raise KeyboardInterrupt(stops.pop(0))

    with after_each_update(monkeypatch, stop):
        for phase in ("teacher", "adapter", "tuning"):
            with pytest.raises(KeyboardInterrupt) as stopping:
                trainer.train(stopped, config, trainer.Means(num_workers=1))
            assert checkpoints.require(stopped).progress.updates == stopping.value.args[0]
            resumed = checkpoints.load(stopped, resumable=True).progress
            assert resumed.steps[phase] and resumed.updates <= stopping.value.args[0]
            with (stopped / "metrics.jsonl").open("a") as file:
                file.write('{"phase": "tea')
        trainer.train(stopped, config, trainer.Means(num_workers=1))
    chex.assert_trees_all_equal(*(checkpoints.require(run).arrays for run in (calm, stopped)))
    assert untimed(calm) == untimed(stopped)
    assert any("alice/kl" in row for row in rows(calm))


LONG = (*TINY, "--steps=12000", "--checkpoint_steps=2000")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("undisturbed")
    subprocess.run(command("train", f"--workdir={workdir}", *LONG), check=True)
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
            os.kill(simulation._env.pids[0], faults[updates])

    config = resolve(steps=3000, adapter_steps=300, num_envs=8, rollout_steps=50, eval_episodes=4)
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
    monkeypatch.setattr(vector_env, "_WORKER", (sys.executable, "-W", "ignore", "-c", script))
    config = resolve(objects="shapes", seed=3, **SMALL)
    name = config.read_objects().models[5].name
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


def largest_file(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=os.path.getsize)


@pytest.mark.parametrize("harm", ["flip", "truncate", "metadata"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(copied_run, caplog, harm):
    newest = copied_run / "checkpoints/4"
    path = newest / "_CHECKPOINT_METADATA" if harm == "metadata" else largest_file(newest)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data if harm == "flip" else data[:100])
    assert checkpoints.require(copied_run).progress.updates == 2
    assert "checkpoints/4 is damaged" in caplog.text


def test_training_mends_a_damaged_run_unless_no_checkpoint_is_sound(copied_run, tiny_run, call):
    largest_file(copied_run / "checkpoints/4").unlink()
    remains = list(snapshot(copied_run / "checkpoints/4").values())
    call(train, f"--workdir={copied_run}", *TINY)
    assert sorted(map(repr, snapshot(copied_run / "checkpoints/4.damaged").values())) == sorted(
        map(repr, remains)
    )
    chex.assert_trees_all_equal(*(checkpoints.require(r).arrays for r in (copied_run, tiny_run)))
    for folder in copied_run.glob("checkpoints/?"):
        largest_file(folder).unlink()
    before = snapshot(copied_run)
    with pytest.raises(SystemExit, match="no sound checkpoint"):
        call(train, f"--workdir={copied_run}", *TINY)
    assert snapshot(copied_run) == before


@pytest.mark.parametrize(
    ("module", "name", "error", "cause"),
    [
        (checkpoints.ocp, "load_checkpointables", MemoryError("no room"), "MemoryError: no room"),
        (Path, "read_bytes", OSError(errno.EIO, "Input/output error"), "Input/output error"),
        (Path, "iterdir", PermissionError(errno.EACCES, "Permission denied"), "Permission denied"),
        (checkpoints, "Progress", TypeError("an unknown field"), "an unknown field"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_gives_the_cause_and_stays(
    copied_run, call, monkeypatch, module, name, error, cause
):
    def fail(*_, **__):
        raise error

    before = snapshot(copied_run)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=cause) as stop:
        patch.setattr(module, name, fail)
        call(train, f"--workdir={copied_run}", *TINY)
    assert "damaged" not in stop.value.code and snapshot(copied_run) == before


def test_weights_that_are_not_finite_are_never_saved(copied_run):
    before, good = snapshot(copied_run), checkpoints.require(copied_run)
    name = next(name for name in good.arrays if "kernel" in name)
    bad = dataclasses.replace(good, arrays=good.arrays | {name: good.arrays[name] + np.inf})
    with pytest.raises(InputError, match=f"{name} is not finite"):
        checkpoints.save(copied_run, bad)
    assert snapshot(copied_run) == before


def test_half_a_save_does_not_break_the_next(copied_run):
    half = copied_run / "checkpoints/4.orbax-checkpoint-tmp"
    shutil.copytree(copied_run / "checkpoints/2", half)
    checkpoints.save(copied_run, checkpoints.require(copied_run))
    assert sorted(path.name for path in half.parent.iterdir()) == ["2", "4"]


def test_a_newer_format_is_refused_by_name(copied_run):
    path = copied_run / "checkpoints/4/_CHECKPOINT_METADATA"
    stored = json.loads(path.read_text())
    stored["custom_metadata"]["format_version"] = 99
    path.write_text(json.dumps(stored))
    with pytest.raises(InputError, match="checkpoint format 99"):
        checkpoints.load(copied_run)


def test_two_processes_fill_one_cache_at_once(empty_cache):
    script = (
        "from rma2_jax.scene import model, object_sets as s; print(flush=True); input()\n"
        "models = s.FAUCETS.load('faucets', held_out=True); print(model.set_digest(models))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    both = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    for process in both:
        process.stdout.readline()
    for process in both:
        print(file=process.stdin, flush=True)
    one, other = (process.communicate()[0] for process in both)
    assert one == other != "" and [process.returncode for process in both] == [0, 0]
    assert all(len(Path(path.name).suffixes) == 1 for path in empty_cache.glob("geometry-*/*"))
