"""The collection loop and both phases, on the real simulator."""

import dataclasses
import json

import chex
import jax
import numpy as np
import pytest

from rma2_jax.goals.fixed import FixedGoals, Outcome, Stream
from rma2_jax.goals.focus import FocusedGoals
from rma2_jax.goals.ranges import RANGES
from rma2_jax.tasks.base import DEPLOYABLE_GROUPS
from rma2_jax.training import checkpoints, evaluation, intervals, trainer
from rma2_jax.training.config import EvalConfig
from rma2_jax.training.experiment import Experiment
from rma2_jax.training.methods import METHODS
from rma2_jax.training.phases import TeacherPhase
from rma2_jax.training.recipes import resolve
from rma2_jax.training.rollout import Collector
from rma2_jax.training.ticks import Plan, Ticker
from rma2_jax.training.timer import Timer
from rma2_jax.training.trainer import phases_of
from rma2_jax.training.trial import Trial
from rma2_jax.training.vocabulary import Vocabulary

KEY, RNG = jax.random.key(0), np.random.default_rng(0)


def experiment_for(models, **settings):
    return Experiment(resolve(**settings), models, Vocabulary.of(models), 0)


@pytest.fixture(scope="module")
def untrained(cube):
    experiment = experiment_for(cube, episode_steps=4, rollout_steps=9, num_envs=8)
    return experiment, jax.jit(experiment.init)(0)


@pytest.fixture(scope="module")
def short_run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("short")
    trainer.train(workdir, resolve(steps=200_000, adapter_steps=40_000, eval_episodes=60))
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
    initial = checkpoints.flatten(jax.jit(experiment_for(cube).init)(0))
    assert sum("-embedding" in name and "params-policy" in name for name in initial) == 2
    assert not [name for name in initial if np.array_equal(initial[name], checkpoint.arrays[name])]


def test_episodes_end_at_their_horizon_and_leave_no_history(untrained):
    experiment, learned = untrained
    plan = Plan("estimated", 1.0, (2, 4), 1, lambda _, sight: sight.decision.history)
    source = FixedGoals(experiment.rig.sampler, RANGES["train"], 0, Stream.ADAPTER)
    with experiment.open_env(2, plan.latent, "fast") as env:
        collector = Collector(env, Ticker(experiment.rig, experiment.agent, plan), source)
        rollout = collector.collect(learned.weights(), 6, RNG, 0, Timer())
    assert [(o.number, o.length) for o in rollout.outcomes] == [(0, 2), (1, 4), (2, 2)]
    assert rollout.ticks.kept.any(-1).sum(-1).T.tolist() == [[1, 2, 3, 1, 2, 3], [1, 2, 3, 4, 5, 1]]
    assert not rollout.ticks.kept[3, 0, -1, -7:].any()  # No last action either.
    rewards = sum(rollout.ticks.rewards.values())
    assert rewards[3, 0] == 0 and rollout.outcomes[0].total_reward == pytest.approx(
        rewards[1:3, 0].sum()
    )
    assert source.started == 5 and rollout.steps == 9


def test_two_lanes_fill_a_rollout_in_order_and_first_episodes_are_staggered(untrained):
    experiment, learned = untrained
    phase = TeacherPhase(experiment, 0)
    with experiment.rig.open(2, 3, 0, False, "fast") as env:
        collector = Collector(
            env, Ticker(experiment.rig, experiment.agent, phase.plan), phase.source
        )
        rollout = collector.collect(learned.weights(), 10, RNG, 0, Timer())
    assert rollout.last.argmax(0).tolist() == [1, 2, 3, 4, 1, 2]
    assert {o.length for o in rollout.outcomes} == {4}  # Those that were cut short tell nothing.
    rewards = sum(rollout.ticks.rewards.values())
    earned = [rewards[cut + 1 : cut + 6, i].sum() for i, cut in enumerate(rollout.last.argmax(0))]
    assert sorted(o.total_reward for o in rollout.outcomes) == pytest.approx(sorted(earned))


