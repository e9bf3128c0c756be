"""The loop that every phase goes through: collect, learn, log, and now and then save.

A phase runs in checkpoint intervals of about `--checkpoint_steps`. Each begins from what a
checkpoint holds and nothing else, so a resumed run repeats the undisturbed one bit for bit.
"""

import contextlib
import copy
import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from rma2_jax.agents.state import Metrics, TrainState, UpdateJob
from rma2_jax.rollout.timer import Timer
from rma2_jax.runs import checkpoints, metrics, schema
from rma2_jax.runs.records import EVAL_FILE
from rma2_jax.runs.schema import Checkpoint, Progress
from rma2_jax.training.data_parallel import DataParallel
from rma2_jax.training.phases import Phase
from rma2_jax.training.simulation import Simulation

_BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{postfix}, {rate_fmt}, {remaining} left"
_STYLE: Any = {"unit": " steps", "unit_scale": True, "bar_format": _BAR, "mininterval": 1}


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
            rows = self._update(phases, simulation)
            for log, step, row in zip(self._logs, self._steps(name), rows, strict=False):
                log.write(step, time.monotonic() - self._started, row)
            if rates := [row["success_rate"] for row in rows if "success_rate" in row]:
                bar.set_postfix_str(f"training success {np.mean(rates):.0%}", refresh=False)
            bar.update(min(*self._steps(name), bar.total) - bar.n)
        for log in self._logs:
            log.sync()
        self.save()
        simulation.reset()

    def _update(self, phases: Sequence[Phase], simulation: Simulation) -> list[Metrics]:
        timer, runs, parallel, name = Timer(), self._runs, self._parallel, phases[0].name
        steps, states = self._steps(name), [run.state for run in runs]
        with timer("total"):
            # They depend on nothing that a checkpoint lacks.
            entropies = [(run.identity.settings["seed"], run.progress.updates) for run in runs]
            own = [np.random.default_rng([*entropy, 1 + parallel.host]) for entropy in entropies]
            weights = [state.acting(phases[0].tuned) for state in states]
            rollouts = simulation.collect(weights, own, steps, timer)
            rows, offers = [], []
            for phase, rollout, rng in zip(phases, rollouts, own, strict=True):
                with timer("sample"):
                    learned = phase.source.update(rollout.outcomes, rollout.transitions.notes)
                with timer("learn"):
                    jobs, row = phase.jobs(rollout, rng)
                rows.append(row | learned | rollout.summary())
                offers.append(jobs)
            with timer("learn"):
                shared = [np.random.default_rng(entropy) for entropy in entropies]
                for jobs in zip(*offers, strict=True):
                    states = self._learn(jobs, states, shared, min(steps) / phases[0].steps, rows)
            taken = parallel.gather([rollout.steps for rollout in rollouts]).sum(0).tolist()
            started = parallel.gather([phase.starts.started for phase in phases]).max(0).tolist()

        advanced = []
        for i, (run, row) in enumerate(zip(runs, rows, strict=True)):
            progress = copy.deepcopy(run.progress)
            progress.updates += 1
            progress.steps[name], progress.episodes[name] = steps[i] + taken[i], started[i]
            progress.sources[name] = copy.deepcopy(phases[i].starts.state)
            advanced.append(run._replace(state=states[i], progress=progress))
            row |= {f"time/{stage}": seconds for stage, seconds in timer.seconds.items()}
            row["steps_per_second"] = taken[i] / timer.seconds["total"]
        self._runs = advanced  # At once, so that an interruption finds a whole state.
        return rows

    def _learn(
        self,
        jobs: Sequence[UpdateJob],
        states: list[TrainState],
        rngs: list[Generator],
        progress: float,
        rows: list[Metrics],
    ) -> list[TrainState]:
        """Does one job of every seed's, and adds the means of its metrics to `rows`."""
        times = int(self._parallel.gather([job.times for job in jobs]).min())
        for _ in range(times):
            batches = [job.batch() for job in jobs]
            seeds = np.array([rng.integers(2**31) for rng in rngs], np.int32)
            results = self._parallel.update(jobs[0].update, states, batches, seeds, progress)
            states = [state for state, _ in results]
            for row, (_, measured) in zip(rows, results, strict=True):
                row |= {k: row.get(k, 0) + v / times for k, v in jax.device_get(measured).items()}
        return states

    def save(self, resumable: bool = True) -> None:
        """Writes each seed's checkpoint."""
        for run in self._runs:
            progress = dataclasses.replace(run.progress, wall_time=time.monotonic() - self._started)
            arrays = schema.flatten(run.state)
            now = dataclasses.replace(run.identity, progress=progress, arrays=arrays)
            checkpoints.save(run.workdir, now, resumable)
        self._saved = self._runs[0].progress.updates
