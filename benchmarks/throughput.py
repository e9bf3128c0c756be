"""Phase 1's steps per second on the cube: ours and the paper's stack, measured in one run.

    python benchmarks/throughput.py --out=throughput.json

The ManiSkill2 interpreter must also hold stable-baselines3 2.3.2. Every row trains from scratch for
the same time, and leaves out start-up and the first update. Run it on an otherwise idle machine.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from training import machine, read_metrics, train_command, watch

from rma2_jax.sim.maniskill import interpreter

_START_UP_SECONDS = 15
_PEER_WORKERS = (2, 8, 16)
_OURS = {
    "ours, defaults": [],
    # The peer's solver, network, minibatch and epochs.
    "ours, matched": [
        "--solver=reference",
        "--hidden=512,256,128",
        "--activation=tanh",
        "--num_envs=100",
        "--minibatch_size=5000",
        "--epochs=10",
    ],
}


def peer(workers: int, seconds: float) -> dict[str, float]:
    """The peer's rates."""
    script = Path(__file__).with_name("peer_ppo.py")
    command = [interpreter.python(), "-I", "-W", "ignore", script, str(workers), str(seconds)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def ours(flags: list[str], seconds: float) -> dict[str, float]:
    """Our rates, from the metrics of `rma2-train`. Logging and checkpoints count as collecting."""
    with tempfile.TemporaryDirectory() as workdir:
        watch(train_command(Path(workdir), flags), (seconds + _START_UP_SECONDS) / 60)
        first, *rows = read_metrics(Path(workdir))["teacher"]
    steps, elapsed = (rows[-1][key] - first[key] for key in ("step", "wall_time"))
    learning = sum(row["time/learn"] for row in rows)
    times = {"end_to_end": elapsed, "collecting": elapsed - learning, "learning": learning}
    return {name: steps / seconds for name, seconds in times.items()}


def main() -> None:
    """Runs the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the JSON file to write")
    parser.add_argument("--seconds", type=float, default=60, help="how long each row trains")
    args = parser.parse_args()
    rows = {f"peer, {n} workers": peer(n, args.seconds) for n in _PEER_WORKERS}
    best = max(row["end_to_end"] for row in rows.values())
    rows |= {name: ours(flags, args.seconds) for name, flags in _OURS.items()}
    print("| Steps/s | End to end | Collecting | Learning | Ratio to the best peer |")
    print("| --- " * 5 + "|")
    for name, row in rows.items():
        rates = " | ".join(f"{rate:,.0f}" for rate in row.values())
        print(f"| {name} | {rates} | {row['end_to_end'] / best:.1f}× |")
    rounded = {name: {k: round(v) for k, v in row.items()} for name, row in rows.items()}
    args.out.write_text(json.dumps(machine() | {"steps_per_second": rounded}, indent=1) + "\n")


if __name__ == "__main__":
    main()
