"""Reads a URDF file as rigid links on movable joints, all in the frame of its root."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from scipy.spatial.transform import Rotation

from rma2_jax.assets.generated import shapes
from rma2_jax.assets.meshes import gltf
from rma2_jax.assets.sources import MESH_SUFFIXES, Source, read_bytes
from rma2_jax.errors import InputError

_MAX_LINKS = 64  # PhysX's limit


class Link(NamedTuple):
    """A link of the file, with every joint at zero."""

    element: Element
    frame: np.ndarray  # [4, 4]
    joint: Element | None  # by which it hangs from its parent
    parent: int


@contextlib.contextmanager
def reading(urdf: Path) -> Iterator[list[Link]]:
    """The links, each after its parent. A mistake in the file, met in the block too, is named."""
    try:
        yield _links(ElementTree.fromstring(read_bytes(urdf).lstrip()))
    except (ElementTree.ParseError, LookupError, ValueError, AttributeError) as error:
        raise InputError(f"{urdf} is not a valid model: {error}") from error


def _links(robot: Element) -> list[Link]:
    links = {link.attrib["name"]: link for link in robot.findall("link")}
    ends = {
        j: [j.findall(end)[0].attrib["link"] for end in ("parent", "child")]
        for j in robot.findall("joint")
    }
    children = [child for _, child in ends.values()]
    roots = [name for name in links if name not in children]
    not_a_tree = ValueError(f"its joints must join its links, at most {_MAX_LINKS}, in one tree")
    if len(roots) != 1 or sorted(roots + children) != sorted(links) or len(links) > _MAX_LINKS:
        raise not_a_tree
    queue = [Link(links[roots[0]], np.eye(4), None, 0)]
    for index, link in enumerate(queue):
        for joint, (parent, child) in ends.items():
            if parent == link.element.get("name"):
                queue.append(Link(links[child], link.frame @ _origin(joint), joint, index))
    if len(queue) != len(links):
        raise not_a_tree
    return queue


def numbers(element: Element | None, name: str, default: str) -> np.ndarray:
    """An attribute's values, which must be as many as the default's."""
    values = np.array((default if element is None else element.get(name, default)).split(), float)
    if len(values) != len(default.split()) or not np.isfinite(values).all():
        raise ValueError(f"{name} is {values.tolist()}")
    return values


def _origin(element: Element) -> np.ndarray:
    origin, frame = element.find("origin"), np.eye(4)
    frame[:3, :3] = Rotation.from_euler("xyz", numbers(origin, "rpy", "0 0 0")).as_matrix()
    frame[:3, 3] = numbers(origin, "xyz", "0 0 0")
    return frame


def locate(name: str, urdf: Path, levels: int = 2) -> Path:
    """A package's root is not known, so its paths are tried from the folders above the file.

    The search goes `levels` folders up, and drops fewer than so many from the start of the path.
    """
    path = Path(name.replace("\\", "/").split("://")[-1])
    tails = [Path(*path.parts[i:]) for i in range(len(path.parts))]
    above = (a / b for a, b in itertools.product(urdf.parents[: levels + 1], tails[:levels]))
    tried = [urdf.parent / path, *above]
    tried += [urdf.parent / tail for tail in tails] * path.is_absolute()
    return next((candidate for candidate in tried if candidate.exists()), tried[0])


def mesh_files(links: list[Link], urdf: Path) -> list[Path]:
    """Every file that the links name."""
    meshes = (mesh for link in links for mesh in link.element.iter("mesh"))
    return [locate(mesh.attrib["filename"], urdf) for mesh in meshes]


def _primitive(shape: Element) -> np.ndarray:
    radius, length = (numbers(shape, name, "0").item() for name in ("radius", "length"))
    match shape.tag:
        case "box":
            points = shapes.box(numbers(shape, "size", "0 0 0").tolist())
        case "cylinder":
            points = shapes.lathe((radius, -length / 2), (radius, length / 2), sides=32)
        case "sphere" | "capsule":
            angles = np.linspace(-np.pi / 2, np.pi / 2, 24)
            heights = radius * np.sin(angles) + np.sign(angles) * length / 2
            points = shapes.lathe(*zip(radius * np.cos(angles), heights, strict=True), sides=48)
        case _:
            raise ValueError(f"it has a shape of type {shape.tag}")
    if not np.ptp(points, axis=0).all():
        raise ValueError(f"it has a {shape.tag} with no size")
    return points


def _solid(links: list[Link], kinds: tuple[str, str], urdf: Path) -> Source:
    """Each link's shapes of the first kind, or of the second if those cannot be read."""
    files, frames, pieces = [], [], []
    for link in links:
        listed = [found for kind in kinds if (found := link.element.findall(kind))]
        for shape in next(filter(_is_readable, listed), listed[0] if listed else []):
            frame, geometry = link.frame @ _origin(shape), shape.findall("geometry/*")[0]
            if geometry.tag != "mesh":
                pieces.append(_primitive(geometry) @ frame[:3, :3].T + frame[:3, 3])
                continue
            if not _is_readable([shape]):
                kinds_read = ", ".join(MESH_SUFFIXES)
                raise ValueError(f"{geometry.get('filename')} is none of {kinds_read}")
            one_scale = len(geometry.get("scale", "").split()) == 1
            scale = numbers(geometry, "scale", "1" if one_scale else "1 1 1") * np.ones(3)
            files.append(locate(geometry.attrib["filename"], urdf))
            # A URDF places a file's own coordinates, whichever way its format calls up.
            undo = gltf.Y_UP_TO_Z_UP.T if files[-1].suffix.lower() in gltf.SUFFIXES else np.eye(4)
            frames.append(frame @ np.diag([*scale, 1]) @ undo)
    return Source("", "", files, pieces, frames=frames)


def _is_readable(listed: list[Element]) -> bool:
    names = (mesh.attrib["filename"] for shape in listed for mesh in shape.iter("mesh"))
    return all(name.lower().endswith(MESH_SUFFIXES) for name in names)


def source_of(links: list[Link], urdf: Path) -> Source | None:
    """The links as one solid with no name, if they have any shape."""
    collision = _solid(links, ("collision", "visual"), urdf)
    visual = _solid(links, ("visual", "collision"), urdf)
    if not (collision.files or collision.pieces):
        return None
    # Decomposed sets are often passed on without their visuals.
    is_drawn = all(path.exists() for path in visual.files) and visual.digest() != collision.digest()
    return dataclasses.replace(collision, drawn=visual if is_drawn else None)


def mass_of(links: list[Link]) -> float | None:
    """The sum of the links' masses. Zero, which marks a fixed body elsewhere, counts as none."""
    masses = [numbers(link.element.find("inertial/mass"), "value", "0").item() for link in links]
    if min(masses) < 0:
        raise ValueError(f"it has a mass of {min(masses)}")
    return sum(masses) or None
