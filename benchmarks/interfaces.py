"""Times what users call besides training, and runs an export in closed loop.

python benchmarks/interfaces.py --out=interfaces.json
"""

import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import onnxruntime
import processes

import rma2_jax
import rma2_jax.gym
from rma2_jax.evaluation.intervals import wilson_interval

_ENVS, _ROUNDS, _HORIZON = 200, 5, 200


def _command(name: str, *flags: str) -> dict[str, Any]:
    """The second of two runs, so that the caches are warm."""
    for _ in range(2):
        start = time.perf_counter()
        printed = subprocess.check_output(
            [sys.executable, "-m", f"rma2_jax.bin.{name}", *flags], text=True
        )
    return {
        "seconds": round(time.perf_counter() - start, 1),
        "made": re.sub(r"^\S+: ", "", printed.strip()),
    }


def _closed_loop(path: Path) -> dict[str, Any]:
    """The peg's test protocol, with every action from onnxruntime on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, rng = onnxruntime.InferenceSession(path, options), np.random.default_rng(0)
    shapes = {given.name: given.shape for given in session.get_inputs()}
    envs, solved, times = gymnasium.make_vec("rma2/Peg-v0", _ENVS, ranges="test"), 0, []
    for seed in range(_ROUNDS):
        seen, info = envs.reset(seed=seed)
        memory = np.zeros((_ENVS, *shapes["memory"]), np.float32)
        for _ in range(_HORIZON):
            actions = np.zeros(envs.action_space.shape)
            seen |= {"memory": memory, "noise": rng.standard_normal(actions.shape, np.float32)}
            for i in np.flatnonzero(~info["is_success"]):
                start = time.perf_counter()
                actions[i], memory[i] = session.run(None, {name: seen[name][i] for name in shapes})
                times.append(time.perf_counter() - start)
            seen, *_, info = envs.step(actions)
        solved += int(info["is_success"].sum())
    envs.close()
    return {
        "episodes": (episodes := _ENVS * _ROUNDS),
        "success_rate": solved / episodes,
        "success_ci95": np.round(wilson_interval(solved, episodes), 4).tolist(),
        "milliseconds_median_and_99th": np.round(1e3 * np.quantile(times, [0.5, 0.99]), 3).tolist(),
    }


def _gymnasium(count: int) -> dict[str, Any]:
    """With `pick_cube` acting through `Policy`."""
    envs, policy = gymnasium.make_vec("rma2/Pick-v0", count), rma2_jax.load("pick_cube").policy()
    seen, times = envs.reset(seed=0)[0], []
    for _ in range(100):
        start = time.perf_counter()
        actions = policy.act(seen)
        acted = time.perf_counter()
        seen = envs.step(actions)[0]
        times.append((acted - start, time.perf_counter() - acted))
    envs.close()
    act, step = np.mean(times[1:], 0)
    return {"act_milliseconds": round(1e3 * act, 2), "steps_per_second": round(count / step)}


def measure(folder: Path) -> dict[str, Any]:
    """Every figure."""
    clip = "--pretrained=peg", "--episodes=1", "--failures"  # A failure lasts 10 s.
    names = "pick_cube", "pick_ycb", "peg", "faucet"
    return {
        "render_mp4": _command("render", *clip, f"--out={folder}/a.mp4"),
        "render_gif": _command("render", *clip, f"--out={folder}/a.gif"),
        "render_16_tiles": _command(
            "render",
            "--pretrained=faucet",
            "--episodes=16",
            "--tiles=16",
            "--width=1280",
            f"--out={folder}/a.mp4",
        ),
        "report": _command("report", *names, f"--out={folder}/a.html"),
        "export": _command("export", "--pretrained=peg", f"--out={folder}/peg.onnx"),
        "gymnasium": {count: _gymnasium(count) for count in (1, 256)},
        "onnx": _closed_loop(folder / "peg.onnx"),
    }


if __name__ == "__main__":
    processes.run(__doc__, measure)
