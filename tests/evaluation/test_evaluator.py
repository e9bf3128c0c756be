"""Evaluation, and the shipped policies."""

import pytest

from rma2_jax.evaluation import evaluator, intervals
from rma2_jax.evaluation.setup import EvalSetup
from rma2_jax.runs import checkpoints


def test_every_started_episode_counts(monkeypatch):
    """The cube's policy solves some shapes quickly, and fails on others after 200 steps."""
    monkeypatch.setattr("rma2_jax.evaluation.setup._MAX_ENVS", 8)
    setup = EvalSetup(checkpoints.pretrained("pick_cube"), {"objects": "shapes", "latent": "true"})
    outcomes, _ = evaluator.run_episodes(setup, 20)
    assert [o.number for o in outcomes] == list(range(20))
    assert {o.length for o in outcomes if not o.success} == {200}
    assert any(o.success for o in outcomes)


def test_wilson_interval_by_hand():
    assert intervals.wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert intervals.wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def test_acting_noise_reaches_the_deployed_policy():
    workdir = checkpoints.pretrained("pick_cube")
    calm, wild = (evaluator.evaluate(workdir, {"episodes": 4, "acting_noise": n}) for n in (0, 10))
    assert wild["episode_length"] > 2 * calm["episode_length"] and wild["acting_noise"] == 10


@pytest.mark.parametrize(
    ("name", "objects", "least"),
    [
        ("pick_cube", "cube", 0.85),
        ("pick_ycb", "shapes", 0.8),
        ("peg", "peg", 0.6),
        ("faucet", "faucets", 0.7),
        ("rearrange", "block", 0.85),
    ],
)
def test_shipped_policies_still_work(name, objects, least):
    """These are checkpoints of format 1, so this also guards the observations and the networks."""
    folder = checkpoints.pretrained(name)
    assert sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) <= 3e6
    report = evaluator.evaluate(folder, {"objects": objects, "episodes": 30})
    assert report["deployed"] and report["success_rate"] > least
