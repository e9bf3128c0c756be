"""Runs a method's phases in a workdir, from its newest checkpoint, and then evaluates."""

import contextlib
import dataclasses
import itertools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from rma2_jax.errors import InputError
from rma2_jax.scene.model import set_digest
from rma2_jax.training import checkpoints, evaluation, metrics
from rma2_jax.training import workdir as workdirs
from rma2_jax.training.checkpoints import Checkpoint, Progress
from rma2_jax.training.config import Config, EvalConfig
from rma2_jax.training.experiment import Experiment, Learned
from rma2_jax.training.methods import METHODS
from rma2_jax.training.phases import AdapterPhase, Phase, TeacherPhase, TuningPhase
from rma2_jax.training.rigs import Env
from rma2_jax.training.rivals import Rivals
from rma2_jax.training.rollout import Collector
from rma2_jax.training.self_play import SelfPlayPhase
from rma2_jax.training.timer import Timer
from rma2_jax.training.vocabulary import Vocabulary

CHECKPOINT_SECONDS = 30.0
_BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{postfix}, {rate_fmt}, {remaining} left"


def train(
    workdir: Path, config: Config, num_workers: int = 0, teacher: Checkpoint | None = None
) -> dict[str, Any]:
    """Trains to the end and returns the evaluation. With `teacher`, phase 1 is taken from it."""
    started = time.monotonic()
    resumed = checkpoints.load(workdir)
    workdirs.check_settings(workdir, config, resumed.config if resumed else None)
    models = config.load_models()
    if (origin := resumed or teacher) and origin.objects_digest != set_digest(models):
        raise InputError(f"the objects in {config.objects} have changed since the run began")
    if resumed and teacher and not _same_teacher(resumed, teacher):
        raise InputError(f"{workdir} holds a run with another teacher; choose another --workdir")

    experiment = Experiment(config, models, Vocabulary.of(models), num_workers)
    if resumed:
        learned = resumed.restore(jax.eval_shape(experiment.init, 0))
    else:
        learned = _first_state(experiment, teacher)
    with workdirs.claim(workdir):
        taught = {"teacher": teacher.progress.steps["teacher"]} if teacher else {}
        progress = resumed.progress if resumed else Progress(steps=taught)
        run = _Run(workdir, experiment, started, progress, learned)
        if not resumed:
            run.save()  # From now on the folder is known to be this run's.
        workdirs.write_config(workdir, config)
        for phase in phases_of(experiment):
            run.finish(phase)
        result = workdir / workdirs.EVAL_FILE
        if not result.exists():
            settings = EvalConfig(episodes=config.eval_episodes)
            workdirs.write_json(result, evaluation.evaluate(workdir, settings, num_workers))
        return json.loads(result.read_bytes())


def adapt(workdir: Path, teacher: Path, num_workers: int = 0, **changes: Any) -> dict[str, Any]:
    """The later phases alone, on another run's teacher and with its settings, but for `changes`."""
    checkpoint = checkpoints.require(teacher)
    theirs = checkpoint.config
    if checkpoint.progress.steps.get("teacher", 0) < theirs.steps:
        raise InputError(
            f"the teacher in {teacher} is not fully trained; resume it with rma2-train"
        )
    row = METHODS[theirs.method]._replace(adapter=())
    fitting = [name for name, m in METHODS.items() if m.adapter and m._replace(adapter=()) == row]
    if not fitting:
        raise InputError(f"the run in {teacher} is {theirs.method}, which has no z to adapt")
    changes.setdefault("method", theirs.method if theirs.method in fitting else fitting[0])
    config = dataclasses.replace(theirs, **changes)
    if config.method not in fitting:
        raise InputError(
            f"--method={config.method} cannot use a teacher trained as {theirs.method}; "
            f"choose from {', '.join(fitting)}"
        )
    return train(workdir, config, num_workers, checkpoint)


def phases_of(experiment: Experiment) -> list[Phase]:
    """The phases of the experiment's method, in order."""
    wanted = (True, experiment.agent.method.adapter, experiment.config.tunes)
    first = SelfPlayPhase if experiment.rivalry else TeacherPhase
    kinds: tuple[Callable[[Experiment], Phase], ...] = first, AdapterPhase, TuningPhase
    return [kind(experiment) for kind in itertools.compress(kinds, wanted)]


