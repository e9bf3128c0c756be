"""The loop that every phase goes through: collect, learn, log, and now and then save.

A phase runs in checkpoint intervals of about `--checkpoint_steps`. Each begins from what a
checkpoint holds and nothing else, so a resumed run repeats the undisturbed one bit for bit.
"""

import contextlib
import copy
import dataclasses
import functools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from rma2_jax import runtime
from rma2_jax.agents.state import Metrics, TrainState, UpdateJob
from rma2_jax.rollout.collector import Rollout
from rma2_jax.rollout.timer import Timer
from rma2_jax.runs import checkpoints, metrics, schema
from rma2_jax.runs.records import EVAL_FILE
from rma2_jax.runs.schema import Checkpoint, Progress
from rma2_jax.training.data_parallel import DataParallel
from rma2_jax.training.phases import Phase
from rma2_jax.training.simulation import Simulation

_BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{postfix}, {rate_fmt}, {remaining} left"
_STYLE: Any = {"unit": " steps", "unit_scale": True, "bar_format": _BAR, "mininterval": 1}
_Collected = tuple[list[Rollout], list[Generator]]  # for each seed


class Resources(NamedTuple):
    """How a run is carried out. None of it changes the result."""

    num_workers: int = 0  # 0 is one for each core.
    wandb_project: str = ""


class SeedRun(NamedTuple):
    """One seed's run, as of its last whole update."""

    workdir: Path
    state: TrainState
    progress: Progress
    identity: Checkpoint  # What each of its checkpoints holds beside those two.


