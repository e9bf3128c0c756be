"""The game, its losses, and its baselines."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from conftest import drawn, experiment_for, first
from conftest import rows as rows_of

import rma2_jax
from rma2_jax.assets.object_sets import BLOCKS
from rma2_jax.evaluation import evaluator
from rma2_jax.goals.fixed import FixedGoals, Outcome, Stream, make_sampler
from rma2_jax.goals.ranges import RANGES
from rma2_jax.learning import ppo
from rma2_jax.learning.distributions import Categorical
from rma2_jax.runs import checkpoints
from rma2_jax.scene.episode import state_width, unpack_state
from rma2_jax.self_play import cloning, referee
from rma2_jax.self_play.game import Moves, Player, SelfPlay, SelfPlayConfig
from rma2_jax.self_play.opponents import OpponentPool
from rma2_jax.tasks.base import Options
from rma2_jax.tasks.rearrange.task import Rearrange, RearrangeConfig
from rma2_jax.training import trainer
from rma2_jax.training.config import resolve

REST = 0.0255
START = np.array([[-0.1, 0, REST, 1, 0, 0, 0], [-0.1, 0.1, REST, 1, 0, 0, 0]], np.float32)


@pytest.fixture(scope="module")
def task():
    return Rearrange(BLOCKS.read("block").models, Options(settings=RearrangeConfig(2, 2)))


@pytest.fixture(scope="module")
def sampler(task):
    return make_sampler(task)


def packed(poses):
    state = np.zeros((*poses.shape[:-2], state_width(2)), np.float32)
    unpack_state(state).body_poses[:] = poses
    return state


@pytest.mark.parametrize(
    ("last", "valid", "inside", "kind"),
    [
        ((-0.07, 0, REST, 1, 0, 0, 0), False, True, "pushed"),
        ((-0.05, 0, REST, 1, 0, 0, 0), True, True, "pushed"),
        ((-0.1, 0, REST, 0.99, 0, 0, 0.141), True, True, "turned"),
        ((0, 0, REST, 0.707, 0.707, 0, 0), True, True, "turned"),
        ((-0.1, 0.1, 0.12, 1, 0, 0, 0), True, True, "lifted"),
        ((-0.1, 0.11, 3 * REST, 1, 0, 0, 0), True, True, "stacked"),
        ((-0.1, 0, 0.31, 1, 0, 0, 0), True, False, "lifted"),
        ((-0.1, -0.16, REST, 1, 0, 0, 0), True, False, "pushed"),
        ((-0.1, -0.22, REST, 1, 0, 0, 0), False, False, "pushed"),
    ],
)
def test_goals_are_validated_and_sorted(task, sampler, last, valid, inside, kind):
    poses = np.array([last, START[1]], np.float32)
    episode = first(drawn(sampler, 1, "nominal"))
    ruling = jax.jit(referee.rule, static_argnums=0)(task, episode, packed(START), packed(poses))
    assert (ruling.valid, ruling.inside, referee.KINDS[ruling.kind]) == (valid, inside, kind)
    np.testing.assert_array_equal(ruling.challenge.bodies.pose, episode.bodies.pose)
    np.testing.assert_array_equal(ruling.challenge.goal.targets.poses, poses)
    np.testing.assert_array_equal(ruling.sequel.bodies.pose, poses)


def test_alices_reward_by_hand():
    assert referee.alice_reward(valid=False, inside=True, bob_failed=True) == 0
    paid = [referee.alice_reward(True, inside, failed) for inside in (1, 0) for failed in (0, 1)]
    assert paid == [1, 6, -2, 3]


def test_no_hand_made_goal_reaches_a_game(task, sampler):
    batch = new_game(task, sampler).propose(50, 0)[1]
    np.testing.assert_array_equal(batch.goal.targets.poses, batch.bodies.pose)


def play(game, count, lift, solved):
    """One round of turns. Alice raises a block by `lift`, and Bob succeeds if `solved`."""
    numbers, batch = game.propose(count, 0)
    poses = np.stack([batch.bodies.pose] * 3)
    poses[2, :, 0, 2] += lift
    ages = np.arange(3)[:, None].repeat(count, 1)
    turn = jax.tree.map(lambda column: np.stack([column] * 3), batch.turn)
    moves = Moves(turn, ages, packed(poses), 1.0 * ages[..., None], 0.0 * ages)
    metrics = game.update([Outcome(n, 0, solved, 2, 0.0, False) for n in numbers], moves)
    return batch, metrics


def new_game(task, sampler, goals=5, past_share=0.0, shows_all=False):
    starts = FixedGoals(sampler, RANGES["nominal"], 0, Stream.TEACHER)
    shown = "all" if shows_all else "failed"
    return SelfPlay(task, starts, SelfPlayConfig(2, goals, past_share, demonstrations=shown))


@pytest.mark.parametrize(("shows_all", "shown"), [(False, [2, 3, 4, 5]), (True, [1, 2, 3, 4, 5])])
def test_bob_sits_out_after_a_failure_and_alice_goes_on(task, sampler, shows_all, shown):
    game, results = new_game(task, sampler, shows_all=shows_all), (0, 1, 0, 0, 0, 0, 0)
    batches = [play(game, 1, 0.05, bool(solved))[0] for solved in results]
    assert "".join(Player(b.turn.player[0]).name[0] for b in batches) == "ABABAAA"
    steps = [round(float(b.bodies.pose[0, 0, 2] - REST) / 0.05) for b in batches]
    assert steps == [0, 0, 1, 1, 2, 3, 4] and game._starts.started == 1
    assert [turn.reward for turn in game.turns] == [1, 6, 6, 6, 6]
    goals = [d.episode.goal.targets.poses[0, 2] for d in game.demonstrations]
    assert goals == pytest.approx(REST + 0.05 * np.array(shown))
    assert game.turns[0].outputs.ravel().tolist() == [0, 1, 2]
    assert play(game, 1, 0.05, False)[0].turn.player == Player.ALICE and game._starts.started == 2


def test_an_invalid_goal_or_the_last_one_ends_the_game(task, sampler):
    game = new_game(task, sampler, goals=1)
    assert play(game, 3, 0.01, False)[1]["self_play/valid_goals"] == 0
    assert [turn.reward for turn in game.turns] == [0] * 3 and not game.demonstrations
    metrics = [play(game, 3, 0.1, True)[1] for _ in range(3)]
    assert game._starts.started == 9 and metrics[1]["self_play/bob_success"] == 1
    assert (metrics[0]["self_play/lifted"], metrics[0]["self_play/pushed"]) == (1, 0)


def test_each_player_meets_a_past_one_in_a_fifth_of_the_games(task, sampler):
    game = new_game(task, sampler, goals=1, past_share=0.2)
    alices, bobs = (play(game, 200, 0.1, False)[0].turn.player for _ in range(2))
    old_alice, old_bob = alices == Player.PAST_ALICE, bobs == Player.PAST_BOB
    assert (old_alice.mean(), old_bob.mean()) == pytest.approx((0.2, 0.2), abs=0.011)
    assert not (old_alice & old_bob).any()
    assert (len(game.turns), len(game.demonstrations)) == ((~old_alice).sum(), (~old_bob).sum())


def test_the_pool_holds_the_latest_snapshots_and_draws_on_them_all():
    pool = OpponentPool.create(ppo.State({"policy": jnp.zeros(())}, (), ()), jnp.zeros(()))
    after, policies, met = jax.jit(OpponentPool.after_update), jax.jit(OpponentPool.policies), []
    for update in range(1, 421):
        pool = after(pool, jnp.float32(update))
        met.append(int(policies(pool)["past"]["bob"]))
    assert sorted(pool.past["bob"].tolist()) == [150, 200, 250, 300, 350, 400]
    assert set(met[:49]) == {0} and len(set(met[-60:])) >= 5


def test_abc_by_hand():
    """Bob gave Alice's action 0.1 before the update. The parameter is what he gives it now."""

    def policy(chance, inputs):
        return Categorical(jnp.log(jnp.array([1 - chance, chance])) + 0 * inputs[:, None, None])

    shown = cloning.Demonstrations(np.zeros(3), np.array([[1.0], [-1.0], [-1.0]]), np.arange(3) < 1)

    def loss(chance, clip):
        made = cloning.auxiliary_loss(policy, 0.1, shown, clip, 0.5, 16)
        return np.array(jax.value_and_grad(made)(chance, jax.random.key(0)))

    assert loss(0.1, 0.2) == pytest.approx([-0.5, -5], rel=1e-4)  # r = 1
    assert loss(0.05, 0.2) == pytest.approx([-0.25, -5], rel=1e-4)  # It still pulls below 1 - ε.
    assert loss(0.2, 0.2) == pytest.approx([-0.6, 0], rel=1e-4)
    assert loss(0.2, 0.0) == pytest.approx([-0.5 * np.log(2), -2.5], rel=1e-4)


