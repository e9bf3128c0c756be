"""A wide seeded set for `rearrange`: flat, thin, long, round, hollow, concave and large objects."""

import numpy as np
from scipy.spatial import ConvexHull

from rma2_jax.assets.generated import shapes
from rma2_jax.assets.generated.shapes import Pieces, Uniform, box, lathe, lying, vessel
from rma2_jax.assets.sources import Source

_PER_CATEGORY = 12
_DENSITIES = 150.0, 2000.0  # kg/m³, from a cereal box's to a tool's with some steel in it
_MASSES = 0.005, 1.0  # kg


def _tile(u: Uniform) -> Pieces:
    sides, (radius, stretch, height) = int(u(3, 7)), (u(0.025, 0.07), u(1, 1.8), u(0.004, 0.014))
    angles = (np.arange(sides) + [u(-0.2, 0.2) for _ in range(sides)]) * 2 * np.pi / sides
    corners = radius * np.stack([np.cos(angles), np.sin(angles) / stretch], -1)
    return [np.array([(x, y, z) for x, y in corners for z in (0, height)])]


def _dish(u: Uniform) -> Pieces:
    rim = u(0.06, 0.12)
    return vessel(rim * u(0.5, 0.7), rim, u(0.015, 0.03))


def _pen(u: Uniform) -> Pieces:
    radius, length = u(0.005, 0.012), u(0.09, 0.2)
    return [lying(lathe((radius, 0), (radius, length), sides=6))]


def _spatula(u: Uniform) -> Pieces:
    handle, blade, height = u(0.07, 0.16), u(0.04, 0.09), u(0.008, 0.02)
    flat = box((blade, u(0.025, 0.07), 0.004), ((handle + blade) / 2, 0, 0.002 - height / 2))
    return [box((handle, u(0.01, 0.025), height)), flat]


def _ball(u: Uniform) -> Pieces:
    latitudes = np.linspace(-1.35, 1.35, 6)
    return [
        u(0.015, 0.05) * lathe(*zip(np.cos(latitudes), np.sin(latitudes), strict=True), sides=10)
    ]


def _roller(u: Uniform) -> Pieces:
    radius = u(0.014, 0.035)
    return [lying(lathe((radius, 0), (radius * u(0.7, 1), u(0.05, 0.18)), sides=16))]


def _mug(u: Uniform) -> Pieces:
    rim, height, reach = u(0.032, 0.06), u(0.06, 0.15), u(0.02, 0.04)
    arms = [box((reach, 0.012, 0.008), (rim + reach / 2, 0, height * z)) for z in (0.25, 0.8)]
    grip = box((0.008, 0.012, 0.55 * height + 0.008), (rim + reach + 0.004, 0, 0.525 * height))
    return [*vessel(rim, rim, height), *arms, grip]


def _clamp(u: Uniform) -> Pieces:
    back, jaw, width, height = u(0.06, 0.16), u(0.03, 0.09), u(0.01, 0.025), u(0.012, 0.045)
    ends = ((side * (back - width) / 2, (width + jaw) / 2, 0) for side in (-1, 1))
    return [box((back, width, height)), *(box((width, jaw, height), end) for end in ends)]


def _stone(u: Uniform) -> Pieces:
    points = np.array([[u(-1, 1) for _ in range(3)] for _ in range(20)])
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return [points * (u(0.025, 0.06), u(0.018, 0.035), u(0.015, 0.04))]


def _cone(u: Uniform) -> Pieces:
    foot = u(0.018, 0.05)
    return [lathe((foot, 0), (foot * u(0.15, 0.6), u(0.04, 0.14)))]


def _carton(u: Uniform) -> Pieces:
    return [box((u(0.03, 0.075), u(0.07, 0.17), u(0.08, 0.22)))]


def _jug(u: Uniform) -> Pieces:
    radius, body, neck = u(0.035, 0.055), u(0.08, 0.16), u(0.012, 0.02)
    shoulder, oval = body + u(0.02, 0.05), np.array([1, u(0.55, 1), 1])
    return [
        lathe((radius, 0), (radius, body), (neck, shoulder)) * oval,
        lathe((neck, shoulder), (neck, shoulder + u(0.02, 0.04)), sides=8),
    ]


def _tin(u: Uniform) -> Pieces:
    radius = u(0.032, 0.055)
    return [lathe((radius, 0), (radius, u(0.025, 0.14)), sides=16)]


_CATEGORIES = (
    *(_tile, _dish, _pen, _spatula, _ball, _roller, _mug),
    *(_clamp, _stone, _cone, _carton, _jug, _tin),
    *shapes.CATEGORIES,  # In these places they get other seeds than in `shapes`.
)


def assorted(held_out: bool = False) -> list[Source]:
    """The 230 training objects, or the 46 others of the same 23 categories."""
    sources, rng = [], np.random.default_rng(int(held_out))
    for name, category, pieces in shapes.seeded(_CATEGORIES, _PER_CATEGORY, held_out):
        volume = sum(ConvexHull(piece).volume for piece in pieces)
        mass = np.clip(volume * np.exp(rng.uniform(*np.log(_DENSITIES))), *_MASSES)
        sources.append(Source(name, category, pieces=pieces, density=float(mass / volume)))
    return sources
