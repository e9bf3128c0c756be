"""Measures a policy with the reference solver, on episodes that training never saw."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from rma2_jax.errors import InputError
from rma2_jax.goals.fixed import FixedGoals, Outcome, Stream
from rma2_jax.scene.arrangements import ARRANGEMENTS, load_arrangement
from rma2_jax.scene.model import Model
from rma2_jax.tasks import TASKS, placement
from rma2_jax.tasks.layouts import MOVES
from rma2_jax.tasks.rearrange import Rearrange
from rma2_jax.training import checkpoints
from rma2_jax.training.agent import Weights
from rma2_jax.training.config import Config, EvalConfig
from rma2_jax.training.experiment import Experiment
from rma2_jax.training.methods import METHODS
from rma2_jax.training.rigs import Rig, SapienRig
from rma2_jax.training.rollout import Collector, Plan
from rma2_jax.training.timer import Timer

_MAX_ENVS = 48
_Z95 = 1.959964


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a proportion."""
    centre = successes + _Z95**2 / 2
    half = _Z95 * math.sqrt(successes * (trials - successes) / trials + _Z95**2 / 4)
    total = trials + _Z95**2
    return max((centre - half) / total, 0.0), min((centre + half) / total, 1.0)


def run_episodes(
    experiment: Experiment, weights: Weights, source: FixedGoals, latent: str, count: int
) -> list[Outcome]:
    """The outcomes of episodes 0 to `count` - 1, however long each takes.

    Later episodes fill the environments that finish early, and are not counted: taking the first
    `count` to finish would favour successes.
    """
    plan = Plan(latent, experiment.config.acting_noise, (experiment.rig.horizon,), successes=1)
    rng = np.random.default_rng(0)
    outcomes: list[Outcome] = []
    with (
        experiment.open_env(min(max(count, 2), _MAX_ENVS), latent, "reference") as env,
        tqdm(desc="evaluation", total=count, unit="episode", leave=False, mininterval=1) as bar,
    ):
        collector = Collector(env, experiment.rig, experiment.agent, source, plan)
        while len(outcomes) < count:
            ended = collector.collect(weights, 5, rng, 0, Timer()).outcomes
            outcomes += [outcome for outcome in ended if outcome.number < count]
            bar.update(len(outcomes) - bar.n)
    return sorted(outcomes)


def _statistics(outcomes: Sequence[Outcome], horizon: int) -> dict[str, Any]:
    successes = sum(outcome.success for outcome in outcomes)
    lengths = [outcome.length if outcome.success else horizon for outcome in outcomes]
    return {
        "success_rate": successes / len(outcomes),
        "success_ci95": [round(bound, 4) for bound in wilson_interval(successes, len(outcomes))],
        "episode_length": round(float(np.mean(lengths)), 2),
        "episodes": len(outcomes),
    }


