"""A run's metrics: `metrics.jsonl`, and the same numbers for TensorBoard and Weights & Biases."""

import contextlib
import json
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event

from rma2_jax.errors import extra
from rma2_jax.runs.records import METRICS_FILE
from rma2_jax.runs.schema import Checkpoint, Progress

_FLUSH_SECONDS = 10


class Log(contextlib.ExitStack):
    """Appends one row per update. It touches no file before `begin`."""

    def __init__(self, workdir: Path, run: Checkpoint, wandb_project: str) -> None:
        super().__init__()
        self._workdir, self._run, self._project = workdir.resolve(), run, wandb_project
        self._wandb: Any = None

    def begin(self, phase: str, progress: Progress) -> None:
        """Goes on after the rows that the checkpoint with this progress vouches for."""
        path, folder = self._workdir / METRICS_FILE, self._workdir / "tensorboard" / phase
        self._phase, self._file = phase, self.enter_context(path.open("ab"))
        with path.open("rb") as rows:
            self._file.truncate(sum(len(rows.readline()) for _ in range(progress.updates)))
        folder.mkdir(parents=True, exist_ok=True)
        # It writes in this thread, so a full disk is an error here like any other.
        self._events = self.enter_context(contextlib.closing(EventsWriter(str(folder / "events"))))
        purge = {"status": "START"}
        self._events.write_event(Event(step=progress.steps.get(phase, 0) + 1, session_log=purge))
        self._flushed = time.monotonic()
        if self._project:
            self._wandb = self._wandb or self.enter_context(self._open_wandb())
            self._wandb.define_metric(f"{phase}/*", step_metric=f"{phase}/step")

    def _open_wandb(self) -> Any:
        return extra("wandb").init(
            project=self._project,
            name=self._workdir.name,
            id=self._run.run_id,
            dir=self._workdir,
            config=dict(self._run.settings),
            resume="allow",
            reinit="create_new",
        )

    def write(self, step: int, wall_time: float, metrics: Mapping[str, Any]) -> None:
        """Records the finite numbers among `metrics`."""
        values = {name: float(f"{x:.6g}") for name, x in metrics.items() if math.isfinite(x)}
        row = {"step": step, "wall_time": round(wall_time, 3), **values}
        self._file.write(json.dumps({"phase": self._phase} | row).encode() + b"\n")
        self._file.flush()
        scalars = [{"tag": name, "simple_value": value} for name, value in values.items()]
        event = Event(wall_time=time.time(), step=step, summary={"value": scalars})
        self._events.write_event(event)
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self._events.flush()
            self._flushed = time.monotonic()
        if self._wandb:
            self._wandb.log({f"{self._phase}/{name}": value for name, value in row.items()})

    def sync(self) -> None:
        """Puts the rows on the disk, so that no checkpoint can outlast them."""
        os.fsync(self._file.fileno())
        self._events.flush()
