"""Chooses where a phase's episodes come from."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rma2_jax.goals import self_play
from rma2_jax.goals.adr import AdrGoals
from rma2_jax.goals.curriculum import CurriculumGoals
from rma2_jax.goals.fixed import EpisodeSource, FixedGoals, Outcome, Stream
from rma2_jax.goals.focus import FocusedGoals
from rma2_jax.tasks.base import Assistance
from rma2_jax.training.experiment import Experiment
from rma2_jax.training.team import Team


def _shared(kind: type[FixedGoals], team: Team) -> Any:
    """That kind of source, but each host's hears every host's outcomes, so all steer alike."""

    class Shared(kind):  # type: ignore[valid-type,misc]
        def hear(self, outcomes: Iterable[Outcome], notes: Any = ()) -> dict[str, float]:
            rows = np.array([outcome[:4] for outcome in outcomes], np.int32).reshape(-1, 4)
            heard = team.gather_rows(rows).tolist()
            return super().hear(Outcome._make([*row, 0.0, False, True]) for row in heard)

    return Shared if team.hosts > 1 else kind


def training_source(experiment: Experiment, seed: int, stream: Stream) -> EpisodeSource:
    """Only phase 1 has curricula and held starts. Alice, if she plays, sets all phases' goals."""
    config, rig, first = experiment.config, experiment.rig, stream == Stream.TEACHER
    task, team = experiment.rivalry and experiment.rivalry.task, experiment.team
    common = (
        self_play.alice_sampler(task, rig.sampler) if task else rig.sampler,
        rig.ranges[config.ranges],
        seed,
        stream + len(Stream) * team.host,
        Assistance(config.held_starts * first, config.scattered_starts, config.loose_goals),
        config.curriculum_steps * first,
        config.position_steps * first,
    )
    source: EpisodeSource
    if first and experiment.agent.method.schedule == "adaptive":
        source = _shared(AdrGoals, team)(*common, thresholds=(config.adr_narrow, config.adr_widen))
    elif first and config.goals == "curriculum":
        source = _shared(CurriculumGoals, team)(*common)
    elif config.focus:
        source = _shared(FocusedGoals, team)(*common, share=config.focus, count=len(rig.names))
    else:
        source = FixedGoals(*common)
    if not task:
        return source
    rules = self_play.Rules(
        config.alice_steps,
        config.goals_per_episode,
        config.past_opponents * first,
        config.demonstrations == "all",
    )
    return self_play.SelfPlay(task, source, rules)
