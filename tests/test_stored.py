"""Files of every format that has been released. Never write these again: add a folder."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from conftest import rows

import rma2_jax
from rma2_jax.bin import train

STORED = sorted((Path(__file__).parent / "stored").glob("format*"))


@pytest.mark.parametrize("folder", STORED, ids=lambda path: path.name)
def test_a_stored_checkpoint_and_its_export_still_act_alike(folder):
    policy = rma2_jax.load(folder / "run").policy()
    session, rng = onnxruntime.InferenceSession(folder / "policy.onnx"), np.random.default_rng(0)
    shapes = {given.name: given.shape for given in session.get_inputs()}
    memory = np.zeros(shapes["memory"], np.float32)
    for _ in range(8):
        given = {
            name: rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()
        }
        action, memory = session.run(None, given | {"memory": memory})
        np.testing.assert_allclose(policy.act(given), action, rtol=1e-3, atol=1e-6)
    assert abs(action).max() > 1e-3


@pytest.mark.parametrize("folder", STORED, ids=lambda path: path.name)
def test_a_stored_run_resumes_to_its_end(folder, tmp_path, call):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    before = rows(run)
    assert "deployed" in call(train, f"--workdir={run}", f"--flagfile={run}/config.flags")
    assert rows(run)[: len(before)] == before and len(rows(run)) > len(before)
