import collections
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import trimesh
from conftest import snapshot
from PIL import Image
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from rma2_jax.assets import sources
from rma2_jax.assets.folders import walking
from rma2_jax.assets.generated.shapes import box
from rma2_jax.assets.grasps import NUM_UPRIGHT, SCALES, load_grasps
from rma2_jax.assets.meshes import decompose, preparation
from rma2_jax.assets.meshes import files as meshes
from rma2_jax.assets.object_sets import RIGID
from rma2_jax.errors import InputError
from rma2_jax.robots.panda import PANDA

SIZE = (0.03, 0.05, 0.07)
VOLUME = np.prod(SIZE)


def brick(size=SIZE, centre=(0, 0, 0)):
    return trimesh.creation.box(size).apply_translation(centre)


def encoded(mesh, kind, **options):
    data = mesh.export(file_type=kind, **options)
    return data.encode() if isinstance(data, str) else data


def folder_of(tmp_path, files):
    for name, data in files.items():
        path = tmp_path / "objects" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return str(tmp_path / "objects")


def prepared(*pieces):
    return preparation.prepare(sources.Source("", "", pieces=pieces))


def grasps_of(*models):
    return load_grasps(models, PANDA)


def grasps_of_box(size):
    return grasps_of(*sources.load_models([sources.Source("", "", pieces=[box(size)])]))[0]


def test_mass_properties_by_hand():
    # Two 2 cm cubes of 8 cm³, whose centres are 4 cm apart along x.
    built = prepared(*(box([0.02] * 3, (x, 0, 1)) for x in (0.1, 0.14)))
    own, parallel = 16e-6 * 0.02**2 / 6, 16e-6 * 0.02**2
    assert built.volume == pytest.approx(16e-6)
    np.testing.assert_allclose(built.origin, [0.12, 0, 1], atol=1e-9)
    np.testing.assert_allclose(
        built.inertia, np.diag([own, own + parallel, own + parallel]), atol=1e-14
    )


@pytest.mark.parametrize(("degrees", "height"), [(10, 0.05), (15, 0.01)])
def test_a_leaning_post_falls_back_or_over(degrees, height):
    """A 2 × 10 cm post balances at atan(0.2), which is 11.3°."""
    post = Rotation.from_euler("y", degrees, degrees=True).apply(box((0.02, 0.03, 0.1)))
    assert prepared(post).rest_heights[0] == pytest.approx(height)


def test_grasps_cross_the_narrow_side():
    grasps = grasps_of_box((0.2, 0.03, 0.04))
    upright = np.s_[SCALES.index(1.05), :NUM_UPRIGHT]
    assert grasps.clear[upright].all() and np.abs(grasps.axis[upright][:, 1]).min() > 0.999
    np.testing.assert_allclose(grasps.width[upright], 0.03, atol=1e-4)
    assert np.abs(grasps.centre[upright]).max() < 0.015
    assert not grasps_of_box((0.2, 0.2, 0.1)).clear[-1].any()


def test_a_bowl_is_grasped_by_its_rim(shapes):
    (grasps,) = grasps_of(next(m for m in shapes if m.category == "bowl"))
    assert grasps.clear[-1, 0] and grasps.width[-1, 0] < 0.008
    assert np.linalg.norm(grasps.centre[-1, 0, :2]) > 0.03


def test_generated_set(shapes):
    held_out = RIGID.read("shapes", held_out=True).models
    assert list(collections.Counter(m.category for m in shapes).values()) == [6] * 10
    assert (
        len({m.digest for m in shapes + held_out}) == len({m.name for m in shapes + held_out}) == 80
    )
    filled = [m.geometry.volume / ConvexHull(m.geometry.vertices).volume for m in shapes]
    assert sum(share < 0.8 for share in filled) >= 24
    assert all(grasps.clear[SCALES.index(1.05), 0] for grasps in grasps_of(*shapes, *held_out))


QUADS = b"\n".join(
    [b"\xef\xbb\xbfv 0 0 0", b"# mod\xe8le", b"mtllib missing.mtl"]
    + [b"v %g %g %g" % tuple(corner) for corner in (box(SIZE) + np.array(SIZE) / 2)[1:]]
    + [b"vt 0 0", b"usemtl a", b"f 1/1 2/1 4/1 3/1", b"f 5/1 7/1 8/1 6/1", b"f 1/1 5/1 6/1 2/1"]
    + [b"usemtl b", b"f 3 4 8 7", b"f 1 3 7 5", b"f -7 -3 -1 -5"]
).replace(b"\n", b"\r\n")


