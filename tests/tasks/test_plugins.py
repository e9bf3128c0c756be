"""A user's own task."""

import json
import sys
from pathlib import Path

import chex
import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import QUICK_FLAGS, TINY, rows, snapshot

import rma2_jax
from rma2_jax.bin import evaluate, render, train
from rma2_jax.runs import checkpoints
from rma2_jax.tasks import TASKS
from rma2_jax.training.config import resolve

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
TUTORIAL = EXPERIMENTS / "push_task.py"
RELEASED = Path(__file__).parents[1] / "stored/format1/push_task.py"


def test_the_tutorials_task_learns_and_no_checkpoint_runs_its_file(tmp_path, call, registry):
    assert len(TUTORIAL.read_text().splitlines()) < 80
    flags = f"--task_file={TUTORIAL}", f"--workdir={tmp_path}"
    call(train, *flags, *QUICK_FLAGS, "--steps=10000", "--adapter_steps=1", "--eval_episodes=1")
    result = json.loads((tmp_path / "eval.json").read_text())
    assert result["task"] == "push" and result["deployed"]
    earned = [row["reward/success"] for row in rows(tmp_path) if row["phase"] == "teacher"]
    assert np.mean(earned[-5:]) > 1.3 * np.mean(earned[:3])
    call(render, *flags, f"--out={tmp_path}/a.gif", "--episodes=1", "--width=160")
    with gymnasium.make("rma2/Push-v0") as env:
        assert rma2_jax.load(tmp_path).policy().act(env.reset(seed=0)[0]) in env.action_space
    del TASKS["push"]
    with pytest.raises(SystemExit, match="give the --task_file"):
        call(evaluate, f"--workdir={tmp_path}")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("RADIUS = 0.03", "RADIUS = radius", r"mine.py, line 13: NameError"),
        ("def success(", "def succes(", "Push lacks success"),
        ('"push", Push', '"pick", Push', "cannot be called 'pick'"),
        ('"steps"', '"stpes"', "did you mean steps"),
        ("rma2_jax.register_task", "dict.fromkeys and (lambda *_, **__: 0)", "does not call"),
        ('"privileged":', '"hidden":', "must give the group privileged"),
        ("return pay(self.success(episode, state), terms)", "return 1.0", "must give a dict"),
        ('"push", Push', '"push", dict', "is not a subclass of Task"),
    ],
)
def test_a_mistake_in_a_task_file_is_named(tmp_path, call, registry, old, new, message):
    (tmp_path / "mine.py").write_text(TUTORIAL.read_text().replace(old, new))
    with pytest.raises(SystemExit, match=message):
        call(train, f"--task_file={tmp_path}/mine.py", f"--workdir={tmp_path}/run")
    assert not (tmp_path / "run").exists()


SHORT = (*TINY, "--method=dr", "--hidden=8", "--eval_episodes=1")


def test_a_task_may_import_its_neighbours_and_an_edit_of_either_is_noticed(
    tmp_path, call, registry, monkeypatch
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    text = TUTORIAL.read_text().replace("RADIUS = 0.03", "from my_sizes import RADIUS")
    (task := tmp_path / "mine.py").write_text(text)
    (sizes := tmp_path / "my_sizes.py").write_text("RADIUS = 0.03")
    flags = f"--task_file={task}", f"--workdir={tmp_path}/run", *SHORT
    printed, before = call(train, *flags), snapshot(tmp_path / "run")
    task.write_text(text.replace("A task of your own", "Mine") + "\n# Note\ndef main(): 0\n")
    assert call(train, *flags) == printed
    for path, old, new in ((task, "0.6 * falloff", "0.7 * falloff"), (sizes, "0.03", "0.04")):
        path.write_text((good := path.read_text()).replace(old, new))
        with pytest.raises(SystemExit, match="task push has changed"):
            call(train, *flags)
        path.write_text(good)
    assert snapshot(tmp_path / "run") == before


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"push": 0.6 *', '"push": jnp.where(way[1] > 0, jnp.inf, 1) *', "reward term push"),
        ("bodies.friction, self", "jnp.log(bodies.friction - 9), self", "group privileged"),
    ],
)
def test_a_value_that_is_not_finite_stops_the_run_and_is_named(
    tmp_path, call, registry, old, new, named
):
    (tmp_path / "mine.py").write_text(TUTORIAL.read_text().replace(old, new))
    with pytest.raises(SystemExit, match=f"{named} is not finite"):
        call(train, f"--task_file={tmp_path}/mine.py", f"--workdir={tmp_path}/run", *SHORT)
    assert checkpoints.require(tmp_path / "run").progress.updates == 0


