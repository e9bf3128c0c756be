"""Procedural objects: the cube, and a seeded set of household shapes built from convex pieces."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rma2_jax.assets.inventory import Model
from rma2_jax.assets.model import ObjectModel
from rma2_jax.assets.sources import Source

_PER_CATEGORY = 8
_HELD_OUT = 2  # The last of each category.

CUBE_SIDE = 0.04
BLOCK_SIDE = 0.051

Pieces = list[np.ndarray]
Uniform = Callable[[float, float], float]


def box(size: Sequence[float], centre: Sequence[float] | np.ndarray = (0, 0, 0)) -> np.ndarray:
    """The corners of a box."""
    return np.array(list(itertools.product((-0.5, 0.5), repeat=3))) * size + centre


def _revolve(profile: Sequence[tuple[float, float]], angles: np.ndarray) -> np.ndarray:
    """The (radius, height) points of `profile`, placed at each of `angles` about z."""
    return np.array([(r * np.cos(a), r * np.sin(a), z) for r, z in profile for a in angles])


def lathe(*profile: tuple[float, float], sides: int = 12) -> np.ndarray:
    """A solid of revolution about z, from the (radius, height) points of its profile."""
    return _revolve(profile, np.arange(sides) * 2 * np.pi / sides)


def lying(piece: np.ndarray) -> np.ndarray:
    """A piece that was drawn along z, along x."""
    return np.roll(piece, 1, axis=1)


def _hollow(*section: tuple[float, float]) -> Pieces:
    """A wall of revolution with the given cross-section, in ten staves."""
    return [_revolve(section, np.array([i, i + 1]) * np.pi / 5) for i in range(10)]


def vessel(foot: float, rim: float, height: float) -> Pieces:
    """An open pot with those two radii."""
    wall = 0.004
    staves = _hollow((foot, 0), (foot - wall, 0), (rim, height), (rim - wall, height))
    return [*staves, lathe((foot - wall, 0), (foot - wall, wall), sides=10)]


def _block(u: Uniform) -> Pieces:
    return [box((u(0.025, 0.05), u(0.04, 0.11), u(0.02, 0.08)))]


def _can(u: Uniform) -> Pieces:
    radius = u(0.016, 0.03)
    return [lathe((radius, 0), (radius, u(0.03, 0.11)), sides=16)]


def _fruit(u: Uniform) -> Pieces:
    latitudes = np.linspace(-1.2, 1.2, 5)
    ball = lathe(*zip(np.cos(latitudes), np.sin(latitudes), strict=True))
    return [ball * u(0.017, 0.028) * (u(1.0, 1.5), 1, u(0.8, 1.0))]


def _bottle(u: Uniform) -> Pieces:
    radius, neck, body = u(0.02, 0.032), u(0.008, 0.013), u(0.05, 0.09)
    shoulder = body + u(0.015, 0.03)
    return [
        lathe((radius, 0), (radius, body), (neck, shoulder)),
        lathe((neck, shoulder), (neck, shoulder + u(0.015, 0.035))),
    ]


def _cup(u: Uniform) -> Pieces:
    rim = u(0.025, 0.045)
    return vessel(rim * u(0.7, 0.95), rim, u(0.05, 0.09))


def _bowl(u: Uniform) -> Pieces:
    rim = u(0.05, 0.075)
    return vessel(rim * u(0.55, 0.7), rim, u(0.04, 0.055))


def _ring(u: Uniform) -> Pieces:
    outer, band, height = u(0.022, 0.05), u(0.008, 0.014), u(0.015, 0.035)
    return _hollow((outer, 0), (outer - band, 0), (outer, height), (outer - band, height))


def _bracket(u: Uniform) -> Pieces:
    long, short, width, height = u(0.06, 0.12), u(0.025, 0.06), u(0.015, 0.028), u(0.018, 0.04)
    corner = ((long - width) / 2, (width + short) / 2, 0)
    return [box((long, width, height)), box((width, short, height), corner)]


def _hammer(u: Uniform) -> Pieces:
    handle, grip, head = u(0.09, 0.17), u(0.014, 0.022), u(0.022, 0.032)
    across = box((head, u(0.05, 0.08), head), ((handle + head) / 2, 0, 0))
    return [box((handle, grip, grip)), across]


def _dumbbell(u: Uniform) -> Pieces:
    bar, grip, weight, disc = u(0.02, 0.04), u(0.007, 0.011), u(0.017, 0.027), u(0.012, 0.022)
    spans = ((weight, -bar - disc, -bar), (grip, -bar, bar), (weight, bar, bar + disc))
    return [lying(lathe((r, low), (r, high), sides=6)) for r, low, high in spans]


CATEGORIES = (_block, _can, _fruit, _bottle, _cup, _bowl, _ring, _bracket, _hammer, _dumbbell)


def cube() -> list[Source]:
    """The 4 cm cube."""
    return [Source("cube", "cube", pieces=[box([CUBE_SIDE] * 3)])]


def block() -> list[Source]:
    """A cube that is wider than the tolerance of `rearrange`, so that no tower is solved flat."""
    return [Source("block", "cube", pieces=[box([BLOCK_SIDE] * 3)])]


def is_cubic(model: ObjectModel) -> bool:
    """Whether a model is a cube, of any size, along its own axes."""
    corners = abs(model.geometry.vertices)
    return len(corners) == 8 and np.allclose(corners, corners[0, 0], rtol=1e-3)


def is_cube(models: Sequence[Model]) -> bool:
    """Whether an object set is the built-in cube at its own size, whatever others are called."""
    return [model.digest for model in models] == [source.digest() for source in cube()]


def seeded[Made](
    makers: Sequence[Callable[[Uniform], Made]], each: int, held_out: bool
) -> Iterator[tuple[str, str, Made]]:
    """The name, category and product of one split of `each` seeded calls to every maker."""
    split = each - _HELD_OUT
    for index, make in enumerate(makers):
        category = make.__name__.lstrip("_")
        for number in range(split, each) if held_out else range(split):
            uniform = np.random.default_rng([index, number]).uniform
            yield f"{category}_{number}", category, make(uniform)


def shapes(held_out: bool = False) -> list[Source]:
    """The 60 training shapes, or the 20 others of the same ten categories."""
    made = seeded(CATEGORIES, _PER_CATEGORY, held_out)
    return [Source(name, category, pieces=pieces) for name, category, pieces in made]
