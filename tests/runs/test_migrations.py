"""Runs and exports that released code wrote. Never write these again: add a folder for a format.

Each folder of `stored/format1` holds a run that commit 492a3e8 stopped in the middle of the phase
that it is named after, and its export.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from conftest import TINY, rows, snapshot
from orbax.checkpoint import v1 as ocp

import rma2_jax
from rma2_jax.assets.inventory import set_digest
from rma2_jax.assets.object_sets import FAUCETS, RIGID
from rma2_jax.bin import evaluate, train
from rma2_jax.runs import checkpoints, migrations, records
from rma2_jax.training.config import train_fields

STORED = Path(__file__).parents[1] / "stored"
each_run = pytest.mark.parametrize(
    "folder",
    sorted(p.parent for p in STORED.glob("*/*/run")),
    ids=lambda p: f"{p.parent.name}-{p.name}",
)


def as_stored(run):
    (path,) = (run / "checkpoints").iterdir()
    return ocp.load_checkpointables(path)["arrays"]


@each_run
def test_a_stored_run_opens_whole_and_names_every_setting(folder):
    """A new setting fails this until a migration says what older runs did."""
    opened, stored = checkpoints.require(folder / "run"), as_stored(folder / "run")
    assert {x.tobytes() for x in opened.arrays.values()} == {x.tobytes() for x in stored.values()}
    assert opened.settings.keys() == train_fields().keys()


RENAMED = """
normalizers-agent-seen normalizers-agent-count
teacher-returns-variance teacher-returns-variance
teacher-params-policy-encoder-params-instances-embedding teacher-encoder-params-instances-embedding
student-optimizer-inner_states-policy-inner_state-1-mu-policy-actor-params-Mlp_0-Dense_1-bias
  student-actor-adam_mean-mlp0-layer1-bias
student-optimizer-inner_states-critic-inner_state-1-nu-critic-params-Dense_0-kernel
  student-critic-adam_variance-layer0-kernel
