"""Turns what `--robot` names into a robot."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from rma2_jax import runtime
from rma2_jax.descriptions import drives, gripper, mechanism, overrides, solids, source, workspace
from rma2_jax.descriptions.mechanism import Mechanism
from rma2_jax.descriptions.overrides import Overrides
from rma2_jax.descriptions.tree import Tree
from rma2_jax.errors import InputError
from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.robots.parts import Inertial, Mount, moved, plain
from rma2_jax.robots.robot import Link, Robot

_FREE = -2 * np.pi, 2 * np.pi  # the range of a joint that has none
_TOUCHING = 2  # So many links before the last can touch things, as the Panda's do.
_NOTHING = Inertial(1e-6, (0, 0, 0), (0, 0, 0))


def canonical(name: str) -> str:
    """The built-in robot's name as it is, or a file as an absolute path."""
    return name if name == DEFAULT_ROBOT.name else str(Path(name).expanduser().absolute())


def _turned(turn: Rotation) -> np.ndarray:
    return Mount((0, 0, 0), tuple(turn.as_matrix().T)).matrix


def _frames(tree: Tree, arm: Sequence[str], heading: float) -> list[np.ndarray]:
    """The base's and each link's, in the root. The base is the first link that has a shape."""
    axes = [Rotation.align_vectors(tree.joints[body].axis, (0, 0, 1))[0] for body in arm]
    links = [tree.rest[body] @ _turned(turn) for body, turn in zip(arm, axes, strict=True)]
    foot = tree.joints[arm[0]].parent
    while (joint := tree.joints.get(foot)) and tree.has_shape(joint.parent):
        foot = joint.parent
    base = Mount(plain(tree.rest[foot][:3, 3])).matrix
    return [base @ _turned(Rotation.from_euler("z", heading)), *links]


def _link(tree: Tree, arm: Sequence[str], frames: Sequence[np.ndarray], index: int) -> Link:
    body, frame, joint = arm[index], frames[index + 1], tree.joints[arm[index]]
    if joint.type == "prismatic" or joint.mimic:
        raise InputError(f"the arm's joint {joint.name} slides or mimics, and must turn by itself")
    if not tree.limits(joint) and joint.type != "continuous":
        tree.note(
            "the range is missing or absurd, and is taken as a turn each way, for", joint.name
        )
    mount = Mount.of(np.linalg.solve(frames[index], frame))
    link = Link(mount, plain(tree.limits(joint) or _FREE), _NOTHING)
    if body == arm[-1]:  # The hand has its mass and its shape.
        return link
    shape = moved(np.linalg.solve(frame, tree.rest[body]), tree.solid(body))
    boxes = (solids.box(shape),) if shape.size and index >= len(arm) - 1 - _TOUCHING else ()
    return link._replace(inertial=tree.inertial([body], tree.rest, frame), boxes=boxes)


def _shaped(
    tree: Tree, found: Mechanism, heading: float, given: Overrides
) -> tuple[Robot, Mechanism]:
    """With its own links and hand, at the origin. The rest is still the built-in robot's."""
    arm = tree.chain(found.hand)
    frames = _frames(tree, arm, heading)
    last_link = np.linalg.solve(tree.rest[found.hand], frames[-1])
    hand, found, camera = gripper.simplify(tree, found, last_link, given)
    robot = dataclasses.replace(
        DEFAULT_ROBOT,
        name=tree.path.stem,
        joint_names=(*(tree.joints[body].name for body in arm), *found.shut),
        strokes=tuple((found.shut[name], found.open[name]) for name in found.shut),
        base_position=(0.0, 0.0, 0.0),
        arm=tuple(_link(tree, arm, frames, index) for index in range(len(arm))),
        hand=hand,
        camera=DEFAULT_ROBOT.camera._replace(position=camera),
    )
    return robot, found


def _check(robot: Robot, given: Overrides) -> None:
    for name in ("home", "torques", "speeds"):
        if (values := getattr(given, name)) is not None and len(values) != len(robot.arm):
            raise InputError(f"{name} must have a number for each of {len(robot.arm)} joints")
    for name, link, angle in zip(robot.joint_names, robot.arm, given.home or (), strict=False):
        if not link.limits[0] <= angle <= link.limits[1]:
            raise InputError(f"home puts {name} outside its range, {link.limits}")


@runtime.standard_numerics()
def read(name: str) -> Robot:
    """The built-in robot, or the one of a URDF or a TOML file."""
    if name == DEFAULT_ROBOT.name:
        return DEFAULT_ROBOT
    if not (path := Path(canonical(name))).is_file():
        raise InputError(f"--robot={name} is neither {DEFAULT_ROBOT.name} nor a file")
    given = overrides.read(path)
    found = mechanism.find(tree := Tree(Path(given.urdf)), given)
    draft, _ = _shaped(tree, found, 0.0, given)
    _check(draft, given)
    arm = tree.chain(found.hand)
    turret = moved(np.linalg.solve(_frames(tree, arm, 0)[0], tree.rest[arm[0]]), tree.solid(arm[0]))
    space = workspace.search(draft, abs(turret[..., :2]).max(initial=0.0), given)
    found = mechanism.flipped(found) if space.flipped else found
    robot, found = _shaped(tree, found, space.heading, given)
    fit: Any = {name: getattr(space, name) for name in ("homes", "reach", "span", "size")}
    robot = dataclasses.replace(robot, base_position=(-space.distance, 0.0, 0.0), **fit)
    robot, frames = drives.driven(robot, tree, given), _frames(tree, arm, space.heading)
    return dataclasses.replace(robot, source=source.kept(tree, found, robot, frames))