@pytest.mark.parametrize("name", ["pick", "peg", "faucet", "rearrange"])
def test_every_built_in_task_can_be_subclassed(registry, name):
    class Mine(TASKS[name].build):
        def rewards(self, episode, state):
            return super().rewards(episode, state) | {"bonus": jnp.float32(100)}

    rma2_jax.register_task("mine", Mine)
    own = {"num_objects": 2} if name == "rearrange" else {}
    theirs = resolve(task=name, **own)
    assert resolve(task="mine", **own) == theirs.replace(task="mine")
    with gymnasium.make("rma2/Mine-v0", depth=False, **own) as env:
        env.reset(seed=0)
        assert env.step(np.zeros(env.action_space.shape))[1] == pytest.approx(100, abs=2)


def test_a_tasks_own_defaults_choose_its_objects_and_yield_to_flags(registry):
    rma2_jax.register_task("mine", TASKS["pick"].build, objects="shapes", steps=900)
    own, flagged = resolve(task="mine"), resolve(task="mine", objects="cube")
    assert (own.env.objects, own.phases.steps, own.goals.curriculum_steps) == ("shapes", 900, 300)
    assert (len(own.env.read_objects().models), flagged.env.objects) == (60, "cube")


def test_a_task_with_two_bodies_is_recorded_whole_and_drawn_with_its_ball(tmp_path, call, registry):
    other = "body._replace(pose=body.pose.at[1].add(0.2))"
    two = f"jax.tree.map(lambda *rows: jnp.stack(rows), body, {other})"
    text = TUTORIAL.read_text().replace("jax.tree.map(lambda x: x[None], body)", two)
    (tmp_path / "mine.py").write_text(text.replace("< RADIUS", "< 0"))
    call(train, f"--task_file={tmp_path}/mine.py", f"--workdir={tmp_path}/run", *SHORT)
    run = rma2_jax.load(tmp_path / "run")
    (recording,) = run.rollout(1)
    assert len(recording.actions) == run.evaluation["episode_length"] == 400
    with gymnasium.make("rma2/Push-v0", render_mode="rgb_array") as env:
        env.reset(seed=0)
        red, green, blue = env.render().astype(int).T
    assert (green > np.maximum(red, blue) + 30).sum() > 100


def test_the_released_example_runs_unchanged_and_trains_as_todays_does(tmp_path, call, registry):
    for name, path in (("old", RELEASED), ("new", TUTORIAL)):
        assert "deployed" in call(
            train, f"--task_file={path}", f"--workdir={tmp_path / name}", *SHORT
        )
    old, new = (checkpoints.require(tmp_path / name).arrays for name in ("old", "new"))
    chex.assert_trees_all_equal(old, new)


OWN_SETTING = """class Push(Task):
    class Config(Settings):
        radius: float = setting(0.03, "How near is near enough.", (0.001, 1))
"""


def test_a_tasks_own_setting_is_a_flag_that_is_checked_and_stored(tmp_path, call, registry):
    text = TUTORIAL.read_text().replace("class Push(Task):\n", OWN_SETTING)
    text = "from rma2_jax.settings import Settings, setting\n" + text
    (path := tmp_path / "mine.py").write_text(text.replace("< RADIUS", "< self.config.radius"))
    flags = f"--task_file={path}", f"--workdir={tmp_path}/run"
    with pytest.raises(SystemExit, match=r"--radius=2\.0 is out of range"):
        call(train, *flags, *SHORT, "--radius=2")
    with pytest.raises(SystemExit, match="--radius needs --task=push"):
        call(train, *flags, *SHORT, "--radius=0.5", "--task=pick")
    assert "success 100.0%" in call(train, *flags, *SHORT, "--radius=0.5")
    assert rma2_jax.load(tmp_path / "run").flags["radius"] == 0.5
    printed = call(evaluate, *flags, "--episodes=1", "--radius=0.03")
    assert "success 0.0%" in printed and printed.endswith("--radius=0.03\n")
    path.write_text(text.replace("radius:", "seed:"))
    with pytest.raises(SystemExit, match="declares seed, which is already a flag"):
        call(train, *flags)
