"""Logging to Weights & Biases."""

import shutil

import numpy as np
import pytest
from conftest import TINY, rows

from rma2_jax.bin import train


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
