"""Trains and evaluates methods × tasks × seeds at one budget, and writes the paper's Table 1.

    python experiments/table1.py --out=runs/table1/results --seeds 0 1 2

Stop it at any time: run again, it skips finished cells and resumes the others. Flags that it does
not know go to `rma2-train`.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import tables

from rma2_jax.agents.methods import METHODS
from rma2_jax.errors import Rma2Error
from rma2_jax.runs.workdir import write_json
from rma2_jax.training.config import Config, resolve

_TASKS = ("ycb", "faucet", "peg")
_PHASES = ("steps", "adapter_steps", "tuning_steps")


def _run(binary: str, *flags: str) -> None:
    if status := subprocess.call([sys.executable, "-m", f"rma2_jax.bin.{binary}", *flags]):
        sys.exit(status)


def budget_flags(recipe: Config, method: str, total: int) -> list[str]:
    """A method with an adapter divides the steps as its recipe does. Others have one phase."""
    shares = [recipe.flags[name] for name in _PHASES] if METHODS[method].adapter else [1]
    steps = [round(total * share / sum(shares)) for share in shares]
    return [f"--{name}={count}" for name, count in zip(_PHASES, steps, strict=False)]


class Table:
    """The runs and result files of one invocation."""

    def __init__(self, args: argparse.Namespace, extra: list[str]) -> None:
        self._args, self._extra = args, extra

    def _recipe(self, task: str) -> Config:
        if task == "ycb":
            return resolve(task="pick", objects=self._args.ycb)
        return resolve(task=task)

    def _train(self, task: str, method: str, seed: int) -> Path:
        """The folder of a finished run. Three other methods share the teacher of `rma2`."""
        args = self._args
        folder = args.workdir / task / f"{method}_seed{seed}"
        if method == "oracle":
            return self._train(task, "rma2", seed)
        flags = [f"--workdir={folder}", f"--method={method}", "--eval_episodes=1"]
        if method in ("no_va", "rma2_vision"):
            _run("adapt", *flags, f"--teacher={self._train(task, 'rma2', seed)}")
            return folder
        recipe = self._recipe(task)
        flags += f"--task={recipe.env.task}", f"--objects={recipe.env.objects}", f"--seed={seed}"
        _run("train", *flags, *budget_flags(recipe, method, args.steps), *self._extra)
        return folder

    def fill(self, task: str, method: str, seed: int) -> None:
        """Writes the result files that one run gives, unless they are there."""
        args, folder = self._args, None
        columns = {task: []} | ({"egad": [f"--objects={args.egad}"]} if task == "ycb" else {})
        rows = {method: ["--oracle"] * (method == "oracle")}
        if method == "rma2" and self._recipe(task).phases.tuning_steps:
            rows[tables.UNTUNED] = ["--phase=2"]
        for column, objects in columns.items():
            for row, policy in rows.items():
                path = args.out / column / f"{row}_seed{seed}.json"
                if not path.exists() and (row, column) not in tables.NOT_APPLICABLE:
                    folder = folder or self._train(task, method, seed)
                    path.parent.mkdir(exist_ok=True)
                    flags = f"--workdir={folder}", f"--episodes={args.episodes}", f"--json={path}"
                    _run("evaluate", *flags, *objects, *policy)


def main() -> None:
    """Fills the table."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, required=True, help="for result files and the table")
    parser.add_argument("--workdir", type=Path, default=Path("runs/table1"), help="for the runs")
    parser.add_argument("--tasks", nargs="+", choices=_TASKS, default=_TASKS)
    papers = [name for name in METHODS if name != "rma2_vision"]
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=papers)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--steps", type=int, default=3_000_000, help="of all of a method's phases")
    parser.add_argument("--episodes", type=int, default=5000, help="of each evaluation")
    parser.add_argument("--ycb", default="ycb", help="a folder, in place of the download")
    parser.add_argument("--egad", default="egad", help="its folder, unless that is in the cache")
    args, extra = parser.parse_known_args()

    # Cells that are skipped must have been made as the new ones will be.
    budget, path = (
        {"steps": args.steps, "episodes": args.episodes, "flags": extra},
        args.out / tables.BUDGET_FILE,
    )
    if any(args.out.glob("*/*.json")) and (stored := json.loads(path.read_bytes())) != budget:
        sys.exit(f"error: {args.out} holds results for {stored}; choose another --out")
    args.out.mkdir(parents=True, exist_ok=True)
    write_json(path, budget)
    table = Table(args, extra)
    for seed in args.seeds:
        for task in args.tasks:
            for method in args.methods:
                table.fill(task, method, seed)
    print(tables.write(args.out))


if __name__ == "__main__":
    try:
        main()
    except (Rma2Error, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
