"""A user's own task, the notebooks, and Weights & Biases."""

import json
from pathlib import Path

import gymnasium
import nbclient
import nbformat
import numpy as np
import pytest
from conftest import TINY, rows

import rma2_jax
from rma2_jax.bin import evaluate, render, train
from rma2_jax.tasks import TASKS
from rma2_jax.training import recipes

EXPERIMENTS = Path(__file__).parents[1] / "experiments"
TUTORIAL = EXPERIMENTS / "push_task.py"


@pytest.fixture
def registry():
    yield
    TASKS.pop("push", None)
    recipes.RECIPES.pop(("push", None), None)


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
    ],
)
def test_a_mistake_in_a_task_file_is_named(tmp_path, call, registry, old, new, message):
    (tmp_path / "mine.py").write_text(TUTORIAL.read_text().replace(old, new))
    with pytest.raises(SystemExit, match=message):
        call(train, f"--task_file={tmp_path}/mine.py", f"--workdir={tmp_path}/run")
    assert not (tmp_path / "run").exists()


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
