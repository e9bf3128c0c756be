"""Keeps what other programs need of a URDF: its looks, and enough for another simulator."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rma2_jax.descriptions import solids
from rma2_jax.descriptions.mechanism import Mechanism
from rma2_jax.descriptions.tree import Tree
from rma2_jax.robots.parts import Mount, Surface, moved, packed
from rma2_jax.robots.robot import Robot, Source

_TRIANGLES = 2000  # of each mesh, in pictures
_OPENINGS = np.linspace(0, 1, 7)
_SLABS = 8  # A finger may be concave, and a hand may hold a jaw.


def _looks(tree: Tree, body: str) -> Iterator[tuple[bytes, Any]]:
    for triangles, shape in tree.pieces(body, drawn=True):
        yield packed(solids.simplified(triangles, _TRIANGLES)), tree.colour(shape)


def _surfaces(
    tree: Tree, found: Mechanism, robot: Robot, frames: Sequence[np.ndarray]
) -> Iterator[Surface]:
    """Bodies that are no part of the arm or the gripper stay as they are at rest."""
    arm, moving = tree.chain(found.hand), [found.poses(tree, share) for share in _OPENINGS]
    for body in tree.bodies:
        link = len(set(arm) & set(tree.chain(body)))
        poses = [np.linalg.solve(frames[link], tree.rest[body])]
        if body in tree.below(found.hand):
            poses = [robot.hand.mount.matrix @ each[body] for each in moving]
        side = int(found.fingers[1] in (body, *tree.below(body)))
        for corners, colour in _looks(tree, body):
            yield Surface(link, corners, colour, tuple(map(Mount.of, poses)), side)


def _hulls(tree: Tree, found: Mechanism) -> Iterator[tuple[str, bytes]]:
    poses = found.poses(tree, 0)
    for body in list(tree.bodies)[1:]:
        for triangles, _ in tree.pieces(body):
            shape = moved(poses[body], triangles)
            count = _SLABS if body in found.fingers and len(shape) > 12 else 1
            levels = np.linspace(shape[..., 2].min() - 1e-6, shape[..., 2].max() + 1e-6, count + 1)
            for slab in solids.slabs(shape, levels):
                yield body, packed(moved(np.linalg.inv(poses[body]), solids.hull(slab)))


def kept(tree: Tree, found: Mechanism, robot: Robot, frames: Sequence[np.ndarray]) -> Source:
    """`frames` are those of the robot's base and its links, in the URDF's root."""
    surfaces = tuple(_surfaces(tree, found, robot, frames))
    return Source(
        tree.skeleton(robot.joint_names),
        tuple(_hulls(tree, found)),
        Mount.of(np.linalg.inv(frames[0])),
        found.hand,
        Mount.of(found.frame),
        found.fingers,
        surfaces,
        tuple(f"{what} {', '.join(names)}" for what, names in tree.notes.items()),
    )
