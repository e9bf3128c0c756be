"""The collection loop, on the real simulator."""

import dataclasses

import chex
import jax
import numpy as np
import pytest
from conftest import experiment_for

from rma2_jax.goals.fixed import FixedGoals, Stream
from rma2_jax.goals.ranges import RANGES
from rma2_jax.rollout.actor import Actor, RolloutConfig
from rma2_jax.rollout.collector import Collector
from rma2_jax.rollout.timer import Timer

RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def untrained(cube):
    experiment = experiment_for(cube, episode_steps=4, rollout_steps=9, num_envs=8)
    return experiment, experiment.init(0)


def test_episodes_end_at_their_horizon_and_leave_no_history(untrained):
    experiment, state = untrained
    config = RolloutConfig(
        "estimated", 1.0, (2, 4), 1, lambda _, __, decision, ___: decision.history
    )
    source = FixedGoals(experiment.env.sampler, RANGES["train"], 0, Stream.ADAPTER)
    with experiment.env.open(1, 2, 0, True, "fast") as simulator:
        collector = Collector(simulator, Actor(experiment.env, experiment.agent, config), source)
        rollout = collector.collect(state.weights(), 6, RNG, 0, Timer())
    assert [(o.number, o.length) for o in rollout.outcomes] == [(0, 2), (1, 4), (2, 2)]
    assert rollout.transitions.kept.any(-1).sum(-1).T.tolist() == [
        [1, 2, 3, 1, 2, 3],
        [1, 2, 3, 4, 5, 1],
    ]
    assert not rollout.transitions.kept[3, 0, -1, -7:].any()  # No last action either.
    rewards = sum(rollout.transitions.rewards.values())
    assert rewards[3, 0] == 0 and rollout.outcomes[0].total_reward == pytest.approx(
        rewards[1:3, 0].sum()
    )
    assert source.started == 5 and rollout.steps == 9


def test_two_groups_fill_a_rollout_in_order_and_first_episodes_are_staggered(untrained):
    experiment, state = untrained
    phase = experiment.phases(0)[0]
    with experiment.env.open(2, 3, 0, False, "fast") as simulator:
        collector = Collector(
            simulator, Actor(experiment.env, experiment.agent, phase.rollout), phase.source
        )
        rollout = collector.collect(state.weights(), 10, RNG, 0, Timer())
    assert rollout.transitions.done.argmax(0).tolist() == [1, 2, 3, 4, 1, 2]
    assert {o.length for o in rollout.outcomes} == {4}  # Those that were cut short tell nothing.
    rewards = sum(rollout.transitions.rewards.values())
    earned = [
        rewards[cut + 1 : cut + 6, i].sum()
        for i, cut in enumerate(rollout.transitions.done.argmax(0))
    ]
    assert sorted(o.total_reward for o in rollout.outcomes) == pytest.approx(sorted(earned))


def test_looking_ahead_sees_the_next_rollouts_start_and_changes_nothing(untrained):
    experiment, state = untrained

    def two_rollouts(looks_ahead):
        phase = experiment.phases(0)[0]
        config = dataclasses.replace(phase.rollout, temperature=0.0, looks_ahead=looks_ahead)
        with experiment.env.open(1, 8, 0, False, "fast") as simulator:
            collector = Collector(
                simulator, Actor(experiment.env, experiment.agent, config), phase.source
            )
            return [collector.collect(state.weights(), 3, RNG, 0, Timer()) for _ in range(3)][1:]

    (first, second), (_, plain) = two_rollouts(True), two_rollouts(False)
    chex.assert_trees_all_equal(
        first.ahead, jax.tree.map(lambda rows: rows[:1], second.transitions)
    )
    chex.assert_trees_all_equal(second.transitions, plain.transitions)
    assert second.outcomes == plain.outcomes != []


def test_a_nan_resets_one_environment_and_spoils_nothing(untrained):
    experiment, state = untrained
    phase = experiment.phases(0)[0]
    with experiment.env.open(1, 8, 0, False, "fast") as simulator:
        read, readings = simulator.read, []

        def read_with_a_nan(group):
            readings.append(read(group))
            if len(readings) == 6:
                readings[-1].state[5, 2] = np.nan
            return readings[-1]

        simulator.read = read_with_a_nan
        collector = Collector(
            simulator, Actor(experiment.env, experiment.agent, phase.rollout), phase.source
        )
        rollout = collector.collect(state.weights(), phase.length, RNG, 0, Timer())
    assert np.argwhere(rollout.transitions.broken).tolist() == [[5, 5]]
    assert [(o.length, o.success) for o in rollout.outcomes if o.broken] == [(2, False)]
    (job,), _ = phase.jobs(rollout, RNG)
    updated, _ = jax.jit(job.update)(state, job.batch(), 0, 0.0)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(updated))
    assert updated.normalizers["agent"].seen == 8 * 9 - 1


def test_an_actor_step_is_one_call_with_one_buffer_each_way(untrained):
    experiment, state = untrained
    phase, crossings = experiment.phases(0)[0], []
    actor = Actor(experiment.env, experiment.agent, phase.rollout)

    def counting(*arguments, step=actor.step):
        sent = [x for x in jax.tree.leaves(arguments) if not isinstance(x, jax.Array)]
        kept, fetched = step(*arguments)
        crossings.append((len(sent), len(jax.tree.leaves(fetched))))
        return kept, fetched

    actor.step = counting
    with experiment.env.open(2, 3, 0, False, "fast") as simulator:
        collector = Collector(simulator, actor, phase.source)
        rollout = collector.collect(state.weights(), 5, RNG, 0, Timer())
    assert crossings == [(1, 1)] * 2 * (5 + 1)  # Each group also looks ahead once.
    assert all(isinstance(x, np.ndarray) for x in jax.tree.leaves(rollout.transitions))
