"""A URDF as a tree of bodies. A body is a link that a joint moves, with all that is fixed to it."""

import copy
import functools
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import trimesh
import yourdfpy
from scipy.spatial.transform import Rotation

from rma2_jax.assets.sources import read_bytes
from rma2_jax.descriptions import solids
from rma2_jax.errors import InputError
from rma2_jax.robots.parts import Inertial, Mount, joined, moved

Poses = dict[str, np.ndarray]  # of the links, in the root's frame
Values = Mapping[str, float]  # of joints, by name
_MAX_LINKS = 500
_KINDS = ("fixed", "revolute", "continuous", "prismatic")
_XACRO = re.compile(rb"<xacro:|=\s*\"[^\"]*\$\{")
_COMMENT = re.compile(rb"(?s)<!--.*?-->")
_DENSITIES, _DENSITY = (20, 25_000), 1000  # kg/m³ of a link's hull: the believable, and a guess
_SPECK = Inertial(0.001, (0, 0, 0), (1e-7, 1e-7, 1e-7))
_GREY = 200, 200, 204


def _parse(path: Path) -> Any:
    text = _COMMENT.sub(b"", read_bytes(path)).strip()
    if _XACRO.search(text):
        raise InputError(
            f"{path} is a xacro file. Expand it first, where ROS finds its packages: "
            f"xacro {path.name} > robot.urdf"
        )
    if not re.search(rb"</robot\s*>", text):  # The parser would take what there is.
        raise InputError(f"{path} is not a whole URDF: it has no </robot>")
    try:
        return yourdfpy.URDF.load(io.BytesIO(text), build_scene_graph=False).robot
    except Exception as error:  # It checks nothing, and so fails in many ways.
        raise InputError(f"{path} is not a valid URDF: {type(error).__name__} {error}") from error


def _origin(element: Any) -> np.ndarray:
    return np.eye(4) if element.origin is None else element.origin


