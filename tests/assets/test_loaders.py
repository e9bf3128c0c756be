"""Seeded property tests of everything that reads a user's files."""

import contextlib
import shutil

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation
from test_objects import brick, encoded, folder_of
from test_partnet import write_model

from rma2_jax.assets.meshes import files as meshes
from rma2_jax.assets.object_sets import FAUCETS, RIGID
from rma2_jax.errors import InputError
from rma2_jax.reporting import page

KINDS = ("stl", "obj", "ply", "glb")


def mangled(data, rng):
    """The bytes cut short, with a run of them left out or repeated, or with some overwritten."""
    start, end = sorted(rng.integers(len(data), size=2))
    noisy = np.frombuffer(data, np.uint8).copy()
    noisy[rng.integers(len(data), size=3)] = rng.choice(list(b'\0\xff-9e \n"<'), 3)
    return (data[:start], data[:start] + data[end:], data[:end] + data[start:], bytes(noisy))[
        rng.integers(4)
    ]


@pytest.mark.parametrize("seed", range(8))
def test_a_convex_mesh_keeps_its_volume_and_inertia_however_it_lies(tmp_path, seed):
    rng, kind = np.random.default_rng(seed), KINDS[seed % 4]
    mesh = trimesh.convex.convex_hull(rng.normal(size=(30, 3)) * rng.uniform(0.005, 0.03, 3))
    moved = Rotation.random(rng=rng).apply(np.array(mesh.vertices)) + rng.uniform(-1, 1, 3)
    saved = trimesh.Trimesh(moved, rng.permutation(mesh.faces))
    (model,) = RIGID.read(folder_of(tmp_path, {f"a.{kind}": encoded(saved, kind)})).models
    assert model.geometry.volume == pytest.approx(mesh.volume, rel=1e-3)
    moments = np.linalg.eigvalsh(model.geometry.inertia)
    np.testing.assert_allclose(moments, np.sort(mesh.principal_inertia_components), rtol=2e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mangled_mesh_is_read_whole_or_refused_by_name(tmp_path, kind):
    rng, path, refused = np.random.default_rng(0), tmp_path / f"a.{kind}", 0
    for _ in range(60):
        path.write_bytes(mangled(encoded(brick(), kind), rng))
        try:
            mesh = meshes.read_mesh(path)
        except InputError as error:
            refused += 1
            assert path.name in str(error) and "\n" not in str(error)
        else:
            assert np.isfinite(mesh.vertices).all() and len(mesh.faces)
    assert refused > 10


def test_a_mangled_faucet_loads_or_is_refused(tmp_path):
    write_model(tmp_path, original=False)
    (urdf,), rng, loaded = tmp_path.rglob("*.urdf"), np.random.default_rng(0), 0
    whole = urdf.read_bytes()
    for _ in range(60):
        urdf.write_bytes(mangled(whole, rng))
        with contextlib.suppress(InputError):
            (model,) = FAUCETS.read(str(tmp_path)).models
            loaded += 1
            assert model.mechanism.handles and np.isfinite(model.mechanism.foot).all()
    assert loaded < 30


@pytest.mark.parametrize("name", ["eval.json", "metrics.jsonl", "config.flags"])
def test_a_mangled_run_is_reported_or_refused(tiny_run, tmp_path, name):
    rng = np.random.default_rng(0)
    for path in tiny_run.glob("*.*"):
        shutil.copy(path, tmp_path)
    for _ in range(100):
        (tmp_path / name).write_bytes(mangled((tiny_run / name).read_bytes(), rng))
        try:
            assert "1 runs" in page.write([str(tmp_path)], tmp_path / "r.csv")
        except InputError as error:
            assert str(tmp_path) in str(error)
