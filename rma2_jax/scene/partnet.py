"""Reads a folder of PartNet-Mobility models, as ManiSkill ships them or as they were published."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

from rma2_jax.errors import InputError
from rma2_jax.scene.folders import MAX_OBJECTS
from rma2_jax.scene.mechanism import Design, Joint
from rma2_jax.scene.sources import MAX_FILE_BYTES, Source

_URDFS = ("mobility_cvx.urdf", "mobility.urdf")  # The first is already in convex pieces.
_MAX_LINKS = 64  # PhysX's limit
_HINGES = ("revolute", "continuous")


def find_designs(folder: Path) -> list[Design]:
    """The models in `folder`, or the one that it is, sorted by name."""
    urdfs: dict[Path, Path] = {}
    for name in reversed(_URDFS):
        urdfs |= {path.parent: path for path in (*folder.glob(name), *folder.glob(f"*/{name}"))}
    if not urdfs:
        raise InputError(f"{folder} holds no PartNet-Mobility model (<id>/{' or '.join(_URDFS)})")
    if len(urdfs) > MAX_OBJECTS:
        raise InputError(f"{folder} holds {len(urdfs):,} models; the limit is {MAX_OBJECTS:,}")
    designs = []
    for urdf in sorted(urdfs.values()):
        try:
            designs.append(_read(urdf))
        except (ElementTree.ParseError, LookupError, ValueError, AttributeError) as error:
            raise InputError(f"{urdf} is not a valid model: {error}") from error
    return designs


def _switches(model: Path) -> set[str]:
    """The links whose role is `switch`, by the model's own list or else by ManiSkill's index."""
    if (listed := model / "semantics.txt").exists():
        rows = [line.split() for line in listed.read_text("utf-8-sig").splitlines()]
    else:
        indexes = [
            json.loads(p.read_bytes()) for p in sorted(model.parent.glob("info_faucet*.json"))
        ]
        rows = [row for index in indexes for row in index.get(model.name, {}).get("semantics", [])]
    return {row[0] for row in rows if row[-1:] == ["switch"]}


def _numbers(element: ElementTree.Element | None, name: str, default: str) -> np.ndarray:
    values = np.array((default if element is None else element.get(name, default)).split(), float)
    if len(values) != len(default.split()) or not np.isfinite(values).all():
        raise ValueError(f"{name} is {values.tolist()}")
    return values


def _origin(element: ElementTree.Element) -> np.ndarray:
    origin, frame = element.find("origin"), np.eye(4)
    frame[:3, :3] = Rotation.from_euler("xyz", _numbers(origin, "rpy", "0 0 0")).as_matrix()
    frame[:3, 3] = _numbers(origin, "xyz", "0 0 0")
    return frame


def _joint(
    element: ElementTree.Element, parent: int, frame: np.ndarray, is_switch: bool
) -> Joint | None:
    """The joint, unless it cannot move."""
    kind, limits = element.get("type"), None
    if kind == "fixed":
        return None
    if kind not in (*_HINGES, "prismatic"):
        raise ValueError(f"joint {element.get('name')} is of type {kind}")
    if kind != "continuous":
        low, high = (_numbers(element.find("limit"), end, "0").item() for end in ("lower", "upper"))
        limits = min(low, high), max(low, high)
        if low == high:
            return None
    axis = frame[:3, :3] @ _numbers(element.find("axis"), "xyz", "1 0 0")
    if not axis.any():
        raise ValueError(f"joint {element.get('name')} has no axis")
    pivot, axis = (tuple(v.round(9).tolist()) for v in (frame[:3, 3], axis / np.linalg.norm(axis)))
    return Joint(parent, pivot, axis, limits, is_switch and kind in _HINGES, kind == "prismatic")


def _meshes(
    link: ElementTree.Element, frame: np.ndarray, model: Path
) -> list[tuple[Path, np.ndarray]]:
    meshes = []
    for shape in link.findall("collision") or link.findall("visual"):
        if (mesh := shape.find("geometry/mesh")) is None:
            raise ValueError(f"link {link.get('name')} has a shape that is not a mesh")
        if not (path := model / mesh.attrib["filename"]).is_file():
            raise ValueError(f"{path} is missing")
        scale = np.diag([*_numbers(mesh, "scale", "1 1 1"), 1])
        meshes.append((path, frame @ _origin(shape) @ scale))
    return meshes


def _read(urdf: Path) -> Design:
    """Links that are fixed to each other become one."""
    if urdf.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is over {MAX_FILE_BYTES / 1e6:.0f} MB")
    model, robot = urdf.parent, ElementTree.parse(urdf).getroot()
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

    switches, joints = _switches(model), list[Joint]()
    meshes: list[list[tuple[Path, np.ndarray]]] = [[]]
    queue = [(roots[0], 0, np.eye(4))]
    for name, index, frame in queue:
        meshes[index] += _meshes(links[name], frame, model)
        for element, (parent, child) in ends.items():
            if parent == name:
                placed = frame @ _origin(element)
                if joint := _joint(element, index, placed, child in switches):
                    joints.append(joint)
                    meshes.append([])
                queue.append((child, len(joints) if joint else index, placed))
    if len(queue) != len(links):
        raise not_a_tree
    if not any(joint.is_handle for joint in joints):
        raise InputError(
            f"{model} has no handle: no hinged link has the role switch in semantics.txt"
        )
    if not all(found for joint, found in zip(joints, meshes[1:], strict=True) if joint.is_handle):
        raise ValueError("a handle has no mesh")
    solids = [
        Source(model.name, "", [p for p, _ in found], is_link=True, frames=[f for _, f in found])
        if found
        else None
        for found in meshes
    ]
    handles = sum(joint.is_handle for joint in joints)
    return Design(model.name, f"{handles} handles", solids, joints)
