"""The phases, on the real simulator."""

import json

import numpy as np
import pytest
from conftest import QUICK, experiment_for

from rma2_jax.evaluation import evaluator
from rma2_jax.runs import checkpoints, schema
from rma2_jax.training import trainer
from rma2_jax.training.config import resolve


@pytest.fixture(scope="module")
def short_run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("short")
    trainer.train(workdir, resolve(steps=50_000, adapter_steps=17_000, eval_episodes=4, **QUICK))
    return workdir


def column(workdir, phase, name):
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return np.array([row[name] for row in rows if row["phase"] == phase and name in row])


def test_ppo_return_rises(short_run):
    returns = column(short_run, "teacher", "episode_return")
    assert returns[-5:].mean() > 2 * returns[:3].mean()
    assert column(short_run, "teacher", "success_rate")[-5:].mean() > 0.1
    assert column(short_run, "teacher", "ppo/first_kl").max() < 1e-6


def test_adapter_error_falls(short_run):
    errors = column(short_run, "adapter", "adapter/error")
    assert errors[-3:].mean() < 0.5 * errors[0]


def test_phase_1_trains_the_dictionaries_and_phase_2_the_adapter_alone(short_run, cube):
    checkpoint = checkpoints.require(short_run)
    initial = schema.flatten(experiment_for(cube).init(0))
    assert sum("-embedding" in name and "-params-" in name for name in initial) == 2
    assert not [name for name in initial if np.array_equal(initial[name], checkpoint.arrays[name])]


def test_a_run_can_start_from_a_shipped_teacher(tmp_path):
    config = resolve(
        init="pick_cube", method="oracle", steps=1, num_envs=8, learning_rate=1e-6, eval_episodes=8
    )
    report = trainer.train(tmp_path, config)
    assert report["success_rate"] > 0.7
    began = checkpoints.require(tmp_path).settings
    assert (config.agent.activation, began["activation"]) == ("elu", "relu")


def test_phase_3_changes_a_copy_of_the_actor_and_nothing_else(tiny_run, tmp_path):
    teacher = checkpoints.require(tiny_run)
    report = trainer.adapt(tmp_path, tiny_run, tuning_steps=500)
    arrays = checkpoints.require(tmp_path).arrays
    for name in teacher.arrays:
        if not name.startswith("adapter"):
            np.testing.assert_array_equal(arrays[name], teacher.arrays[name])
    moves = [
        abs(array - arrays[name.replace("student", "teacher")]).max()
        for name, array in arrays.items()
        if name.startswith("student-actor-params")
    ]
    assert 0 < min(moves) <= max(moves) < 0.005  # It began as the teacher, and took 8 small steps.
    assert column(tmp_path, "tuning", "ppo/first_kl").max() < 1e-6
    assert report["tuned"] and report["deployed"]
    assert not evaluator.evaluate(tmp_path, {"episodes": 1, "phase": 2})["tuned"]


def test_phase_1_ends_on_the_final_solver_and_the_rest_follow(cube):
    experiment = experiment_for(cube, steps=1000, final_share=0.3, tuning_steps=7, adapter_steps=5)
    solvers = [phase.solvers for phase in experiment.phases(0)]
    assert solvers == [{700: "coarse", 1000: "close"}, {5: "close"}, {7: "close"}]
    assert experiment_for(cube, steps=1000).phases(0)[0].solvers == {1000: "coarse"}


def test_init_lends_all_but_the_dictionaries_and_the_layers_that_are_new(cube):
    lender = checkpoints.require(checkpoints.pretrained("pick_ycb"))
    flags = lender.settings | {"objects": "cube", "ranges": "real", "adapter_feedback": True}
    fresh = experiment_for(cube, **flags).init(0)
    state = lender.lend(fresh._replace(adapter=None, student=None))
    arrays = schema.flatten(state._replace(adapter=lender.lend_adapter(fresh.adapter)))
    acting = {n: x for n, x in arrays.items() if "-params-" in n and "critic" not in n}
    new = [n for n, x in acting.items() if not np.array_equal(x, lender.arrays.get(n, ()))]
    assert sorted(n.split("-")[-2] for n in new) == ["categories", *["extra"] * 3, "instances"]
