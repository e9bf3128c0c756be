"""A mechanism: a tree of links on a base that is bolted down, such as a faucet.

All of it is given in one frame, with every joint at zero. A link's own frame is parallel to that
one, at its centre of mass.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rma2_jax.scene.model import Geometry
from rma2_jax.scene.panda import Vector
from rma2_jax.scene.sources import Source, load_models

SIZE = 0.3  # Every mechanism is scaled to this longest side.
DENSITY = 8000.0
_CLEARANCE = 0.01  # above the table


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
    def load(cls, path: Path) -> "Mechanism":
        """Reads the file of a `MechanismModel`."""
        names, rows = json.loads(path.read_bytes())
        paths = [path.with_name(name) if name else None for name in names]
        solids = [Geometry.load(path) if path else None for path in paths]
        points = np.concatenate([solid.vertices + solid.origin for solid in solids if solid])
        low, high = points.min(0), points.max(0)
        scale = SIZE / float((high - low).max())
        foot = np.append((low + high)[:2] / 2, low[2] - _CLEARANCE / scale)
        return cls(solids, paths, [Joint(*row) for row in rows], scale, foot)

    def centre(self, link: int) -> np.ndarray:
        """Where a link's frame is, measured from the foot."""
        if solid := self.solids[link]:
            return solid.origin - self.foot
        return np.array(self.joints[link - 1].pivot) - self.foot if link else np.zeros(3)

    @property
    def handles(self) -> list[int]:
        """The links that a task may ask to have turned."""
        return [link for link, joint in enumerate(self.joints, 1) if joint.is_handle]


class MechanismModel(NamedTuple):
    """One member of a set of mechanisms."""

    name: str
    category: str
    density: float
    digest: str
    path: Path  # of a JSON file in the cache, beside its links' geometry
    mechanism: Mechanism


def load_mechanisms(designs: Sequence[Design]) -> list[MechanismModel]:
    """The designs' models. Their solids are built once, and then read from the cache."""
    sources = [source for design in designs for source in design.solids if source]
    paths = {source: m.path for source, m in zip(sources, load_models(sources), strict=True)}
    models = []
    for design in designs:
        names = [source and paths[source].name for source in design.solids]
        text = json.dumps([names, design.joints])
        digest = hashlib.sha256(text.encode()).hexdigest()[:32]
        path = paths[sources[0]].with_name(f"{digest}.json")
        if not path.exists():
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_text(text)
            partial.replace(path)
        models.append(MechanismModel(*design[:2], DENSITY, digest, path, Mechanism.load(path)))
    return models
