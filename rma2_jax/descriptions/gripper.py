"""Simplifies a gripper as the Panda's is: a few boxes, and one light body for each finger.

A pad that stays parallel slides along the chord of its path, and one that turns does so about its
true pivot. The rest of a linkage becomes part of the hand, as it is when open.
"""

import numpy as np

from rma2_jax.descriptions import mechanism, solids
from rma2_jax.descriptions.mechanism import Mechanism
from rma2_jax.descriptions.overrides import Overrides
from rma2_jax.descriptions.tree import Tree
from rma2_jax.errors import InputError
from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.robots.hand import Finger, Hand
from rma2_jax.robots.parts import Box, Mount, Vector, moved, plain

_HALF_TURN = np.diag([-1.0, -1, 1, 1])
_PARALLEL = 0.15  # radians by which a pad may turn, and still be taken to slide
_PLATE = 0.02  # the thickness of the palm's box
_LENS = 0.012  # from the camera to the hand's side


def _boxes(triangles: np.ndarray, top: float, bottom: float, count: int) -> tuple[Box, ...]:
    levels = np.linspace(top, bottom, count + 1) if top > bottom else ()
    return tuple(map(solids.box, solids.slabs(triangles, levels)))


def _finger(
    shape: np.ndarray, motion: np.ndarray, travel: float, palm: float, pad: float
) -> Finger:
    """From its shape when shut, and its motion from there to open."""
    top = shape[..., 2].max()
    tip, bottom = _boxes(shape, top, top - pad, 1), max(palm, shape[..., 2].min())
    boxes = tip + _boxes(shape, top - pad, bottom, 2)
    inertial = DEFAULT_ROBOT.hand.fingers[0].inertial._replace(centre=boxes[0].centre)
    _, rate, rise = plain((moved(motion, np.array(boxes[0].centre)) - boxes[0].centre) / travel)
    finger = Finger(0.0, inertial, boxes, rate=round(rate, 6), rise=round(rise, 6))
    if abs(angle := np.arctan2(motion[2, 1], motion[1, 1])) < _PARALLEL:
        return finger
    pivot = np.linalg.solve(np.eye(2) - motion[1:3, 1:3], motion[1:3, 3])
    return finger._replace(rise=0.0, roll=float(angle / travel), pivot=plain(pivot))


def _centred(tree: Tree, found: Mechanism, given: Overrides) -> tuple[Mechanism, float]:
    """With the origin of its frame level with the last joint, and how far ahead the TCP is."""
    half_open = mechanism.pads(tree, found, 0.5)
    tcp = np.array([0, 0, half_open[..., 2].max() - found.pad_length / 2])
    if given.tool_point:
        own = mechanism.in_body(tree, given, found.hand)
        tcp = moved(np.linalg.solve(found.frame, own), np.array(given.tool_point))
    level = np.linalg.inv(found.frame)[2, 3]
    return found._replace(frame=found.frame @ Mount((*tcp[:2], level)).matrix), tcp[2] - level


def simplify(
    tree: Tree, found: Mechanism, last_link: np.ndarray, given: Overrides
) -> tuple[Hand, Mechanism, Vector]:
    """The hand, the mechanism with that hand's frame, and a place for the camera.

    `last_link` is the frame of the arm's last link, in the hand's body.
    """
    found, tcp_offset = _centred(tree, found, given)
    shut, opened = found.poses(tree, 0), found.poses(tree, 1)
    (least, most), (_, y) = mechanism.faces(mechanism.pads(tree, found, 0, 1))
    travel = float(most - least) / 2
    bodies = [found.hand, *tree.below(found.hand)]
    rigid = [body for body in bodies if body == found.hand or body not in found.fingers]
    fixed = np.vstack([moved(opened[body], tree.solid(body)) for body in rigid])

    # The palm is the first thing that an object between the open fingers would meet.
    facing = solids.clipped(fixed, x=(-0.01, 0.01), y=(y - travel / 2, y + travel / 2))
    palm = facing[..., 2].max(initial=0.0)
    if tcp_offset - palm < 0.01:
        raise InputError(
            f"{tree.path}: the shape of {found.hand} fills the gap between the fingers. Give it a "
            "collision mesh that does not, or give a TOML file another tool_point or approach"
        )
    fingers = []
    for body, turn in zip(found.fingers, (np.eye(4), _HALF_TURN), strict=True):
        shape = moved(turn @ shut[body], tree.solid(body))
        if body == found.hand:
            shape = solids.clipped(shape, y=(-0.001, np.inf), z=(palm, np.inf))
        motion = turn @ opened[body] @ np.linalg.inv(shut[body]) @ turn
        fingers.append(_finger(shape, motion, travel, palm, found.pad_length))

    behind = min(fixed[..., 2].min(initial=0.0), palm - 2 * _PLATE)
    blank = (Box((0, 0, float(palm) - _PLATE / 2), (0.01, 0.01, _PLATE)),)
    plate = _boxes(fixed, palm, palm - _PLATE, 1) or blank
    boxes = (_boxes(fixed, palm - _PLATE, behind, 1) or blank) + plate
    for bounds in ((y, np.inf), (-np.inf, y)) if found.hand not in found.fingers else ():
        knuckle = solids.clipped(fixed, y=bounds, z=(palm + 0.003, np.inf))
        boxes += _boxes(knuckle, knuckle[..., 2].max(initial=palm), palm, 2)

    mount = Mount.of(np.linalg.solve(last_link, found.frame))
    inertial = tree.inertial(bodies, opened, np.eye(4))
    parts = inertial, boxes, (fingers[0], fingers[1]), travel, DEFAULT_ROBOT.hand.drive
    hand = Hand(mount, float(tcp_offset), *parts, given.friction)
    return hand, found, _camera(tree, found, hand, given)


def _camera(tree: Tree, found: Mechanism, hand: Hand, given: Overrides) -> Vector:
    """As far from the TCP as the Panda's, or further where the hand is in the way."""
    if given.camera:
        own = np.linalg.solve(found.frame, mechanism.in_body(tree, given, found.hand))
        return plain(moved(own, np.array(given.camera)))
    usual, side = DEFAULT_ROBOT.camera.position, hand.boxes[1].corners[:, 0].max()
    back = max(DEFAULT_ROBOT.hand.tcp_offset - usual[2], hand.palm)
    return plain(
        (max(usual[0], side + _LENS), hand.drift * hand.travel / 2, hand.tcp_offset - back)
    )
