"""Reads a folder of PartNet-Mobility models, as ManiSkill ships them or as they were published."""

import dataclasses
import json
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from rma2_jax.assets.folders import urdf
from rma2_jax.assets.folders.walking import check_count, unique_names, walk
from rma2_jax.assets.mechanism import Design, Joint
from rma2_jax.assets.sources import read_bytes
from rma2_jax.errors import InputError

_URDFS = ("mobility_cvx.urdf", "mobility.urdf")  # The first is already in convex pieces.
_HINGES = ("revolute", "continuous")


def find_models(folder: Path) -> dict[Path, Path]:
    """The URDF of each model's folder, at any depth in `folder`."""
    found = [path for path in walk(folder) if path.name in _URDFS]
    return {p.parent: p for p in sorted(found, key=lambda p: -_URDFS.index(p.name))}


def find_designs(folder: Path) -> list[Design]:
    """The models in `folder`, or the one that it is, sorted by name."""
    if not (urdfs := find_models(folder)):
        raise InputError(f"{folder} holds no PartNet-Mobility model (<id>/{' or '.join(_URDFS)})")
    check_count(folder, len(urdfs))
    names = unique_names(list(urdfs), folder)
    return [_read(path, names[path.parent]) for path in sorted(urdfs.values())]


def _switches(model: Path) -> set[str]:
    """The links whose role is `switch`, by the model's own list or else by ManiSkill's index."""
    if (listed := model / "semantics.txt").exists():
        rows = [line.split() for line in read_bytes(listed).decode("utf-8-sig").splitlines()]
    else:
        indexes = map(json.loads, map(read_bytes, sorted(model.parent.glob("info_faucet*.json"))))
        rows = [row for index in indexes for row in index.get(model.name, {}).get("semantics", [])]
    return {row[0] for row in rows if row[-1:] == ["switch"]}


def _joint(element: Element, parent: int, frame: np.ndarray, is_switch: bool) -> Joint | None:
    """The joint, unless it cannot move."""
    kind, limits = element.get("type"), None
    if kind == "fixed":
        return None
    if kind not in (*_HINGES, "prismatic"):
        raise ValueError(f"joint {element.get('name')} is of type {kind}")
    if kind != "continuous":
        limit = element.find("limit")
        low, high = (urdf.numbers(limit, end, "0").item() for end in ("lower", "upper"))
        limits = min(low, high), max(low, high)
        if low == high:
            return None
    axis = frame[:3, :3] @ urdf.numbers(element.find("axis"), "xyz", "1 0 0")
    if not axis.any():
        raise ValueError(f"joint {element.get('name')} has no axis")
    pivot, axis = (tuple(v.round(9).tolist()) for v in (frame[:3, 3], axis / np.linalg.norm(axis)))
    return Joint(parent, pivot, axis, limits, is_switch and kind in _HINGES, kind == "prismatic")


def _read(path: Path, name: str) -> Design:
    """Links that are fixed to each other become one."""
    with urdf.reading(path) as links:
        switches, joints = _switches(path.parent), list[Joint]()
        members, owners = [links[:1]], [0]
        for link in links[1:]:
            assert link.joint is not None
            is_switch = link.element.get("name") in switches
            if joint := _joint(link.joint, owners[link.parent], link.frame, is_switch):
                joints.append(joint)
                members.append([])
            owners.append(len(joints) if joint else owners[link.parent])
            members[owners[-1]].append(link)
        solids = [urdf.source_of(rigid, path) for rigid in members]
        handles = [s for joint, s in zip(joints, solids[1:], strict=True) if joint.is_handle]
        if not handles:
            why = "no hinged link has the role switch in semantics.txt"
            raise InputError(f"{path.parent} has no handle: {why}")
        if not all(handles):
            raise ValueError("a handle has no mesh")
    solids = [solid and dataclasses.replace(solid, name=name, is_link=True) for solid in solids]
    return Design(name, f"{len(handles)} handles", solids, joints)