def evaluate(workdir: Path, settings: EvalConfig, num_workers: int = 0) -> dict[str, Any]:
    """Evaluates the newest checkpoint in `workdir`, and returns a report that JSON can hold."""
    checkpoint = checkpoints.require(workdir)
    config, steps = _evaluated(checkpoint.config, settings), checkpoint.progress.steps
    latent = _choose_latent(workdir, config, steps, settings.latent)
    tuned = bool(steps.get("tuning")) and latent != "true" and settings.phase != 2
    if settings.phase == 3 and not tuned:
        raise InputError(
            "--phase=3 needs a run with --tuning_steps, and does not apply to its teacher"
        )
    stock = config.backend == "maniskill2"
    ranges = settings.ranges or ("nominal" if stock else TASKS[config.task].ranges)
    if stock and ranges != "nominal":
        raise InputError(f"--ranges={ranges} needs --backend=sapien: ManiSkill2 does not randomize")
    holdout = "" if settings.holdout in (None, "objects") else str(settings.holdout)
    models: Sequence[Model]
    if holdout in ARRANGEMENTS:
        models = load_arrangement(holdout, config.num_objects)
    else:
        models = config.load_models(held_out=settings.holdout == "objects")

    experiment = Experiment(config, models, checkpoint.vocabulary, num_workers, holdout)
    weights = checkpoint.restore(jax.eval_shape(experiment.init, 0), acting=True).weights(tuned)
    rig = experiment.rig
    source = FixedGoals(rig.sampler, rig.ranges[ranges], config.seed, Stream.EVALUATION)
    outcomes = run_episodes(experiment, weights, source, latent, settings.episodes)

    by_name, horizon = collections.defaultdict(list), rig.horizon * config.num_objects
    for outcome in outcomes:
        by_name[rig.names[outcome.model]].append(outcome)
    objects = holdout if holdout in ARRANGEMENTS else Path(config.objects).name
    return _statistics(outcomes, horizon) | {
        "task": config.env_id or config.task,
        "method": config.method,
        "objects": config.env_id or objects,
        "holdout": settings.holdout,
        **_placement(rig, config),
        "goals": checkpoint.config.goals,
        "latent": latent,
        "tuned": tuned,
        "acting_noise": config.acting_noise,
        "deployed": latent == "estimated" or not METHODS[config.method].encoder,
        "ranges": ranges,
        "solver": "reference",
        "physics_hz": config.physics_hz,
        "backend": config.backend,
        "seed": config.seed,
        "broken_episodes": sum(outcome.broken for outcome in outcomes),
        "training_steps": steps,
        "training_seconds": round(checkpoint.progress.wall_time, 1),
        "per_object": {name: _statistics(group, horizon) for name, group in by_name.items()},
    }


def _placement(rig: Rig, config: Config) -> dict[str, Any]:
    """What a figure for `rearrange` must be read with."""
    if not (isinstance(rig, SapienRig) and isinstance(rig.task, Rearrange)):
        return {}
    area = rig.task.area
    return {
        "num_objects": config.num_objects,
        "area": [round(2 * half, 3) for half in area.half_size] + [area.height],
        "position_tolerance": placement.POSITION_TOLERANCE,
        "angle_tolerance": placement.ANGLE_TOLERANCE if config.match == "pose" else None,
    }


def _count(run: Config, settings: EvalConfig) -> int:
    """The objects in each episode."""
    holdout, usual = settings.holdout, run.num_objects
    if holdout not in (None, "objects") and run.task != "rearrange":
        raise InputError(f"--holdout={holdout} needs a run of rearrange, and this is of {run.task}")
    if holdout in ARRANGEMENTS:
        if settings.objects or settings.object_scale:
            raise InputError(f"--holdout={holdout} brings its own objects")
        usual = ARRANGEMENTS[holdout].counts[-1]
    if holdout == "stack" and settings.num_objects == 1:
        raise InputError("--holdout=stack needs at least 2 objects")
    return settings.num_objects or max(usual, 2 * (holdout == "stack"))


def _evaluated(run: Config, settings: EvalConfig) -> Config:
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


def describe(report: dict[str, Any]) -> str:
    """A report in one line."""
    low, high = report["success_ci95"]
    policy = "deployed" if report["deployed"] else f"not deployed: {report['latent']} z"
    objects = ("held-out " if report["holdout"] == "objects" else "") + report["objects"]
    if "area" in report:
        angle = (
            f"and {report['angle_tolerance']} rad" if report["angle_tolerance"] else "at any angle"
        )
        move = report["holdout"] if report["holdout"] in MOVES else "rearranging"
        objects = (
            f"{move} with {report['num_objects']} × {objects} in "
            f"{' × '.join(map(str, report['area']))} m, to {report['position_tolerance']} m {angle}"
        )
    return (
        f"success {report['success_rate']:.1%} (95% CI {low:.1%} to {high:.1%}), mean length "
        f"{report['episode_length']:.1f}, {report['episodes']:,} episodes of {objects}, "
        f"{report['ranges']} ranges, {policy}, in {report['backend']} at {report['physics_hz']} Hz"
    )
