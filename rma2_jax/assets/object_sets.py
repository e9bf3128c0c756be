"""Resolves `--objects` to a list of models. There is one catalogue for each kind of object."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from rma2_jax.assets.folders import downloads, partnet, released, survey
from rma2_jax.assets.folders.readings import Reader
from rma2_jax.assets.generated import assorted, faucets, shapes
from rma2_jax.assets.inventory import Inventory, Model
from rma2_jax.assets.mechanism import load_mechanisms
from rma2_jax.assets.sources import Source, load_models
from rma2_jax.errors import InputError

_GENERATED = {"shapes": shapes.shapes, "assorted": assorted.assorted}
_SPLIT_SETS = (*_GENERATED, "faucets")


class Catalogue(NamedTuple):
    """The sets that a task can use. The first name is its default."""

    names: tuple[str, ...]
    folders: str  # What a user's folder must hold, or nothing if the task takes none.
    reader: Callable[[str, float, bool, str], Inventory]
    scalable: bool = False

    def canonical(self, objects: str) -> str:
        """A set's name as it is, or a folder as an absolute path."""
        if objects in self.names:
            return objects
        folder = Path(objects).expanduser()
        if not (self.folders and objects and folder.is_dir()):
            names = ", ".join(self.names)
            other = self.folders and f", or give a folder of {self.folders}"
            raise InputError(f"unknown --objects={objects}; choose from {names}{other}")
        return str(folder.resolve())

    def read(
        self, objects: str, scale: float = 1.0, held_out: bool = False, digest: str = ""
    ) -> Inventory:
        """A set or a folder, with every length times `scale`. `digest` is what a run has stored."""
        objects = self.canonical(objects)
        if held_out and objects not in _SPLIT_SETS:
            sets = ", ".join(_SPLIT_SETS)
            raise InputError(f"--objects={objects} has no held-out split; only {sets} do")
        if scale != 1 and not self.scalable:
            raise InputError("--object_scale does not apply: this task sizes its own objects")
        return self.reader(objects, scale, held_out, digest)


def _rigid(objects: str, scale: float, held_out: bool, digest: str) -> Inventory:
    def scaled(sources: list[Source]) -> Sequence[Model]:
        return load_models([dataclasses.replace(s, scale=s.scale * scale) for s in sources])

    if objects in ("cube", "block"):
        return Inventory(scaled(shapes.cube() if objects == "cube" else shapes.block()))
    if objects in _GENERATED:
        return Inventory(scaled(_GENERATED[objects](held_out)))
    folder = downloads.fetch(objects) if objects in downloads.SETS else Path(objects)
    if digest and (models := released.load_released(folder, scale, digest)):
        return Inventory(models)
    found = survey.Survey(folder, reader := Reader())
    files = {source.name: source.all_files for source in found.sources}
    inventory = Inventory(scaled(found.sources), files, found.skipped, found.doubts)
    reader.save()  # Only now, so that a folder that is refused leaves nothing in the cache.
    return inventory


def _peg(*_: object) -> Inventory:
    """Each episode stretches the cube into its peg and the walls of its hole."""
    return Inventory([m._replace(name="peg", category="peg") for m in load_models(shapes.cube())])


def _faucets(objects: str, _: float, held_out: bool, __: str) -> Inventory:
    generated = objects == "faucets"
    designs = faucets.faucets(held_out) if generated else partnet.find_designs(Path(objects))
    files = {d.name: [path for s in d.solids if s for path in s.all_files] for d in designs}
    return Inventory(load_mechanisms(designs), files)


RIGID = Catalogue(("cube", *_GENERATED, *downloads.SETS), "meshes", _rigid, scalable=True)
BLOCKS = RIGID._replace(names=("block", *RIGID.names))
PEGS = Catalogue(("peg",), "", _peg)
FAUCETS = Catalogue(("faucets",), "PartNet-Mobility models", _faucets)


def catalogue_of(objects: str) -> Catalogue:
    """The catalogue that a set or a folder belongs to, where no task says."""
    if objects in FAUCETS.names:
        return FAUCETS
    is_set = objects in BLOCKS.names
    return BLOCKS if is_set or not partnet.find_models(Path(BLOCKS.canonical(objects))) else FAUCETS
