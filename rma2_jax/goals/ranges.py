"""The ranges of domain randomization."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.scene.episode import Noise
from rma2_jax.tasks.base import Physics

Interval = tuple[float, float]


class Ranges(NamedTuple):
    """Each quantity is drawn uniformly from its interval, once an episode."""

    scale: Interval
    density: Interval
    friction: Interval
    disturbance: Interval  # m/s²
    position_noise: Interval  # of the joints and of the object, in radians or metres
    rotation_noise: Interval  # degrees about each axis


# These are the paper's ranges, with its meaning. The bias on the joints is added to what the policy
# is told, while the tool's pose and inverse kinematics have exact joints, which no real robot has.
RANGES = {
    "test": Ranges((0.56, 1.44), (0.4, 6), (0.4, 1.32), (0, 2.4), (-0.006, 0.006), (-12, 12)),
    "train": Ranges((0.7, 1.2), (0.5, 5), (0.5, 1.1), (0, 2), (-0.005, 0.005), (-10, 10)),
    "nominal": Ranges((1, 1), (1, 1), (1, 1), (0, 0), (0, 0), (0, 0)),
}


def ranges_of(top_friction: float) -> dict[str, Ranges]:
    """`RANGES`, for a task with its own highest friction. The test's is a fifth higher."""
    tops = {"test": 1.2 * top_friction, "train": top_friction, "nominal": 1}
    return {name: r._replace(friction=(r.friction[0], tops[name])) for name, r in RANGES.items()}


def widen(ranges: Ranges, fraction: float | np.ndarray) -> np.ndarray:
    """The bounds [6, 2] that lie `fraction` of the way from nominal to `ranges`."""
    nominal = np.array(RANGES["nominal"], np.float32)
    return nominal + np.float32(fraction) * (np.array(ranges, np.float32) - nominal)


def draw_physics(key: Array, bounds: Array, num_joints: int) -> Physics:
    """Independent draws within `bounds` [6, 2], whose rows are the fields of `Ranges`."""
    low, high = bounds[np.repeat(np.arange(6), [1, 1, 1, 1, num_joints + 3, 3])].T
    values = jax.random.uniform(key, low.shape, minval=low, maxval=high)
    scale, density, friction, disturbance = values[:4]
    noise = Noise(values[4:-6], values[-6:-3], jnp.deg2rad(values[-3:]))
    return Physics(scale, density, friction, disturbance, noise)
