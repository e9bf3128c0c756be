"""The Python API. Keyword arguments are the flags of the binary that does the same job."""

import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np

from rma2_jax import gym, runtime
from rma2_jax.deployment import export
from rma2_jax.deployment.controller import Controller
from rma2_jax.deployment.policy import Policy
from rma2_jax.errors import InputError as InputError
from rma2_jax.evaluation import recording
from rma2_jax.evaluation.intervals import wilson_interval as wilson_interval
from rma2_jax.evaluation.recording import Recording
from rma2_jax.evaluation.setup import EvalSetup
from rma2_jax.referee import trials
from rma2_jax.runs import checkpoints, records
from rma2_jax.settings import fields_of
from rma2_jax.tasks import lookup, plugins
from rma2_jax.tasks.base import Task
from rma2_jax.training import config, trainer
from rma2_jax.viewing import video

Location = str | os.PathLike[str]


class Run:
    """A run's folder. Everything is read when it is asked for, so the run may still be training."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        lookup(checkpoints.require(path).settings["task"])
        runtime.keep_programs()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def flags(self) -> dict[str, Any]:
        """Every setting."""
        return dict(checkpoints.require(self.path).settings)

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The weights and normalizers that act, by name."""
        return checkpoints.require(self.path).for_acting().arrays

    @property
    def vocabulary(self) -> dict[str, list[str]]:
        """The names of the rows of the dictionaries `categories` and `instances`."""
        return checkpoints.require(self.path).vocabulary._asdict()

    @property
    def metrics(self) -> dict[str, np.ndarray]:
        """A column for each metric, with a row for each update and NaN where it has no value."""
        return records.as_columns(records.read_metrics(self.path))

    @property
    def evaluation(self) -> dict[str, Any] | None:
        """The report that training ended with."""
        return records.read_evaluation(self.path)

    @runtime.standard_numerics()
    def evaluate(self, episodes: int = 1000, **settings: Any) -> dict[str, Any]:
        """What `rma2-eval --json` writes."""
        return trials.evaluate(self.path, settings | {"episodes": episodes})

    @runtime.standard_numerics()
    def rollout(
        self, episodes: int = 1, *, reweigh: tuple[int, float] | None = None, **settings: Any
    ) -> list[Recording]:
        """Test episodes, as arrays. `reweigh` is a step, and what then multiplies the masses."""
        setup = EvalSetup(self.path, settings | {"episodes": episodes})
        return list(recording.record(setup, episodes, reweigh))

    @runtime.standard_numerics()
    def games(self, count: int = 1, **settings: Any) -> list[tuple[Recording, Recording]]:
        """Under self-play: turns of Alice's that set a valid goal, each with Bob's try at it."""
        setup = EvalSetup(self.path, settings | {"episodes": count}, self_play=True)
        return list(itertools.islice(recording.games(setup, count), count))

    @runtime.standard_numerics()
    def render(self, out: Location, **settings: Any) -> Path:
        """Writes an MP4 or a GIF, as `rma2-render` does, and returns its path."""
        video.render(self.path, path := Path(out).expanduser(), settings)
        return path

    def policy(self, seed: int = 0, acting_noise: float | None = None) -> Policy:
        """The deployed policy. `seed` is of its action noise."""
        return Policy(self.path, seed, acting_noise)

    def controller(self, camera_pose: Any = None, seed: int = 0, **settings: Any) -> Controller:
        """From raw joints and depth to safe joint targets.

        `camera_pose` [4, 4] is of your camera's optical frame in the hand's, if it is not where
        training had it. `settings` are `acting_noise`, and the task's own.
        """
        return Controller(self.path, settings, camera_pose, seed)

    @runtime.standard_numerics()
    def export(self, out: Location, num_objects: int | None = None, **settings: Any) -> Path:
        """Writes the deployed policy as ONNX, as `rma2-export` does, and returns its path."""
        path = Path(out).expanduser()
        export.write(self.path, path, settings | {"num_objects": num_objects})
        return path

    @runtime.standard_numerics()
    def export_controller(
        self,
        out: Location,
        image_size: tuple[int, int] = (640, 480),
        camera_pose: Any = None,
        **settings: Any,
    ) -> Path:
        """Writes the whole controller as ONNX, as `rma2-export --controller` does."""
        path = Path(out).expanduser()
        export.write_controller(self.path, path, settings, image_size, camera_pose)
        return path


def load(run: Location) -> Run:
    """A run, from its workdir or from the name of a pretrained policy."""
    return Run(checkpoints.locate(os.fspath(run)))


def register_task(name: str, task: type[Task], **defaults: Any) -> None:
    """Makes `task` available as `--task=NAME` and to Gymnasium. `defaults` are for training."""
    plugins.register_task(name, task, defaults, fields_of(*config.GROUPS))
    gym.register(name)


@runtime.standard_numerics()
def train(workdir: Location, num_workers: int = 0, **settings: Any) -> Run:
    """Trains or resumes, as `rma2-train` does."""
    runtime.keep_programs()
    resources = trainer.Resources(num_workers)
    trainer.train(Path(workdir).expanduser(), config.resolve(**settings), resources)
    return load(workdir)
