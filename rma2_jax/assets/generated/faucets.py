"""A seeded set of faucets. Each faces -x, towards the robot, and is about 0.3 m long.

Handles open as they commonly do: a single tap anticlockwise, a pair in mirror image, a mixer
upwards. Nothing but the shape tells a deployed policy which way that is.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rma2_jax.assets.generated.shapes import Pieces, Uniform, box, lathe, seeded
from rma2_jax.assets.mechanism import Design, Joint
from rma2_jax.assets.sources import Source

_PER_FAMILY = 10
_X, _Y, _Z = np.eye(3)
Vector = np.ndarray
Travel = float | None  # None for a handle that turns for ever


class _Part(NamedTuple):
    pieces: Pieces
    joint: Joint


_Faucet = tuple[Pieces, list[_Part]]


def _post(radius: float, low: float, high: float, y: float = 0.0, sides: int = 8) -> np.ndarray:
    return lathe((radius, low), (radius, high), sides=sides) + y * _Y


def _spout(u: Uniform, height: float) -> Pieces:
    """An arm that reaches towards the robot from the column's top, and the outlet under its end."""
    reach, width, rise = u(0.13, 0.24), u(0.025, 0.045), u(-0.01, 0.03)
    arm = box((reach, width, 0.024), (-reach / 2, 0, height - 0.012))
    arm[arm[:, 0] < -reach / 2, 2] += rise - 0.03
    drop = u(0.015, 0.05)
    return [arm, box((0.024, 0.024, drop), (0.012 - reach, 0, height + rise - 0.054 - drop / 2))]


# A handle is made about the z axis, standing on z = 0. A lever points along x.


def _lever(u: Uniform) -> Pieces:
    hub, height, length, thick = u(0.016, 0.026), u(0.028, 0.045), u(0.065, 0.11), u(0.012, 0.02)
    arm = box((length, u(0.014, 0.026), thick), (hub / 2 + length / 2, 0, height - thick / 2))
    return [_post(hub, 0, height), arm]


def _cross(u: Uniform) -> Pieces:
    stem, span, thick = u(0.02, 0.035), u(0.075, 0.12), u(0.014, 0.02)
    sizes = (span, thick, thick), (thick, span, thick)
    return [_post(0.012, 0, stem), *(box(size, (0, 0, stem + thick / 2)) for size in sizes)]


def _knob(u: Uniform) -> Pieces:
    radius, height, sides = u(0.02, 0.032), u(0.03, 0.05), int(u(5, 9))
    return [lathe((radius, 0), (radius * u(0.85, 1.0), height), sides=sides)]


def _mount(
    pieces: Pieces, pivot: Vector, outward: Vector, pointing: Vector, sense: float, travel: Travel
) -> _Part:
    """A handle that stands along `outward`, and opens about it in the given `sense`."""
    frame = np.stack([pointing, np.cross(outward, pointing), outward])
    limits = None if travel is None else (0.0, round(travel, 6))
    axis = tuple((sense * outward).tolist())
    joint = Joint(0, tuple(pivot.round(6).tolist()), axis, limits, True)
    return _Part([piece @ frame + pivot for piece in pieces], joint)


def _column(u: Uniform) -> tuple[Pieces, float, float]:
    """The body of a faucet with one handle, its radius and its height."""
    radius, height = u(0.022, 0.036), u(0.13, 0.24)
    plate = box((2.4 * radius, u(0.09, 0.24), 0.012), (0, 0, 0.006))
    return [plate, _post(radius, 0.012, height), *_spout(u, height - 0.01)], radius, height


def _on_top(u: Uniform, handle: Callable[[Uniform], Pieces], travel: Travel) -> _Faucet:
    body, _, height = _column(u)
    angle = u(-np.pi, np.pi)
    pointing = np.array([np.cos(angle), np.sin(angle), 0.0])
    return body, [_mount(handle(u), (height + 0.002) * _Z, _Z, pointing, 1, travel)]


def _top_lever(u: Uniform) -> _Faucet:
    return _on_top(u, _lever, u(1.0, np.pi / 2))


def _top_cross(u: Uniform) -> _Faucet:
    return _on_top(u, _cross, None)


def _top_knob(u: Uniform) -> _Faucet:
    return _on_top(u, _knob, None)


def _mixer(u: Uniform) -> _Faucet:
    body, _, height = _column(u)
    lever = _mount(_lever(u), (height + 0.002) * _Z, _Z, -_X, 1, u(0.5, 0.8))
    return body, [lever._replace(joint=lever.joint._replace(axis=(0.0, 1.0, 0.0)))]


def _side_lever(u: Uniform) -> _Faucet:
    body, radius, height = _column(u)
    side = np.sign(u(-1, 1))
    pivot = side * (radius + u(0.01, 0.03)) * _Y + u(0.45, 0.75) * height * _Z
    body.append(box((0.02, abs(pivot[1]), 0.02), pivot * (1, 0.5, 1)))
    return body, [_mount(_lever(u), pivot, side * _Y, _Z, -side, u(0.8, np.pi / 2))]


def _pair(u: Uniform, handle: Pieces, travel: Travel, sideways: bool = False) -> _Faucet:
    """Two handles on a bridge, and between them a spout that may swivel."""
    half, seat, height = u(0.085, 0.115), u(0.04, 0.09), u(0.12, 0.28)
    body = [box((0.055, 2 * half + 0.04, 0.02), (0, 0, 0.01))]
    parts = []
    for side in (-1.0, 1.0):
        if sideways:
            body.append(_post(0.02, 0.02, seat + 0.05, side * half))
            pivot = side * (half + 0.022) * _Y + (seat + 0.03) * _Z
            outward, pointing = side * _Y, _X
        else:
            body.append(_post(0.02, 0.02, seat, side * half))
            pivot, outward, pointing = side * half * _Y + (seat + 0.002) * _Z, _Z, side * _Y
        parts.append(_mount(handle, pivot, outward, pointing, side, travel))
    spout = [_post(0.016, 0.02, height), *_spout(u, height)]
    if u(0, 1) < 0.5:
        return body + spout, parts
    return body, [*parts, _Part(spout, Joint(0, (0, 0, 0), (0, 0, 1), (-1.5, 1.5), False))]


def _twin_levers(u: Uniform) -> _Faucet:
    return _pair(u, _lever(u), u(1.0, np.pi / 2))


def _twin_knobs(u: Uniform) -> _Faucet:
    return _pair(u, _knob(u), None)


def _side_crosses(u: Uniform) -> _Faucet:
    return _pair(u, _cross(u), None, sideways=True)


_FAMILIES = (
    *(_top_lever, _top_cross, _top_knob, _mixer, _side_lever),
    *(_twin_levers, _twin_knobs, _side_crosses),
)


def faucets(held_out: bool = False) -> list[Design]:
    """The 64 training faucets, or the 16 others of the same eight families."""
    designs = []
    for name, family, (body, parts) in seeded(_FAMILIES, _PER_FAMILY, held_out):
        links = [body, *(part.pieces for part in parts)]
        solids = [Source(name, family, pieces=pieces, is_link=True) for pieces in links]
        designs.append(Design(name, family, solids, [part.joint for part in parts]))
    return designs
