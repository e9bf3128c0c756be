"""A trained policy, set up in the world that an evaluation or a recording asks for."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import jax

from rma2_jax.errors import InputError
from rma2_jax.goals.fixed import FixedGoals, Stream
from rma2_jax.scene.arrangements import ARRANGEMENTS, load_arrangement
from rma2_jax.scene.model import Model
from rma2_jax.tasks import TASKS
from rma2_jax.training import checkpoints
from rma2_jax.training.config import Config, EvalConfig
from rma2_jax.training.experiment import Experiment
from rma2_jax.training.methods import METHODS
from rma2_jax.training.rigs import Env
from rma2_jax.training.ticks import Plan

_MAX_ENVS = 48


class Trial:
    """A checkpoint, by default the newest, on the reference solver and on unseen episodes."""

    def __init__(
        self,
        workdir: Path,
        settings: EvalConfig,
        num_workers: int = 0,
        self_play: bool = False,
        checkpoint: checkpoints.Checkpoint | None = None,
    ) -> None:
        self.checkpoint = checkpoint = checkpoint or checkpoints.require(workdir)
        if checkpoint.task_changed:
            logging.warning("the code of the task has changed since the run in %s began", workdir)
        if self_play and checkpoint.config.goals != "self_play":
            raise InputError(f"the run in {workdir} has no Alice: it was not trained by self-play")
        config = evaluated(checkpoint.config, settings)
        self.config = config = (
            dataclasses.replace(config, goals="self_play") if self_play else config
        )
        self.latent = _choose_latent(workdir, config, checkpoint.progress.steps, settings.latent)
        self.tuned = (
            bool(checkpoint.progress.steps.get("tuning"))
            and self.latent != "true"
            and settings.phase != 2
        )
        if settings.phase == 3 and not self.tuned:
            raise InputError(
                "--phase=3 needs a run with --tuning_steps, and does not apply to its teacher"
            )
        self.ranges = choose_ranges(config, settings)
        models, holdout = load_world(config, settings, checkpoint.objects_digest)
        self.objects = holdout if holdout in ARRANGEMENTS else Path(config.objects).name
        self.experiment = Experiment(config, models, checkpoint.vocabulary, num_workers, holdout)
        self.rig = self.experiment.rig
        learned = checkpoint.restore(jax.eval_shape(self.experiment.init, 0), acting=True)
        self.weights = learned.weights(self.tuned)
        if learned.rivals:
            players = {
                "alice": learned.rivals.alice.params["policy"],
                "bob": learned.weights().policy,
            }
            self.weights = self.weights._replace(
                rivals={"alice": players["alice"], "past": players}
            )
        horizons, rivalry = (self.rig.horizon,), self.experiment.rivalry
        self.plan = Plan(self.latent, config.acting_noise, horizons, successes=1, rivalry=rivalry)

    @property
    def deployed(self) -> bool:
        """Whether the policy acts on nothing that a real robot would lack."""
        return self.latent == "estimated" or not METHODS[self.config.method].encoder

    def source(self) -> FixedGoals:
        """The episodes, from number 0."""
        rig = self.rig
        return FixedGoals(rig.sampler, rig.ranges[self.ranges], self.config.seed, Stream.EVALUATION)

    def open(self, episodes: int, depth: bool = False) -> Env:
        """A simulator for so many episodes. It renders if asked to, or if the policy needs it."""
        depth = depth or self.experiment.agent.method.sees_depth(self.latent)
        count, workers = min(max(episodes, 2), _MAX_ENVS), self.experiment.num_workers
        return self.rig.open(1, count, workers, depth, "reference")


def load_world(
    config: Config, settings: EvalConfig, digest: str = ""
) -> tuple[Sequence[Model], str]:
    """The objects, and the holdout that the task is built with."""
    holdout = "" if settings.holdout in (None, "objects") else str(settings.holdout)
    if holdout in ARRANGEMENTS:
        return load_arrangement(holdout, config.num_objects), holdout
    return config.read_objects(settings.holdout == "objects", digest).models, holdout


def choose_ranges(config: Config, settings: EvalConfig) -> str:
    """The ranges that were asked for, or else those of the task's protocol."""
    stock = config.backend == "maniskill2"
    ranges = settings.ranges or ("nominal" if stock else TASKS[config.task].ranges)
    if stock and ranges != "nominal":
        raise InputError(f"--ranges={ranges} needs --backend=sapien: ManiSkill2 does not randomize")
    return ranges


def _count(run: Config, settings: EvalConfig) -> int:
    """The objects in each episode."""
    holdout, usual = settings.holdout, run.num_objects
    if holdout not in (None, "objects") and TASKS[run.task].family != "rearrange":
        raise InputError(f"--holdout={holdout} needs a run of rearrange, and this is of {run.task}")
    if holdout in ARRANGEMENTS:
        if settings.objects or settings.object_scale:
            raise InputError(f"--holdout={holdout} brings its own objects")
        usual = ARRANGEMENTS[holdout].counts[-1]
    if holdout == "stack" and settings.num_objects == 1:
        raise InputError("--holdout=stack needs at least 2 objects")
    return settings.num_objects or max(usual, 2 * (holdout == "stack"))


def evaluated(run: Config, settings: EvalConfig) -> Config:
    """The run's settings, with the world of the evaluation in place of the world of training."""
    if run.env_id and (settings.backend == "sapien" or settings.holdout):
        raise InputError(f"this run is of {run.env_id}, and can be evaluated only there")
    catalogue = TASKS[run.task].catalogue
    objects = catalogue.canonical(run.objects if settings.objects is None else settings.objects)
    count = _count(run, settings)
    return dataclasses.replace(
        run,
        goals="fixed",
        num_objects=count,
        min_objects=count,
        objects=objects,
        object_scale=settings.object_scale or (run.object_scale if objects == run.objects else 1.0),
        seed=run.seed if settings.seed is None else settings.seed,
        acting_noise=run.acting_noise if settings.acting_noise is None else settings.acting_noise,
        backend=settings.backend or run.backend,
        physics_hz=settings.physics_hz or (run if run.env_id else Config).physics_hz,
    )


def _choose_latent(workdir: Path, config: Config, steps: dict[str, int], asked: str | None) -> str:
    method = METHODS[config.method]
    latent = asked or method.default_latent
    if asked and not method.encoder:
        raise InputError(
            f"--method={config.method} has no z, so --latent and --oracle do not apply"
        )
    if latent in ("estimated", "shuffled") and not steps.get("adapter"):
        remedy = "finish it with rma2-train" if method.adapter else "train one with rma2-adapt"
        raise InputError(
            f"the run in {workdir} has no adapter yet: {remedy}, or evaluate it with --oracle"
        )
    return latent
