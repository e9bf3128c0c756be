"""Folders as people have them give the objects that were drawn, at the right masses."""

import json
from pathlib import Path

import numpy as np
import pytest
import trimesh
from test_solids import CUP, box, cup, flipped, interleaved, joined, with_faces

from rma2_jax.assets.folders import walking
from rma2_jax.assets.meshes import decompose
from rma2_jax.assets.object_sets import RIGID
from rma2_jax.bin import objects
from rma2_jax.errors import InputError

BAR, CUBE = box(0.08, 0.03, 0.02), box(0.04)  # 48 g and 64 g
LEFT, RIGHT = box(0.06, 0.03, 0.02, at=(-0.01, 0, 0)), box(0.02, 0.03, 0.02, at=(0.03, 0, 0))
HALVES = BAR.submesh([range(6), range(6, 12)], repair=False)
MUG, CLOUD = cup().apply_scale(0.01), trimesh.PointCloud(BAR.vertices)
BALL = trimesh.creation.icosphere(1, 0.02)
SHEET = BAR.submesh([[0]], repair=False)[0]
Y_UP = BAR.copy().apply_transform(trimesh.transformations.rotation_matrix(-np.pi / 2, [1, 0, 0]))
MILLIMETRES = BAR.copy().apply_scale(1000)
GLTF = trimesh.exchange.gltf.export_gltf(BAR)


def relative_obj(*meshes):
    lines = []
    for number, mesh in enumerate(meshes):
        lines += [f"usemtl m{number}", *(f"v {x} {y} {z}" for x, y, z in mesh.vertices), "vn 0 0 1"]
        lines += ["f " + " ".join(f"{i - 8}//-1" for i in face) for face in mesh.faces]
    return "\r\n".join(lines)


def mesh_tag(name, scale="1 1 1"):
    return f'<geometry><mesh filename="{name}" scale="{scale}"/></geometry>'


def urdf(collision, visual=None, mass=0, more=""):
    return (
        f'<robot name="r"><link name="a"><inertial><mass value="{mass}"/></inertial>'
        f"<visual>{visual or collision}</visual><collision>{collision}</collision></link>"
        f"{more}</robot>"
    )


