"""The TOML file that names a URDF, and overrides what would be found in it."""

import math
import tomllib
from pathlib import Path
from typing import Annotated, Any

import msgspec

from rma2_jax.assets.sources import read_bytes
from rma2_jax.errors import InputError
from rma2_jax.robots.parts import Vector

Positive = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Scale = Annotated[float, msgspec.Meta(ge=0.1, le=2)]


class Overrides(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """What is not given is worked out. Vectors are in the frame of the hand's link."""

    urdf: str
    hand: str | None = None  # a link that the arm's last joint moves
    fingers: Annotated[list[str], msgspec.Meta(min_length=1, max_length=2)] | None = None
    shut: dict[str, float] | None = None  # the joints that drive the gripper
    open: dict[str, float] | None = None
    approach: Vector | None = None  # along which the fingers point
    tool_point: Vector | None = None
    camera: Vector | None = None
    pad_length: Annotated[float, msgspec.Meta(ge=0.002, le=0.2)] | None = None
    friction: Annotated[float, msgspec.Meta(gt=0, le=10)] = 2.0
    grip: Positive | None = None
    home: list[float] | None = None
    stiffness: Positive | None = None
    damping: Positive | None = None
    torques: list[Positive] | None = None
    speeds: list[Positive] | None = None
    payload: Positive | None = None
    distance: Annotated[float, msgspec.Meta(gt=0, le=2)] | None = None  # to the table's centre
    layout_scale: Scale | None = None
    object_scale: Scale | None = None


def _finite(text: str) -> Any:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"it holds {text}")
    return number


def read(path: Path) -> Overrides:
    """Of a TOML file, or none for a URDF. The URDF's path is from the file's folder."""
    if path.suffix.lower() != ".toml":
        return Overrides(str(path))
    try:
        table = tomllib.loads(read_bytes(path).decode("utf-8-sig"), parse_float=_finite)
        given = msgspec.convert(table, Overrides)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is not a valid description: {error}") from error
    if (given.shut or {}).keys() != (given.open or {}).keys():
        raise InputError(f"{path} must name the same joints in shut and in open")
    return msgspec.structs.replace(given, urdf=str(path.parent / Path(given.urdf).expanduser()))
