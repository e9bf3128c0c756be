import builtins
import dataclasses
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from conftest import HOME, advance, episodes, open_env, start

from rma2_jax.errors import WorkerError
from rma2_jax.scene.episode import unpack_state
from rma2_jax.sim import pool
from rma2_jax.sim.protocol import SOLVERS


def test_worker_count_follows_the_usable_cores(cube):
    cores = os.sched_getaffinity(0)
    with open_env(cube, 32) as env:
        assert len(env.pids) == min(len(cores), 4)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with open_env(cube, 32) as env:
            assert len(env.pids) == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_results_do_not_depend_on_the_worker_count(cube):
    rng = np.random.default_rng(0)
    batch = episodes(19, (0, 0, 0.03), scale=rng.uniform(0.6, 1.4, 19))
    targets = HOME + rng.normal(0, 0.3, (19, 9))
    results = []
    for workers in (1, 3):
        with open_env(cube, 19, "fast", num_workers=workers) as env:
            start(env, batch)
            results.append(advance(env, 10, targets))
    for one, other in zip(*results, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_groups_are_stepped_and_reset_apart(cube, workers):
    heights = 1 + np.arange(20).reshape(2, 10) / 10
    with open_env(cube, 10, groups=2, num_workers=workers) as env:
        for group in (0, 1):
            places = np.column_stack([np.full((10, 2), 0.3), heights[group]])
            env.reset(np.ones(10, bool), episodes(10, places), group)
        for group in (1, 0, 1):
            env.step(HOME, 0.0, group)
        found = np.array([unpack_state(env.read(group).state).body_poses for group in (0, 1)])
    substeps = np.array([[6], [12]])
    fall = 9.81 / 120**2 * substeps * (substeps + 1) / 2  # by semi-implicit Euler
    np.testing.assert_allclose(found[:, :, 0, 2], heights - fall, atol=5e-4)


def test_rebuilt_scenes_have_no_past_and_leak_nothing(shapes):
    rng = np.random.default_rng(0)

    def tumble(env, seed):
        rng = np.random.default_rng(seed)
        start(env, episodes(16, (0, 0, 0.08), model=rng.integers(len(shapes), size=16)))
        return advance(env, 12, HOME + rng.normal(0, 0.3, (16, 9))).body_poses

    with open_env(shapes, 16, "fast", num_workers=1) as env:
        fresh, sizes = tumble(env, 0), []
        for seed in rng.integers(100, size=60):
            tumble(env, seed)
            env.rebuild()
            sizes.append(psutil.Process(env.pids[0]).memory_info().rss)
        np.testing.assert_array_equal(tumble(env, 0), fresh)
    assert sizes[-1] - sizes[20] < 5e6


def test_a_group_is_read_without_waiting_for_the_other(cube):
    with open_env(cube, 8, groups=2, num_workers=2, timeout=5) as env:
        for group in (0, 1):
            env.reset(np.ones(8, bool), episodes(8, (0.3, 0.3, 1)), group)
        env.read(1)
        os.kill(env.pids[1], signal.SIGSTOP)
        env.step(HOME, 0.0, 1)
        assert advance(env, 2).body_poses[0, 0, 2] < 0.99


def test_a_reading_is_unchanged_by_later_steps(cube):
    with open_env(cube, 1) as env:
        first = start(env, episodes(1, (0.3, 0.3, 1)))
        assert advance(env, 2).body_poses[0, 0, 2] < 0.99
    assert first.body_poses[0, 0, 2] == 1


def test_workers_load_no_jax(cube):
    with open_env(cube, 1, depth=True) as env:
        start(env, episodes(1))
        libraries = Path(f"/proc/{env.pids[0]}/maps").read_text()
    assert "sapien" in libraries and "jaxlib" not in libraries


@pytest.mark.parametrize(
    ("sent", "message"),
    [(signal.SIGKILL, "ended by SIGKILL"), (signal.SIGSTOP, "no answer for 2 s")],
)
def test_a_dead_or_paused_worker_is_an_error(cube, sent, message):
    with open_env(cube, 16, num_workers=2, timeout=2) as env:
        start(env, episodes(16))
        os.kill(env.pids[1], sent)
        with pytest.raises(WorkerError, match=f"worker 1 .*{message}"):
            advance(env, 1)
    assert not any(map(psutil.pid_exists, env.pids))


def test_a_failing_worker_reports_its_exception(cube):
    lost = [cube[0]._replace(path=Path("/no/such/geometry.npz"))]
    with open_env(lost, 1) as env, pytest.raises(WorkerError, match=r"FileNotFound.*geometry\.npz"):
        start(env, episodes(1))


def test_killing_the_trainer_leaves_no_worker_and_no_memory():
    script = (
        "from rma2_jax import robots; from rma2_jax.sim import protocol as p, simulator as v\n"
        "env = v.Simulator(p.Setup(robots.DEFAULT_ROBOT, 16, [], p.SOLVERS['fast']), 2)\n"
        "env.read(); print(*env.pids, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as trainer:
        workers = [psutil.Process(int(pid)) for pid in trainer.stdout.readline().split()]
        mapped = Path(f"/proc/{workers[0].pid}/maps").read_text()
        trainer.kill()
    _, alive = psutil.wait_procs(workers, timeout=10)
    assert len(workers) == 2 and all(w.status() == psutil.STATUS_ZOMBIE for w in alive)
    assert "memfd:rma2 (deleted)" in mapped and "/dev/shm" not in mapped


def test_memory_is_flat_over_100_000_object_swaps(cube, shapes):
    models, rng = [*cube, *shapes[:24]], np.random.default_rng(0)
    one_substep = dataclasses.replace(SOLVERS["fast"], physics_hz=20)
    with open_env(models, 50, one_substep, num_workers=2) as env:

        def memory_after(swaps):
            for _ in range(swaps // 50):
                model, scale = rng.integers(len(models), size=50), rng.uniform(0.5, 1.5, 50)
                start(env, episodes(50, (0.3, 0.3, 0.1), model=model, scale=scale, friction=scale))
                advance(env, 1)
            return sum(psutil.Process(pid).memory_info().rss for pid in env.pids)

        warm = memory_after(5_000)
        assert memory_after(100_000) - warm < 10e6


def test_python_need_not_have_memfd_create(cube, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open_env(cube, 1) as env:
        assert start(env, episodes(1)).body_poses[0, 0, 0] == pytest.approx(0.3)


def test_a_containers_quota_limits_the_workers(monkeypatch):
    quota, real_open, exists = "/sys/fs/cgroup/cpu.max", open, os.path.exists
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota or exists(path))
    monkeypatch.setattr(
        builtins,
        "open",
        lambda path, *a, **k: (
            io.StringIO("250000 100000") if path == quota else real_open(path, *a, **k)
        ),
    )
    assert (pool.worker_count(0), pool.worker_count(8)) == (3, 8)