def test_looking_ahead_sees_the_next_rollouts_start_and_changes_nothing(untrained):
    experiment, learned = untrained

    def two_rollouts(looks_ahead):
        phase = TeacherPhase(experiment, 0)
        plan = dataclasses.replace(phase.plan, temperature=0.0, looks_ahead=looks_ahead)
        with experiment.open_env(8, "true", "fast") as env:
            collector = Collector(env, Ticker(experiment.rig, experiment.agent, plan), phase.source)
            return [collector.collect(learned.weights(), 3, RNG, 0, Timer()) for _ in range(3)][1:]

    (first, second), (_, plain) = two_rollouts(True), two_rollouts(False)
    chex.assert_trees_all_equal(first.ahead, jax.tree.map(lambda rows: rows[:1], second.ticks))
    chex.assert_trees_all_equal(second.ticks, plain.ticks)
    assert second.outcomes == plain.outcomes != []


def test_a_nan_resets_one_environment_and_spoils_nothing(untrained):
    experiment, learned = untrained
    phase = TeacherPhase(experiment, 0)
    with experiment.open_env(8, "true", "fast") as env:
        read, readings = env.read, []

        def read_with_a_nan(lane):
            readings.append(read(lane))
            if len(readings) == 6:
                readings[-1].state[5, 2] = np.nan
            return readings[-1]

        env.read = read_with_a_nan
        collector = Collector(
            env, Ticker(experiment.rig, experiment.agent, phase.plan), phase.source
        )
        rollout = collector.collect(learned.weights(), phase.ticks, RNG, 0, Timer())
    assert np.argwhere(rollout.ticks.broken).tolist() == [[5, 5]]
    assert [(o.length, o.success) for o in rollout.outcomes if o.broken] == [(2, False)]
    (lesson,), _ = phase.lessons(rollout, RNG)
    updated, _ = jax.jit(lesson.update)(learned, lesson.batch(), 0, 0.0)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(updated))
    assert updated.normalizers["agent"].seen == 8 * 9 - 1


def test_every_started_episode_counts():
    """The cube's policy solves some shapes quickly, and fails on others after 200 steps."""
    trial = Trial(checkpoints.pretrained("pick_cube"), EvalConfig("shapes", latent="true"))
    outcomes = evaluation.run_episodes(trial, 60)
    assert [o.number for o in outcomes] == list(range(60))
    assert {o.length for o in outcomes if not o.success} == {200}
    assert any(o.success for o in outcomes)


def test_an_update_keeps_its_size_when_only_the_environments_change():
    assert [resolve(num_envs=n).rollout_steps for n in (8, 256, 1024)] == [384, 12, 8]
    assert resolve(num_envs=8, rollout_steps=5).rollout_steps == 5


def test_focus_gives_more_episodes_to_the_objects_that_fail(shapes):
    sampler = experiment_for(shapes[:4]).rig.sampler
    source = FocusedGoals(sampler, RANGES["train"], 0, Stream.TEACHER, share=0.6, count=4)
    source.hear(Outcome(n, n % 4, n % 4 != 2, 1, 0.0, False) for n in range(2000))
    shares = np.bincount(source.propose(1000, 0)[1].bodies.model[:, 0]) / 1000
    assert shares == pytest.approx([0.1, 0.1, 0.7, 0.1], abs=0.02)


def test_a_run_can_start_from_a_shipped_teacher(tmp_path):
    config = resolve(init="pick_cube", method="oracle", steps=1, num_envs=8, learning_rate=1e-6)
    report = trainer.train(tmp_path, dataclasses.replace(config, eval_episodes=8))
    assert report["success_rate"] > 0.7


