"""A phase's rollouts, from one pool of workers that all seeds share and that survives faults."""

from collections.abc import Sequence
from typing import Self

from numpy.random import Generator

from rma2_jax.errors import WorkerError
from rma2_jax.training.agent import Weights
from rma2_jax.training.experiment import Experiment
from rma2_jax.training.faults import persist
from rma2_jax.training.phases import Phase
from rma2_jax.training.rollout import Collector, Rollout
from rma2_jax.training.ticks import Ticker
from rma2_jax.training.timer import Timer


class Simulation:
    """`phases` has the same phase for each seed."""

    def __init__(self, experiment: Experiment, phases: Sequence[Phase], solver: str) -> None:
        self._experiment, self._phases, self._solver = experiment, phases, solver
        self._ticker = Ticker(experiment.rig, experiment.agent, phases[0].plan)
        self._open()

    def _open(self) -> None:
        experiment, latent = self._experiment, self._ticker.plan.latent
        self._env = experiment.open_env(
            experiment.team.num_envs, latent, self._solver, len(self._phases)
        )
        self._begin()

    def _begin(self) -> None:
        each = self._env.lanes // len(self._phases)
        self._collectors = [
            Collector(self._env, self._ticker, phase.source, range(i * each, (i + 1) * each))
            for i, phase in enumerate(self._phases)
        ]
        for phase in self._phases:
            phase.source.forget()
        self._stale = False

    def forget(self) -> None:
        """From here on all goes as in a process that has just read a checkpoint.

        PhysX cannot save its contacts, and its results depend on a scene's whole past. So the
        scenes are built anew, and what was in flight is dropped.
        """
        self._stale = True
        for phase in self._phases:
            phase.forget()

    def collect(
        self, weights: list[Weights], rngs: list[Generator], steps: list[int], timer: Timer
    ) -> list[Rollout]:
        """A rollout for each seed. After a fault, new workers get the same new episodes again."""
        firsts, ticks = [phase.source.started for phase in self._phases], self._phases[0].ticks

        def attempt() -> list[Rollout]:
            if self._stale:
                self._env.rebuild()
                self._begin()
            rows = zip(self._collectors, weights, rngs, steps, strict=True)
            return [one.collect(w, ticks, rng, step, timer) for one, w, rng, step in rows]

        def reopen() -> None:
            self._env.close()
            for phase, first in zip(self._phases, firsts, strict=True):
                phase.source.started = first
            self._open()

        return persist(attempt, reopen, self._suspects)

    def _suspects(self, error: WorkerError) -> str:
        """The episodes that the worker was busy with."""
        busy, names = self._env.busy(error.pid), self._experiment.rig.names
        for phase, collector in zip(self._phases, self._collectors, strict=True):
            for lane in collector.lanes:
                if found := [
                    f"{lane.numbers[i]} ({names[lane.episodes.bodies.model[i, 0]]})"
                    for i in busy[lane.index].nonzero()[0]
                ]:
                    where = f"of the {phase.name} phase with --seed={phase.seed}"
                    return f", in episode {' or '.join(found)} {where}"
        return ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._env.close()