student-optimizer-inner_states-critic-inner_state-1-count student-adam_steps
adapter-optimizer-nu-params-Dense_0-bias adapter-adam_variance-layer0-bias
rivals-alice-params-critic-params-Pooling_0-others-kernel alice-critic-params-pooling0-others-kernel
rivals-past-bob-actor-params-Mlp_0-Dense_0-kernel past-bob-actor-params-mlp0-layer0-kernel
rivals-updates past-updates
"""


def test_the_arrays_of_format_1_keep_their_roles():
    old, new = {}, {}
    for name in ("self_play", "tuning"):
        run = STORED / "format1" / name / "run"
        old, new = old | as_stored(run), new | checkpoints.require(run).arrays
    for was, now in map(str.split, RENAMED.strip().replace("\n  ", " ").splitlines()):
        np.testing.assert_array_equal(old[was], new[now])


@each_run
def test_a_stored_run_exports_and_acts_as_its_stored_export_does(folder, tmp_path):
    run, rng = rma2_jax.load(folder / "run"), np.random.default_rng(0)
    files = folder / "policy.onnx", run.export(tmp_path / "new.onnx")
    (old, new), policy = map(onnxruntime.InferenceSession, files), run.policy(acting_noise=0)
    shapes = {given.name: given.shape for given in old.get_inputs()}
    memory = np.zeros(shapes["memory"], np.float32)
    for _ in range(8):
        given = {name: rng.normal(0, 0.1, shape).astype("f4") for name, shape in shapes.items()}
        given["memory"] = memory
        np.testing.assert_allclose(new.run(None, given)[0], old.run(None, given)[0], atol=1e-6)
        action, memory = old.run(None, given | {"noise": 0 * given["noise"]})
        np.testing.assert_allclose(policy.act(given), action, rtol=1e-3, atol=1e-6)
    assert abs(action).max() > 1e-3
    for key in ("format_version", "joint_order", "world_frame", "action"):
        assert len({s.get_modelmeta().custom_metadata_map[key] for s in (old, new)}) == 1


@each_run
def test_a_stored_run_evaluates_unchanged_and_resumes_to_its_end(folder, tmp_path, call):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    files, before, old = snapshot(run), rows(run), checkpoints.require(run)
    assert "deployed" in call(evaluate, f"--workdir={run}", "--episodes=1")
    assert snapshot(run) == files
    assert "deployed" in call(train, f"--workdir={run}", f"--flagfile={run}/config.flags")
    assert rows(run)[: len(before)] == before and len(rows(run)) > len(before)
    new = checkpoints.require(run)
    assert new.format_version == migrations.format_version() and new.run_id == old.run_id
    assert new.arrays.keys() == old.arrays.keys() and records.flags_file(run).name == "config.flags"
    steps = [name for name in old.arrays if name.endswith("adam_steps")]
    assert sum(new.arrays[name] - old.arrays[name] for name in steps) > 0


def test_the_stored_form_is_the_documented_one(tiny_run):
    about = json.loads((tiny_run / "checkpoints/4/_CHECKPOINT_METADATA").read_text())[
        "custom_metadata"
    ]
    assert about["format_version"] == 6 and about["settings"]["hidden"] == [128, 128]
    assert set(about["progress"]) == {"updates", "steps", "episodes", "sources", "wall_time"}
    assert set(about["vocabulary"]) == {"categories", "instances"}
    words = {word for name in checkpoints.require(tiny_run).arrays for word in name.split("-")}
    assert words == {
        *("normalizers", "agent", "object", "goal", "privileged", "progress", "returns"),
        *("count", "mean", "variance", "teacher", "adapter", "actor", "encoder", "critic"),
        *("params", "adam_mean", "adam_variance", "adam_steps", "kernel", "bias", "embedding"),
        *(
            "mlp0",
            "cnn0",
            "layer0",
            "layer1",
            "layer2",
            "categories",
            "instances",
            "log_excess_std",
        ),
    }


def test_a_migration_says_what_older_runs_did_without_a_setting(copied_run, call, monkeypatch):
    """As if `--max_kl` were new, and runs had had 9 before it, and not its default."""
    path = copied_run / "checkpoints/4/_CHECKPOINT_METADATA"
    path.write_text(path.read_text().replace('"max_kl": 0.5,', ""))
    monkeypatch.setattr(
        migrations, "MIGRATIONS", [*migrations.MIGRATIONS, migrations.adding(max_kl=9.0)]
    )
    assert rma2_jax.load(copied_run).flags["max_kl"] == 9
    assert "deployed" in call(train, f"--workdir={copied_run}", *TINY)
    with pytest.raises(SystemExit, match=r"--max_kl is 9.0 there, not 0.5"):
        call(train, f"--workdir={copied_run}", *TINY, "--max_kl=0.5")


def tetrahedron(side):
    corners = f"v 0 0 0\nv {side} 0 0\nv 0 {side} 0\nv 0 0 {side}\n"
    return corners + "f 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def test_a_run_of_release_0_1_0_keeps_its_objects(tmp_path):
    """That release read the category as one object, and stored this digest for the folder."""
    digest = "c69afe29f5656001ae228afa7186d118adca0e747f2e422e6665a99b5f1430a2"
    for name, side in (("toys/small/m.obj", 0.03), ("toys/large/m.obj", 0.06), ("a.obj", 0.03)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(tetrahedron(side))
    assert [model.name for model in RIGID.read(str(tmp_path)).models] == ["a", "large", "small"]
    models = RIGID.read(str(tmp_path), digest=digest).models
    assert [model.name for model in models] == ["a", "toys"] and set_digest(models) == digest
    assert models[1].geometry.volume == pytest.approx(0.06**3 / 6, rel=1e-3)
    (tmp_path / "a.obj").write_text(tetrahedron(0.04))
    assert set_digest(RIGID.read(str(tmp_path), digest=digest).models) != digest


def test_the_generated_faucets_are_those_of_the_shipped_run():
    shipped = checkpoints.require(checkpoints.pretrained("faucet"))
    assert set_digest(FAUCETS.read("faucets").models) == shipped.objects_digest
