"""Wall time to 90% on the nominal cube, from state, judged in stock `PickCube-v0` at 120 Hz."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any
from unittest import mock

import processes

_FLAGFILE = Path(__file__).parents[1] / "experiments" / "pick_cube_nominal.flags"
_GOAL = 0.9


def ours(workdir: Path, seed: int, cache: Path) -> dict[str, Any]:
    """A whole run, of which only the last checkpoint is judged."""
    flags = [f"--flagfile={_FLAGFILE}", f"--seed={seed}", "--eval_episodes=1"]
    with mock.patch.dict(os.environ, RMA2_CACHE=str(cache.absolute())):
        measured = processes.train(workdir, flags)
    verdict = workdir / "maniskill2.json"
    judge = processes.binary("evaluate", workdir, ["--backend=maniskill2", f"--json={verdict}"])
    subprocess.run(judge, check=True)
    report = json.loads(verdict.read_text())
    return {
        "seed": seed,
        "seconds": measured["seconds_to_last_checkpoint"],
        "seconds_to_first_update": measured["seconds_to_first_update"],
        "steps": measured["phases"]["teacher"]["steps"],
        **{name: report[name] for name in ("episodes", "success_rate", "success_ci95")},
        "passed": report["success_rate"] >= _GOAL,
    }


def measure(folder: Path, workers: int, peer_minutes: float) -> dict[str, Any]:
    """Our first run fills an empty cache. The others come before and after the peer's."""

    def run(name: str, seed: int) -> dict[str, Any]:
        return ours(folder / f"race_{name}{seed}", seed, folder / "race_cache")

    cold, before = run("cold", 0), run("warm", 1)
    peer = processes.peer("learn.py", workers, 0, 60 * peer_minutes)
    return {"cold": [cold], "warm": [before, run("warm", 2), run("warm", 3)], "peer": peer}
