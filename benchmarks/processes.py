"""Runs our binaries and the peer's scripts, and measures them from outside."""

import argparse
import collections
import contextlib
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

from rma2_jax.sim.maniskill import interpreter

_SAMPLE_SECONDS = 2


def machine() -> dict[str, Any]:
    """The hardware that a figure was measured on."""
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return {"cpu": cpu, "cores": len(os.sched_getaffinity(0))}


def publish(out: Path, measured: dict[str, Any]) -> None:
    """Writes and prints figures, with the hardware."""
    text = json.dumps(machine() | measured, indent=1)
    out.write_text(text + "\n")
    print(text)


def run(usage: str, measure: Callable[[Path], dict[str, Any]]) -> None:
    """The command line of a benchmark that needs only a folder to work in."""
    parser = argparse.ArgumentParser(description=usage)
    parser.add_argument("--out", type=Path, required=True, help="the JSON file to write")
    out = parser.parse_args().out
    with tempfile.TemporaryDirectory() as folder:
        publish(out, measure(Path(folder)))


def peer(script: str, *arguments: object, python: Path | None = None) -> list[Any]:
    """The lines of JSON that a peer's script prints, by default under ManiSkill2's Python."""
    path = Path(__file__).with_name("peer") / script
    command = [python or interpreter.python(), "-EsuW", "ignore", path, *map(str, arguments)]
    lines = subprocess.check_output(command, text=True).splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


def binary(name: str, workdir: Path, flags: Sequence[str]) -> list[str]:
    """The command line of one of our binaries, under this interpreter."""
    return [sys.executable, "-m", f"rma2_jax.bin.{name}", f"--workdir={workdir}", *flags]


def _resident_megabytes(root: psutil.Process) -> float:
    """Summed over the trainer and its workers. Pages that they share count once for each."""
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / 1e6


def _watch(command: list[str], minutes: float) -> list[int]:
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
        trainer.terminate()
    return [round(peak) for peak in peaks.values()]


def _phase(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Rates and shares leave out the first update, which waits for start-up and compilation."""
    first, last = rows[0], rows[-1]
    steps, seconds = last["step"] - first["step"], last["wall_time"] - first["wall_time"]
    stages = {
        stage: sum(row[f"time/{stage}"] for row in rows[1:])
        for stage in ("simulate", "act", "sample", "learn")
    }
    stages["other"] = seconds - sum(stages.values())
    return {
        "steps": last["step"],
        "end_to_end": round(steps / seconds),
        "learner": round(steps / stages["learn"]),
        "share": {stage: round(spent / seconds, 3) for stage, spent in stages.items()},
    }


def train(workdir: Path, flags: Sequence[str], minutes: float = math.inf) -> dict[str, Any]:
    """Runs `rma2-train` in a new folder. Seconds count from the launch, and so include imports."""
    workdir.mkdir(parents=True)
    launched = time.time()
    memory = _watch(binary("train", workdir, flags), minutes)
    metrics = workdir / "metrics.jsonl"
    rows = [json.loads(line) for line in metrics.read_text().splitlines()]
    first_update = metrics.stat().st_mtime - rows[-1]["wall_time"] + rows[0]["wall_time"]
    names = dict.fromkeys(row["phase"] for row in rows)
    return {
        "seconds_to_first_update": round(first_update - launched, 1),
        "seconds_to_last_checkpoint": round(
            (workdir / "checkpoints").stat().st_mtime - launched, 1
        ),
        "phases": {name: _phase([row for row in rows if row["phase"] == name]) for name in names},
        "peak_megabytes_by_minute": memory,
    }


def train_and_evaluate(workdir: Path, flags: Sequence[str]) -> dict[str, Any]:
    """`train`, with the success of the final evaluation."""
    measured, report = train(workdir, flags), json.loads((workdir / "eval.json").read_bytes())
    return measured | {name: report[name] for name in ("success_rate", "episodes")}