class Tree:
    """`joints` are by the link that each moves, parents first. `notes` say what was mended."""

    def __init__(self, path: Path) -> None:
        self.path, self._robot, self.notes = path, _parse(path), dict[str, list[str]]()
        self.links = {link.name: link for link in self._robot.links}
        if len(self.links) > _MAX_LINKS:
            raise InputError(f"{path} has {len(self.links):,} links; the limit is {_MAX_LINKS}")
        listed = self._robot.joints
        order = sorted(self.links.keys() - {joint.child for joint in listed})[:1]
        self.joints: dict[str, Any] = {}
        for link in order:
            below = {j.child: j for j in listed if j.parent == link and j.child not in order}
            self.joints |= below
            order += below
        if sorted(order) != sorted(self.links) or len(listed) != len(order) - 1:
            raise InputError(f"the joints of {path} must join all its links in one tree")
        self.root, self.named = order[0], {joint.name: joint for joint in listed}
        for joint in listed:
            self._check(joint)
        self.solid, self._read = functools.cache(self._solid), functools.cache(self._shapes)
        self.chain = functools.cache(self._chain)
        self.rest = self.poses({})

    def _check(self, joint: Any) -> None:
        about = f"the joint {joint.name} of {self.path}"
        if joint.type not in _KINDS:
            raise InputError(f"{about} is {joint.type}, and must be one of {', '.join(_KINDS)}")
        if not np.isfinite(_origin(joint)).all():
            raise InputError(f"{about} has an origin that is not finite")
        if joint.type == "fixed":
            joint.mimic = None
            return
        if joint.axis.shape != (3,) or not 0 < np.linalg.norm(joint.axis) < np.inf:
            raise InputError(f"{about} has no usable axis")
        joint.axis, leader = joint.axis / np.linalg.norm(joint.axis), joint
        for _ in self.joints:
            leader = leader and (self.named.get(leader.mimic.joint) if leader.mimic else leader)
        if not leader or leader.mimic:
            raise InputError(f"{about} mimics a joint that is missing, or itself")

    def note(self, what: str, name: str) -> None:
        """Remembers something to tell the user of a link or a joint."""
        self.notes[what] = sorted({*self.notes.get(what, ()), name})

    def value(self, joint: Any, values: Values) -> float:
        """Its position, which is 0 unless it is given or follows another."""
        if mimic := joint.mimic:
            return mimic.offset + mimic.multiplier * self.value(self.named[mimic.joint], values)
        return values.get(joint.name, 0.0)

    def poses(self, values: Values) -> Poses:
        """Forward kinematics."""
        poses = {self.root: np.eye(4)}
        for link, joint in self.joints.items():
            motion = np.eye(4)
            if joint.type == "prismatic":
                motion[:3, 3] = self.value(joint, values) * joint.axis
            elif joint.type != "fixed":
                turn = Rotation.from_rotvec(self.value(joint, values) * joint.axis)
                motion[:3, :3] = turn.as_matrix()
            poses[link] = poses[joint.parent] @ _origin(joint) @ motion
        return poses

    def limits(self, joint: Any) -> tuple[float, float] | None:
        """Its range, if it has one."""
        limit = joint.limit or yourdfpy.Limit()
        lower, upper = limit.lower or 0.0, limit.upper or 0.0
        return (lower, upper) if joint.type != "continuous" and 0 < upper - lower < 100 else None

    def _chain(self, link: str) -> list[str]:
        """The bodies from the root, which is left out, to this link's."""
        if link not in self.links:
            raise InputError(f"{self.path} has no link {link}")
        bodies = []
        while joint := self.joints.get(link):
            bodies += [link] * (joint.type != "fixed")
            link = joint.parent
        return bodies[::-1]

    @functools.cached_property
    def bodies(self) -> dict[str, list[str]]:
        """Each body's links, parents first."""
        bodies = {self.root: [self.root]}
        for link in self.joints:
            bodies.setdefault((self.root, *self.chain(link))[-1], []).append(link)
        return bodies

    def below(self, body: str) -> list[str]:
        """All the bodies that this one carries."""
        return [other for other in self.bodies if body in self.chain(other)[:-1]]

    def _placed(self, body: str) -> Iterator[tuple[str, np.ndarray]]:
        undo = np.linalg.inv(self.rest[body])
        return ((link, undo @ self.rest[link]) for link in self.bodies[body])

    def _shapes(self, link: str, drawn: bool) -> list[tuple[np.ndarray, Any]]:
        """Its visual or its collision shapes. Where those are lacking, the others serve."""
        both = self.links[link].collisions, self.links[link].visuals
        errors = []
        for shapes in filter(None, both[::-1] if drawn else both):
            try:
                return [(solids.read(shape, self.path), shape) for shape in shapes]
            except InputError as error:
                errors.append(error)
                self.note("one kind of mesh cannot be read, so the other serves for", link)
        if errors:
            raise errors[0]
        return []

    def has_shape(self, link: str) -> bool:
        """Whether it is more than a frame, such as `world` is."""
        return bool(self.links[link].collisions or self.links[link].visuals)

    def pieces(self, body: str, drawn: bool = False) -> list[tuple[np.ndarray, Any]]:
        """The triangles of each of a body's shapes, in its frame, with the shape's element."""
        placed = self._placed(body)
        return [
            (moved(at, x), shape) for link, at in placed for x, shape in self._read(link, drawn)
        ]

    def _solid(self, body: str) -> np.ndarray:
        return np.vstack([solids.NONE, *(triangles for triangles, _ in self.pieces(body))])

    def colour(self, shape: Any) -> tuple[int, ...]:
        """That of a shape's material, if it has one."""
        own = getattr(shape, "material", None)
        named = [m for m in self._robot.materials if own and m.name == own.name]
        colours = [m.color.rgba[:3] for m in (own, *named) if m and m.color]
        return (
            tuple(round(255 * float(np.clip(x, 0.15, 1))) for x in colours[0]) if colours else _GREY
        )

    def _inertial(self, link: str) -> Inertial:
        """The file's, as far as it suits the link's shape, and else that of the shape's hull."""
        given = self.links[link].inertial or yourdfpy.Inertial()
        if not (shapes := [triangles for triangles, _ in self._read(link, False)]):
            return _SPECK
        hull = trimesh.convex.convex_hull(solids.hull(np.vstack(shapes)), "QJ")
        mass, size, pose = given.mass or 0.0, hull.scale, _origin(given)
        if not _DENSITIES[0] * hull.volume < mass < _DENSITIES[1] * hull.volume:
            self.note("the mass is missing or absurd, and is guessed from the shape, for", link)
            mass = _DENSITY * hull.volume
        elif given.inertia is not None and np.isfinite(given.inertia).all():
            least, between, most = np.linalg.eigvalsh(given.inertia) / (mass * size**2)
            is_inside = np.linalg.norm(pose[:3, 3] - hull.center_mass) < size
            if is_inside and least > 1e-4 and most < min(1, 1.001 * (least + between)):
                return joined([(Inertial.of(mass, np.zeros(3), given.inertia), pose)])
            self.note("the inertia is absurd, and is taken from the shape, for", link)
        if mass < _SPECK.mass:
            return _SPECK
        return Inertial.of(mass, hull.center_mass, mass / hull.volume * hull.moment_inertia)

    @functools.cached_property
    def _inertials(self) -> dict[str, Inertial]:
        moving = list(self.bodies.items())[1:]
        return {
            b: joined([(self._inertial(x), at) for x, at in self._placed(b)]) for b, _ in moving
        }

    def inertial(self, bodies: Iterable[str], poses: Poses, frame: np.ndarray) -> Inertial:
        """Of these bodies together, in a frame that is given in the root's."""
        return joined([(self._inertials[b], np.linalg.inv(frame) @ poses[b]) for b in bodies])

    def skeleton(self, free: Iterable[str]) -> str:
        """As a URDF with no shapes, in which only the `free` joints and their followers move."""
        links = [yourdfpy.Link(name) for name in self.links]
        for link in links:
            if inertial := self._inertials.get(link.name):
                origin = Mount(inertial.centre).matrix
                link.inertial = yourdfpy.Inertial(origin, inertial.mass, inertial.tensor)
        joints, nudged = list(map(copy.copy, self.joints.values())), dict.fromkeys(free, 1.0)
        for joint in joints:
            joint.dynamics = joint.safety_controller = joint.calibration = None
            joint.limit = yourdfpy.Limit(0, 0, -10, 10)  # The robot has the ones that count.
            if self.value(joint, nudged) == self.value(joint, {}):
                joint.type, joint.mimic = "fixed", None
        robot = yourdfpy.Robot("robot", links, joints)
        text = yourdfpy.URDF(robot, build_scene_graph=False).write_xml_string()
        root = ElementTree.fromstring(text)
        for joint, element in zip(joints, root.findall("joint"), strict=True):
            if joint.mimic:  # The library reads these, but does not write them.
                about = {name: str(value) for name, value in vars(joint.mimic).items()}
                ElementTree.SubElement(element, "mimic", about)
        return ElementTree.tostring(root, "unicode")
