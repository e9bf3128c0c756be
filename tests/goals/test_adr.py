"""Automatic domain randomization."""

import json

import numpy as np
import pytest
from conftest import advance, open_env, start

from rma2_jax.goals.adr import AdrGoals
from rma2_jax.goals.fixed import Outcome, Stream, make_sampler
from rma2_jax.goals.ranges import RANGES
from rma2_jax.runs import checkpoints
from rma2_jax.tasks.pick import Pick
from rma2_jax.training import trainer
from rma2_jax.training.config import resolve


@pytest.fixture(scope="module")
def make_source(cube):
    sampler = make_sampler(Pick(cube))
    return lambda: AdrGoals(sampler, RANGES["train"], 0, Stream.TEACHER, thresholds=(0.25, 0.5))


def play(source, rounds, solves):
    """Each round is enough episodes to fill every bound's buffer about once."""
    for _ in range(rounds):
        numbers, batch = source.propose(1100, 0)
        solved = np.broadcast_to(solves(batch), numbers.shape)
        bounds = source.update(
            Outcome(n, 0, s, 1, 0.0, False) for n, s in zip(numbers, solved, strict=True)
        )
    return bounds


def measured(cube, source):
    """The extreme scales and density multipliers of 88 episodes, from the cubes' motion alone."""
    batch = source.propose(88, 0)[1]
    with open_env(cube, 88) as env:
        start(env, batch)
        side = 2 * advance(env, 3, batch.joints).body_poses[:, 0, 2]
        aloft = batch.bodies.pose + np.array([0.4, 0.4, 1, 0, 0, 0, 0])
        start(env, batch._replace(bodies=batch.bodies._replace(pose=aloft)))
        mass = 0.05 / advance(env, 1, batch.joints, (1, 0, 0)).body_velocities[:, 0, 0]
    scale, density = side / 0.04, mass / side**3 / 1000
    return scale.min(), scale.max(), density.min(), density.max()


def test_ranges_widen_and_narrow_in_the_physics(cube, make_source):
    source = make_source()
    assert measured(cube, source) == pytest.approx((1, 1, 1, 1), rel=0.02)
    play(source, 13, lambda _: True)
    assert measured(cube, source) == pytest.approx((0.7, 1.2, 0.5, 5), rel=0.02)
    play(source, 13, lambda _: False)
    assert measured(cube, source) == pytest.approx((1, 1, 1, 1), rel=0.02)


def test_a_bound_stops_where_its_own_episodes_fail(make_source):
    bounds = play(make_source(), 13, lambda batch: batch.bodies.density[:, 0] < 2400)
    assert round(float(bounds.pop("adr/density_high")), 3) in (2.2, 2.6)
    assert bounds["adr/scale_low"] == pytest.approx(0.7) and bounds["adr/density_low"] == 0.5


def test_half_of_the_episodes_sit_on_a_bound(make_source):
    source = make_source()
    play(source, 12, lambda _: True)
    batch = source.propose(2200, 0)[1]
    pinned = [
        np.isclose(batch.bodies.friction, end, atol=1e-6, rtol=0).mean() for end in (0.5, 1.1)
    ]
    assert pinned == pytest.approx([1 / 22] * 2, abs=0.003)  # There are 11 bounds.


def test_its_state_restores_it(make_source):
    source, restored = make_source(), make_source()
    play(source, 3, lambda batch: batch.bodies.scale[:, 0, 0] < 1.03)
    restored.started, restored.state = source.started, json.loads(json.dumps(source.state))
    assert play(restored, 1, lambda _: True) == play(source, 1, lambda _: True)


def test_a_run_logs_its_bounds_and_keeps_its_buffers(tmp_path):
    trainer.train(
        tmp_path, resolve(method="adr", steps=700, num_envs=8, rollout_steps=50, eval_episodes=1)
    )
    assert '"adr/friction_low": 1.0' in (tmp_path / "metrics.jsonl").read_text()
    _, tried, _ = checkpoints.require(tmp_path).progress.sources["teacher"]
    assert np.sum(tried) >= 4
