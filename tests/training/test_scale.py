"""Several seeds, devices and hosts."""

import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import chex
import numpy as np
import pytest
from conftest import TINY, command, count_rows, rows, wait_for

import rma2_jax
from rma2_jax.bin import report, train
from rma2_jax.runs import checkpoints

ONE_UPDATE = (*TINY, "--steps=1", "--adapter_steps=1", "--eval_episodes=1", "--method=no_va")


def arrays(folder, part=""):
    return {k: x for k, x in checkpoints.require(folder).arrays.items() if part in k}


def assert_close(one, other):
    """Adam can turn a gradient's last bit into a whole step of 1e-3, so a few differ more."""
    gaps = np.concatenate([abs(one[name] - other[name]).ravel() for name in one])
    assert np.quantile(gaps, 0.99) < 1e-4 and gaps.max() < 5e-3


# Trains, and says of each update whether the devices add up their parts.
REDUCING = """
from rma2_jax.bin import train
from rma2_jax.training.data_parallel import DataParallel
def noting(parallel, update, compile_=DataParallel._compile):
    def run(*arguments):
        program = compile_(parallel, update).lower(*arguments).compile()
        print("reduces:", "all-reduce" in program.as_text())
        return program(*arguments)
    return run
DataParallel._compile = noting
train.main()
"""


def test_four_devices_give_the_update_of_one_and_a_checkpoint_moves_between_them(tmp_path, call):
    def on_four(name):
        python = command("train")[0], "-c", REDUCING, f"--workdir={tmp_path / name}", *ONE_UPDATE
        return subprocess.check_output(python, env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"})

    def without_phase_2(name):
        copy = shutil.copytree(tmp_path / name, tmp_path / f"from_{name}")
        shutil.rmtree(copy / "checkpoints/2")
        return copy

    call(train, f"--workdir={tmp_path / 'one'}", *ONE_UPDATE)
    assert on_four("four").splitlines()[:-1] == [b"reduces: True"] * 2
    call(train, f"--workdir={without_phase_2('four')}", *ONE_UPDATE)
    on_four(without_phase_2("one").name)
    for name in ("four", "from_four", "from_one"):
        assert_close(arrays(tmp_path / "one", "params"), arrays(tmp_path / name, "params"))
        assert rows(tmp_path / name)[0]["ppo/kl"] == pytest.approx(
            rows(tmp_path / "one")[0]["ppo/kl"], rel=1e-2
        )


def test_seeds_that_train_together_are_ordinary_runs(tmp_path, call):
    together, flags = tmp_path / "together", (*ONE_UPDATE, "--seed=4", "--num_seeds=2")
    assert "seed5: success" in call(train, f"--workdir={together}", *flags)
    call(train, f"--workdir={tmp_path / 'alone'}", *ONE_UPDATE, "--seed=5")
    assert_close(arrays(tmp_path / "alone", "params"), arrays(together / "seed5", "params"))
    with pytest.raises(AssertionError):
        assert_close(arrays(tmp_path / "alone", "params"), arrays(together / "seed4", "params"))
    assert rma2_jax.load(together / "seed4").evaluation["seed"] == 4
    assert "2 runs in 1 groups" in call(report, together, f"--out={tmp_path}/r.csv")

    finished = arrays(together / "seed5")
    with pytest.raises(SystemExit, match="further on than the other seeds"):
        call(train, f"--workdir={together}", *flags, "--num_seeds=3")
    for seed in ("seed4", "seed5"):  # As if it had been killed between the two seeds' saves.
        (together / seed / "eval.json").unlink()
    shutil.rmtree(together / "seed5/checkpoints/2")
    call(train, f"--workdir={together}", *flags)
    chex.assert_trees_all_equal(arrays(together / "seed5"), finished)


# Runs a host, and records its own weights and curriculum whenever the first host saves.
HOST = """
import pathlib, sys
from rma2_jax.bin import hosts, train
from rma2_jax.runs import checkpoints, schema
from rma2_jax.training import loop
hosts._HEARTBEAT_SECONDS, save = 6, loop.Loop.save
def noting(self, *arguments, **options):
    run = self._runs[0]
    digest = checkpoints._digest(schema.flatten(run.state))
    with (run.workdir.parent / f"host{self._parallel.host}").open("a") as file:
        print(digest, run.progress.steps, run.progress.sources, file=file)
    save(self, *arguments, **options)
loop.Loop.save = noting
train.main()
"""


def test_two_hosts_learn_agree_and_resume_after_one_is_killed(tmp_path):
    workdir = tmp_path / "run"
    flags = ("--method=adr", "--steps=18000", "--checkpoint_steps=4500", "--eval_episodes=1")
    flags += (
        "--num_envs=64",
        "--rollout_steps=12",
        "--hidden=64",
        "--minibatch_size=384",
        "--epochs=2",
    )
    flags += ("--discount=0.8", "--gae_lambda=0.6", "--learning_rate=6e-3", f"--workdir={workdir}")

    def launch():
        with socket.create_server(("127.0.0.1", 0)) as free:
            shared = f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--num_hosts=2"
        python = command("train")[0], "-c", HOST
        return [subprocess.Popen([*python, *flags, *shared, f"--host_index={i}"]) for i in (0, 1)]

    hosts = launch()
    try:
        wait_for(lambda: count_rows(workdir) > 7, hosts[0])
        hosts[1].kill()
        assert hosts[0].wait(120) != 0 and hosts[1].wait()
        assert 0 < checkpoints.require(workdir).progress.steps["teacher"] < 18000
        hosts = launch()
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    first, second = ((tmp_path / f"host{i}").read_text().splitlines() for i in (0, 1))
    assert first == second and len(set(first)) == 5
    logged = rows(workdir)
    assert set(np.diff([0] + [row["step"] for row in logged])) <= set(range(700, 769))
    assert arrays(workdir)["normalizers-agent-count"] == len(logged) * 64 * 12
    assert logged[-1]["reward/reach"] > 1.3 * logged[1]["reward/reach"]


def test_the_slurm_script_requeues_at_the_time_limit_and_only_then(tmp_path):
    """SLURM's commands are stand-ins here, which note how they were called."""
    programs = {
        "scontrol": 'echo "scontrol $*" >> calls; echo node1; echo node2',
        "scancel": 'echo "scancel $*" >> calls; kill "$(cat task)"',
        "srun": 'shift 2; SLURM_PROCID=1 exec "$@"',
        "rma2-train": 'echo "$*" >> calls; echo $$ > task; exec sleep "$NAP"',
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    job = {"JOB_ID": "7", "JOB_NODELIST": "node[1-2]", "NTASKS": "2", "CPUS_PER_TASK": "4"}
    environment = {f"SLURM_{name}": value for name, value in job.items()}
    environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    script = [Path(__file__).parents[2] / "experiments/slurm.sh", "--workdir=a b"]

    subprocess.run(script, cwd=tmp_path, env=environment | {"NAP": "0"}, check=True)
    assert (tmp_path / "calls").read_text().splitlines()[1:] == [
        "--coordinator=node1:20007 --num_hosts=2 --workdir=a b --host_index=1"
    ]
    (tmp_path / "task").unlink()
    with subprocess.Popen(script, cwd=tmp_path, env=environment | {"NAP": "60"}) as process:
        wait_for((tmp_path / "task").exists, process)
        time.sleep(0.2)
        process.send_signal(signal.SIGUSR1)
    assert (tmp_path / "calls").read_text().splitlines()[-2:] == [
        "scancel --signal=TERM 7.0",
        "scontrol requeue 7",
    ]
