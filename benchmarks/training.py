"""Runs `rma2-train` and reports its wall time, step rates, time per stage and memory.

    python benchmarks/training.py --out=cube.json --workdir=runs/bench --objects=cube

Flags that it does not know go to `rma2-train`. Run it on an otherwise idle machine.
"""

import argparse
from pathlib import Path

import processes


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
    measured = processes.train(args.workdir, flags, args.minutes)
    processes.publish(args.out, {"flags": flags, **measured})


if __name__ == "__main__":
    main()
