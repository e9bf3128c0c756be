"""Depth images as a real camera gives them: with holes, and from another lens or mount."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.robots.robot import Camera, Robot
from rma2_jax.tasks import frames
from rma2_jax.tasks.frames import Frame

TOO_NEAR = 0.05  # The depth that stands for whatever is nearer than a camera can read.
FURTHEST = 2.0  # A reading past this counts as the bare table.
_LEAST_NEIGHBOURS = 5  # of a pixel's eight, for it to count as a speck and not as something near
_RATIO = 1.15
_TRIED = np.float32(0.03 * _RATIO ** np.arange(31))  # depths along a ray, up to `FURTHEST`
# Under both conventions for a pixel's centre, whole and half numbers, this finds the same pixel.
_ROUNDING = 0.45


def camera_frame(tcp: Frame, robot: Robot, camera: Camera) -> Frame:
    """Where a camera is, when the TCP is there."""
    if camera.aim:
        return Frame(jnp.array(camera.position), jnp.asarray(camera.axes()))
    x, y, z = camera.position
    return tcp._replace(
        position=tcp.position + tcp.to_world(jnp.array([x, y, z - robot.hand.tcp_offset]))
    )


def bare_table(frame: Frame, camera: Camera) -> Array:
    """What the camera would read if there were nothing but the table."""
    descent = -frames.dot(jnp.asarray(camera.rays()), frame.axes[:, 2])
    return jnp.clip(frame.position[2] / jnp.maximum(descent, 1e-6), *camera.depths)


def _neighbourhood_sum(image: Array) -> Array:
    for _ in range(2):
        padded = jnp.concatenate([image[:1], image, image[-1:]])
        image = (padded[:-2] + padded[1:-1] + padded[2:]).T
    return image


def filled(depth: Array) -> Array:
    """Of the holes, which are 0, a speck takes its neighbours' mean and the rest are too near."""
    valid = depth > 0
    count = _neighbourhood_sum(1.0 * valid)
    mean = _neighbourhood_sum(jnp.where(valid, depth, 0.0)) / jnp.maximum(count, 1.0)
    return jnp.where(valid, depth, jnp.where(count >= _LEAST_NEIGHBOURS, mean, TOO_NEAR))


def resampled(image: Array, intrinsics: Array, mount: Frame, camera: Camera) -> Array:
    """What `camera` would have read, from the image of another one. Holes come out as 0.

    `mount` is the other's optical frame (x right, y down) in this one's. Each of our rays is
    followed until it passes just behind a surface of that image. One that never does, because the
    other camera does not look there, gives -1.
    """
    rays, origin = mount.to_local(jnp.asarray(camera.rays())), mount.to_local(-mount.position)
    x, y, z = (origin[i] + _TRIED[:, None, None] * rays[..., i] for i in range(3))
    (rows, columns), ahead = image.shape, jnp.maximum(z, 1e-3)
    column = jnp.floor(intrinsics[0, 0] * x / ahead + intrinsics[0, 2] + _ROUNDING)
    row = jnp.floor(intrinsics[1, 1] * y / ahead + intrinsics[1, 2] + _ROUNDING)
    in_view = (z > 1e-3) & (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    index = jnp.where(in_view, row * columns + column, 0).astype(jnp.int32)
    read = jnp.take(image.ravel(), index, mode="clip")
    valid = (read > 0) & (read < jnp.inf)
    surface = (jnp.where(valid, read, TOO_NEAR) - origin[2]) / jnp.maximum(rays[..., 2], 1e-3)
    tried, start = _TRIED[:, None, None], np.float32([0, *_TRIED[:-1] / _RATIO])[:, None, None]
    met = in_view & (surface <= tried) & (surface > start)
    depth = jnp.where(met, jnp.where(valid, surface, 0.0), jnp.inf).min(0)
    return jnp.where(depth < jnp.inf, depth, -1.0)
