"""Runs `rma2-train` and reports its wall time, step rates, time per stage and memory.

    python benchmarks/training.py --out=cube.json --workdir=runs/bench --objects=cube

Flags that it does not know go to `rma2-train`. Run it on an otherwise idle machine.
"""

import argparse
import collections
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import psutil

_SAMPLE_SECONDS = 2


def _resident_megabytes(root: psutil.Process) -> float:
    """Summed over the trainer and its workers. Pages that they share count once for each."""
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e6


def watch(command: list[str], minutes: float) -> list[int]:
    """Runs `command`, for `minutes` at most, and returns its peak megabytes in each minute."""
    peaks: dict[int, float] = collections.defaultdict(float)
    started = time.monotonic()
    with subprocess.Popen(command) as trainer:
        while trainer.poll() is None and (minute := (time.monotonic() - started) / 60) < minutes:
            peaks[int(minute)] = max(
                peaks[int(minute)], _resident_megabytes(psutil.Process(trainer.pid))
            )
            time.sleep(_SAMPLE_SECONDS)
        if trainer.poll():
            sys.exit(trainer.returncode)
        trainer.send_signal(signal.SIGTERM)
    return [round(peak) for peak in peaks.values()]


def train_command(workdir: Path, flags: list[str]) -> list[str]:
    """The command line of `rma2-train`, under this interpreter."""
    return [sys.executable, "-m", "rma2_jax.bin.train", f"--workdir={workdir}", *flags]


def machine() -> dict[str, Any]:
    """The hardware that a figure was measured on."""
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return {"cpu": cpu, "cores": len(os.sched_getaffinity(0))}


def read_metrics(workdir: Path) -> dict[str, list[dict[str, Any]]]:
    """A run's rows of metrics, by phase."""
    phases = collections.defaultdict(list)
    for line in (workdir / "metrics.jsonl").read_text().splitlines():
        row = json.loads(line)
        phases[row["phase"]].append(row)
    return phases


def summarize(workdir: Path) -> dict[str, Any]:
    """Figures by phase. A phase's time includes its start-up, compilation and checkpoints."""
    summary, start = {}, 0.0
    for name, rows in read_metrics(workdir).items():
        seconds, start = rows[-1]["wall_time"] - start, rows[-1]["wall_time"]
        stages = [key for key in rows[-1] if key.startswith("time/") and key != "time/total"]
        summary[name] = {
            "steps": rows[-1]["step"],
            "seconds": round(seconds, 1),
            "steps_per_second": round(rows[-1]["step"] / seconds),
            "share": {s[5:]: round(sum(row[s] for row in rows) / seconds, 3) for s in stages},
        }
    return summary


def main() -> None:
    """Runs the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, required=True, help="the JSON file to write")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop the run then")
    parser.add_argument(
        "--workdir", type=Path, required=True, help="a folder that is not there yet"
    )
    args, flags = parser.parse_known_args()
    if args.workdir.exists():
        parser.error(f"{args.workdir} exists, and a resumed run would not be timed whole")
    memory = watch(train_command(args.workdir, flags), args.minutes)
    report = {
        "flags": flags,
        **machine(),
        "phases": summarize(args.workdir),
        "peak_megabytes_by_minute": memory,
    }
    args.out.write_text(json.dumps(report, indent=1) + "\n")
    print(json.dumps(report))


if __name__ == "__main__":
    main()
