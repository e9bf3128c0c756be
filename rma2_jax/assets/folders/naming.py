"""What the names of a collection's files and folders say about them."""

import re
from collections.abc import Sequence
from pathlib import Path

_COLLISION = "collisions?|coacd|vhacd|convex|cvx|decomp(?:osed|osition)?"
_CONTACT = f"(?:{_COLLISION}|col|hulls?|contacts?)"
_PART = "(?:parts?|pieces?)"
_KINDS = (
    "mesh(?:es)?|models?|visuals?|vis|geometry|assets?|(?:non|un)?textured?s?|materials?|"
    "obj|objs|stl|ply|glb|gltf|urdf|scan|points?|clouds?|pointcloud|merged|samples?"
)
_QUALITIES = (
    "normali[sz]ed|original|raw|clean(?:ed)?|watertight|simpl(?:e|ified)|decimated|tsdf|poisson|"
    r"(?:low?|hi(?:gh)?|medium|full)(?:res|poly)?|res|poly|fine|coarse|google|\d+k|(?:lod|v)_?\d+"
)
_ROLE = re.compile(
    rf"(?<![^\W_])(?:{_CONTACT}(?:_(?:{_CONTACT}|{_PART}|mesh))*(?:_?\d+)?|{_KINDS}|{_QUALITIES})"
    r"(?![^\W_])"
)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower())


def subject(name: str) -> str:
    """A name without the words that only say which description of an object it is.

    That leaves `mug` of `mug_collision_3`, and nothing of `model_normalized` or `google_16k`.
    """
    return _plain(_ROLE.sub("", _plain(name))).strip("_") if name.isprintable() else name


def unnumbered(name: str) -> str:
    """The subject, without a number or a part's number at its end."""
    return re.sub(rf"(_{_PART})?_?\d+$", "", subject(name))


def series(name: str) -> str:
    """The subject, without its last word or number: `mug` of `mug_red` and of `mug2`."""
    return re.sub(r"_[^_]+$|\d+$", "", subject(name))


def category(name: str) -> str:
    """The last word of a name: `mug` for `025_mug` and `Mug 2`."""
    return (re.findall(r"[^\W\d_]+", name) or [name])[-1].lower()


def is_collision(path: Path, folder: Path) -> bool:
    """Whether a file's path within `folder` marks it as a shape for collisions."""
    return bool(re.search(_COLLISION, str(path.relative_to(folder)).lower()))


def are_parts(files: Sequence[Path], folder: Path) -> bool:
    """Whether they are named as pieces are: `a`, `0`, `part_0`, `hull_0`, or after their folder."""
    own = subject(folder.name)
    piece = re.compile(rf"(?:{re.escape(own)}_?)?(?:[a-z]|(?:\w+_)?{_PART}(?:_[a-z])?)?_?\d*")
    return all(piece.fullmatch(subject(path.stem)) for path in files)