def test_alice_gives_each_object_an_equal_part_of_her_turn():
    opponents = experiment_for(
        BLOCKS.read("block").models, task="rearrange", num_objects=3
    ).opponents
    ages = np.array([0, 9, 10, 25, 30, 14, 15])
    present = np.arange(3) < np.array([3, 3, 3, 3, 3, 2, 2])[:, None]
    hers = opponents.inputs({"present": present}, ages)
    np.testing.assert_array_equal(hers["focus"], np.eye(3)[[0, 0, 1, 2, 2, 0, 1]])
    assert hers["clock"][:, 0] == pytest.approx([1, -0.8, 1, 0, -1, -13 / 15, 1], abs=1e-6)


def test_a_game_trains_both_players_and_bob_takes_any_holdout(tmp_path):
    settings = {"num_objects": 2, "num_envs": 32, "rollout_steps": 20, "eval_episodes": 2}
    config = resolve(task="rearrange", steps=6000, alice_steps=15, episode_steps=5, **settings)
    trainer.train(tmp_path, config)
    rows, arrays = rows_of(tmp_path), checkpoints.require(tmp_path).arrays
    assert rows[-1]["step"] > 0.85 * 32 * 20 * len(rows)  # Alice's steps count.
    assert max(row.get("ppo/first_kl", 0) for row in rows) < 1e-6
    assert (
        min(row.get("ppo/auxiliary_loss", 0) for row in rows) < -0.9 * config.self_play.abc_weight
    )
    assert next(row["alice/first_kl"] for row in rows if "alice/first_kl" in row) < 1e-3
    name = "actor-params-mlp0-layer0-kernel"
    for now, then in (("alice", "past-alice"), ("teacher", "past-bob")):
        assert (arrays[f"{now}-{name}"] != arrays[f"{then}-{name}"]).any()
    report = evaluator.evaluate(tmp_path, {"holdout": "rainbow", "num_objects": 3, "episodes": 1})
    assert (report["num_objects"], report["episode_length"]) == (3, 300)
    assert "3 × rainbow in 0.3" in evaluator.describe(report)


