"""Kills workers and the trainer at random in one default run on the cube, and lets it finish.

python benchmarks/soak.py --out=soak.json --workdir=runs/soak
"""

import argparse
import collections
import contextlib
import itertools
import random
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import processes
import psutil

from rma2_jax.runs import records

# With checkpoints this close, many saves can be hit.
_KINDS = ("worker", "worker", "trainer", "trainer during a save", "trainer by SIGTERM")
_FLAGS = ("--objects=cube", "--checkpoint_steps=25000")
_UPDATES = 250  # of about 275, so that a save follows the last kill


class _Trainer:
    def __init__(self, workdir: Path) -> None:
        self._workdir, self.process = workdir, None
        self.slowest_stop, self.left_behind = 0.0, 0

    def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self.process.poll() is not None:
                sys.exit(f"the run ended with status {self.process.returncode} before its kills")
            time.sleep(0.002)

    def reach(self, updates: int) -> None:
        """Starts it if need be, and waits until it is training, and has had so many updates."""
        path = self._workdir / records.METRICS_FILE

        def size() -> int:
            return path.stat().st_size if path.exists() else 0

        command = processes.binary("train", self._workdir, _FLAGS)
        self.process = self.process or subprocess.Popen(command)
        changes = 0  # The first may be its dropping of the rows after its checkpoint.
        while changes < 2 or path.read_bytes().count(b"\n") < updates:
            self.until(lambda before=size(): size() != before)  # noqa: B008
            changes += 1

    def stop(self, number: int) -> None:
        workers, began = psutil.Process(self.process.pid).children(), time.monotonic()
        self.process.send_signal(number)
        self.process.wait()
        self.slowest_stop = max(self.slowest_stop, time.monotonic() - began)
        self.process = None
        for _ in range(100):
            if not (workers := [worker for worker in workers if _runs(worker)]):
                break
            time.sleep(0.05)
        self.left_behind += len(workers)


def _runs(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def soak(workdir: Path, kills: int) -> dict:
    """The run's evaluation, and what was done to it."""
    rng, trainer, done = random.Random(0), _Trainer(workdir), collections.Counter()
    kinds = list(itertools.islice(itertools.cycle(_KINDS), kills))
    rng.shuffle(kinds)
    began, half_written = time.monotonic(), 0
    for kind, updates in zip(kinds, sorted(rng.sample(range(_UPDATES), kills)), strict=True):
        trainer.reach(updates)
        time.sleep(rng.uniform(0, 0.3))
        if kind == "worker":
            trainer.until(lambda: psutil.Process(trainer.process.pid).children())
            rng.choice(psutil.Process(trainer.process.pid).children()).kill()
        elif kind == "trainer during a save":
            stale = set(workdir.glob("checkpoints/*tmp"))
            trainer.until(lambda stale=stale: set(workdir.glob("checkpoints/*tmp")) - stale)
            trainer.stop(signal.SIGKILL)
            half_written += any(workdir.glob("checkpoints/*tmp"))
        else:
            trainer.stop(signal.SIGKILL if kind == "trainer" else signal.SIGTERM)
        done[kind] += 1
    trainer.reach(0)
    if trainer.process.wait():
        sys.exit("the run failed")
    rows, report = records.read_metrics(workdir), records.read_evaluation(workdir)
    gaps = [b["step"] - a["step"] for a, b in itertools.pairwise(rows) if a["phase"] == b["phase"]]
    return {
        "kills": done,
        "half_written_checkpoints": half_written,
        "slowest_stop_seconds": round(trainer.slowest_stop, 2),
        "processes_left_behind": trainer.left_behind,
        "steps_between_rows": [min(gaps), max(gaps)],
        "minutes": round((time.monotonic() - began) / 60, 1),
        **{name: report[name] for name in ("success_rate", "success_ci95", "episodes")},
    }


def main() -> None:
    """Runs the soak."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the JSON file to write")
    parser.add_argument(
        "--workdir", type=Path, required=True, help="a folder that is not there yet"
    )
    parser.add_argument("--kills", type=int, default=50)
    args = parser.parse_args()
    if args.workdir.exists():
        parser.error(f"{args.workdir} exists")
    processes.publish(args.out, soak(args.workdir, args.kills))


if __name__ == "__main__":
    main()
