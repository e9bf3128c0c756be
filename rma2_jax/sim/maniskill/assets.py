"""Writes an object set in the layout that `PickSingleYCB-v0` reads."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rma2_jax.scene.model import Geometry, ObjectModel, set_digest
from rma2_jax.scene.sources import cache_folder


def _as_obj(geometry: Geometry) -> str:
    """One named object per convex piece, so that pieces which touch stay apart."""
    lines = [f"v {x:.7f} {y:.7f} {z:.7f}" for x, y, z in geometry.vertices]
    owners = np.searchsorted(geometry.piece_ends, geometry.faces[:, 0], side="right")
    for piece in range(len(geometry.piece_ends)):
        lines += [
            f"o piece{piece}",
            *(f"f {a} {b} {c}" for a, b, c in geometry.faces[owners == piece] + 1),
        ]
    return "\n".join(lines) + "\n"


def export(models: Sequence[ObjectModel]) -> Path:
    """The set's folder in the cache. Ids sort as `models` do, and base scales are applied."""
    folder = cache_folder() / "maniskill2-objects" / set_digest(models)[:32]
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        partial, index = Path(scratch) / "set", {}
        for number, model in enumerate(models):
            name, vertices = f"{number:05}", model.geometry.vertices
            box = {"min": vertices.min(0).tolist(), "max": vertices.max(0).tolist()}
            index[name] = {"bbox": box, "scales": [1.0], "density": model.density}
            (partial / "models" / name).mkdir(parents=True)
            (partial / "models" / name / "collision.obj").write_text(_as_obj(model.geometry))
        (partial / "info_pick_v0.json").write_text(json.dumps(index))
        partial.replace(folder)
    return folder
