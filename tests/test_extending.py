"""A user's own task, the notebooks, and Weights & Biases."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

import gymnasium
import jax.numpy as jnp
import nbclient
import nbformat
import numpy as np
import pytest
from conftest import TINY, rows, snapshot

import rma2_jax
from rma2_jax.bin import evaluate, render, train
from rma2_jax.tasks import TASKS
from rma2_jax.training import checkpoints, recipes

EXPERIMENTS = Path(__file__).parents[1] / "experiments"
TUTORIAL = EXPERIMENTS / "push_task.py"


@pytest.fixture
def registry():
    yield
    for name in [name for name, entry in TASKS.items() if entry.is_own]:
        del TASKS[name]


def test_the_tutorials_task_learns_and_no_checkpoint_runs_its_file(tmp_path, call, registry):
    assert len(TUTORIAL.read_text().splitlines()) < 80
    flags = f"--task_file={TUTORIAL}", f"--workdir={tmp_path}"
    call(train, *flags, "--steps=70000", "--adapter_steps=5000", "--eval_episodes=4")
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
    theirs = recipes.resolve(task=name, **own)
    assert recipes.resolve(task="mine", **own) == dataclasses.replace(theirs, task="mine")
    with gymnasium.make("rma2/Mine-v0", depth=False, **own) as env:
        env.reset(seed=0)
        assert env.step(np.zeros(env.action_space.shape))[1] == pytest.approx(100, abs=2)


def test_a_tasks_own_defaults_choose_its_objects_and_yield_to_flags(registry):
    rma2_jax.register_task("mine", TASKS["pick"].build, objects="shapes", steps=900)
    own, flagged = recipes.resolve(task="mine"), recipes.resolve(task="mine", objects="cube")
    assert (own.objects, own.steps, own.curriculum_steps) == ("shapes", 900, 300)
    assert (len(own.read_objects().models), flagged.objects) == (60, "cube")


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


@pytest.mark.parametrize("path", sorted(EXPERIMENTS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, tmp_path):
    notebook = nbclient.execute(nbformat.read(path, 4), cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2


def test_wandb_is_off_by_default_and_logs_every_row_offline(tiny_run, tmp_path, call, monkeypatch):
    assert not (tiny_run / "wandb").exists()
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    call(train, f"--workdir={tmp_path}/run", *TINY, "--wandb_project=trial")
    pytest.importorskip("wandb").teardown()
    (path,) = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    stored, logged = path.read_bytes(), rows(tmp_path / "run")
    assert b"trial" in stored and b"teacher/ppo/kl" in stored
    assert all(str(row["steps_per_second"]).removesuffix(".0").encode() in stored for row in logged)
    assert np.array_equal([row["step"] for row in logged], [row["step"] for row in rows(tiny_run)])

    def id_after_training():
        call(train, f"--workdir={tmp_path}/run", *TINY, "--wandb_project=trial")
        pytest.importorskip("wandb").teardown()
        return {file.name for file in tmp_path.glob("run/wandb/offline-run-*/*.wandb")}

    shutil.rmtree(tmp_path / "run/checkpoints/4")
    shutil.rmtree(tmp_path / "run/wandb")
    assert id_after_training() == {path.name}
    shutil.rmtree(tmp_path / "run")
    (new,) = id_after_training()
    assert new != path.name