class Loop:
    """Advances several seeds' runs in step. Only the first host writes files."""

    def __init__(
        self, runs: list[SeedRun], parallel: DataParallel, resources: Resources, started: float
    ) -> None:
        self._runs, self._parallel, self._resources = runs, parallel, resources
        self._started, self._saved = started - runs[0].progress.wall_time, runs[0].progress.updates
        self._ahead: _Collected | None = None  # during the last update. An interval ends with none.

    def run(self, phases: Sequence[Sequence[Phase]]) -> None:
        """Finishes each phase. When interrupted, it saves the latest weights for evaluation."""
        try:
            with contextlib.ExitStack() as stack:
                project = self._resources.wandb_project
                logs = (metrics.Log(run.workdir, run.identity, project) for run in self._written)
                self._logs = [stack.enter_context(log) for log in logs]
                for same in phases:
                    self._finish(same)
        except KeyboardInterrupt, BrokenPipeError:  # A hang-up may end our reader first.
            # A signal does not find all hosts at one update.
            if self._parallel.hosts == 1 and self._runs[0].progress.updates > self._saved:
                self.save(resumable=False)
            raise

    @property
    def _written(self) -> list[SeedRun]:
        return [] if self._parallel.host else self._runs

    def _steps(self, name: str) -> list[int]:
        return [run.progress.steps.get(name, 0) for run in self._runs]

    def _finish(self, phases: Sequence[Phase]) -> None:
        name, total = phases[0].name, phases[0].steps
        if (step := min(self._steps(name))) >= total:
            return
        for log, run in zip(self._logs, self._written, strict=True):
            (run.workdir / EVAL_FILE).unlink(missing_ok=True)  # It is of other weights.
            log.begin(name, run.progress)
        for i, (phase, run) in enumerate(zip(phases, self._runs, strict=True)):
            if step:
                phase.starts.state = run.progress.sources[name]
            else:
                self._runs[i] = run._replace(state=phase.start(run.state))
        quiet = self._parallel.host > 0
        with tqdm(None, name, total, initial=step, smoothing=0.1, disable=quiet, **_STYLE) as bar:
            begin = 0
            for until, solver in sorted(phases[0].solvers.items()):
                if min(self._steps(name)) < until:
                    count = round((until - begin) / phases[0].config.checkpoint_steps)
                    with Simulation(phases, solver, self._resources.num_workers) as simulation:
                        for end in np.linspace(begin, until, max(count, 1) + 1)[1:]:
                            self._interval(simulation, end, bar)
                begin = until

    def _interval(self, simulation: Simulation, end: float, bar: tqdm) -> None:
        phases, name = simulation.phases, simulation.phases[0].name
        if min(self._steps(name)) >= end:
            return
        for phase, run in zip(phases, self._runs, strict=True):
            phase.starts.started = run.progress.episodes.get(name, 0)
        while min(self._steps(name)) < end:
            rows = self._update(simulation, end)
            for log, step, row in zip(self._logs, self._steps(name), rows, strict=False):
                log.write(step, time.monotonic() - self._started, row)
            if rates := [row["success_rate"] for row in rows if "success_rate" in row]:
                bar.set_postfix_str(f"training success {np.mean(rates):.0%}", refresh=False)
            bar.update(min(*self._steps(name), bar.total) - bar.n)
        for log in self._logs:
            log.sync()
        self.save()
        simulation.reset()

    def _collect(
        self, simulation: Simulation, progresses: Sequence[Progress], timer: Timer
    ) -> _Collected:
        """The rollouts that follow `progresses`, by the newest weights."""
        phase, host = simulation.phases[0], 1 + self._parallel.host
        pairs = zip(simulation.phases, progresses, strict=True)
        # They depend on nothing that a checkpoint lacks.
        rngs = [np.random.default_rng([own.seed, now.updates, host]) for own, now in pairs]
        weights = [run.state.acting(phase.tuned) for run in self._runs]
        steps = [progress.steps.get(phase.name, 0) for progress in progresses]
        return simulation.collect(weights, rngs, steps, timer), rngs

    def _advanced(self, phases: Sequence[Phase], rollouts: list[Rollout]) -> list[Progress]:
        """Each seed's progress, with these rollouts and the update on them."""
        name, gather = phases[0].name, self._parallel.gather
        taken = gather([rollout.steps for rollout in rollouts]).sum(0).tolist()
        started = gather([phase.starts.started for phase in phases]).max(0).tolist()
        progresses = [copy.deepcopy(run.progress) for run in self._runs]
        for i, progress in enumerate(progresses):
            progress.updates += 1
            progress.steps[name] = progress.steps.get(name, 0) + taken[i]
            progress.episodes[name] = started[i]
            progress.sources[name] = copy.deepcopy(phases[i].starts.state)
        return progresses

    def _update(self, simulation: Simulation, end: float) -> list[Metrics]:
        """With a policy lag it also collects the next rollouts, unless these reach step `end`."""
        timer, phases, name = Timer(), simulation.phases, simulation.phases[0].name
        before = [run.progress for run in self._runs]
        with timer("total"):
            rollouts, rngs = self._ahead or self._collect(simulation, before, timer)
            rows, offers, self._ahead = [], [], None
            for phase, rollout, rng in zip(phases, rollouts, rngs, strict=True):
                with timer("sample"):
                    learned = phase.source.update(rollout.outcomes, rollout.transitions.notes)
                with timer("learn"):
                    jobs, row = phase.jobs(rollout, rng)
                rows.append(row | learned | rollout.summary())
                offers.append(jobs)
            after = self._advanced(phases, rollouts)
            learn = functools.partial(self._learn, phases, offers, rows, timer)
            if phases[0].config.policy_lag and min(now.steps[name] for now in after) < end:
                with ThreadPoolExecutor(1) as learner:
                    learning = learner.submit(learn)
                    self._ahead = self._collect(simulation, after, timer)
                states = learning.result()
            else:
                states = learn()

        for row, step, now in zip(rows, self._steps(name), after, strict=True):
            row |= {f"time/{stage}": seconds for stage, seconds in timer.seconds.items()}
            row["steps_per_second"] = (now.steps[name] - step) / timer.seconds["total"]
        news = zip(self._runs, states, after, strict=True)
        # At once, so that an interruption finds a whole state.
        self._runs = [run._replace(state=state, progress=now) for run, state, now in news]
        return rows

    def _learn(
        self,
        phases: Sequence[Phase],
        offers: list[list[UpdateJob]],
        rows: list[Metrics],
        timer: Timer,
    ) -> list[TrainState]:
        """Does every seed's jobs, and adds the means of their metrics to `rows`."""
        states, updates = [run.state for run in self._runs], self._runs[0].progress.updates
        rngs = [np.random.default_rng([phase.seed, updates]) for phase in phases]
        progress = min(self._steps(phases[0].name)) / phases[0].steps
        with timer("learn"), runtime.standard_numerics():  # A thread does not inherit them.
            for jobs in zip(*offers, strict=True):
                times = int(self._parallel.gather([job.times for job in jobs]).min())
                for _ in range(times):
                    seeds = np.array([rng.integers(2**31) for rng in rngs], np.int32)
                    given = states, [job.batch() for job in jobs], seeds, progress
                    results = self._parallel.update(jobs[0].update, *given)
                    states = [state for state, _ in results]
                    for row, new in zip(rows, jax.device_get([r[1] for r in results]), strict=True):
                        row |= {name: row.get(name, 0) + x / times for name, x in new.items()}
        return states

    def save(self, resumable: bool = True) -> None:
        """Writes each seed's checkpoint."""
        for run in self._runs:
            progress = dataclasses.replace(run.progress, wall_time=time.monotonic() - self._started)
            arrays = schema.flatten(run.state)
            now = dataclasses.replace(run.identity, progress=progress, arrays=arrays)
            checkpoints.save(run.workdir, now, resumable)
        self._saved = self._runs[0].progress.updates