def test_wilson_interval_by_hand():
    assert intervals.wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert intervals.wilson_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def acting(models, method):
    experiment = experiment_for(models, method=method)
    weights, rng = jax.jit(experiment.init)(0).weights(), np.random.default_rng(0)

    def observation():
        groups = {k: rng.normal(size=(3, *v.shape[1:])) for k, v in experiment.example.items()}
        return groups | {"identity": rng.integers(2, size=(3, 2))}

    def act(groups, latent):
        history = experiment.agent.empty_history(groups)
        return experiment.agent.act(
            weights, groups, history, np.zeros((3, 7)), KEY, latent, 0.0
        ).output

    return observation, jax.jit(act, static_argnums=1)


@pytest.mark.parametrize(
    ("method", "difference"),
    [
        ("rma2", {"depth"}),
        ("no_oe", {"depth"}),
        ("no_va", set()),
        ("dr", set()),
        ("adr", set()),
        ("dr_vision", {"depth", "object"}),
        ("oracle", {"privileged", "identity"}),
    ],
)
def test_each_method_acts_on_its_own_groups_alone(shapes, method, difference):
    observation, act = acting(shapes[5:7], method)
    first, second, latent = observation(), observation(), METHODS[method].default_latent
    used = {g for g in first if (act(first, latent) != act(first | {g: second[g]}, latent)).any()}
    assert used == {"agent", "object", "goal"} ^ difference
    assert used <= set(DEPLOYABLE_GROUPS) or method == "oracle"


@pytest.mark.parametrize("method", METHODS)
def test_a_method_renders_depth_only_where_it_sees_it(method):
    row = METHODS[method]
    assert row.sees_depth("true") == (method == "dr_vision")
    assert row.sees_depth(row.default_latent) == (method in ("rma2", "no_oe", "dr_vision"))


def test_only_no_oe_trains_a_teacher_that_ignores_identity(shapes):
    for method, sees in (("rma2", True), ("no_oe", False)):
        observation, act = acting(shapes[5:7], method)
        seen = observation()
        assert (
            act(seen, "true") != act(seen | {"identity": 1 - seen["identity"]}, "true")
        ).any() == sees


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
        if name.startswith("student-params-policy")
    ]
    assert 0 < min(moves) <= max(moves) < 0.005  # It began as the teacher, and took 8 small steps.
    assert column(tmp_path, "tuning", "ppo/first_kl").max() < 1e-6
    assert report["tuned"] and report["deployed"]
    assert not evaluation.evaluate(tmp_path, EvalConfig(episodes=1, phase=2))["tuned"]


def test_acting_noise_reaches_the_deployed_policy():
    workdir = checkpoints.pretrained("pick_cube")
    calm, wild = (
        evaluation.evaluate(workdir, EvalConfig(episodes=4, acting_noise=n)) for n in (0, 10)
    )
    assert wild["episode_length"] > 2 * calm["episode_length"] and wild["acting_noise"] == 10


def test_phase_1_ends_on_the_final_solver_and_the_rest_follow(cube):
    experiment = experiment_for(cube, steps=1000, final_share=0.3, tuning_steps=7, adapter_steps=5)
    solvers = [phase.solvers for phase in phases_of(experiment, 0)]
    assert solvers == [{700: "fast", 1000: "close"}, {5: "close"}, {7: "close"}]
    assert phases_of(experiment_for(cube, steps=1000), 0)[0].solvers == {1000: "fast"}


def test_zeroed_and_shuffled_latents(shapes):
    observation, act = acting(shapes[5:7], "rma2")
    first = observation()
    second = first | {"depth": first["depth"] * np.array([2, 1, 1])[:, None, None, None]}
    changed = {
        z: (act(first, z) != act(second, z)).any(1).tolist()
        for z in ("estimated", "zero", "shuffled")
    }
    assert changed == {"estimated": [1, 0, 0], "zero": [0, 0, 0], "shuffled": [0, 1, 0]}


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
    report = evaluation.evaluate(folder, EvalConfig(objects, episodes=30))
    assert report["deployed"] and report["success_rate"] > least
