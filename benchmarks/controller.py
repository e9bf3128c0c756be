"""Times `controller().step` and its export on one core, with small and large images.

python benchmarks/controller.py --out=controller.json
"""

import argparse
import functools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import processes

import rma2_jax
from rma2_jax.robots import DEFAULT_ROBOT

_SIZES = (64, 48), (640, 480), (1280, 720)
_STEPS, _EPISODE = 2000, 50


def _time(step: Callable[..., Any], reset: Callable[[], Any], size: tuple[int, int]) -> list[float]:
    """Milliseconds at the median and the 99th percentile, on a robot that follows its targets."""
    (width, height), rng, seconds = size, np.random.default_rng(0), []
    shape = 8, height, width
    images = np.where(rng.random(shape) < 0.03, 0, rng.normal(0.24, 0.002, shape)).astype("f")
    given = {
        "joint_velocities": np.zeros(9),
        "intrinsics": [[0.6 * width, 0, width / 2], [0, 0.6 * width, height / 2], [0, 0, 1]],
        "object_position": [0.65, 0.05, 0.02],
        "goal": [0.6, 0, 0.3],
    }
    for number in range(_EPISODE + _STEPS):
        if not number % _EPISODE:
            reset()
            joints = np.append(DEFAULT_ROBOT.homes.low, [0.04, 0.04])
        start = time.perf_counter()
        joints = step(joints=joints, depth=images[number % len(images)], **given)
        seconds.append(time.perf_counter() - start)
    return (1000 * np.percentile(seconds[_EPISODE:], [50, 99])).round(2).tolist()


def _time_export(path: Path) -> list[float]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    blank = {given.name: np.zeros(given.shape, "f") for given in session.get_inputs()}
    state = dict(blank)

    def step(**given: Any) -> np.ndarray:
        inputs = state | {name: np.asarray(x, "f") for name, x in given.items()}
        targets, _, state["memory"] = session.run(None, inputs)
        return targets

    return _time(step, functools.partial(state.update, blank), _SIZES[1])


def main() -> None:
    """Runs the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the JSON file to write")
    args = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    controller = (run := rma2_jax.load("real_pick")).controller()
    times = {f"{w}x{h}": _time(controller.step, controller.reset, (w, h)) for w, h in _SIZES}
    with tempfile.TemporaryDirectory() as folder:
        exported = _time_export(run.export_controller(Path(folder, "controller.onnx")))
    processes.publish(args.out, {"python": times, "onnx": exported})


if __name__ == "__main__":
    main()
