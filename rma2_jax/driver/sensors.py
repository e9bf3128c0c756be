"""Where a real robot's readings come from, beside its joints: a RealSense, or a user's file."""

import contextlib
import runpy
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rma2_jax.errors import InputError, RobotError, extra

Source = Callable[[], dict[str, Any]]  # It gives arguments of the controller's `step`.
_STREAM = 640, 480, 30  # columns, rows and frames a second
_TIMEOUT_MS, _START_MS = 200, 5000


def from_file(path: Path) -> Source:
    """The file's function `read`."""
    if not path.is_file():
        raise InputError(f"--sensors={path} is not a file")
    if not callable(read := runpy.run_path(str(path)).get("read")):
        raise InputError(f"{path} must define a function read(), which returns a dict")
    return read


@contextlib.contextmanager
def realsense(serial: str) -> Iterator[Source]:
    """Depth in metres, with its intrinsics, from the camera of that number or from `any`."""
    rs = extra("pyrealsense2")
    pipeline, config = rs.pipeline(), rs.config()
    if serial != "any":
        config.enable_device(serial)
    config.enable_stream(rs.stream.depth, *_STREAM[:2], rs.format.z16, _STREAM[2])

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except RuntimeError as error:
            raise RobotError(f"the RealSense reports: {error}") from error

    def read() -> dict[str, Any]:
        frame = call(pipeline.wait_for_frames, _TIMEOUT_MS).get_depth_frame()
        lens = frame.profile.as_video_stream_profile().intrinsics
        intrinsics = [[lens.fx, 0, lens.ppx], [0, lens.fy, lens.ppy], [0, 0, 1]]
        depth = np.asarray(frame.get_data()) * np.float32(frame.get_units())
        return {"depth": depth, "intrinsics": intrinsics}

    call(pipeline.start, config)
    try:
        call(pipeline.wait_for_frames, _START_MS)
        yield read
    finally:
        pipeline.stop()
