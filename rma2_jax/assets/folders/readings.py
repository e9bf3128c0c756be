"""What a group of mesh files was found to be, and the cache of such findings."""

import enum
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rma2_jax.assets.folders import naming
from rma2_jax.assets.meshes import gltf
from rma2_jax.assets.sources import Source, geometry_folder, write_whole


class Fit(enum.StrEnum):
    """How the solids of several files lie to each other."""

    ONE = enum.auto()  # There is only one, however often it is described.
    TWINS = enum.auto()  # They have one outline, one format and about as many faces.
    ABUTTING = enum.auto()  # They touch, as the parts of an assembly do.
    CROSSING = enum.auto()  # They overlap, but mostly lie outside each other.
    TANGLED = enum.auto()  # They mostly lie in each other.
    CENTRED = enum.auto()  # The same, and about one origin, as objects drawn one by one do.
    APART = enum.auto()
    MISMATCHED = enum.auto()  # The collision meshes are not where the others are.


class Reading(NamedTuple):
    """Some files, taken as one object."""

    drawn: list[Path]  # They give its mass. There are none if all the files are clutter.
    pieces: list[Path]  # They give its collision shapes.
    skipped: dict[Path, str]  # with the reason
    z_up: bool  # Its glTF files are not y up, though the standard says so.
    fit: Fit
    is_convex: bool = False  # It is drawn in several files, as convex pieces.

    def source(self) -> Source:
        """The object with no name, at scale 1 and the usual density."""

        def solid(files: list[Path], drawn: Source | None = None) -> Source:
            undo = [self.z_up and path.suffix.lower() in gltf.SUFFIXES for path in files]
            frames = [gltf.Y_UP_TO_Z_UP.T if turn else np.eye(4) for turn in undo] * any(undo)
            return Source("", "", files, frames=frames, drawn=drawn)

        return solid(self.pieces, None if self.drawn == self.pieces else solid(self.drawn))


class Reader:
    """Opens only those groups of files that the cache has not seen."""

    def __init__(self) -> None:
        self._new: dict[Path, str] = {}

    def read(self, files: Sequence[Path], folder: Path, marks: bool = True) -> Reading:
        """With `marks`, paths within `folder` may mark files as shapes for collisions."""
        marked = [path for path in files if marks and naming.is_collision(path, folder)]
        digests = {file: Source("", "", [file]).digest() for file in files}
        key = [(str(file.relative_to(folder)), file in marked, digests[file]) for file in files]
        path = geometry_folder() / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()}.json"
        if not (path in self._new or path.exists()):
            from rma2_jax.assets.folders import descriptions  # A warm cache needs no mesh library.

            drawn, pieces, skipped, *rest = descriptions.compare(files, marked)
            numbers = [[files.index(file) for file in some] for some in (drawn, pieces)]
            self._new[path] = json.dumps([*numbers, [skipped.get(file) for file in files], *rest])
        text = self._new.get(path) or path.read_text()
        *numbers, reasons, z_up, fit, is_convex = json.loads(text)
        drawn, pieces = ([files[number] for number in some] for some in numbers)
        skipped = {file: reason for file, reason in zip(files, reasons, strict=True) if reason}
        return Reading(drawn, pieces, skipped, z_up, Fit(fit), is_convex)

    def save(self) -> None:
        """Adds the new findings to the cache."""
        for path, text in self._new.items():
            write_whole(path, text)
