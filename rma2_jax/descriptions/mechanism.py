"""Finds a URDF's hand and fingers, the joints that drive them, and how far they go."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import yourdfpy
from scipy.spatial.transform import Rotation

from rma2_jax.descriptions import solids
from rma2_jax.descriptions.overrides import Overrides
from rma2_jax.descriptions.tree import Poses, Tree, Values
from rma2_jax.errors import InputError
from rma2_jax.robots.parts import Mount, moved

ARM_JOINTS = range(5, 8)
_LEVEL = 0.015  # Fingers reach equally far, to within this.
_TIP, _PAD = 0.005, 0.0185  # the ends of a finger by which it is tracked, and with which it holds
_LEAST_STROKE, _MOST_SWING = 0.01, 3.3  # A joint that turns further is a wrist, and not a jaw.
_SLIDE, _SWING = 0.05, 0.8  # each way from zero, for a finger with no range
_MOST_WEDGE = np.pi / 4  # Pads at a wider angle would squeeze an object out.
_STEPS = np.linspace(0, 1, 21)
_STROKE = "shut = { JOINT = VALUE } and open = { JOINT = VALUE }"


class Mechanism(NamedTuple):
    """A gripper, in the terms of its URDF. The first finger opens along the frame's +y."""

    hand: str
    fingers: tuple[str, str]  # A fixed jaw is the hand itself.
    shut: Values
    open: Values
    frame: np.ndarray  # in the hand's link, with its origin between the tips of the shut fingers
    pad_length: float

    def poses(self, tree: Tree, share: float) -> Poses:
        """Every link's in that frame, when the driving joints are this share of the way open."""
        poses = tree.poses(_between(self.shut, self.open, share))
        undo = np.linalg.inv(poses[self.hand] @ self.frame)
        return {link: undo @ pose for link, pose in poses.items()}


def _between(one: Values, other: Values, share: float) -> dict[str, float]:
    return {name: float(one[name] + share * (other[name] - one[name])) for name in one}


def _unsettled(tree: Tree, found: str, line: str) -> InputError:
    return InputError(
        f'{tree.path}: {found}. To settle it, give a TOML file with urdf = "{tree.path.name}" '
        f"and {line}"
    )


def _hand(tree: Tree, given: Overrides) -> str:
    """The body at which the arm forks into fingers, or else the last but one."""
    chains = {body: tree.chain(body) for body in tree.bodies}
    if named := given.hand:
        if len(chain := tree.chain(named)) not in ARM_JOINTS:
            raise InputError(f"{len(chain)} joints lead to {named}, and an arm has 5, 6 or 7")
        return chain[-1]
    carried = {b: [c for c in chains if chains[c][-2:-1] == [b]] for b in chains}
    possible = [b for b in chains if len(chains[b]) in ARM_JOINTS and carried[b]]
    forks = [b for b in possible if len(carried[b]) > 1]
    forks = [b for b in forks if not set(forks) & set(chains[b][:-1])]
    found = forks or [b for b in possible if not tree.below(carried[b][0])]
    if len(found) > 1:
        raise _unsettled(tree, f"it has hands at {' and '.join(found)}", f'hand = "{found[0]}"')
    if not found:
        longest = max(chains.values(), key=len)
        names = ", ".join(tree.joints[body].name for body in longest) or "none"
        about = f"its longest chain of joints is {names}, which is not 5 to 7 and then a gripper"
        raise _unsettled(tree, about, 'hand = "LINK"')
    return found[0]


def _link_up(tree: Tree, hand: str) -> None:
    """A URDF cannot close a loop, and some leave a linkage's joints free, with no `<mimic>`.

    Two free hinges in a row are taken for a parallelogram, which keeps its pad's direction.
    """
    for body in tree.below(hand):
        *_, first, second = map(tree.joints.__getitem__, tree.chain(body))
        turn = np.dot(*(tree.rest[j.child][:3, :3] @ j.axis for j in (first, second)))
        are_hinges = "prismatic" not in (first.type, second.type) and abs(turn) > 0.99
        if are_hinges and first.child != hand and not (first.mimic or second.mimic):
            second.mimic = yourdfpy.Mimic(first.name, -float(np.sign(turn)), 0.0)
            tree.note(
                "a linkage is taken to keep its pad parallel, with no <mimic>, at", second.name
            )


