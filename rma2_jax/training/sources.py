"""Chooses where a phase's episodes come from."""

from rma2_jax.goals import self_play
from rma2_jax.goals.adr import AdrGoals
from rma2_jax.goals.curriculum import CurriculumGoals
from rma2_jax.goals.fixed import EpisodeSource, FixedGoals, Stream
from rma2_jax.goals.focus import FocusedGoals
from rma2_jax.tasks.base import Assistance
from rma2_jax.training.experiment import Experiment


def training_source(experiment: Experiment, stream: Stream) -> EpisodeSource:
    """Only phase 1 has curricula and held starts. Alice, if she plays, sets all phases' goals."""
    config, rig, first = experiment.config, experiment.rig, stream == Stream.TEACHER
    task = experiment.rivalry and experiment.rivalry.task
    shared = (
        self_play.alice_sampler(task, rig.sampler) if task else rig.sampler,
        rig.ranges[config.ranges],
        config.seed,
        stream,
        Assistance(config.held_starts * first, config.scattered_starts),
        config.curriculum_steps * first,
    )
    source: EpisodeSource
    if first and experiment.agent.method.schedule == "adaptive":
        source = AdrGoals(*shared, thresholds=(config.adr_narrow, config.adr_widen))
    elif first and config.goals == "curriculum":
        source = CurriculumGoals(*shared)
    elif config.focus:
        source = FocusedGoals(*shared, share=config.focus, count=len(rig.names))
    else:
        source = FixedGoals(*shared)
    if not task:
        return source
    rules = self_play.Rules(
        config.alice_steps,
        config.goals_per_episode,
        config.past_opponents * first,
        config.demonstrations == "all",
    )
    return self_play.SelfPlay(task, source, rules)
