"""Copies a finished run's acting weights, flags, curves and evaluation into the package.

python experiments/publish.py runs/cube pick_cube
"""

import itertools
import json
import shutil
import sys
from pathlib import Path

import numpy as np

from rma2_jax.runs import checkpoints, records, workdir

_ROWS = 100  # of each phase


def thin(rows: list[dict]) -> str:
    """Lines of metrics that are each the mean of some updates, at the last one's step and time."""
    lines = []
    for phase, same in itertools.groupby(rows, lambda row: row["phase"]):
        own = np.array(list(same))
        for part in np.array_split(own, min(len(own), _ROWS)):
            columns = records.as_columns(part.tolist())
            means = {k: float(f"{np.nanmean(x):.4g}") for k, x in columns.items() if k != "phase"}
            when = {name: part[-1][name] for name in ("step", "wall_time")}
            lines.append(json.dumps({"phase": phase} | means | when, separators=(",", ":")))
    return "\n".join([*lines, ""])


def main(run: str, name: str) -> None:
    """Replaces the pretrained policy `name`."""
    checkpoint, target = checkpoints.require(Path(run)), checkpoints.PRETRAINED / name
    shutil.rmtree(target, ignore_errors=True)
    checkpoints.save(target, checkpoint.for_acting())
    for marker in target.rglob("commit_success.txt"):  # Orbax notes the absolute path in these.
        marker.write_text("")
    workdir.write_config(target, checkpoint.settings)
    (target / records.METRICS_FILE).write_text(thin(records.read_metrics(Path(run))))
    shutil.copy(Path(run) / records.EVAL_FILE, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
