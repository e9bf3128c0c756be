"""Resolves `--objects` to a list of models."""

import dataclasses
from pathlib import Path

from rma2_jax.errors import InputError
from rma2_jax.scene import downloads, folders, shapes
from rma2_jax.scene.model import ObjectModel
from rma2_jax.scene.sources import load_models

NAMED_SETS = ("cube", "shapes", *downloads.DOWNLOADS)


def canonical(objects: str) -> str:
    """A set's name as it is, or a folder as an absolute path."""
    if objects in NAMED_SETS:
        return objects
    folder = Path(objects).expanduser()
    if not objects or not folder.is_dir():
        raise InputError(
            f"unknown --objects={objects}; choose from {', '.join(NAMED_SETS)}, "
            "or give a folder of meshes"
        )
    return str(folder.resolve())


def load_objects(objects: str, scale: float = 1.0, held_out: bool = False) -> list[ObjectModel]:
    """The models of a named set or a folder, with every length multiplied by `scale`."""
    objects = canonical(objects)
    if held_out and objects != "shapes":
        raise InputError(f"--objects={objects} has no held-out split; only shapes has one")
    if objects == "cube":
        sources = shapes.cube()
    elif objects == "shapes":
        sources = shapes.shapes(held_out)
    else:
        folder = downloads.fetch(objects) if objects in downloads.DOWNLOADS else Path(objects)
        sources = folders.find_sources(folder)
    return load_models([dataclasses.replace(s, scale=s.scale * scale) for s in sources])
