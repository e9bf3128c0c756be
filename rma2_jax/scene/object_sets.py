"""Resolves `--objects` to a list of models. There is one catalogue for each kind of object."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rma2_jax.errors import InputError
from rma2_jax.scene import downloads, faucets, folders, partnet, shapes
from rma2_jax.scene.mechanism import MechanismModel, load_mechanisms
from rma2_jax.scene.model import Model, ObjectModel
from rma2_jax.scene.sources import load_models

_SPLIT_SETS = ("shapes", "faucets")


class Catalogue(NamedTuple):
    """The sets that a task can use. The first name is its default."""

    names: tuple[str, ...]
    folders: str  # What a user's folder must hold, or nothing if the task takes none.
    read: Callable[[str, float, bool], Sequence[Model]]
    scalable: bool = False

    def canonical(self, objects: str) -> str:
        """A set's name as it is, or a folder as an absolute path."""
        if objects in self.names:
            return objects
        folder = Path(objects).expanduser()
        if not (self.folders and objects and folder.is_dir()):
            other = self.folders and f", or give a folder of {self.folders}"
            raise InputError(
                f"unknown --objects={objects}; choose from {', '.join(self.names)}{other}"
            )
        return str(folder.resolve())

    def load(self, objects: str, scale: float = 1.0, held_out: bool = False) -> Sequence[Model]:
        """The models of a named set or a folder, with every length multiplied by `scale`."""
        objects = self.canonical(objects)
        if held_out and objects not in _SPLIT_SETS:
            raise InputError(
                f"--objects={objects} has no held-out split; only {' and '.join(_SPLIT_SETS)} do"
            )
        if scale != 1 and not self.scalable:
            raise InputError("--object_scale does not apply: this task sizes its own objects")
        return self.read(objects, scale, held_out)


def _rigid(objects: str, scale: float, held_out: bool) -> list[ObjectModel]:
    if objects in ("cube", "block"):
        sources = shapes.cube() if objects == "cube" else shapes.block()
    elif objects == "shapes":
        sources = shapes.shapes(held_out)
    else:
        folder = downloads.fetch(objects) if objects in downloads.DOWNLOADS else Path(objects)
        sources = folders.find_sources(folder)
    return load_models([dataclasses.replace(s, scale=s.scale * scale) for s in sources])


def _peg(*_: object) -> list[ObjectModel]:
    """Each episode stretches the cube into its peg and the walls of its hole."""
    return [model._replace(name="peg", category="peg") for model in load_models(shapes.cube())]


def _faucets(objects: str, _: float, held_out: bool) -> list[MechanismModel]:
    generated = objects == "faucets"
    return load_mechanisms(
        faucets.faucets(held_out) if generated else partnet.find_designs(Path(objects))
    )


RIGID = Catalogue(("cube", "shapes", *downloads.DOWNLOADS), "meshes", _rigid, scalable=True)
BLOCKS = RIGID._replace(names=("block", *RIGID.names))
PEGS = Catalogue(("peg",), "", _peg)
FAUCETS = Catalogue(("faucets",), "PartNet-Mobility models", _faucets)
