"""Chooses where the episodes of a training phase come from."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rma2_jax.errors import InputError
from rma2_jax.goals.adr import AdrGoals
from rma2_jax.goals.curriculum import CurriculumGoals
from rma2_jax.goals.fixed import FixedGoals, Outcome
from rma2_jax.goals.focus import FocusedGoals
from rma2_jax.settings import SHARES, STEPS, Settings, setting
from rma2_jax.tasks.base import Assistance

Gather = Callable[[np.ndarray], np.ndarray]  # from this host's rows, to every host's


class GoalConfig(Settings):
    """The episodes of training."""

    goals: str = setting("fixed", "Where goals come from.", of=("fixed", "curriculum", "self_play"))
    ranges: str = setting(
        "train",
        "The randomization of training; real adds a real robot's limits and imperfections.",
        of=("train", "nominal", "real"),
    )
    held_starts: float = setting(0.2, "Share of phase 1's episodes that start at a grasp.", SHARES)
    scattered_starts: float = setting(0.3, "Share of episodes that start as after a miss.", SHARES)
    curriculum_steps: int = setting(400_000, "Steps until the ranges are at full width.", STEPS)
    adr_widen: float = setting(0.5, "ADR widens a bound with more success than this.", SHARES)
    adr_narrow: float = setting(0.25, "ADR narrows a bound with less success than this.", SHARES)
    focus: float = setting(0.0, "Share of episodes that go to the objects that fail.", SHARES)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.adr_narrow > self.adr_widen:
            raise InputError(f"--adr_narrow={self.adr_narrow} is above --adr_widen")
        if self.held_starts + self.scattered_starts > 1:
            raise InputError("--held_starts and --scattered_starts may add up to at most 1")
        if (self.ranges, self.goals) == ("real", "self_play"):
            raise InputError("--ranges=real cannot be trained with --goals=self_play")


def _shared(kind: type[FixedGoals], gather: Gather) -> Any:
    """That kind of source, but updated with every host's outcomes, so that all steer alike."""

    class Shared(kind):  # type: ignore[valid-type,misc]
        def update(self, outcomes: Iterable[Outcome], notes: Any = ()) -> dict[str, float]:
            rows = np.array([outcome[:4] for outcome in outcomes], np.int32).reshape(-1, 4)
            return super().update(Outcome(*row) for row in gather(rows).tolist())

    return Shared


def training_source(
    config: GoalConfig, env: Any, seed: int, stream: int, first: bool, adr: bool, gather: Gather
) -> FixedGoals:
    """A phase's source. Only the `first` has curricula and held starts."""
    common = (
        env.sampler,
        env.ranges["train" if config.ranges == "real" else config.ranges],
        seed,
        stream,
        Assistance(config.held_starts * first, config.scattered_starts),
        config.curriculum_steps * first,
        lambda step: env.assistance(step if first else math.inf),
    )
    if first and adr:
        return _shared(AdrGoals, gather)(*common, thresholds=(config.adr_narrow, config.adr_widen))
    if first and config.goals == "curriculum":
        return _shared(CurriculumGoals, gather)(*common)
    if config.focus:
        return _shared(FocusedGoals, gather)(*common, share=config.focus, count=len(env.names))
    return FixedGoals(*common)
