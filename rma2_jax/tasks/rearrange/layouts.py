"""Where `rearrange` puts its objects at the start, and its hand-made goals."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.assets.generated.arrangements import Piece, Symmetry
from rma2_jax.assets.model import ObjectModel
from rma2_jax.tasks import frames
from rma2_jax.tasks.base import Area, Difficulty
from rma2_jax.tasks.rearrange import placement
from rma2_jax.tasks.rearrange.placement import Targets

STACKS = ("stack", "tower")  # They have the same goals.
MOVES = ("push", "flip", "pick_and_place", *STACKS)
_TRIES = 32
_GAP = 0.005
_LEAST_MOVE = 1.5 * placement.POSITION_TOLERANCE


class Objects(NamedTuple):
    """An episode's K objects, each in the way that it rests."""

    present: Array  # [K]
    resting: Array  # [K, 4]
    outlines: Array  # [K, N, 3] in their own frames
    symmetries: Array  # [K]

    def extents(self, rotations: Array) -> tuple[Array, Array, Array]:
        """How far each reaches sideways, down and up from its centre, when turned so."""
        points = jax.vmap(frames.rotate)(rotations, self.outlines)
        radii = jnp.hypot(points[..., 0], points[..., 1]).max(1)
        return radii, -points[..., 2].min(1), points[..., 2].max(1)


def _yawed(angles: Array, rotations: Array) -> Array:
    return jax.vmap(frames.compose)(jax.vmap(frames.yaw)(angles), rotations)


def scatter(key: Array, area: Area, objects: Objects, rotations: Array, away: Array) -> Array:
    """Poses [K, 7] on the table at any yaw, clear of each other and each off its `away` [K, 2].

    Where no try is clear, the roomiest is taken.
    """
    place_key, yaw_key = jax.random.split(key)
    radii, heights, _ = objects.extents(rotations)
    tries = jax.random.uniform(place_key, (len(radii), _TRIES, 2), minval=-1)
    places = jnp.zeros((0, 2))
    for i, points in enumerate(jnp.array(area.centre) + jnp.array(area.half_size) * tries):
        gaps = jnp.linalg.norm(points[:, None] - places, axis=-1) - radii[:i] - radii[i]
        moved = jnp.linalg.norm(points - away[i], axis=-1) - _LEAST_MOVE
        room = jnp.minimum(gaps.min(1, initial=_GAP), moved + _GAP)
        places = jnp.vstack([places, points[jnp.argmax(room)]])
    yaws = jax.random.uniform(yaw_key, radii.shape, maxval=2 * np.pi)
    return jnp.column_stack([places, heights, _yawed(yaws, rotations)])


def moves(
    key: Array, area: Area, objects: Objects, start: Array, difficulty: Difficulty, only: str
) -> Targets:
    """Goals of one of `MOVES`: `only`, or with "" a mixture in which one block is never stacked."""
    count, (key, place_key) = len(start), jax.random.split(key)
    draws = jax.random.uniform(key, (2 * count + 3,))
    (kind, flipping, rise), faces, order = jnp.split(draws, [3, 3 + count])
    stacking = (kind < difficulty.stacking) & (objects.present.sum() > 1)
    lifting = 1 - kind <= difficulty.lifting
    move = MOVES.index(only) if only else jnp.select([stacking, lifting], [3, 2], flipping < 0.5)
    flips, lifts, stacks = jnp.arange(1, 4) == jnp.minimum(move, 3)

    cube_turns = jnp.asarray(placement.TURNS)[Symmetry.CUBE, (24 * faces).astype(int)]
    rotations = jnp.where(flips, cube_turns, objects.resting)
    poses = scatter(place_key, area, objects, rotations, start[:, :2])
    poses = poses.at[:, :2].add((1 - difficulty.distance) * (start - poses)[:, :2])
    poses = poses.at[0, 2].add(lifts * (0.05 + 0.2 * rise))

    _, down, up = objects.extents(rotations)
    beneath = ((order[:, None] > order) * objects.present * (down + up)).sum(1)
    tower = poses.at[:, :2].set(poses[0, :2]).at[:, 2].add(beneath)
    symmetries = jnp.where(flips, Symmetry.NONE, objects.symmetries)
    weights = jnp.full(count, difficulty.rotation, float)
    return Targets(jnp.where(stacks, tower, poses), jnp.arange(count), symmetries, weights)


def arranged(pieces: Sequence[Piece], models: Sequence[ObjectModel]) -> Targets:
    """An arrangement's goals, about the origin."""
    places, names = jnp.array([piece.place for piece in pieces]), [p.name for p in pieces]
    rows = ((g.origin, g.rest_heights[0], g.rest_quaternions[0]) for *_, g in models)
    origins, heights, resting = map(jnp.array, zip(*rows, strict=True))
    centres = jax.vmap(frames.rotate)(jax.vmap(frames.yaw)(places[:, 2]), origins) + places
    symmetries = jnp.array([piece.symmetry for piece in pieces], int)
    poses = jnp.column_stack([centres[:, :2], heights, _yawed(places[:, 2], resting)])
    kinds = jnp.array([names.index(name) for name in names])
    return Targets(poses, kinds, symmetries, 1.0 * (symmetries != Symmetry.BALL))


def set_down(key: Array, area: Area, targets: Targets, scale: Array) -> Targets:
    """The same goals, within 3 cm and 0.4 rad of the middle of the area."""
    *shift, yaw = jax.random.uniform(key, (3,), minval=-1) * jnp.array([0.03, 0.03, 0.4])
    origin = jnp.append(jnp.array(area.centre) + jnp.array(shift), 0)
    positions = origin + frames.rotate(frames.yaw(yaw), scale * targets.poses[:, :3])
    rotations = _yawed(jnp.full(len(positions), yaw), targets.poses[:, 3:])
    return targets._replace(poses=jnp.hstack([positions, rotations]))
