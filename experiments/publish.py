"""Copies a finished run's acting weights and flags into the package, as `--pretrained=NAME`.

python experiments/publish.py runs/cube pick_cube
"""

import shutil
import sys
from pathlib import Path

from rma2_jax.training import checkpoints, workdir


def main(run: str, name: str) -> None:
    """Replaces the pretrained policy `name`."""
    checkpoint, target = checkpoints.require(Path(run)), checkpoints.PRETRAINED / name
    shutil.rmtree(target, ignore_errors=True)
    checkpoints.save(target, checkpoint.for_acting())
    for marker in target.rglob("commit_success.txt"):  # Orbax notes the absolute path in these.
        marker.write_text("")
    workdir.write_config(target, checkpoint.config)


if __name__ == "__main__":
    main(*sys.argv[1:])
