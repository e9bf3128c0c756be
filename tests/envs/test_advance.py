"""An episode's life, in a world whose state is one number and whose reward is that number."""

import numpy as np
import pytest
from conftest import first

from rma2_jax.envs.advance import EnvState, Limits, advance
from rma2_jax.envs.env import Verdict
from rma2_jax.sim.simulator import Reading


class Counting:
    """From 5 up a state is a success, and at 9 the task is over."""

    def __init__(self, readings):
        self.readings = np.int32(readings)

    def judge(self, episode, before, reading):
        (x,) = reading.state
        return Verdict({"x": x, "success": 0 * x + (x == 7)}, x >= 5, x == 9, self.readings)

    def at_start(self, episode, packed):
        return ()

    def observe(self, episode, reading, age, sent):
        return {"agent": 1 / reading.state}


def live(values, limits, readings=1):
    state = first(EnvState.before_any(np.zeros((1, 1), np.float32)))
    for value in values:
        reading = Reading(np.array([value], np.float32), np.zeros(0))
        state, step = advance(Counting(readings), None, state, reading, limits)
        yield state, step


@pytest.mark.parametrize(
    ("limits", "values", "ages", "ends", "returns"),
    [
        (Limits(2), [1, 2, 3, 4, 1], [0, 1, 2, 0, 1], [2], [0, 2, 5, 0, 1]),
        (Limits(9, 2), [5, 5, 1, 6, 6], [0, 1, 2, 3, 0], [3], [0, 5, 6, 12, 0]),
        (Limits(9), [9, 1, 9, 2], [0, 1, 2, 0], [2], [0, 1, 10, 0]),
        (Limits(3, terminates=False), [1, 9, 9, 1], [0, 1, 2, 3], [3], [0, 9, 18, 19]),
        (Limits(9), [1, 2, np.nan, 1e6, 3], [0, 1, 2, 0, 0], [2, 3], [0, 2, 2, 0, 0]),
    ],
)
def test_ages_endings_and_returns_by_hand(limits, values, ages, ends, returns):
    states, steps = zip(*live(values, limits), strict=True)
    assert [int(state.age) for state in states] == ages
    assert [i for i, state in enumerate(states) if state.done] == ends
    assert [float(state.total_reward) for state in states] == returns
    assert all(np.isfinite(step.observation["agent"]).all() for step in steps)


def test_a_success_that_must_hold_counts_and_pays_only_after_an_unbroken_run():
    states, steps = zip(*live([7, 7, 9, 1, 7, 7, 7, 9], Limits(99), readings=3), strict=True)
    assert [int(state.successes) for state in states] == [0] * 6 + [1, 2]
    assert [float(step.rewards["success"]) for step in steps] == [0] * 6 + [1, 0]
    assert [bool(state.done) for state in states] == [False] * 7 + [True]
