"""Other people's machines and environments."""

import builtins
import errno
import fcntl
import io
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import chex
import jax
import numpy as np
import psutil
import pytest
from conftest import TINY, command, episodes, open_env, start

import rma2_jax
import rma2_jax.gym
from rma2_jax.bin import hosts
from rma2_jax.errors import InputError
from rma2_jax.sim import pool
from rma2_jax.training import checkpoints, runtime, workdir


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


def test_the_lock_is_one_that_nfs_grants(tmp_path, monkeypatch):
    def as_on_nfs(file, operation, flock=fcntl.flock):
        if fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    with workdir.claim(tmp_path):
        for _ in range(2):  # The one that is refused must leave the lock in place.
            with pytest.raises(InputError, match="another trainer"), workdir.claim(tmp_path):
                pass
    assert not list(tmp_path.iterdir())


def test_each_kind_of_cpu_has_its_own_programs(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "_CPU_INFO", info := tmp_path / "cpuinfo")
    folders = []
    for speed, flags in ((2000, "avx2"), (3000, "avx2"), (2000, "avx2 avx512f")):
        info.write_text(f"model name\t: Some CPU\ncpu MHz\t: {speed}\nflags\t\t: {flags}\n")
        folders.append(runtime.program_folder())
    assert folders[0] == folders[1] != folders[2]


def test_the_cache_of_programs_is_bounded(empty_cache):
    script = (
        "import jax; from rma2_jax.training import runtime\n"
        "runtime._MAX_PROGRAM_BYTES = 10_000; runtime.keep_programs()\n"
        "jax.config.update('jax_persistent_cache_min_compile_time_secs', 0)\n"
        "for n in range(20): jax.jit(lambda x: x + n)(1.0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    sizes = [path.stat().st_size for path in empty_cache.glob("programs/*/*-cache")]
    assert 0 < len(sizes) < 20 and sum(sizes) <= 10_000


@pytest.mark.parametrize(
    ("name", "interfaces", "expected"),
    [
        ("node1", ["192.0.2.1"], "192.0.2.1"),
        ("node1", ["192.0.2.9", "192.0.2.2"], "192.0.2.2"),
        ("node1", ["192.0.2.8", "192.0.2.9"], None),
        ("node1", [], "127.0.1.1"),
        ("node2", ["192.0.2.1"], "192.0.2.7"),
        ("localhost", ["192.0.2.1"], "127.0.0.1"),
        ("127.0.0.1", ["192.0.2.1"], "127.0.0.1"),
    ],
)
def test_the_coordinator_is_where_other_hosts_will_call(monkeypatch, name, interfaces, expected):
    """This machine is `node1`, with Debian's hosts file. Nothing here opens a socket."""
    known = {"node1": "127.0.1.1", "node2": "192.0.2.7", "localhost": "127.0.0.1"}
    cards = {
        f"eth{i}": [SimpleNamespace(family=socket.AF_INET, address=address)]
        for i, address in enumerate(["127.0.0.1", *interfaces])
    }
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda n, *_, **__: [(2, 1, 6, "", (known.get(n, n), 0))]
    )
    monkeypatch.setattr(socket, "getfqdn", lambda a: "node1.example" if a == "192.0.2.2" else a)
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: cards)
    monkeypatch.setattr(
        psutil, "net_if_stats", lambda: dict.fromkeys(cards, SimpleNamespace(isup=True))
    )
    if expected:
        assert hosts.reachable_address(name) == expected
    else:
        with pytest.raises(InputError, match=" or ".join(interfaces)):
            hosts.reachable_address(name)


def test_jaxs_variables_do_not_change_a_run(tiny_run, tmp_path):
    others = {"ENABLE_X64": "1", "DEFAULT_PRNG_IMPL": "rbg", "NUMPY_RANK_PROMOTION": "raise"}
    environment = os.environ | {f"JAX_{name}": value for name, value in others.items()}
    subprocess.run(command("train", f"--workdir={tmp_path}", *TINY), env=environment, check=True)
    chex.assert_trees_all_equal(*(checkpoints.require(r).arrays for r in (tmp_path, tiny_run)))


def test_a_program_that_works_in_double_precision_can_use_the_api(tiny_run, tmp_path):
    with jax.enable_x64(True):
        run, env = rma2_jax.load(tiny_run), rma2_jax.gym.Env(render_mode="rgb_array")
        action = run.policy().act(env.reset(seed=0)[0])
        assert action.dtype == env.step(action)[0]["agent"].dtype == np.float32
        assert env.render().any() and run.export(tmp_path / "a.onnx").exists()
        env.close()
        assert run.evaluate(4) == run.evaluation
        assert jax.numpy.ones(1).dtype == np.float64
