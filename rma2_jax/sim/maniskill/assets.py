"""Writes an object set in the layout that `PickSingleYCB-v0` reads."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from rma2_jax.assets.inventory import set_digest
from rma2_jax.assets.model import ObjectModel
from rma2_jax.assets.sources import geometry_folder


def export(models: Sequence[ObjectModel]) -> Path:
    """The set's folder in the cache. Ids sort as `models` do, and base scales are applied."""
    folder = geometry_folder() / "maniskill2" / set_digest(models)[:32]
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
            (partial / "models" / name / "collision.obj").write_text(model.geometry.as_obj())
        (partial / "info_pick_v0.json").write_text(json.dumps(index))
        partial.replace(folder)
    return folder
