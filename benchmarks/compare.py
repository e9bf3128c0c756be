"""Measures us and the paper's stack in one run, and writes results.json, .md and .png.

    python benchmarks/compare.py --out=runs/benchmarks

`make benchmarks` also sets up the peer. Run it on an otherwise idle machine. Run again, it skips
the parts that results.json already has.
"""

import argparse
import json
import shutil
from pathlib import Path

import jax
import processes
import race
import report
import scaling
import throughput

from rma2_jax.runs.workdir import write_json


def main() -> None:
    """Runs the benchmarks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder to write to")
    parser.add_argument("--peer_minutes", type=float, default=90, help="its time to reach 90%%")
    args = parser.parse_args()
    out, minutes = args.out, args.peer_minutes
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # As the binaries do.
    path = out / "results.json"
    results = json.loads(path.read_text()) if path.exists() else processes.machine()
    parts = {
        "peer_workers": lambda _: throughput.peer_workers(),
        "throughput": lambda folder: throughput.measure(folder, report.best_workers(results)),
        "race": lambda folder: race.measure(folder, report.best_workers(results), minutes),
        "scaling": scaling.measure,
    }
    for name, measure in parts.items():
        if name not in results:
            folder = out / f"{name}_runs"
            shutil.rmtree(folder, ignore_errors=True)  # What a stopped run left.
            folder.mkdir(parents=True)
            results[name] = measure(folder)
            write_json(path, results)
    results = json.loads(path.read_text())
    (out / "results.md").write_text(tables := report.tables(results), encoding="utf-8")
    report.plot(results, out / "results.png")
    print(tables)


if __name__ == "__main__":
    main()
