"""A run's metrics: `metrics.jsonl`, and the same numbers as TensorBoard events."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboardX import SummaryWriter

from rma2_jax.training.rollout import Rollout

METRICS_FILE = "metrics.jsonl"


def summarize(rollout: Rollout) -> dict[str, Any]:
    """Each reward term per step, and the means over the episodes that ended. No rival's counts."""
    steps = max((rollout.ticks.own & ~rollout.last).sum(), 1)
    summary = {f"reward/{name}": term.sum() / steps for name, term in rollout.ticks.rewards.items()}
    if outcomes := [outcome for outcome in rollout.outcomes if outcome.own]:
        summary["success_rate"] = np.mean([outcome.success for outcome in outcomes])
        summary["episode_return"] = np.mean([outcome.total_reward for outcome in outcomes])
        summary["episode_length"] = np.mean([outcome.length for outcome in outcomes])
    return summary | {"broken_episodes": rollout.ticks.broken.sum()}


class MetricsWriter:
    """Appends one row per update, after the `updates` rows that a checkpoint vouches for."""

    def __init__(self, workdir: Path, phase: str, updates: int, step: int) -> None:
        self._phase = phase
        self._file = (workdir / METRICS_FILE).open("a+b", buffering=0)
        with (workdir / METRICS_FILE).open("rb") as rows:
            self._file.truncate(sum(len(rows.readline()) for _ in range(updates)))
        self._events = SummaryWriter(str(workdir / "tensorboard" / phase), purge_step=step + 1)

    def write(self, step: int, wall_time: float, metrics: Mapping[str, Any]) -> None:
        """Records the finite numbers among `metrics`."""
        values = {
            name: float(f"{value:.6g}") for name, value in metrics.items() if math.isfinite(value)
        }
        row = {"phase": self._phase, "step": step, "wall_time": round(wall_time, 3), **values}
        self._file.write(json.dumps(row).encode() + b"\n")
        for name, value in values.items():
            self._events.add_scalar(name, value, step)

    def close(self) -> None:
        """Flushes both files."""
        self._file.close()
        self._events.close()
