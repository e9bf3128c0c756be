"""Measures a policy with the reference solver, on episodes that training never saw."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from rma2_jax.goals.fixed import Outcome
from rma2_jax.tasks.layouts import MOVES
from rma2_jax.training.agent import Weights
from rma2_jax.training.config import EvalConfig
from rma2_jax.training.faults import persist
from rma2_jax.training.intervals import wilson_interval
from rma2_jax.training.rollout import Collector, Rollout
from rma2_jax.training.ticks import Ticker
from rma2_jax.training.timer import Timer
from rma2_jax.training.trial import Trial

_CHANGES = ("object_scale", "phase", "acting_noise")  # that no other part of a protocol shows


def rollouts(collector: Collector, weights: Weights) -> Iterator[Rollout]:
    """Short ones without end, whose action noise is the same each time."""
    rng = np.random.default_rng(0)
    while True:
        yield collector.collect(weights, 5, rng, 0, Timer())


def run_episodes(trial: Trial, count: int) -> list[Outcome]:
    """The outcomes of episodes 0 to `count` - 1, however long each takes.

    Later episodes fill the environments that finish early, and are not counted: taking the first
    `count` to finish would favour successes.
    """
    ticker = Ticker(trial.rig, trial.experiment.agent, trial.plan)
    outcomes: list[Outcome] = []
    with (
        trial.open(count) as env,
        tqdm(desc="evaluation", total=count, unit="episode", leave=False, mininterval=1) as bar,
    ):
        stream = rollouts(Collector(env, ticker, trial.source()), trial.weights)
        while len(outcomes) < count:
            outcomes += [outcome for outcome in next(stream).outcomes if outcome.number < count]
            bar.update(len(outcomes) - bar.n)
    return sorted(outcomes)


def _statistics(outcomes: Sequence[Outcome], horizon: int) -> dict[str, Any]:
    successes = sum(outcome.success for outcome in outcomes)
    lengths = [max(outcome.length, horizon * (not outcome.success)) for outcome in outcomes]
    return {
        "success_rate": successes / len(outcomes),
        "success_ci95": [round(bound, 4) for bound in wilson_interval(successes, len(outcomes))],
        "episode_length": round(float(np.mean(lengths)), 2),
        "episodes": len(outcomes),
    }


def evaluate(workdir: Path, settings: EvalConfig, num_workers: int = 0) -> dict[str, Any]:
    """Evaluates the newest checkpoint in `workdir`, and returns a report that JSON can hold."""
    trial = Trial(workdir, settings, num_workers)
    checkpoint, config, rig = trial.checkpoint, trial.config, trial.rig
    outcomes = persist(lambda: run_episodes(trial, settings.episodes))
    by_name, horizon = collections.defaultdict(list), rig.horizon * config.num_objects
    for outcome in outcomes:
        by_name[rig.names[outcome.model]].append(outcome)
    return _statistics(outcomes, horizon) | {
        "task": config.env_id or config.task,
        "method": config.method,
        "objects": config.env_id or trial.objects,
        "holdout": settings.holdout,
        **rig.protocol,
        "goals": checkpoint.config.goals,
        "latent": trial.latent,
        "tuned": trial.tuned,
        "acting_noise": config.acting_noise,
        "deployed": trial.deployed,
        "ranges": trial.ranges,
        "solver": "reference",
        "physics_hz": config.physics_hz,
        "backend": config.backend,
        "seed": config.seed,
        "changes": {name: x for name in _CHANGES if (x := getattr(settings, name)) is not None},
        "broken_episodes": sum(outcome.broken for outcome in outcomes),
        "training_steps": checkpoint.progress.steps,
        "training_seconds": round(checkpoint.progress.wall_time, 1),
        "per_object": {name: _statistics(group, horizon) for name, group in by_name.items()},
    }


def describe(report: dict[str, Any]) -> str:
    """A report in one line."""
    low, high = report["success_ci95"]
    return (
        f"success {report['success_rate']:.1%} (95% CI {low:.1%} to {high:.1%}), mean length "
        f"{report['episode_length']:.1f}, {report['episodes']:,} episodes of {protocol(report)}"
    )


def protocol(report: dict[str, Any]) -> str:
    """What a report measured. Only reports that agree in it may be pooled."""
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
    changes = "".join(f", --{name}={value}" for name, value in report.get("changes", {}).items())
    return (
        f"{objects}, {report['ranges']} ranges, {policy}, in {report['backend']} at "
        f"{report['physics_hz']} Hz{changes}"
    )
