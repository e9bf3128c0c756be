"""Finds the objects in a folder: loose meshes, a folder per object, or ManiSkill's layout."""

import collections
import json
import re
from collections.abc import Iterable
from pathlib import Path

from rma2_jax.errors import InputError
from rma2_jax.scene.sources import Source

MAX_OBJECTS = 10_000
_SUFFIXES = (".obj", ".stl", ".ply", ".glb")

# The pick task's use of YCB, by catalogue number.
_YCB_NAME = re.compile(r"(0\d\d(?:-[a-j])?)_[a-z_]+")
_YCB_UNUSED = ("022", "027", "028", "029", "059")
_YCB_COUNT = 74
_YCB_SCALES = {"053": 0.5, "070-a": 0.5, "071": 0.5, "073-g": 0.5, "002": 0.7, "054": 0.7}
_YCB_SCALES |= {"007": 0.8, "008": 0.8, "036": 0.8}
_YCB_DENSITIES = {"003": 50, "004": 50, "008": 50, "009": 50, "019": 100, "072-a": 200}
_EGAD_DENSITY = 100.0
_EGAD_TILT = 0.2


def find_sources(folder: Path) -> list[Source]:
    """The folder's objects, sorted by name."""
    indexes = sorted(folder.glob("info_pick*.json"), key=lambda p: ("train" not in p.name, p))
    sources = _indexed(indexes[0]) if indexes else _unindexed(folder)
    if not sources:
        raise InputError(f"{folder} holds no mesh ({', '.join(_SUFFIXES)})")
    if len(sources) > MAX_OBJECTS:
        raise InputError(f"{folder} holds {len(sources):,} objects; the limit is {MAX_OBJECTS:,}")
    return sorted(sources, key=lambda source: source.name)


def _category(name: str) -> str:
    """The last word of a name: `mug` for `025_mug` and `Mug 2`."""
    return (re.findall(r"[^\W\d_]+", name) or [name])[-1].lower()


def _meshes(paths: Iterable[Path], root: Path) -> list[Path]:
    return sorted(
        path
        for path in paths
        if path.suffix.lower() in _SUFFIXES
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(root).parts)
        and not path.is_dir()
    )


def _object_files(folder: Path) -> list[Path]:
    """An object folder's collision meshes if it marks any as such, or else all its meshes."""
    files = _meshes(folder.rglob("*"), folder.parent)
    return [f for f in files if "collision" in str(f.relative_to(folder)).lower()] or files


def _unindexed(folder: Path) -> list[Source]:
    loose = _meshes(folder.iterdir(), folder)
    found = {p.name: files for p in folder.iterdir() if p.is_dir() and (files := _object_files(p))}
    stems = collections.Counter([*found, *(path.stem for path in loose)])
    found |= {(path.stem if stems[path.stem] == 1 else path.name): [path] for path in loose}

    numbers = {name: match[1] for name in found if (match := _YCB_NAME.fullmatch(name))}
    used = [name for name, number in numbers.items() if number not in _YCB_UNUSED]
    if len(used) != _YCB_COUNT or len(numbers) != len(found):
        return [Source(name, _category(name), files) for name, files in found.items()]
    return [
        Source(
            name,
            _category(name),
            found[name],
            scale=_YCB_SCALES.get(numbers[name], 1.0),
            density=_YCB_DENSITIES.get(numbers[name], 1000.0),
        )
        for name in used
    ]


def _indexed(index: Path) -> list[Source]:
    try:
        entries = [
            (name, float(entry.get("scales", [1.0])[0]), float(entry.get("density", 1000.0)))
            for name, entry in json.loads(index.read_bytes()).items()
        ]
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        raise InputError(f"{index} is not a ManiSkill model index: {error}") from error
    sources = []
    for name, scale, density in entries:
        if not (0 < scale < 1e6 and 0 < density < 1e6):
            raise InputError(f"{index} gives {name} scale {scale} and density {density}")
        model = index.parent / "models" / name
        egad = index.parent / f"egad_{'train' if '_' in name else 'eval'}_set_coacd" / f"{name}.obj"
        if egad.exists():
            category = name[0]  # Its grasp difficulty.
            sources.append(Source(name, category, [egad], (), scale, _EGAD_DENSITY, _EGAD_TILT))
        elif files := _object_files(model):
            sources.append(Source(name, _category(name), files, (), scale, density))
        else:
            raise InputError(f"{index} lists {name}, but there is no mesh in {model} and no {egad}")
    return sources
