"""The Python API. Keyword arguments are the flags of the binary that does the same job."""

import dataclasses
import itertools
import os
from pathlib import Path
from typing import Any

import numpy as np

from rma2_jax import gym
from rma2_jax.deployment import export
from rma2_jax.deployment.policy import Policy
from rma2_jax.errors import InputError
from rma2_jax.tasks.base import Task
from rma2_jax.training import (
    checkpoints,
    evaluation,
    plugins,
    recipes,
    recording,
    records,
    runtime,
    trainer,
)
from rma2_jax.training.config import Config, EvalConfig
from rma2_jax.training.recording import Recording
from rma2_jax.training.settings import checked
from rma2_jax.training.trial import Trial
from rma2_jax.viewing import video

__all__ = ["InputError", "Policy", "Run", "load", "register_task", "train"]

Location = str | os.PathLike[str]


class Run:
    """A run's folder. Everything is read when it is asked for, so the run may still be training."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        checkpoints.require(path)
        runtime.keep_programs()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def flags(self) -> dict[str, Any]:
        """Every setting."""
        return dataclasses.asdict(checkpoints.require(self.path).config)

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
        return evaluation.evaluate(self.path, _world(settings, episodes))

    @runtime.standard_numerics()
    def rollout(
        self, episodes: int = 1, *, reweigh: tuple[int, float] | None = None, **settings: Any
    ) -> list[Recording]:
        """Test episodes, as arrays. `reweigh` is a step, and what then multiplies the masses."""
        trial = Trial(self.path, _world(settings, episodes))
        return list(recording.record(trial, episodes, reweigh))

    @runtime.standard_numerics()
    def games(self, count: int = 1, **settings: Any) -> list[tuple[Recording, Recording]]:
        """Under self-play: turns of Alice's that set a valid goal, each with Bob's try at it."""
        trial = Trial(self.path, _world(settings, count), self_play=True)
        return list(itertools.islice(recording.games(trial, count), count))

    @runtime.standard_numerics()
    def render(self, out: Location, **settings: Any) -> Path:
        """Writes an MP4 or a GIF, as `rma2-render` does, and returns its path."""
        own = {k: settings.pop(k) for k in video.VideoConfig.__dataclass_fields__ if k in settings}
        video.render(
            self.path,
            path := Path(out).expanduser(),
            video.VideoConfig(**checked(video.VideoConfig, own)),
            _world(settings),
        )
        return path

    def policy(self, seed: int = 0, acting_noise: float | None = None) -> Policy:
        """The deployed policy. `seed` is of its action noise."""
        return Policy(self.path, seed, acting_noise)

    @runtime.standard_numerics()
    def export(self, out: Location, num_objects: int | None = None) -> Path:
        """Writes the deployed policy as ONNX, as `rma2-export` does, and returns its path."""
        export.write(self.path, path := Path(out).expanduser(), num_objects)
        return path


def _world(settings: dict[str, Any], episodes: int = 1) -> EvalConfig:
    return EvalConfig(**checked(EvalConfig, settings | {"episodes": episodes}))


def load(run: Location) -> Run:
    """A run, from its workdir or from the name of a pretrained policy."""
    return Run(checkpoints.locate(os.fspath(run)))


def register_task(name: str, task: type[Task], **defaults: Any) -> None:
    """Makes `task` available as `--task=NAME` and to Gymnasium. `defaults` are for training."""
    plugins.register_task(name, task, defaults)
    gym.register(name)


@runtime.standard_numerics()
def train(workdir: Location, num_workers: int = 0, **settings: Any) -> Run:
    """Trains or resumes, as `rma2-train` does."""
    runtime.keep_programs()
    config = recipes.resolve(**checked(Config, settings))
    trainer.train(Path(workdir).expanduser(), config, trainer.Means(num_workers))
    return load(workdir)