def y_up_scene():
    scene, mesh = trimesh.Scene(), brick((3, 7, 5))
    mesh.visual = trimesh.visual.TextureVisuals(np.zeros((8, 2)), image=Image.new("RGB", (2, 2)))
    scene.add_geometry(mesh, transform=trimesh.transformations.scale_matrix(0.01))
    return encoded(scene, "glb")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.obj", encoded(brick(centre=(5, 6, 7)), "obj")),
        ("My Part (2).STL", encoded(brick(), "stl")),
        ("solid header.stl", b"solid part" + encoded(brick(), "stl")[10:]),
        ("ascii.stl", encoded(brick(), "stl_ascii")),
        ("tasse_é.ply", encoded(brick(), "ply")),
        ("ascii.ply", encoded(brick(), "ply", encoding="ascii")),
        ("y_up.glb", y_up_scene()),
        ("windows.obj", QUADS),
        ("tabs.obj", encoded(brick(), "obj").replace(b" ", b"\t").replace(b"\n", b"\r")),
        ("padded.stl", encoded(brick(), "stl") + b"\0\0"),
        (
            "inside_out.stl",
            encoded(trimesh.Trimesh(brick().vertices, brick().faces[:, ::-1]), "stl"),
        ),
        ("holed.obj", encoded(trimesh.Trimesh(brick().vertices, brick().faces[:-1]), "obj")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_loose_meshes_load_however_they_were_saved(tmp_path, name, data):
    clutter = {"README.txt": b"", "._" + name: b"\0\5", "__MACOSX/a.obj": b"", "maps/a.png": b""}
    (model,) = RIGID.read(folder_of(tmp_path, {name: data} | clutter)).models
    assert model.name == name[:-4] and len(model.geometry.pieces) == 1
    assert model.geometry.volume == pytest.approx(VOLUME, rel=1e-3)
    np.testing.assert_allclose(np.ptp(model.geometry.vertices, axis=0), SIZE, rtol=1e-3)


def test_a_folder_per_object(tmp_path):
    whole, upper = encoded(brick(), "stl"), brick(centre=(0, 0, 0.07))
    files = {
        "mug_1/0.stl": whole,
        "mug_1/1.stl": encoded(upper, "stl"),
        "Mug 2/meshes/model.stl": whole,
        "Mug 2/meshes/model.obj": encoded(brick(), "obj"),
        "red_can/collision.stl": whole,
        "red_can/textured.obj": encoded(upper, "obj"),
    }
    found = [
        (m.name, m.category, round(float(m.geometry.volume / VOLUME), 3))
        for m in RIGID.read(folder_of(tmp_path, files)).models
    ]
    assert found == [("Mug 2", "mug", 1), ("mug_1", "mug", 2), ("red_can", "can", 1)]


@pytest.mark.parametrize("kind", ["obj", "ply"])
def test_maniskill_layout_keeps_its_pieces_scale_and_density(tmp_path, kind):
    touching = trimesh.util.concatenate(
        [brick(centre=c) for c in ((0, 0, 0), (0.03, 0, 0), (0, 0, 0.07))]
    )
    files = {
        "info_pick_v0.json": json.dumps({"011_banana": {"scales": [0.5], "density": 50}}).encode(),
        f"models/011_banana/collision.{kind}": encoded(touching, kind),
        "models/unlisted/collision.obj": b"",
    }
    (model,) = RIGID.read(folder_of(tmp_path, files)).models
    assert (model.category, model.density, len(model.geometry.pieces)) == ("banana", 50, 3)
    assert model.geometry.volume == pytest.approx(3 * VOLUME / 8, rel=1e-3)


def test_a_concave_mesh_is_decomposed_once(tmp_path, empty_cache, monkeypatch):
    ring = (
        trimesh.creation.annulus(0.03, 0.04, 0.02, sections=6)
        .subdivide()
        .subdivide()
        .subdivide()
        .subdivide()
    )
    (model,) = RIGID.read(folder_of(tmp_path / "a", {"ring.stl": encoded(ring, "stl")})).models
    assert model.geometry.volume == pytest.approx(ring.volume, rel=1e-5)
    assert np.linalg.norm(model.geometry.vertices[:, :2], axis=1).min() > 0.02

    monkeypatch.setattr(decompose, "convex_pieces", None)  # Any use of it now fails.
    (renamed,) = RIGID.read(folder_of(tmp_path / "b", {"hoop.stl": encoded(ring, "stl")})).models
    assert renamed.path == model.path and renamed.path.is_relative_to(empty_cache)


def test_an_edited_mesh_is_read_again(tmp_path):
    for length in (0.05, 0.06):
        (model,) = RIGID.read(
            folder_of(tmp_path, {"a.stl": encoded(brick([length] * 3), "stl")})
        ).models
        assert model.geometry.volume == pytest.approx(length**3, rel=1e-4)


def test_millimetres_load_with_a_scale(tmp_path):
    folder = folder_of(tmp_path, {"part.stl": encoded(brick((30, 50, 70)), "stl")})
    with pytest.raises(InputError, match=r"part.* is 70 m long.*--object_scale"):
        RIGID.read(folder)
    assert RIGID.read(folder, 0.001).models[0].geometry.volume == pytest.approx(VOLUME)


BALL = trimesh.creation.icosphere(2, 0.03)
SHEET = trimesh.Trimesh(
    [(0, 0, 0), (0.1, 0, 0.1), (0, 0.1, 0), (0.1, 0.1, 0.1)], [(0, 1, 2), (1, 3, 2)]
)
FORMATS = {
    "bad.obj": encoded(BALL, "obj"),
    "bad.stl": encoded(BALL, "stl"),
    "bad_text.stl": encoded(BALL, "stl_ascii"),
    "bad.ply": encoded(BALL, "ply"),
    "bad_text.ply": encoded(BALL, "ply", encoding="ascii"),
    "bad.glb": encoded(BALL, "glb"),
}


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        *[
            (name, data[: int(len(data) * kept)], "truncated")
            for name, data in FORMATS.items()
            for kept in (0, 0.3, 0.8)
        ],
        ("bad/sheet.obj", encoded(SHEET, "obj"), "flat"),
        ("bad/piece.stl", encoded(brick((0.1, 0.1, 1e-6)), "stl"), "flat"),
        ("bad.obj", encoded(brick(), "obj").replace(b"0.03500000", b"nan", 1), "not a valid"),
        ("bad/collision_1.stl", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("bad.urdf", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("bad.gltf", b"{", "not a valid GLTF"),
        ("index.json", b'{"a_good": {"mass": -1}}', "gives a_good a mass of -1"),
        ("index.json", b'{"a_god": {"mass": 1}}', "lists a_god"),
        ("bad.stl", encoded(brick((1e-4, 1e-4, 2e-4)), "stl"), "0.0002 m long"),
        ("info_pick_bad.json", b"{", "not a valid index"),
        ("info_pick_bad.json", b'{"absent": {}}', "lists absent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused_by_name_and_nothing_is_written(
    tmp_path, empty_cache, name, data, cause
):
    folder = folder_of(tmp_path, {"a_good.stl": encoded(brick(), "stl"), name: data})
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=cause) as caught:
        RIGID.read(folder)
    assert name in str(caught.value) and snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (sources, "MAX_FILE_BYTES", "MB; the limit"),
        (meshes, "MAX_FACES", "12 triangles; the limit"),
        (walking, "MAX_OBJECTS", "2 objects; the limit"),
    ],
)
def test_limits(tmp_path, empty_cache, monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(InputError, match=message):
        RIGID.read(folder_of(tmp_path, dict.fromkeys(["a.stl", "b.stl"], encoded(brick(), "stl"))))


def test_real_ycb_matches_maniskill(real_data):
    index = json.loads((real_data / "maniskill2_ycb_info_pick_v0.json").read_text())
    models = RIGID.read(str(real_data / "ycb")).models
    assert [model.name for model in models] == sorted(index)
    for model in models:
        entry = index[model.name]
        size = (np.array(entry["bbox"]["max"]) - entry["bbox"]["min"]) * entry["scales"][0]
        assert model.density == entry["density"]
        assert np.ptp(model.geometry.vertices[:, 2]) == pytest.approx(size[2], abs=0.008)
    soup = next(model for model in models if "soup" in model.name)
    assert soup.geometry.volume * soup.density == pytest.approx(0.349, rel=0.2)  # The real can.


def test_real_egad_keeps_its_pieces(real_data, tmp_path, monkeypatch):
    index = json.loads((real_data / "egad/info_pick_train_v0.json").read_text())
    index = dict(list(index.items())[::12])
    shutil.copytree(
        real_data / "egad/egad_train_set_coacd",
        tmp_path / "egad_train_set_coacd",
        copy_function=shutil.copyfile,
    )
    (tmp_path / "info_pick_train_v0.json").write_text(json.dumps(index))
    monkeypatch.setattr(decompose, "coacd", None)  # Any use of it now fails.
    for model in RIGID.read(str(tmp_path)).models:
        size = np.ptp(model.geometry.vertices, axis=0).max()
        assert size == pytest.approx(index[model.name]["scales"][0], rel=0.05)
        assert model.density == 100


def test_two_processes_fill_one_cache_at_once(empty_cache):
    script = (
        "from rma2_jax.assets import inventory, object_sets as s; print(flush=True); input()\n"
        "print(inventory.set_digest(s.FAUCETS.read('faucets', held_out=True).models))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    both = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    for process in both:
        process.stdout.readline()
    for process in both:
        print(file=process.stdin, flush=True)
    one, other = (process.communicate()[0] for process in both)
    assert one == other != "" and [process.returncode for process in both] == [0, 0]
    assert all(len(Path(path.name).suffixes) == 1 for path in empty_cache.glob("geometry-*/*"))
