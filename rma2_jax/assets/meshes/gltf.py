"""What sets glTF apart from the other mesh formats."""

import json
import urllib.parse
from pathlib import Path

import numpy as np

from rma2_jax.errors import InputError

SUFFIXES = (".glb", ".gltf")
Y_UP_TO_Z_UP = np.array([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])


def buffers(path: Path, data: bytes) -> dict[str, Path]:
    """The files in which a `.gltf` keeps its numbers, by the names that it gives them."""
    if path.suffix.lower() != ".gltf":
        return {}
    try:
        names = [buffer["uri"] for buffer in json.loads(data).get("buffers", [])]
        outside = [name for name in names if not name.startswith("data:")]
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        raise InputError(f"{path} is truncated or is not a valid GLTF file") from error
    return {name: path.parent / urllib.parse.unquote(name) for name in outside}
