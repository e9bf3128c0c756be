"""Runs the tests that a GPU can change, and times default runs on it. It takes under ten minutes.

    python benchmarks/gpu.py --out=gpu.json

The file is written again after each part, so a machine that is taken away leaves what was done.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import processes

# Those of exact resuming are left out: a GPU does not add up in the same order twice.
_TESTS = ("agents", "learning", "rollout", "training/test_phases.py", "training/test_machine.py")
_DEVICE = "import jax; print(jax.default_backend(), jax.__version__, jax.devices()[0].device_kind)"


def _test() -> dict[str, Any]:
    paths = [Path(__file__).parents[1] / "tests" / name for name in _TESTS]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "--numprocesses=4", "--quiet", "--tb=short", *paths],
        env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
        stdout=subprocess.PIPE,
        text=True,
    )
    print(result.stdout)
    return {"passed": not result.returncode, "summary": result.stdout.splitlines()[-1]}


def main() -> None:
    """Runs the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the JSON file to write")
    parser.add_argument("--ycb", default="ycb", help="a folder, in place of the download")
    args = parser.parse_args()
    # Another process asks, because this one would then hold most of the GPU's memory.
    found = subprocess.check_output([sys.executable, "-c", _DEVICE], text=True)
    backend, version, device = found.strip().split(maxsplit=2)
    if backend != "gpu":
        sys.exit("error: JAX sees no GPU; install the extra `cuda`")
    runs = {
        "cube": ["--objects=cube"],
        "cube_without_lag": ["--objects=cube", "--policy_lag=0"],
        "ycb": [f"--objects={args.ycb}"],
    }
    measured: dict[str, Any] = {"gpu": device, "jax": version, "runs": {}}
    with tempfile.TemporaryDirectory() as folder:
        for name, flags in runs.items():
            measured["runs"][name] = processes.train_and_evaluate(Path(folder, name), flags)
            processes.publish(args.out, measured)
    processes.publish(args.out, measured | {"tests": (tests := _test())})
    sys.exit(not tests["passed"])


if __name__ == "__main__":
    main()
