"""How far objects are from their goal poses, up to symmetry and to swaps of identical ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.transform import Rotation

from rma2_jax.assets.generated.arrangements import Symmetry
from rma2_jax.tasks import frames

POSITION_TOLERANCE = 0.04
ANGLE_TOLERANCE = 0.2

_GROUPS = {
    Symmetry.NONE: ("C1", "Z"),
    Symmetry.CUBE: ("O", "Z"),
    Symmetry.BOX: ("D2", "Z"),
    Symmetry.HALF_TURN: ("C2", "Z"),
    Symmetry.SQUARE: ("D4", "Z"),
    Symmetry.ROUND: ("C24", "Z"),
    Symmetry.ROD: ("D12", "X"),
    Symmetry.BALL: ("C1", "Z"),  # Its rotation has no weight.
}
# The quaternions [symmetries, 24, 4] of each group, padded with repeats.
_ROTATIONS = [Rotation.create_group(*_GROUPS[kind]).as_quat(scalar_first=True) for kind in Symmetry]
TURNS = np.array([np.resize(group, (24, 4)) for group in _ROTATIONS], np.float32)


class Targets(NamedTuple):
    """Where each of K objects must go."""

    poses: Array  # [K, 7]
    kinds: Array  # [K] Objects of one kind may take each other's places.
    symmetries: Array  # [K] a `Symmetry`
    turn_weights: Array  # [K] multiplies the error in rotation when it is judged


class Fit(NamedTuple):
    """What each object has still to do, in the world's frame."""

    offsets: Array  # [K, 3]
    turns: Array  # [K, 3] rotation vectors, or zeros where rotation has no weight
    errors: Array  # [K] their weighted lengths

    @property
    def placed(self) -> Array:
        """Whether each is within both tolerances."""
        near = frames.norm(self.offsets) <= POSITION_TOLERANCE
        return near & (self.errors <= ANGLE_TOLERANCE)


def assign(positions: Array, targets: Targets) -> Array:
    """Each object's target [K]: the closest pair of a kind first, then the closest of the rest."""
    distances = frames.norm(positions[:, None] - targets.poses[:, :3])
    costs = jnp.where(targets.kinds[:, None] == targets.kinds, distances, jnp.inf)
    chosen = index = jnp.arange(len(costs))
    for _ in range(len(costs) if len(costs) > 1 else 0):
        body, target = jnp.divmod(jnp.argmin(costs), len(costs))
        chosen = jnp.where(index == body, target, chosen)
        costs = jnp.where((index == body)[:, None] | (index == target), jnp.inf, costs)
    return chosen


def turn_between(rotation: Array, wanted: Array, symmetry: Array | int = Symmetry.NONE) -> Array:
    """The shortest rotation vector, in the world, to a rotation that looks like `wanted`."""
    relative, alike = frames.compose(frames.inverse(rotation), wanted), jnp.asarray(TURNS)[symmetry]
    nearest = alike[jnp.argmax(abs((alike * relative).sum(-1)))]
    left = frames.compose(relative, frames.inverse(nearest))
    return frames.rotate(rotation, frames.rotation_vector(left))


def fit(poses: Array, targets: Targets) -> Fit:
    """Compares objects' poses [K, 7] with their targets."""
    wanted = targets.poses[assign(poses[:, :3], targets)]
    turns = jax.vmap(turn_between)(poses[:, 3:], wanted[:, 3:], targets.symmetries)
    offsets, weights = wanted[:, :3] - poses[:, :3], targets.turn_weights
    return Fit(offsets, (weights > 0)[:, None] * turns, weights * frames.norm(turns))


def next_to_move(present: Array, done: Array, goal_heights: Array, from_gripper: Array) -> Array:
    """1 for one of K objects: of those not done, the lowest goal's, and at a tie the nearest.

    So a tower is built from the bottom, and what must be held in the air comes last.
    """
    wait = 100.0 * done + 20 * goal_heights + frames.norm(from_gripper)
    return jax.nn.one_hot(jnp.argmin(jnp.where(present, wait, jnp.inf)), len(wait))
