"""Rigid frames and rotations, for one environment.

Products are written as sums of elements: under `vmap` XLA fuses those, where it would run a 3 × 3
matrix product as a loop of library calls.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Frame(NamedTuple):
    """A pose in the world."""

    position: Array  # [3]
    axes: Array  # [3, 3], whose rows are the frame's x, y and z

    def to_local(self, vectors: Array) -> Array:
        """Directions [..., 3] of the world, in this frame."""
        return dot(vectors[..., None, :], self.axes)

    def to_world(self, vectors: Array) -> Array:
        """Directions [..., 3] of this frame, in the world."""
        return sum((vectors[..., i, None] * self.axes[i] for i in range(3)), jnp.zeros(()))


def dot(a: Array, b: Array) -> Array:
    """The scalar product over a last axis of length 3."""
    return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1] + a[..., 2] * b[..., 2]


def norm(vectors: Array) -> Array:
    """The length over a last axis of length 3."""
    return jnp.sqrt(dot(vectors, vectors))


def quaternion(rotation_vector: Array) -> Array:
    """The quaternion (w, x, y, z) of a rotation vector."""
    half = norm(rotation_vector) / 2
    return jnp.append(jnp.cos(half), rotation_vector / 2 * jnp.sinc(half / jnp.pi))


def compose(a: Array, b: Array) -> Array:
    """The quaternion of rotation `b` followed by `a`."""
    vector = a[0] * b[1:] + b[0] * a[1:] + jnp.cross(a[1:], b[1:])
    return jnp.append(a[0] * b[0] - dot(a[1:], b[1:]), vector)


def inverse(rotation: Array) -> Array:
    """The quaternion that undoes a rotation."""
    return rotation * jnp.array([1.0, -1.0, -1.0, -1.0])


def rotation_vector(rotation: Array) -> Array:
    """A quaternion's rotation vector, of at most half a turn."""
    half = jnp.arctan2(norm(rotation[1:]), abs(rotation[0]))
    return jnp.where(rotation[0] < 0, -2, 2) * rotation[1:] / jnp.sinc(half / jnp.pi)


def rotate(rotation: Array, vectors: Array) -> Array:
    """Vectors [..., 3] turned by a quaternion."""
    twice = 2 * jnp.cross(rotation[1:], vectors)
    return vectors + rotation[0] * twice + jnp.cross(rotation[1:], twice)


def from_pose(pose: Array) -> Frame:
    """The frame of a position and a quaternion [7]."""
    return Frame(pose[:3], rotate(pose[3:], jnp.eye(3)))


def between(one: Frame, other: Frame) -> Array:
    """The quaternion that turns one frame's axes into another's, by well under half a turn."""
    scaled = jnp.append(1 + (one.axes * other.axes).sum(), jnp.cross(one.axes, other.axes).sum(0))
    return scaled / jnp.linalg.norm(scaled)


def yaw(angle: Array) -> Array:
    """The quaternion of a turn about z."""
    return jnp.array([jnp.cos(angle / 2), 0.0, 0.0, jnp.sin(angle / 2)])
