"""Time and memory at the usual size of each input, and at ten times that.

python benchmarks/limits.py --out=limits.json
"""

import os
import time
from pathlib import Path
from typing import Any

import processes
import scaling
import trimesh

_UPDATES, _TICKS = 4, 12


def _mesh(folder: Path, triangles: int) -> str:
    folder.mkdir()
    rings = round((triangles / 4) ** 0.5)
    trimesh.creation.uv_sphere(0.03, (rings, rings)).export(folder / "ball.stl")
    return f"--objects={folder}"


def _run(workdir: Path, envs: int = 256, *flags: str) -> dict[str, Any]:
    """A few updates, which include preparing the objects."""
    sizes = f"--num_envs={envs}", f"--rollout_steps={_TICKS}", f"--steps={_UPDATES * _TICKS * envs}"
    start = time.monotonic()
    measured = processes.train(workdir, ["--method=oracle", "--eval_episodes=1", *sizes, *flags])
    return {
        "seconds": round(time.monotonic() - start, 1),
        "steps_per_second": measured["phases"]["teacher"]["end_to_end"],
        "megabytes": max(measured["peak_megabytes_by_minute"]),
    }


def measure(folder: Path) -> dict[str, Any]:
    """Each run begins with an empty cache."""
    jobs = {
        "environments": {n: (n,) for n in (256, 2560)},
        "objects": {
            n: (256, f"--objects={scaling.write_pebbles(folder / f'set{n}', n)}") for n in (74, 740)
        },
        "triangles": {n: (256, _mesh(folder / f"mesh{n}", n)) for n in (20_000, 200_000)},
    }
    results: dict[str, Any] = {kind: {} for kind in jobs}
    for kind, sizes in jobs.items():
        for size, arguments in sizes.items():
            os.environ["RMA2_CACHE"] = str(folder / f"cache_{kind}{size}")
            results[kind][size] = _run(folder / f"{kind}{size}", *arguments)
    return results


if __name__ == "__main__":
    processes.run(__doc__, measure)