def write(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        elif isinstance(content, str | bytes):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            content.export(path)
    return str(root)


BOX_TAG = '<geometry><box size="0.08 0.03 0.02"/></geometry>'
SECOND_LINK = (
    '<link name="b"><inertial><mass value="0.1"/></inertial>'
    f'<collision>{BOX_TAG}</collision></link><joint name="j" type="fixed">'
    '<parent link="a"/><child link="b"/><origin xyz="0 0 0.02"/></joint>'
)
# A folder, which is called `set`, and the grams of each object in it.
FOLDERS = {
    "cavity": ({"tin.stl": joined(box(0.07), flipped(box(0.067)))}, {"tin": 42.237}),
    "double-sided": (
        {"a.obj": interleaved(CUBE), "b.ply": joined(BAR, flipped(BAR))},
        {"a": 64, "b": 48},
    ),
    "overlap": ({"x/a.stl": BAR, "x/b.stl": box(0.03, 0.08, 0.02)}, {"x": 78}),
    "named overlap": ({"x/long.stl": BAR, "x/wide.stl": box(0.03, 0.08, 0.02)}, {"x": 78}),
    "deep overlap": ({"x/left.stl": CUBE, "x/right.stl": box(0.04, at=(0.01, 0, 0))}, {"x": 80}),
    "relative indices": ({"bar.obj": relative_obj(LEFT, RIGHT)}, {"bar": 48}),
    "pieces": (
        {"bar/bar.obj": BAR, "bar/coacd_0.obj": LEFT, "bar/coacd_1.obj": RIGHT},
        {"bar": 48},
    ),
    "unmarked pieces": (
        {"bar/whole.obj": BAR, "bar/p/0.stl": LEFT, "bar/p/1.stl": RIGHT},
        {"bar": 48},
    ),
    "visual of a hull": (
        {"mug/visual.obj": MUG, "mug/collision.obj": MUG.convex_hull},
        {"mug": CUP},
    ),
    "parallel folders": (
        {"visual/mug.obj": MUG, "collision/mug.stl": MUG.convex_hull, "visual/bar.obj": BAR},
        {"mug": CUP, "bar": 48},
    ),
    "loose pieces": (
        {
            "bar.obj": BAR,
            "bar_collision_0.obj": LEFT,
            "bar_collision_1.obj": RIGHT,
            "cube.obj": CUBE,
        },
        {"bar": 48, "cube": 64},
    ),
    "numbered pieces": ({"bar.obj": BAR, "bar_0.obj": LEFT, "bar_1.obj": RIGHT}, {"bar": 48}),
    "numbered objects": (
        {"b.obj": BAR, "b_1.obj": CUBE, "b_2.obj": CUBE},
        {"b": 48, "b_1": 64, "b_2": 64},
    ),
    "loose materials": (
        {"bar_red.obj": HALVES[0], "bar_blue.obj": HALVES[1], "c.obj": CUBE},
        {"bar": 48, "c": 64},
    ),
    "materials that keep every vertex": (
        {f"ball/{n}.obj": with_faces(BALL, half) for n, half in enumerate(np.split(BALL.faces, 2))},
        {"ball": 1e6 * BALL.volume},
    ),
    "loose numbered parts": (
        {"bar.obj": BAR, "bar_part_0.obj": LEFT, "bar_part_1.obj": RIGHT},
        {"bar": 48},
    ),
    "variants": (
        {"b.obj": CUBE, "b_1.obj": CUBE, "b_2.obj": box(0.02)},
        {"b": 64, "b_1": 64, "b_2": 8},
    ),
    "numbers alone": ({"0.stl": CUBE, "1.stl": box(0.04, at=(0.01, 0, 0))}, {"0": 64, "1": 64}),
    "a model beside folders": ({"model.obj": LEFT, "a/model.obj": RIGHT}, {"model": 36, "a": 12}),
    "loose parts": ({"part1.stl": LEFT, "part2.stl": RIGHT}, {"part1": 36, "part2": 12}),
    "loose models": ({"model_1.obj": BAR, "model_2.obj": CUBE}, {"model_1": 48, "model_2": 64}),
    "resolutions": (
        {"bar/google_16k/textured.obj": BAR, "bar/google_64k/textured.obj": BAR.subdivide()},
        {"bar": 48},
    ),
    "resolutions by other names": (
        {"bar/quick/m.ply": BAR, "bar/slow/m.ply": BAR.subdivide()},
        {"bar": 48},
    ),
    "loose resolutions": ({"bar_low.obj": BAR, "bar_high.obj": BAR.subdivide()}, {"bar": 48}),
    "materials": ({"bar/red.obj": HALVES[0], "bar/blue.obj": HALVES[1]}, {"bar": 48}),
    "materials and a whole": (
        {"bar/bar_0.obj": HALVES[0], "bar/bar_1.obj": HALVES[1], "bar/bar.stl": BAR},
        {"bar": 48},
    ),
    "z-up glb": ({"bar/bar.obj": BAR, "bar/bar.glb": BAR}, {"bar": 48}),
    "y-up glb": ({"bar/collision.obj": BAR, "bar/model.glb": Y_UP}, {"bar": 48}),
    "formats": ({"bar.obj": BAR, "bar.STL": BAR, "bar.glb": BAR}, {"bar": 48}),
    "one name, two shapes": ({"a.obj": BAR, "a.stl": CUBE}, {"a.obj": 48, "a.stl": 64}),
    "categories": (
        {
            "toys/cube/models/model_normalized.obj": CUBE,
            "toys/bar/models/model_normalized.obj": BAR,
        },
        {"cube": 64, "bar": 48},
    ),
    "one name in two categories": ({"a/1/m.obj": CUBE, "b/1/m.obj": BAR}, {"a/1": 64, "b/1": 48}),
    "twins in a category": (
        {"cans/red/m.obj": CUBE, "cans/blue/m.obj": CUBE},
        {"red": 64, "blue": 64},
    ),
    "loose in a category": ({"toys/cube.stl": CUBE, "toys/bar.stl": BAR}, {"cube": 64, "bar": 48}),
    "parts in folders": ({"tool/head/m.stl": RIGHT, "tool/grip/m.stl": LEFT}, {"tool": 48}),
    "own folder": ({"textured.obj": BAR, "collision.obj": joined(LEFT, RIGHT)}, {"set": 48}),
    "own folder with meshes": ({"meshes/model.obj": BAR}, {"set": 48}),
    "own folder of pieces": ({"set1.stl": LEFT, "set2.stl": RIGHT}, {"set": 48}),
    "own folder by material": ({"set_0.obj": HALVES[0], "set_1.obj": HALVES[1]}, {"set": 48}),
    "a folder called meshes": ({"meshes/a.obj": BAR, "meshes/b.obj": CUBE}, {"a": 48, "b": 64}),
    "links": (
        {
            ".s/m/bar.obj": BAR,
            "bar/meshes": Path("../.s/m"),
            "bar/up": Path(".."),
            "c.obj": Path(".s/m/bar.obj"),
        },
        {"bar": 48, "c": 48},
    ),
    "a link to a neighbour": ({"bar/m.obj": BAR, "alias": Path("bar")}, {"bar": 48}),
    "gltf with buffers": ({f"bar/{name}": data for name, data in GLTF.items()}, {"bar": 48}),
    "urdf scale": (
        {"bar/m.stl": MILLIMETRES, "bar/m.urdf": urdf(mesh_tag("m.stl", "0.001 0.001 0.002"))},
        {"bar": 96},
    ),
    "urdf mass": (
        {"bar/m.obj": BAR, "bar/model.urdf": urdf(mesh_tag("m.obj"), mass=0.3)},
        {"bar": 300},
    ),
    "urdf in a package": (
        {
            "meshes/m.obj": BAR,
            "urdf/bar.urdf": urdf(mesh_tag("package://kit/meshes/m.obj", "2 1 1")),
        },
        {"bar": 96},
    ),
    "urdf's own folder": (
        {"m.obj": BAR, "model.urdf": urdf(mesh_tag("m.obj"), mass=0.2)},
        {"set": 200},
    ),
    "urdf visual": (
        {
            "mug/v.obj": MUG,
            "mug/c.obj": MUG.convex_hull,
            "mug/a.urdf": urdf(mesh_tag("c.obj"), mesh_tag("v.obj")),
        },
        {"mug": CUP},
    ),
    "urdf of boxes": (
        {"a.urdf": urdf(BOX_TAG), "b.urdf": urdf(BOX_TAG, mass=0.2, more=SECOND_LINK)},
        {"a": 48, "b": 300},
    ),
    "maniskill's index": (
        {
            "models/bar/collision.obj": BAR,
            "info_pick_v0.json": '{"bar": {"mass": 0.3, "scales": [2]}}',
        },
        {"bar": 300},
    ),
    "index": (
        {"a.stl": MILLIMETRES, "b/m.stl": BAR, "c.stl": BAR}
        | {"index.json": '\ufeff{"a.stl": {"scale": 0.001, "density": 500}, "b": {"mass": "0.1"}}'},
        {"a": 24, "b": 100, "c": 48},
    ),
    "flat piece": ({"bar/collision_0.obj": BAR, "bar/collision_1.obj": SHEET}, {"bar": 48}),
    "clouds": (
        {"bar/m.obj": BAR, "bar/p.ply": CLOUD, "dots.ply": CLOUD, "floor.obj": SHEET},
        {"bar": 48},
    ),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_gives_the_objects_that_were_drawn(tmp_path, name):
    files, grams = FOLDERS[name]
    rows = RIGID.read(write(tmp_path / "set", files)).as_json()
    assert {name: 1000 * row["mass"] for name, row in rows.items()} == pytest.approx(
        grams, rel=2e-3
    )


def test_a_thin_cup_is_light_and_hollow(tmp_path, monkeypatch):
    monkeypatch.setattr(decompose, "_MAX_PIECES", 12)
    mug = cup(height=4).apply_scale(0.01)
    (model,) = RIGID.read(write(tmp_path, {"cup.stl": mug})).models
    assert model.geometry.volume == pytest.approx(mug.volume, rel=1e-4)
    np.testing.assert_allclose(model.geometry.origin, mug.center_mass, atol=1e-6)
    np.testing.assert_allclose(model.geometry.inertia, mug.moment_inertia, rtol=1e-3, atol=1e-13)
    filled = sum(trimesh.convex.convex_hull(piece).volume for piece in model.geometry.pieces)
    assert filled < 0.5 * mug.convex_hull.volume


def test_the_formats_standard_is_followed_unless_another_file_shows_otherwise(tmp_path):
    files = {"a.glb": Y_UP, "b/collision.obj": BAR, "b/model.glb": BAR}
    files |= {"c/m.glb": BAR, "c/m.urdf": urdf(BOX_TAG, mesh_tag("m.glb"))}
    for model in RIGID.read(write(tmp_path, files)).models:
        np.testing.assert_allclose(
            np.diag(model.geometry.inertia), np.diag(BAR.moment_inertia), 1e-4
        )


def test_a_written_mass_is_not_scaled_and_maniskills_index_is_found_from_inside(tmp_path):
    write(tmp_path, FOLDERS["maniskill's index"][0])
    for folder in (tmp_path, tmp_path / "models", tmp_path / "models/bar"):
        row = RIGID.read(str(folder), 0.25).as_json()["bar"]
        assert (row["mass"], row["size"][0]) == pytest.approx((0.3, 0.04))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"x/nut.stl": CUBE, "x/bolt.stl": box(0.02, at=(0.2, 0, 0))},
            "x is ambiguous.*do not touch",
        ),
        ({"x/x.stl": CUBE, "x/other.stl": BAR}, "x is ambiguous.*lie in each other"),
        ({"x/a.urdf": urdf(BOX_TAG, mass=1), "x/a_vhacd.urdf": urdf(BOX_TAG)}, "x is ambiguous"),
        ({"x/m.obj": BAR, "x/collision.obj": "version https://git-lfs.github.com/spec/v1"}, "LFS"),
        ({"m.gltf": GLTF["model.gltf"]}, r"\.bin is missing"),
        ({"a.obj": BAR, "b.obj": Path("gone.obj")}, "b.obj is a broken link"),
        ({"a.obj": BAR, "b": Path("gone")}, "b is a broken link"),
        ({"a.urdf": urdf(mesh_tag("gone.obj"))}, "gone.obj is missing"),
        ({"a.urdf": urdf(mesh_tag("a.dae"))}, "a.dae is none of"),
        ({"a.urdf": urdf(BOX_TAG, mesh_tag("m.stl")), "m.stl": MILLIMETRES}, "is drawn 80 m long"),
        ({"a.obj": with_faces(BALL, BALL.faces[:30])}, "a.obj is truncated"),
        ({"a.urdf": urdf(BOX_TAG, '<origin xyz="0 0 0.1"/>' + BOX_TAG)}, "outside its collision"),
        ({"a.ply": CLOUD}, "holds no mesh.*a.ply is a point cloud"),
    ],
)
def test_what_cannot_be_understood_is_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        RIGID.read(write(tmp_path, files))