def _stroke(tree: Tree, joint: Any) -> tuple[float, float] | None:
    """A joint's range, if it could be a finger's. With none that is believable, a guess."""
    if (ends := tree.limits(joint)) and ends[1] - ends[0] < _MOST_SWING:
        return ends
    if joint.type == "prismatic":
        return -_SLIDE, _SLIDE
    # A jaw lies to one side of its axis, and a flange all around it.
    offsets = np.cross(tree.solid(joint.child), joint.axis)
    if offsets.size and np.linalg.norm(solids.middle(offsets)) > np.ptp(offsets, (0, 1)).max() / 5:
        return -_SWING, _SWING
    return None


def _ranges(tree: Tree, hand: str, given: Overrides) -> tuple[Values, Values]:
    """Both ends of each joint that may drive the gripper."""
    own = [joint for body in tree.below(hand) if not (joint := tree.joints[body]).mimic]
    if given.shut and given.open:
        if unknown := given.shut.keys() - {joint.name for joint in own}:
            names = ", ".join(joint.name for joint in own) or "none"
            raise InputError(f"{min(unknown)} is not a free joint of the hand; those are: {names}")
        return given.shut, given.open
    if not (ends := {joint.name: x for joint in own if (x := _stroke(tree, joint))}):
        names = ", ".join(tree.joints[body].name for body in tree.chain(hand) + tree.below(hand))
        raise InputError(
            f"{tree.path} has no gripper: it has the joints {names}, and none of them moves a "
            "finger. Add a gripper to it, or if it has one, give a TOML file with urdf = "
            f'"{tree.path.name}", {_STROKE}'
        )
    return {name: x[0] for name, x in ends.items()}, {name: x[1] for name, x in ends.items()}


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / max(np.linalg.norm(vector), 1e-12)


def _approach(tree: Tree, hand: str, points: np.ndarray, given: Overrides) -> np.ndarray:
    """Along the last joint's axis, if the fingers' `points` reach out that way."""
    if given.approach:
        return _unit(in_body(tree, given, hand)[:3, :3] @ given.approach)
    along = points @ (axis := tree.joints[hand].axis)
    if abs(along).max() > 0.75 * np.linalg.norm(points, axis=1).max():
        return axis * np.sign(along[abs(along).argmax()])
    mean = points.mean(0)
    return np.eye(3)[(nearest := abs(mean).argmax())] * np.sign(mean[nearest])


def in_body(tree: Tree, given: Overrides, hand: str) -> np.ndarray:
    """The frame of the TOML file's vectors, in that of the hand's body."""
    return np.linalg.inv(tree.rest[hand]) @ tree.rest[given.hand or hand]


def _fingers(tree: Tree, hand: str, heights: dict[str, float], given: Overrides) -> tuple[str, str]:
    """The moving bodies that reach furthest, one from each branch."""
    if given.fingers:
        found = [(hand, *tree.chain(link))[-1] for link in given.fingers]
        if not heights.keys() >= set(found) or len(set(found)) < len(found):
            raise InputError(f"fingers must be apart, and among: {', '.join(heights)}")
    else:
        by_branch = {
            tree.chain(b)[len(tree.chain(hand))]: b
            for b in sorted(heights, key=heights.__getitem__)
        }
        found = [b for b in by_branch.values() if heights[b] > max(heights.values()) - _LEVEL]
    if len(found) > 2:
        line = f'fingers = ["{found[0]}", "{found[1]}"], for two that face each other'
        raise _unsettled(tree, f"it has the fingers {', '.join(found)}", line)
    return min(found), max(found) if len(found) == 2 else hand


