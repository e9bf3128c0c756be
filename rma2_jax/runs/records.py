"""Reads the plain files of a run's folder. It needs neither the run's task nor its objects."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from rma2_jax.errors import InputError

CONFIG_FILE = "config.flags"
RESOLVED_FILE = "resolved.flags"  # It takes the place of a config.flags that is the user's.
EVAL_FILE = "eval.json"
METRICS_FILE = "metrics.jsonl"
MAX_FILE_BYTES = 2_000_000_000


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES / 1e9:g} GB")
    return path.read_text("utf-8-sig", errors="replace")


def _parse(text: str, where: str, keys: set[str]) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except ValueError:
        raise InputError(f"{where} is not JSON") from None
    if missing := keys - set(parsed if isinstance(parsed, dict) else ()):
        raise InputError(f"{where} has no {min(missing)}")
    return parsed


def flags_file(folder: Path) -> Path:
    """The flagfile that has every setting of the run."""
    return folder / (RESOLVED_FILE if (folder / RESOLVED_FILE).exists() else CONFIG_FILE)


def read_flags(folder: Path) -> dict[str, str]:
    """The settings, as text."""
    lines = [line.strip() for line in _text(flags_file(folder)).split("\n")]
    return dict(line[2:].partition("=")[::2] for line in lines if line.startswith("--"))


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """One row for each update. A last line that is still being written is left out."""
    if not (path := folder / METRICS_FILE).exists():
        return []
    *lines, last = _text(path).split("\n")
    lines += [last] * last.endswith("}")
    return [
        _parse(line, f"line {number} of {path}", {"phase", "step", "wall_time"})
        for number, line in enumerate(lines, 1)
        if line.strip()
    ]


def as_columns(rows: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    """Rows of metrics as arrays, with NaN where a row lacks one."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}


def read_evaluation(folder: Path, name: str = EVAL_FILE) -> dict[str, Any] | None:
    """The final evaluation, once there is one."""
    if not (path := folder / name).exists():
        return None
    return _parse(_text(path), str(path), {"success_rate", "episodes", "per_object"})
