"""Time to 90% on this machine's cores: ours, ManiSkill 3's and MuJoCo Playground's.

    python benchmarks/gpu_peers.py --out=peers.json

Both peers are made for a GPU. Each gets an interpreter of its own in the cache, and trains on its
own task. Our runs come before, between and after theirs, and are judged in stock ManiSkill2.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import processes
import race

from rma2_jax.assets.sources import cache_folder

_PEERS, _PYTHON = ("maniskill3", "playground"), "3.11"  # Their libraries have builds for that one.


def _interpreter(name: str) -> Path:
    folder, uv = cache_folder() / "peers" / name, [sys.executable, "-m", "uv", "--quiet"]
    python, needs = folder / "bin" / "python", Path(__file__).with_name("peer") / f"{name}.txt"
    subprocess.run([*uv, "venv", "--allow-existing", "--python", _PYTHON, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", python, "--requirement", needs], check=True)
    return python


def main() -> None:
    """Runs the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the JSON file to write")
    parser.add_argument("--minutes", type=float, default=60, help="each peer's time to reach 90%%")
    args = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"
    pythons = {name: _interpreter(name) for name in _PEERS}
    measured: dict[str, Any] = {"minutes": args.minutes, "ours": []}
    with tempfile.TemporaryDirectory() as scratch:

        def ours() -> None:
            seed = len(measured["ours"])  # The first fills an empty cache.
            measured["ours"].append(
                race.ours(Path(scratch, str(seed)), seed, Path(scratch, "cache"))
            )
            processes.publish(args.out, measured)

        ours()
        for name, python in pythons.items():
            measured[name] = processes.peer(f"{name}.py", 60 * args.minutes, python=python)
            ours()


if __name__ == "__main__":
    main()