def test_recurrent_players_who_choose_the_order_and_let_go_train_and_export(tmp_path):
    settings = {"memory_size": 8, "object_order": "learned", "num_objects": 2, "min_objects": 2}
    settings |= {"standing_goals": True, "shape_features": True, "hidden": (32,), "num_envs": 32}
    lengths = {"steps": 5000, "rollout_steps": 12, "alice_steps": 8, "episode_steps": 5}
    run = rma2_jax.train(tmp_path, task="rearrange", eval_episodes=1, **settings, **lengths)
    rows, arrays = rows_of(tmp_path), checkpoints.require(tmp_path).arrays
    assert max(row.get("ppo/first_kl", 0) for row in rows) < 1e-6
    assert min(row.get("ppo/auxiliary_loss", 0) for row in rows) < -0.1
    assert next(row["alice/first_kl"] for row in rows if "alice/first_kl" in row) < 1e-3
    for who, part in itertools.product(
        ("teacher", "alice"), ("actor-params-mlp0", "critic-params")
    ):
        assert arrays[f"{who}-{part}-gru0-output-kernel"].any()

    (episode,), policy = run.rollout(1, acting_noise=0), run.policy(acting_noise=0)
    session = onnxruntime.InferenceSession(run.export(tmp_path / "bob.onnx"))
    given = {x.name: np.zeros(x.shape, "f4") for x in session.get_inputs()}
    assert "focus" not in given
    for t, action in enumerate(episode.actions[:10]):
        given |= {g: episode.observations[g][t].astype("f4") for g in policy._step.shapes}
        np.testing.assert_allclose(policy.act(given), action, atol=1e-5)
        given["memory"] = session.run(None, given)[1]
        recalled = given["memory"][-14:-6], episode.observations["memory"][t + 1]
        np.testing.assert_allclose(*recalled, atol=1e-4)
    assert abs(recalled[0]).max() > 0.01


def test_bob_can_be_an_rma2_teacher_whose_adapter_also_learns_on_alices_goals(tmp_path):
    settings = {"num_envs": 16, "rollout_steps": 20, "eval_episodes": 2, "held_starts": 0.5}
    config = resolve(goals="self_play", steps=1200, adapter_steps=900, alice_steps=8, **settings)
    report = trainer.train(tmp_path, config)
    assert report["deployed"] and (report["latent"], report["ranges"]) == ("estimated", "test")
    played = {row["phase"] for row in rows_of(tmp_path) if "self_play/valid_goals" in row}
    assert played == {"teacher", "adapter"}
