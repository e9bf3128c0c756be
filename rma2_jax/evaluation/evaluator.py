"""Measures a policy with the reference solver, on episodes that training never saw."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from rma2_jax.agents.agent import Weights
from rma2_jax.envs.advance import TimeStep
from rma2_jax.evaluation.intervals import wilson_interval
from rma2_jax.evaluation.setup import EvalSetup
from rma2_jax.goals.fixed import Outcome
from rma2_jax.rollout.actor import Actor
from rma2_jax.rollout.collector import Collector, Rollout
from rma2_jax.rollout.faults import retry
from rma2_jax.rollout.timer import Timer
from rma2_jax.settings import Flags
from rma2_jax.tasks.rearrange.layouts import MOVES

_CHANGES = (
    "object_scale",
    "phase",
    "acting_noise",
    "imperfections",
)  # that no other part of a protocol shows


def rollouts(collector: Collector, weights: Weights) -> Iterator[Rollout]:
    """Short ones without end, whose action noise is the same each time."""
    rng = np.random.default_rng(0)
    while True:
        yield collector.collect(weights, 5, rng, 0, Timer())


def run_episodes(setup: EvalSetup, count: int) -> tuple[list[Outcome], float]:
    """The outcomes of episodes 0 to `count` - 1, however long each takes, and the top speed.

    Later episodes fill the environments that finish early, and are not counted: taking the first
    `count` to finish would favour successes.
    """

    def speeds(_: Weights, step: TimeStep, *__: Any) -> Any:
        env = setup.env
        if not env.is_real:
            return np.zeros((len(step.broken), 1), np.float32)
        velocities = env.unpack(step.reading.state).joint_velocities[:, :-2]
        return abs(velocities) / np.float32(env.task.robot.limits.speeds)

    actor = Actor(setup.env, setup.agent, dataclasses.replace(setup.rollout, keep=speeds))
    outcomes, top_speed = list[Outcome](), 0.0
    with (
        setup.open(count) as simulator,
        tqdm(desc="evaluation", total=count, unit="episode", leave=False, mininterval=1) as bar,
    ):
        stream = rollouts(Collector(simulator, actor, setup.source()), setup.weights)
        while len(outcomes) < count:
            rollout = next(stream)
            outcomes += [outcome for outcome in rollout.outcomes if outcome.number < count]
            top_speed = max(top_speed, float(rollout.transitions.kept.max()))
            bar.update(len(outcomes) - bar.n)
    return sorted(outcomes), top_speed


def _statistics(outcomes: Sequence[Outcome], horizon: int) -> dict[str, Any]:
    successes = sum(outcome.success for outcome in outcomes)
    lengths = [max(outcome.length, horizon * (not outcome.success)) for outcome in outcomes]
    return {
        "success_rate": successes / len(outcomes),
        "success_ci95": [round(bound, 4) for bound in wilson_interval(successes, len(outcomes))],
        "episode_length": round(float(np.mean(lengths)), 2),
        "episodes": len(outcomes),
    }


def evaluate(workdir: Path, flags: Flags, num_workers: int = 0) -> dict[str, Any]:
    """Evaluates the newest checkpoint in `workdir`, and returns a report that JSON can hold."""
    setup = EvalSetup(workdir, flags, num_workers)
    return report(setup, *retry(lambda: run_episodes(setup, setup.config.episodes)))


def report(setup: EvalSetup, outcomes: Sequence[Outcome], top_speed: float) -> dict[str, Any]:
    """`top_speed` is the greatest share of its limit at which a real robot's arm joint moved."""
    checkpoint, config, world, env = setup.checkpoint, setup.config, setup.world, setup.env
    by_name, horizon = collections.defaultdict(list), env.horizon * env.most_objects
    for outcome in outcomes:
        by_name[env.names[outcome.model]].append(outcome)
    changes = {name: x for name in _CHANGES if (x := getattr(config, name)) is not None}
    return _statistics(outcomes, horizon) | {
        "task": world.config.env_id or world.config.task,
        "method": setup.agent.config.method,
        "objects": world.objects,
        "holdout": config.holdout,
        **env.protocol,
        "goals": checkpoint.settings["goals"],
        "latent": setup.latent,
        "tuned": setup.tuned,
        "acting_noise": setup.agent.config.acting_noise,
        "deployed": setup.deployed,
        "ranges": world.ranges,
        "solver": "reference",
        "physics_hz": world.config.physics_hz,
        "backend": world.config.backend,
        "seed": setup.seed,
        "changes": changes | {k: x for k, x in world.changes.items() if k not in env.protocol},
        "broken_episodes": sum(outcome.broken for outcome in outcomes),
        **({"top_speed": round(float(top_speed), 3)} if env.is_real else {}),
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


def fit(report: dict[str, Any]) -> str:
    """How the task was fitted to the robot, in a line for each way in which it was."""
    lines = []
    if robot := report.get("robot"):
        lines.append(
            "fitted to {name}: the layout is scaled by {layout_scale:g} and objects by "
            "{object_scale:g}, and none weighs over {payload:g} kg".format(**robot)
        )
    if shrunk := report.get("largest_scales"):
        lines.append(f"kept small enough for the hand: {', '.join(shrunk)}")
    if left_out := report.get("left_out"):
        lines.append(f"left out, since the hand has no grasp: {', '.join(left_out)}")
    return "\n".join(lines)


def protocol(report: dict[str, Any]) -> str:
    """What a report measured. Only reports that agree in it may be pooled."""
    policy = "deployed" if report["deployed"] else f"not deployed: {report['latent']} z"
    objects = ("held-out " if report["holdout"] == "objects" else "") + report["objects"]
    if "area" in report:
        radians = report["angle_tolerance"]
        angle = f"and {radians} rad" if radians else "at any angle"
        move = report["holdout"] if report["holdout"] in MOVES else "rearranging"
        objects = (
            f"{move} with {report['num_objects']} × {objects} in "
            f"{' × '.join(map(str, report['area']))} m, to {report['position_tolerance']} m {angle}"
        )
    if robot := report.get("robot"):
        objects += f" as fitted to {robot['name']}"
    changes = "".join(f", --{name}={value}" for name, value in report.get("changes", {}).items())
    return (
        f"{objects}, {report['ranges']} ranges, {policy}, in {report['backend']} at "
        f"{report['physics_hz']} Hz{changes}"
    )
