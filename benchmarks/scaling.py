"""How phase 1's rate, stages and memory change with environments, workers and objects."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import processes
import trimesh

_ENVS = (8, 32, 128, 256, 1024)
_OBJECTS = (1, 10, 100, 1000)
_SAMPLES_PER_UPDATE = 3072
_SHORT = ("--method=oracle", "--steps=50000", "--eval_episodes=1")


def write_pebbles(folder: Path, count: int) -> Path:
    """A folder of seeded convex meshes, 3 to 6 cm across, that all cost alike to simulate."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(count):
        points = rng.normal(size=(24, 3))
        points *= rng.uniform(0.015, 0.03, 3) / np.linalg.norm(points, axis=1, keepdims=True)
        trimesh.convex.convex_hull(points).export(folder / f"pebble_{number}.obj")
    return folder


def measure(folder: Path) -> dict[str, Any]:
    """Short runs from scratch, each with one setting changed."""
    cores = len(os.sched_getaffinity(0))
    sweeps = {
        "environments": {
            n: [f"--num_envs={n}", f"--rollout_steps={_SAMPLES_PER_UPDATE // n}"] for n in _ENVS
        },
        "workers": {2**i: [f"--num_workers={2**i}"] for i in range(cores.bit_length() + 1)},
        "objects": {n: [f"--objects={write_pebbles(folder / f'pebbles{n}', n)}"] for n in _OBJECTS},
    }

    def point(name: str, flags: list[str]) -> dict[str, Any]:
        measured = processes.train(folder / name, [*_SHORT, *flags])
        return measured["phases"]["teacher"] | {
            "megabytes": max(measured["peak_megabytes_by_minute"])
        }

    return {
        axis: {size: point(f"{axis}{size}", flags) for size, flags in sweep.items()}
        for axis, sweep in sweeps.items()
    }
