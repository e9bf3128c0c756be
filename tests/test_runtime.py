"""JAX's process-wide settings, and its cache of programs."""

import os
import subprocess
import sys

import chex
import jax
import numpy as np
from conftest import TINY, command

import rma2_jax
import rma2_jax.gym
from rma2_jax import runtime
from rma2_jax.runs import checkpoints


def test_each_kind_of_cpu_has_its_own_programs(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime, "_CPU_INFO", info := tmp_path / "cpuinfo")
    folders = []
    for speed, flags in ((2000, "avx2"), (3000, "avx2"), (2000, "avx2 avx512f")):
        info.write_text(f"model name\t: Some CPU\ncpu MHz\t: {speed}\nflags\t\t: {flags}\n")
        folders.append(runtime.program_folder())
    assert folders[0] == folders[1] != folders[2]


def test_the_cache_of_programs_is_bounded(empty_cache):
    script = (
        "import jax; from rma2_jax import runtime\n"
        "runtime._MAX_PROGRAM_BYTES = 10_000; runtime.keep_programs()\n"
        "jax.config.update('jax_persistent_cache_min_compile_time_secs', 0)\n"
        "for n in range(20): jax.jit(lambda x: x + n)(1.0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    sizes = [path.stat().st_size for path in empty_cache.glob("programs/*/*-cache")]
    assert 0 < len(sizes) < 20 and sum(sizes) <= 10_000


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
