"""A phase's rollouts, from one pool of workers that all seeds share and that survives faults."""

from collections.abc import Sequence
from typing import Self

from numpy.random import Generator

from rma2_jax.agents.agent import Weights
from rma2_jax.errors import WorkerError
from rma2_jax.rollout.actor import Actor
from rma2_jax.rollout.collector import Collector, Rollout
from rma2_jax.rollout.faults import retry
from rma2_jax.rollout.timer import Timer
from rma2_jax.training.phases import Phase

_SPLIT_FROM = 100  # With fewer environments, a second group costs more than it hides.


class Simulation:
    """`phases` has the same phase for each seed."""

    def __init__(self, phases: Sequence[Phase], solver: str, num_workers: int) -> None:
        self.phases, first = phases, phases[0]
        self._actor, count = Actor(first.env, first.agent, first.rollout), first.parallel.num_envs
        # Both groups share one compiled step, so they must be of one size.
        self._each = each = 2 if count >= _SPLIT_FROM and count % 2 == 0 else 1
        depth = first.agent.method.sees_depth(first.rollout.latent)
        self._sizes = len(phases) * each, count // each, num_workers, depth, solver
        self._open()

    def _open(self) -> None:
        self._simulator = self._actor.env.open(*self._sizes)
        self._begin()

    def _begin(self) -> None:
        each, self._stale = self._each, False
        self._collectors = [
            Collector(self._simulator, self._actor, phase.source, range(i * each, (i + 1) * each))
            for i, phase in enumerate(self.phases)
        ]
        for phase in self.phases:
            phase.source.reset()

    def reset(self) -> None:
        """From here on all goes as in a process that has just read a checkpoint.

        PhysX cannot save its contacts, and its results depend on a scene's whole past. So the
        scenes are built anew, and what was in flight is dropped.
        """
        self._stale = True
        for phase in self.phases:
            phase.reset()

    def collect(
        self, weights: list[Weights], rngs: list[Generator], steps: list[int], timer: Timer
    ) -> list[Rollout]:
        """A rollout for each seed. After a fault, new workers get the same new episodes again."""
        firsts, length = [phase.starts.started for phase in self.phases], self.phases[0].length

        def attempt() -> list[Rollout]:
            if self._stale:
                self._simulator.rebuild()
                self._begin()
            rows = zip(self._collectors, weights, rngs, steps, strict=True)
            return [one.collect(w, length, rng, step, timer) for one, w, rng, step in rows]

        def reopen() -> None:
            self._simulator.close()
            for phase, first in zip(self.phases, firsts, strict=True):
                phase.starts.started = first
            self._open()

        return retry(attempt, reopen, self._suspects)

    def _suspects(self, error: WorkerError) -> str:
        """The episodes that the worker was busy with."""
        busy, names = self._simulator.busy(error.pid), self._actor.env.names
        for phase, collector in zip(self.phases, self._collectors, strict=True):
            for group in collector.groups:
                if found := [
                    f"{group.numbers[i]} ({names[group.episodes.bodies.model[i, 0]]})"
                    for i in busy[group.index].nonzero()[0]
                ]:
                    where = f"of the {phase.name} phase with --seed={phase.seed}"
                    return f", in episode {' or '.join(found)} {where}"
        return ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._simulator.close()