def find(tree: Tree, given: Overrides) -> Mechanism:
    """It goes by the shapes and how they move, and never by names."""
    hand = _hand(tree, given)
    _link_up(tree, hand)
    lower, upper = _ranges(tree, hand, given)

    def poses(values: Values) -> Poses:
        found = tree.poses(values)
        return {link: np.linalg.solve(found[hand], pose) for link, pose in found.items()}

    tried = [poses(_between(lower, upper, share)) for share in (0, 0.5, 1)]
    bodies = [b for b in tree.below(hand) if not np.allclose(tried[0][b], tried[1][b])]
    shapes = {b: np.stack([moved(p[b], tree.solid(b)) for p in tried]) for b in bodies}
    if not (shapes := {body: x for body, x in shapes.items() if x.size}):
        raise _unsettled(tree, f"nothing with a shape moves on {hand}", 'hand = "LINK"')
    z = _approach(tree, hand, np.vstack([x.reshape(-1, 3) for x in shapes.values()]), given)
    fingers = _fingers(tree, hand, {body: (x @ z).max() for body, x in shapes.items()}, given)
    if not tree.solid(fingers[1]).size:
        raise _unsettled(tree, f"nothing faces the jaw {fingers[0]}", 'fingers = ["LINK", "LINK"]')

    def tip(body: str) -> np.ndarray:
        """In the body's own frame."""
        points = tree.solid(body).reshape(-1, 3)
        heights = max((moved(p[body], points) @ z for p in tried), key=np.max)
        return points[heights > heights.max() - _TIP].mean(0)

    tips = list(map(tip, fingers))

    def apart(values: Values) -> np.ndarray:
        found = poses(values)
        return moved(found[fingers[0]], tips[0]) - moved(found[fingers[1]], tips[1])

    centre, early, late = (_between(lower, upper, share) for share in (0.5, 0.3, 0.7))
    effects = {n: apart(centre | {n: late[n]}) - apart(centre | {n: early[n]}) for n in lower}
    effects = {n: x - (x @ z) * z for n, x in effects.items()}
    effects = {n: x for n, x in effects.items() if np.linalg.norm(x) > 0.001}
    if not 1 <= len(effects) <= 1 + (hand not in fingers):
        found = f"{' and '.join(fingers)} are moved by {', '.join(effects) or 'no joint'}"
        raise _unsettled(tree, found, f"{_STROKE}, for one joint or for one on each finger")
    for name in effects:
        if not given.shut and tree.limits(tree.named[name]) != (lower[name], upper[name]):
            tree.note("the range is missing or absurd, and is guessed, for", name)
    y = _unit(max(effects.values(), key=np.linalg.norm))
    y *= np.sign(y @ apart(centre))
    order = sorted(effects, key=lambda name: tree.named[name].child not in tree.chain(fingers[0]))
    shut = {n: (lower if effects[n] @ y > 0 else upper)[n] for n in order}
    opened = {n: (upper if effects[n] @ y > 0 else lower)[n] for n in order}
    frame = np.eye(4)
    frame[:3, :3] = np.column_stack([np.cross(y, z), y, z])
    return _trimmed(tree, Mechanism(hand, fingers, shut, opened, frame, given.pad_length or _PAD))


def pads(tree: Tree, found: Mechanism, *shares: float) -> np.ndarray:
    """The corners [shares, 2, 2, 3] of the bounds of each finger's end, in the found frame."""
    shut = found.poses(tree, 0)
    shapes = [moved(shut[body], tree.solid(body)) for body in found.fingers]
    top = min(x[..., 2].max() for x in shapes)
    ends = [solids.hull(solids.clipped(x, z=(top - found.pad_length, np.inf))) for x in shapes]

    def bounds(now: Poses) -> Iterator[np.ndarray]:
        for body, end in zip(found.fingers, ends, strict=True):
            yield np.quantile(moved(now[body] @ np.linalg.inv(shut[body]), end), (0, 1), axis=0)

    return np.array([list(bounds(found.poses(tree, share))) for share in shares])


def faces(bounds: np.ndarray) -> tuple[Any, Any]:
    """From what `pads` gave, the clear width between them and the y of its middle."""
    left, right = bounds[..., 0, 0, 1], bounds[..., 1, 1, 1]
    return left - right, (left + right) / 2


def _trimmed(tree: Tree, found: Mechanism) -> Mechanism:
    """It is shut where the pads meet, and opens only as far as it can still hold."""

    def wedge(share: float) -> Rotation:
        left, right = map(found.poses(tree, share).__getitem__, found.fingers)
        return Rotation.from_matrix(left[:3, :3] @ right[:3, :3].T)

    gaps = np.maximum.accumulate(faces(pads(tree, found, *_STEPS))[0])
    first = float(np.interp(0, gaps, _STEPS))
    undo = wedge(first).inv()
    angles = [(wedge(share) * undo).magnitude() * (share > first) for share in _STEPS]
    last = float(np.interp(_MOST_WEDGE, np.maximum.accumulate(angles), _STEPS))
    shut, opened = (_between(found.shut, found.open, share) for share in (first, last))
    found = found._replace(shut=shut, open=opened)
    if np.diff(faces(ends := pads(tree, found, 0, 1))[0]) < _LEAST_STROKE:
        about = (
            f"{' and '.join(found.fingers)} do not open by {_LEAST_STROKE} m, as a gripper would"
        )
        raise _unsettled(tree, about, f'fingers = ["LINK", "LINK"], or {_STROKE}')
    tips = ends[0, ..., 0].mean(), faces(ends[0])[1], ends[0, ..., 2].max()
    return found._replace(frame=found.frame @ Mount(tips).matrix)


def flipped(found: Mechanism) -> Mechanism:
    """The same gripper, with left and right exchanged."""
    shut, frame = dict(reversed(list(found.shut.items()))), found.frame * [-1, -1, 1, 1]
    return found._replace(fingers=found.fingers[::-1], shut=shut, frame=frame)
