"""The focus on failing objects, and the manual curriculum."""

import numpy as np
import pytest

from rma2_jax.goals.curriculum import CurriculumGoals
from rma2_jax.goals.fixed import Outcome, Stream, make_sampler
from rma2_jax.goals.focus import FocusedGoals
from rma2_jax.goals.ranges import RANGES
from rma2_jax.tasks.pick import Pick


def test_focus_gives_more_episodes_to_the_objects_that_fail(shapes):
    sampler = make_sampler(Pick(shapes[:4]))
    source = FocusedGoals(sampler, RANGES["train"], 0, Stream.TEACHER, share=0.6, count=4)
    source.update(Outcome(n, n % 4, n % 4 != 2, 1, 0.0, False) for n in range(2000))
    shares = np.bincount(source.propose(1000, 0)[1].bodies.model[:, 0]) / 1000
    assert shares == pytest.approx([0.1, 0.1, 0.7, 0.1], abs=0.02)


def test_the_manual_curriculum_grows_only_with_success(cube):
    source = CurriculumGoals(make_sampler(Pick(cube)), RANGES["nominal"], 0, Stream.TEACHER)

    def after(windows, solved):
        outcomes = [Outcome(0, 0, solved, 1, 0.0, False)] * 200 * windows
        return list(source.update(outcomes).values())

    assert after(3, False) == [0, 0, 0, 0]
    assert after(6, True) == pytest.approx([0.2, 0.2, 0.05, 0.05])
    assert after(50, True) == pytest.approx([1, 1, 0.5, 0.5])
