"""A mechanism: a tree of links on a base that is bolted down, such as a faucet.

All of it is given in one frame, with every joint at zero. A link's own frame is parallel to that
one, at its centre of mass.
"""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rma2_jax.assets.model import Geometry
from rma2_jax.assets.sources import Source, load_models, write_whole
from rma2_jax.robots.robot import Vector

SIZE = 0.3  # Every mechanism is scaled to this longest side.
DENSITY = 8000.0
_CLEARANCE = 0.01  # above the table
_PLAY = 0.005  # between the table and a handle, however that is turned


class Joint(NamedTuple):
    """How a link moves on its parent."""

    parent: int  # An earlier link. The base is link 0.
    pivot: Vector
    axis: Vector
    limits: tuple[float, float] | None  # None if it turns for ever
    is_handle: bool
    slides: bool = False


class Design(NamedTuple):
    """A mechanism in any units. A link with no solid only joins two others."""

    name: str
    category: str
    solids: Sequence[Source | None]
    joints: Sequence[Joint]  # of links 1 and up


class Mechanism(NamedTuple):
    """A design's links, and how to stand them on the table."""

    solids: list[Geometry | None]
    paths: list[Path | None]  # of the solids
    joints: list[Joint]
    scale: float  # to `SIZE`
    foot: np.ndarray  # [3] the point of its frame that goes on the table

    @classmethod
    def load(cls, path: Path) -> Mechanism:
        """Reads the file of a `MechanismModel`."""
        names, rows = json.loads(path.read_bytes())
        paths = [path.with_name(name) if name else None for name in names]
        solids = [Geometry.load(path) if path else None for path in paths]
        points = np.concatenate([solid.vertices + solid.origin for solid in solids if solid])
        low, high = points.min(0), points.max(0)
        scale = SIZE / float((high - low).max())
        joints = [Joint(*row) for row in rows]
        moving = zip(solids[1:], joints, strict=True)
        swept = (_lowest(solid, joint) for solid, joint in moving if solid and joint.is_handle)
        floor = min(low[2] - _CLEARANCE / scale, min(swept, default=np.inf) - _PLAY / scale)
        return cls(solids, paths, joints, scale, np.append((low + high)[:2] / 2, floor))

    def centre(self, link: int) -> np.ndarray:
        """Where a link's frame is, measured from the foot."""
        if solid := self.solids[link]:
            return solid.origin - self.foot
        return np.array(self.joints[link - 1].pivot) - self.foot if link else np.zeros(3)

    @property
    def handles(self) -> list[int]:
        """The links that a task may ask to have turned."""
        return [link for link, joint in enumerate(self.joints, 1) if joint.is_handle]


def _lowest(handle: Geometry, joint: Joint) -> float:
    """The least height that a handle reaches in its range."""
    axis, arms = np.array(joint.axis), handle.vertices + handle.origin - joint.pivot
    angles = np.linspace(*joint.limits or (-np.pi, np.pi), 91)[:, None]
    along, across = arms @ axis * axis[2], np.cross(axis, arms)[:, 2]
    heights = along + (arms[:, 2] - along) * np.cos(angles) + across * np.sin(angles)
    return joint.pivot[2] + float(heights.min())


class MechanismModel(NamedTuple):
    """One member of a set of mechanisms."""

    name: str
    category: str
    density: float
    digest: str
    path: Path  # of a JSON file in the cache, beside its links' geometry
    mechanism: Mechanism


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def load_mechanisms(designs: Sequence[Design]) -> list[MechanismModel]:
    """The designs' models. Their solids are built once, and then read from the cache."""
    sources = [source for design in designs for source in design.solids if source]
    paths = {source: m.path for source, m in zip(sources, load_models(sources), strict=True)}
    models = []
    for design in designs:
        text = json.dumps([[s and paths[s].name for s in design.solids], design.joints])
        path = paths[sources[0]].with_name(f"{_hash(text)}.json")
        # A run knows its faucets by their collision shapes and their joints.
        shapes = [s and f"{dataclasses.replace(s, drawn=None).digest()}.npz" for s in design.solids]
        digest = _hash(json.dumps([shapes, design.joints]))
        if not path.exists():
            write_whole(path, text)
        models.append(MechanismModel(*design[:2], DENSITY, digest, path, Mechanism.load(path)))
    return models
