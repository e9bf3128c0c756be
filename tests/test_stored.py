"""Files of every format that has been released. Never write these again: add a folder."""

import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from conftest import rows

import rma2_jax
from rma2_jax.bin import train
from rma2_jax.scene.model import set_digest
from rma2_jax.scene.object_sets import FAUCETS, RIGID
from rma2_jax.training import checkpoints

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


def tetrahedron(side):
    corners = f"v 0 0 0\nv {side} 0 0\nv 0 {side} 0\nv 0 0 {side}\n"
    return corners + "f 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def test_a_run_of_release_0_1_0_keeps_its_objects(tmp_path):
    """That release read the category as one object, and stored this digest for the folder."""
    digest = "c69afe29f5656001ae228afa7186d118adca0e747f2e422e6665a99b5f1430a2"
    for name, side in (("toys/small/m.obj", 0.03), ("toys/large/m.obj", 0.06), ("a.obj", 0.03)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(tetrahedron(side))
    assert [model.name for model in RIGID.load(str(tmp_path))] == ["a", "large", "small"]
    models = RIGID.read(str(tmp_path), digest=digest).models
    assert [model.name for model in models] == ["a", "toys"] and set_digest(models) == digest
    assert models[1].geometry.volume == pytest.approx(0.06**3 / 6, rel=1e-3)
    (tmp_path / "a.obj").write_text(tetrahedron(0.04))
    assert set_digest(RIGID.read(str(tmp_path), digest=digest).models) != digest


def test_the_generated_faucets_are_those_of_the_shipped_run():
    shipped = checkpoints.require(checkpoints.pretrained("faucet"))
    assert set_digest(FAUCETS.load("faucets")) == shipped.objects_digest
