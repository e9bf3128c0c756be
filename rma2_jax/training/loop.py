"""The loop that every phase goes through: collect, learn, log, and now and then save.

A phase runs in stretches of about `--checkpoint_steps`. Each begins from what a checkpoint holds
and nothing else, so a run that is resumed from one repeats the undisturbed run bit for bit.
"""

import contextlib
import copy
import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from rma2_jax.scene.model import set_digest
from rma2_jax.tasks import TASKS
from rma2_jax.training import checkpoints, metrics
from rma2_jax.training.checkpoints import Checkpoint, Progress
from rma2_jax.training.config import Config
from rma2_jax.training.experiment import Experiment, Learned
from rma2_jax.training.phases import Lesson, Metrics, Phase
from rma2_jax.training.records import EVAL_FILE
from rma2_jax.training.simulation import Simulation
from rma2_jax.training.timer import Timer

_BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{postfix}, {rate_fmt}, {remaining} left"


class Member(NamedTuple):
    """One seed's run, as of its last whole update."""

    workdir: Path
    config: Config
    learned: Learned
    progress: Progress
    run_id: str


class Loop:
    """Advances several seeds' runs in step. Only the first host writes files."""

    def __init__(
        self, experiment: Experiment, members: list[Member], started: float, wandb_project: str
    ) -> None:
        self._experiment, self._team, self._members = experiment, experiment.team, members
        self._started, self._wandb_project = started - members[0].progress.wall_time, wandb_project
        self._saved = members[0].progress.updates

    def run(self, phases: Sequence[Sequence[Phase]]) -> None:
        """Finishes each phase. When interrupted, it saves the latest weights for evaluation."""
        try:
            with contextlib.ExitStack() as stack:
                self._logs = [
                    stack.enter_context(
                        metrics.Log(m.workdir, m.config, self._wandb_project, m.run_id)
                    )
                    for m in self._written
                ]
                for same in phases:
                    self._finish(same)
        except (KeyboardInterrupt, BrokenPipeError):  # A hang-up may end our reader first.
            # A signal does not find all hosts at one update.
            if self._team.hosts == 1 and self._members[0].progress.updates > self._saved:
                self.save(resumable=False)
            raise

    @property
    def _written(self) -> list[Member]:
        return [] if self._team.host else self._members

    def _steps(self, name: str) -> list[int]:
        return [member.progress.steps.get(name, 0) for member in self._members]

    def _finish(self, phases: Sequence[Phase]) -> None:
        name, total = phases[0].name, phases[0].steps
        if (step := min(self._steps(name))) >= total:
            return
        for log, member in zip(self._logs, self._written, strict=True):
            (member.workdir / EVAL_FILE).unlink(missing_ok=True)  # It is of other weights.
            log.begin(name, member.progress)
        for i, (phase, member) in enumerate(zip(phases, self._members, strict=True)):
            if step:
                phase.source.memory = member.progress.memories[name]
            else:
                self._members[i] = member._replace(learned=phase.start(member.learned))
        with tqdm(
            desc=name,
            total=total,
            initial=step,
            unit=" steps",
            unit_scale=True,
            bar_format=_BAR,
            mininterval=1,
            smoothing=0.1,
            disable=self._team.host > 0,
        ) as bar:
            begin = 0
            for until, solver in sorted(phases[0].solvers.items()):
                if min(self._steps(name)) < until:
                    count = round((until - begin) / self._experiment.config.checkpoint_steps)
                    with Simulation(self._experiment, phases, solver) as simulation:
                        for end in np.linspace(begin, until, max(count, 1) + 1)[1:]:
                            self._stretch(phases, simulation, end, bar)
                begin = until

    def _stretch(
        self, phases: Sequence[Phase], simulation: Simulation, end: float, bar: tqdm
    ) -> None:
        name = phases[0].name
        if min(self._steps(name)) >= end:
            return
        for phase, member in zip(phases, self._members, strict=True):
            phase.source.started = member.progress.episodes.get(name, 0)
        while min(self._steps(name)) < end:
            rows = self._update(phases, simulation)
            for log, step, row in zip(self._logs, self._steps(name), rows, strict=False):
                log.write(step, time.monotonic() - self._started, row)
            if rates := [row["success_rate"] for row in rows if "success_rate" in row]:
                bar.set_postfix_str(f"training success {np.mean(rates):.0%}", refresh=False)
            bar.update(min(*self._steps(name), bar.total) - bar.n)
        for log in self._logs:
            log.sync()
        self.save()
        simulation.forget()

    def _update(self, phases: Sequence[Phase], simulation: Simulation) -> list[Metrics]:
        timer, members, team, name = Timer(), self._members, self._team, phases[0].name
        steps, learned = self._steps(name), [member.learned for member in members]
        with timer("total"):
            # They depend on nothing that a checkpoint lacks.
            entropies = [(member.config.seed, member.progress.updates) for member in members]
            own = [np.random.default_rng([*entropy, 1 + team.host]) for entropy in entropies]
            weights = [state.for_training(phases[0].tuned) for state in learned]
            rollouts = simulation.collect(weights, own, steps, timer)
            rows, offers = [], []
            for phase, rollout, rng in zip(phases, rollouts, own, strict=True):
                with timer("sample"):
                    heard = phase.source.hear(rollout.outcomes, rollout.ticks.notes)
                with timer("learn"):
                    lessons, row = phase.lessons(rollout, rng)
                rows.append(row | heard | metrics.summarize(rollout))
                offers.append(lessons)
            with timer("learn"):
                shared = [np.random.default_rng(entropy) for entropy in entropies]
                for lessons in zip(*offers, strict=True):
                    learned = self._learn(
                        lessons, learned, shared, min(steps) / phases[0].steps, rows
                    )
            taken = team.gather([rollout.steps for rollout in rollouts]).sum(0).tolist()
            started = team.gather([phase.source.started for phase in phases]).max(0).tolist()

        advanced = []
        for i, (member, row) in enumerate(zip(members, rows, strict=True)):
            progress = copy.deepcopy(member.progress)
            progress.updates += 1
            progress.steps[name], progress.episodes[name] = steps[i] + taken[i], started[i]
            progress.memories[name] = copy.deepcopy(phases[i].source.memory)
            advanced.append(member._replace(learned=learned[i], progress=progress))
            row |= {f"time/{stage}": seconds for stage, seconds in timer.seconds.items()}
            row["steps_per_second"] = taken[i] / timer.seconds["total"]
        self._members = advanced  # At once, so that an interruption finds a whole state.
        return rows

    def _learn(
        self,
        lessons: Sequence[Lesson],
        learned: list[Learned],
        rngs: list[Generator],
        progress: float,
        rows: list[Metrics],
    ) -> list[Learned]:
        """Takes one lesson of every seed's, and adds the means of its metrics to `rows`."""
        times = int(self._team.gather([lesson.times for lesson in lessons]).min())
        for _ in range(times):
            batches = [lesson.batch() for lesson in lessons]
            seeds = np.array([rng.integers(2**31) for rng in rngs], np.int32)
            results = self._team.update(lessons[0].update, learned, batches, seeds, progress)
            learned = [state for state, _ in results]
            for row, (_, measured) in zip(rows, results, strict=True):
                row |= {k: row.get(k, 0) + v / times for k, v in jax.device_get(measured).items()}
        return learned

    def save(self, resumable: bool = True) -> None:
        """Writes each seed's checkpoint."""
        experiment, wall_time = self._experiment, time.monotonic() - self._started
        for member in self._members:
            checkpoint = Checkpoint(
                member.config,
                experiment.agent.vocabulary,
                set_digest(experiment.models),
                dataclasses.replace(member.progress, wall_time=wall_time),
                checkpoints.flatten(member.learned),
                member.run_id,
                TASKS[member.config.task].digest,
            )
            checkpoints.save(member.workdir, checkpoint, resumable)
        self._saved = self._members[0].progress.updates