def _first_state(experiment: Experiment, teacher: Checkpoint | None) -> Learned:
    """Fresh, or with what phase 1 left in `teacher` or in the run that `--init` names."""
    config = experiment.config
    fresh = jax.jit(experiment.init)(config.seed)
    taught = {name: getattr(fresh, name) for name in ("normalizers", "teacher", "rivals")}
    if teacher:
        return fresh._replace(**teacher.restore(taught))
    if not config.init:
        return fresh
    lender = checkpoints.require(checkpoints.locate(config.init))
    if (theirs := lender.config.task) != config.task:
        raise InputError(f"--init={config.init} is a run of {theirs}, not of {config.task}")
    learned = fresh._replace(**lender.lend(taught))
    bob = learned.teacher.params["policy"]
    return learned._replace(rivals=learned.rivals and Rivals.create(learned.rivals.alice, bob))


def _same_teacher(one: Checkpoint, other: Checkpoint) -> bool:
    names = [name for name in one.arrays if name.startswith("teacher")]
    return all(np.array_equal(one.arrays[name], other.arrays[name]) for name in names)


class _Run:
    """The state of a run, and the loop that every phase goes through."""

    def __init__(
        self,
        workdir: Path,
        experiment: Experiment,
        started: float,
        progress: Progress,
        learned: Learned,
    ) -> None:
        self._workdir, self._experiment = workdir, experiment
        self._progress, self._learned = progress, learned
        self._started, self._saved = started - progress.wall_time, time.monotonic()

    def finish(self, phase: Phase) -> None:
        """Collects and learns until the phase has had its steps."""
        experiment, progress, name = self._experiment, self._progress, phase.name
        config, step = experiment.config, progress.steps.get(name, 0)
        if step >= phase.steps:
            return
        (self._workdir / workdirs.EVAL_FILE).unlink(missing_ok=True)  # It is of other weights.
        phase.source.started = progress.episodes.get(name, 0)
        if step:
            phase.source.memory = progress.memories.get(name)
        else:
            self._learned = phase.start(self._learned)
        with (
            contextlib.closing(
                metrics.MetricsWriter(self._workdir, name, progress.updates, step)
            ) as log,
            tqdm(
                desc=name,
                total=phase.steps,
                initial=step,
                unit=" steps",
                unit_scale=True,
                bar_format=_BAR,
                mininterval=1,
                smoothing=0.1,
            ) as bar,
        ):
            for until, solver in sorted(phase.solvers.items()):
                if progress.steps.get(name, 0) < until:
                    with experiment.open_env(config.num_envs, phase.plan.latent, solver) as env:
                        self._advance(phase, until, env, log, bar)

    def _advance(
        self, phase: Phase, until: int, env: Env, log: metrics.MetricsWriter, bar: tqdm
    ) -> None:
        experiment, progress, name = self._experiment, self._progress, phase.name
        collector = Collector(env, experiment.rig, experiment.agent, phase.source, phase.plan)
        step = progress.steps.get(name, 0)
        while step < until:
            taken, row = self._update(phase, collector, step)
            step += taken
            progress.updates += 1
            progress.steps[name], progress.episodes[name] = step, phase.source.started
            progress.memories[name] = phase.source.memory
            log.write(step, time.monotonic() - self._started, row)
            if "success_rate" in row:
                bar.set_postfix_str(f"training success {row['success_rate']:.0%}", refresh=False)
            bar.update(min(step, phase.steps) - bar.n)
            if step >= phase.steps or time.monotonic() - self._saved > CHECKPOINT_SECONDS:
                self.save()

    def _update(self, phase: Phase, collector: Collector, step: int) -> tuple[int, dict[str, Any]]:
        timer = Timer()
        with timer("total"):
            # It depends on nothing that a resume would have to replay.
            rng = np.random.default_rng([self._experiment.config.seed, self._progress.updates])
            weights = self._learned.for_training(phase.tuned)
            rollout = collector.collect(weights, phase.ticks, rng, step, timer)
            with timer("sample"):
                heard = phase.source.hear(rollout.outcomes, rollout.ticks.notes)
            with timer("learn"):
                self._learned, row = phase.learn(self._learned, rollout, rng, step / phase.steps)
                row = jax.device_get(row) | heard
        row |= metrics.summarize(rollout) | {f"time/{k}": v for k, v in timer.seconds.items()}
        return rollout.steps, row | {"steps_per_second": rollout.steps / timer.seconds["total"]}

    def save(self) -> None:
        """Writes a checkpoint."""
        experiment = self._experiment
        self._progress.wall_time = time.monotonic() - self._started
        checkpoint = Checkpoint(
            experiment.config,
            experiment.agent.vocabulary,
            set_digest(experiment.models),
            self._progress,
            checkpoints.flatten(self._learned),
        )
        checkpoints.save(self._workdir, checkpoint)
        self._saved = time.monotonic()
