"""Scales, densities and masses that come with a collection: in an index, or by YCB's names."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from rma2_jax.assets.sources import Source, read_bytes
from rma2_jax.errors import InputError

# The pick task's use of YCB, by catalogue number.
_YCB_NAME = re.compile(r"(0\d\d(?:-[a-j])?)_[a-z_]+")
_YCB_UNUSED = ("022", "027", "028", "029", "059")
_YCB_COUNT = 74
_YCB_SCALES = {"053": 0.5, "070-a": 0.5, "071": 0.5, "073-g": 0.5, "002": 0.7, "054": 0.7}
_YCB_SCALES |= {"007": 0.8, "008": 0.8, "036": 0.8}
_YCB_DENSITIES = {"003": 50, "004": 50, "008": 50, "009": 50, "019": 100, "072-a": 200}
_EGAD_DENSITY = 100.0
_EGAD_TILT = 0.2
_KEYS = {"scales", "scale", "density", "mass"}


class Entry(NamedTuple):
    """What an index says of one object."""

    scale: float = 1.0
    density: float | None = None
    mass: float | None = None

    def apply(self, source: Source) -> Source:
        """The source with these values. They come before any that its own files give."""
        scale, density = source.scale * self.scale, self.density or source.density
        mass = self.mass or (None if self.density else source.mass)
        return dataclasses.replace(source, scale=scale, density=density, mass=mass)


def maniskill_index(folder: Path) -> Path | None:
    """The index that lists the folder's objects. Of several, it is the one for training."""
    indexes = folder.glob("info_pick*.json")
    return min(indexes, key=lambda path: ("train" not in path.name, path), default=None)


def read_index(path: Path) -> dict[str, Entry]:
    """The entries by name. A file that is not ManiSkill's may turn out to be no index at all."""
    try:
        entries = json.loads(read_bytes(path))
        if not path.name.startswith("info_pick"):
            rows = entries.items() if isinstance(entries, dict) else ()
            entries = {k: row for k, row in rows if isinstance(row, dict) and _KEYS & row.keys()}
        return {name: _entry(name, row) for name, row in entries.items()}
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        raise InputError(f"{path} is not a valid index: {error}") from error


def _entry(name: str, row: dict[str, Any]) -> Entry:
    scale = row["scales"][0] if "scales" in row else row.get("scale", 1.0)
    if isinstance(scale, list) and len(set(scale)) == 1:
        scale = scale[0]
    given = {"scale": scale, "density": row.get("density"), "mass": row.get("mass")}
    for key, value in given.items():
        if value is not None and (isinstance(value, list) or not 0 < float(value) < 1e6):
            raise ValueError(f"it gives {name} a {key} of {value}")
    return Entry(**{key: float(value) for key, value in given.items() if value is not None})


def egad_source(index: Path, name: str, entry: Entry) -> Source | None:
    """The object, if the index is EGAD's. Its category is its grasp difficulty."""
    split = f"egad_{'train' if '_' in name else 'eval'}_set"
    whole, pieces = (index.parent / folder / f"{name}.obj" for folder in (split, f"{split}_coacd"))
    drawn = Source(name, "", [whole]) if whole.exists() else None
    source = Source(name, name[:1], [pieces], density=_EGAD_DENSITY, tilt=_EGAD_TILT, drawn=drawn)
    return entry._replace(density=None).apply(source) if pieces.exists() else None


def as_ycb(sources: list[Source]) -> list[Source]:
    """If these are the whole of YCB, the 74 that the pick task uses, as it sizes them."""
    numbers = {s: match[1] for s in sources if (match := _YCB_NAME.fullmatch(s.name))}
    used = {source: number for source, number in numbers.items() if number not in _YCB_UNUSED}
    if len(used) != _YCB_COUNT or len(numbers) != len(sources):
        return sources
    if any(source.mass or source.scale != 1 for source in sources):  # The user has sized them.
        return sources
    return [Entry(_YCB_SCALES.get(n, 1.0), _YCB_DENSITIES.get(n)).apply(s) for s, n in used.items()]
