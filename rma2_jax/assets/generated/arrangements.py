"""Six arrangements of generated shapes, which no policy is trained on.

A piece is drawn upright in its own frame. An arrangement is centred, and longest along y.
"""

import enum
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rma2_jax.assets.generated.shapes import Pieces, box, lathe, lying
from rma2_jax.assets.model import ObjectModel
from rma2_jax.assets.sources import Source, load_models
from rma2_jax.errors import InputError


class Symmetry(enum.IntEnum):
    """The rotations of its own frame that leave an object looking the same."""

    NONE = 0
    CUBE = 1
    BOX = 2
    HALF_TURN = 3  # about z
    SQUARE = 4
    ROUND = 5  # about z, and it has a right way up
    ROD = 6  # round about x, and the same at both ends
    BALL = 7


class Piece(NamedTuple):
    """One object of an arrangement. Pieces of one name are identical."""

    name: str
    solids: Pieces
    place: tuple[float, float, float]  # x, y and yaw of its own frame
    symmetry: Symmetry = Symmetry.NONE


def _slab(thickness: float, *corners: tuple[float, float]) -> np.ndarray:
    return np.array([(x, y, z) for x, y in corners for z in (0, thickness)])


def _table_setting(_: int) -> list[Piece]:
    plate = [lathe((0.05, 0), (0.075, 0.016), sides=16)]
    handle = box((0.08, 0.012, 0.01), (-0.02, 0, 0.005))
    tines = [box((0.03, 0.004, 0.01), (0.045, y, 0.005)) for y in (-0.008, 0, 0.008)]
    fork = [handle, box((0.01, 0.02, 0.01), (0.025, 0, 0.005)), *tines]
    knife = [handle, _slab(0.01, (0.02, -0.006), (0.02, 0.012), (0.06, 0.01), (0.075, -0.006))]
    spoon = [handle, lathe((0.01, 0), (0.014, 0.01), sides=8) * (1.4, 1, 1) + (0.039, 0, 0)]
    return [
        Piece("plate", plate, (0, 0, 0), Symmetry.ROUND),
        *(Piece("fork", fork, (0, y, 0)) for y in (0.105, 0.155)),
        Piece("knife", knife, (0, -0.105, 0)),
        Piece("spoon", spoon, (0, -0.155, 0)),
    ]


def _mini_chess(_: int) -> list[Piece]:
    def man(height: float, head: float) -> Pieces:
        neck = height - 2 * head
        return [
            lathe((0.022, 0), (0.022, 0.008), (0.011, 0.02)),
            lathe((0.011, 0.02), (0.008, neck), sides=8),
            lathe((0.008, neck), (head, neck + head), (head / 2, height), sides=8),
        ]

    men = {"pawn": (0.062, 0.012), "rook": (0.072, 0.017), "bishop": (0.088, 0.013)}
    men["king"] = 0.111, 0.016
    return [
        Piece(name, man(*size), (0, 0.08 * (i - 1.5), 0), Symmetry.ROUND)
        for i, (name, size) in enumerate(men.items())
    ]


def _dominoes(count: int) -> list[Piece]:
    radius, solids = 0.25, [box((0.051, 0.034, 0.076))]
    angles = (np.arange(count) - (count - 1) / 2) * 2 * np.arcsin(0.102 / 2 / radius)
    x, y = radius * np.cos(angles), radius * np.sin(angles)
    places = zip(x - (x.max() + x.min()) / 2, y, angles, strict=True)
    return [Piece("domino", solids, place, Symmetry.BOX) for place in places]


def _rainbow(count: int) -> list[Piece]:
    """Half rings that lie flat, each 4 mm clear of the next."""
    radii, angles = np.linspace(0.063, 0.269, 6) / 2, np.linspace(-np.pi / 2, np.pi / 2, 7)
    band = radii[1] - radii[0] - 0.004

    def arch(outer: float) -> Pieces:
        spans = itertools.pairwise(angles)
        rims = outer - band, outer
        return [
            _slab(0.041, *((r * np.cos(a), r * np.sin(a)) for r in rims for a in span))
            for span in spans
        ]

    place = -radii[count - 1] / 2, 0, 0
    return [Piece(f"arch_{i}", arch(outer), place) for i, outer in enumerate(radii[:count])]


def _ball_capture(_: int) -> list[Piece]:
    steps = np.arange(64) + 0.5  # Points on a Fibonacci spiral cover a sphere evenly.
    z, turn = 1 - steps / 32, np.pi * (3 - 5**0.5) * steps
    ball = 0.031 * np.stack([*(np.sqrt(1 - z**2) * [np.cos(turn), np.sin(turn)]), z], -1)
    rod = lying(lathe((0.016, -0.065), (0.016, 0.065)))
    fence = ((0, 0.088, 0), (0, -0.088, 0), (0.088, 0, np.pi / 2), (-0.088, 0, np.pi / 2))
    return [
        *(Piece("ball", [ball], (0, y, 0), Symmetry.BALL) for y in (-0.034, 0.034)),
        *(Piece("cylinder", [rod], place, Symmetry.ROD) for place in fence),
    ]


def _tangram(_: int) -> list[Piece]:
    """The seven pieces as a square of 16 cm, with 2% of play."""
    unit, quarter = 0.04, np.pi / 2

    def flat(*corners: tuple[float, float]) -> Pieces:
        return [_slab(0.005, *(unit * np.array(corners)))]

    large, small = flat((0, 0), (2, -2), (2, 2)), flat((0, 0), (1, -1), (1, 1))
    square = flat((1, 0), (0, 1), (-1, 0), (0, -1))
    slant = flat((-1.5, -0.5), (0.5, -0.5), (1.5, 0.5), (-0.5, 0.5))
    rows = (
        ("large", large, (0, 0, quarter), Symmetry.NONE),
        ("large", large, (0, 0, 2 * quarter), Symmetry.NONE),
        ("medium", flat((0, 0), (0, 2), (-2, 0)), (2, -2, 0), Symmetry.NONE),
        ("small", small, (1, 1, 0), Symmetry.NONE),
        ("small", small, (0, 0, -quarter), Symmetry.NONE),
        ("square", square, (1, 0, 0), Symmetry.SQUARE),
        ("parallelogram", slant, (-0.5, -1.5, 0), Symmetry.HALF_TURN),
    )
    return [
        Piece(name, solids, (1.02 * unit * x, 1.02 * unit * y, yaw), symmetry)
        for name, solids, (x, y, yaw), symmetry in rows
    ]


class Arrangement(NamedTuple):
    """How to make an arrangement of any of `counts` objects. The last is the usual one."""

    make: Callable[[int], list[Piece]]
    counts: tuple[int, ...]


ARRANGEMENTS = {
    "table_setting": Arrangement(_table_setting, (5,)),
    "mini_chess": Arrangement(_mini_chess, (4,)),
    "dominoes": Arrangement(_dominoes, (2, 3, 4, 5)),
    "rainbow": Arrangement(_rainbow, (2, 3, 4, 5, 6)),
    "ball_capture": Arrangement(_ball_capture, (6,)),
    "tangram": Arrangement(_tangram, (7,)),
}


def pieces_of(name: str, count: int) -> list[Piece]:
    """The pieces of an arrangement."""
    make, counts = ARRANGEMENTS[name]
    if count not in counts:
        allowed = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
        raise InputError(f"--holdout={name} has {allowed} objects, not {count}")
    return make(count)


def load(name: str, count: int) -> list[ObjectModel]:
    """One model for each piece, in their order."""
    return load_models([Source(p.name, name, pieces=p.solids) for p in pieces_of(name, count)])