def test_too_many_files_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(walking, "MAX_FILES", 20)
    with pytest.raises(InputError, match="over 20 files"):
        RIGID.read(write(tmp_path, {f"{n}.txt": "" for n in range(21)}))


def test_the_binary_shows_what_was_understood(tmp_path, call):
    files = FOLDERS["pieces"][0] | FOLDERS["loose in a category"][0]
    folder = write(
        tmp_path / "set", files | {"bar/p.ply": CLOUD, "more.dae": "", "w.csv": "name,Mass"}
    )
    lines = call(objects, folder, "--object_scale=2", f"--json={tmp_path}/o.json").splitlines()
    assert lines[1].split()[:8] == ["bar", "16.0", "x", "6.0", "x", "4.0", "384", "2"]
    assert lines[4:7] == [
        "skipped: bar/p.ply is a point cloud",
        "skipped: more.dae is of a format that is not read",
        "skipped: w.csv may give masses, but only a URDF or an index.json is read for those",
    ]
    assert "toys is read as a category" in lines[7]
    assert lines[8:] == ["3 objects, 8 to 16 cm long, 384 to 512 g"]
    row = json.loads((tmp_path / "o.json").read_text())["cube"]
    assert (row["mass"], *row["size"], row["pieces"]) == pytest.approx((0.512, 0.08, 0.08, 0.08, 1))
    assert row["category"] == "toys" and row["files"] == [f"{folder}/toys/cube.stl"]
    assert call(objects, "cube").endswith("1 object, 4 cm long, 64 g\n")
    with pytest.raises(SystemExit, match="would be read as an index"):
        call(objects, folder, f"--json={folder}/index.json")
