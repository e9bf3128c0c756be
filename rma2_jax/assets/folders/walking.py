"""Goes through a user's folder of objects."""

import collections
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from rma2_jax.errors import InputError

MAX_OBJECTS = 10_000
MAX_FILES = 1_000_000


def walk(folder: Path) -> list[Path]:
    """The files at any depth, in order. Links are followed, and each folder is entered once.

    Hidden files are left out. A folder that can be reached without a link is listed that way.
    """
    files: list[Path] = []
    root = folder.resolve()
    seen, queue = set(root.parents), collections.deque([folder])
    while queue:
        if (real := (current := queue.popleft()).resolve()) in seen:
            continue
        seen.add(real)
        with os.scandir(current) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in (e for e in entries if not e.name.startswith((".", "__MACOSX", "lost+found"))):
            path = current / entry.name
            if entry.is_symlink() and not path.exists() and not path.suffix:
                raise InputError(f"{path} is a broken link")
            if not entry.is_dir():
                files.append(path)
            elif entry.is_symlink():
                queue.append(path)
            else:
                queue.appendleft(path)
        if len(files) + len(seen) > MAX_FILES:
            raise InputError(f"{folder} holds over {MAX_FILES:,} files, which is the limit")
    return sorted(files)


def grouped[Item](items: Iterable[Item], key: Callable[[Item], Any]) -> dict[Any, list[Item]]:
    """The items that have each key, in order."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def check_count(folder: Path, count: int) -> None:
    """Refuses a folder with too many objects."""
    if count > MAX_OBJECTS:
        raise InputError(f"{folder} holds {count:,} objects; the limit is {MAX_OBJECTS:,}")


def unique_names(places: Sequence[Path], root: Path) -> dict[Path, str]:
    """Each place's own name or, where that is not unique, its path from `root`."""
    counts = collections.Counter(place.name for place in places)
    return {
        place: place.name if counts[place.name] == 1 else place.relative_to(root).as_posix()
        for place in places
    }
