"""Reads the list of cameras that `--cameras` gives."""

import numpy as np

from rma2_jax.errors import InputError
from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.robots.robot import Camera, Robot

_MOST = 4
_NAMED = {"front": "1.15:0:0.5:0.6:0:0.1:50"}
_FORM = "wrist, front or X:Y:Z:AIM_X:AIM_Y:AIM_Z:DEGREES"


def read_cameras(text: str, robot: Robot) -> tuple[Camera, ...]:
    """Between commas: a name, or a fixed camera's place and aim from the base, and its view."""
    if len(names := text.split(",")) > _MOST:
        raise InputError(f"--cameras may name at most {_MOST}")
    return tuple(robot.camera if name == "wrist" else _fixed(name, robot) for name in names)


def _fixed(name: str, robot: Robot) -> Camera:
    try:
        *places, degrees = np.array(_NAMED.get(name, name).split(":"), float).reshape(7)
    except ValueError:
        raise InputError(f"--cameras has {name!r}, which is not {_FORM}") from None
    position, aim = np.reshape(places, (2, 3)) + robot.base_position
    if name in _NAMED:  # It is placed for the built-in robot, and keeps its view of the table.
        position, aim = robot.span * (np.reshape(places, (2, 3)) + DEFAULT_ROBOT.base_position)
    if not (np.abs(places).max() < 10 and position[2] > 0 and np.any(position != aim)):
        raise InputError(f"the camera {name} must be above the table and off its aim, in metres")
    if not 5 <= degrees <= 150:
        raise InputError(f"the camera {name} must have a view of 5 to 150 degrees")
    place, fov = tuple(position.tolist()), float(np.radians(degrees))
    return robot.camera._replace(position=place, fov=fov, aim=tuple(aim.tolist()))
