"""A set of objects as it was understood, for the user to check."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rma2_jax.assets.mechanism import MechanismModel
from rma2_jax.assets.model import ObjectModel

Model = ObjectModel | MechanismModel


def set_digest(models: Sequence[Model]) -> str:
    """A hash of an object set's names, densities and contents."""
    return set_digest_of([(model.name, model.density, model.digest) for model in models])


def set_digest_of(rows: Sequence[tuple[str, float, str]]) -> str:
    """The same, from each model's name, density and digest."""
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


class Inventory(NamedTuple):
    """The models of a set, and what became of the files in its folder."""

    models: Sequence[Model]
    files: Mapping[str, Sequence[Path]] = {}  # by model
    skipped: Mapping[Path, str] = {}  # with the reason
    doubts: Sequence[str] = ()

    def as_json(self) -> dict[str, dict[str, Any]]:
        """Each model's mass in kg, size in m, number of pieces, density, category and files."""
        return {
            model.name: _measures(model)
            | {"density": model.density, "category": model.category}
            | {"files": [str(path) for path in self.files.get(model.name, ())]}
            for model in self.models
        }

    def summary(self) -> str:
        """One line: how many objects there are, how long and how heavy."""
        rows = [_measures(model) for model in self.models]
        sizes, masses = [100 * max(r["size"]) for r in rows], [1000 * r["mass"] for r in rows]
        line = f"{_counted(len(rows), 'object')}, {_span(sizes)} cm long, {_span(masses)} g"
        skipped = f"; {_counted(len(self.skipped), 'file')} skipped (rma2-objects lists them)"
        return line + skipped * bool(self.skipped)

    def listing(self, root: Path) -> str:
        """A table of the objects, and then what was skipped. Paths are from `root`."""

        def short(path: Path) -> str:
            return str(path.relative_to(root) if path.is_relative_to(root) else path)

        table = [("object", "size, cm", "mass, g", "pieces", "files")]
        for name, row in self.as_json().items():
            size = " x ".join(f"{100 * side:.1f}" for side in row["size"])
            files = [short(path) for path in self.files.get(name, ())]
            files[3:] = [f"and {len(files) - 3} more"] if files[4:] else files[3:]
            mass, pieces = _number(1000 * row["mass"]), str(row["pieces"])
            table.append((name, size, mass, pieces, ", ".join(files)))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in table]
        lines += [f"skipped: {short(path)} {why}" for path, why in sorted(self.skipped.items())]
        lines += [f"note: {doubt}" for doubt in self.doubts]
        lines.append(self._replace(skipped={}).summary())
        return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _measures(model: Model) -> dict[str, Any]:
    if isinstance(model, MechanismModel):
        solids, scale = list(filter(None, model.mechanism.solids)), model.mechanism.scale
    else:
        solids, scale = [model.geometry], 1.0
    points = np.vstack([solid.vertices + solid.origin for solid in solids])
    return {
        "mass": model.density * scale**3 * float(sum(solid.volume for solid in solids)),
        "size": (scale * np.ptp(points, axis=0)).round(6).tolist(),
        "pieces": sum(len(solid.piece_ends) for solid in solids),
    }


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _span(values: list[float]) -> str:
    return " to ".join(dict.fromkeys(map(_number, (min(values), max(values)))))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
