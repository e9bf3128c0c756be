"""PartNet-Mobility folders: made up in their two layouts, and real ones where they are at hand."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import trimesh
from conftest import advance, drawn, enlarged, open_env, snapshot, start
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from test_solids import interleaved

from rma2_jax.assets.folders import partnet
from rma2_jax.assets.meshes import files as meshes
from rma2_jax.assets.object_sets import FAUCETS
from rma2_jax.assets.rays import MISS, RayCaster
from rma2_jax.errors import InputError
from rma2_jax.goals.fixed import make_sampler
from rma2_jax.tasks.faucet import Faucet

# Meshes are y up, and the fixed joint stands them up. The lever is on a massless link that slides.
URDF = """<?xml version="1.0" ?>
<robot name="partnet_made_up">
  <link name="base"/>
  <link name="link_0">{lever}</link>
  <joint name="joint_0" type="revolute">
    <origin xyz="0 0 0"/><axis xyz="0 1 0"/><child link="link_0"/><parent link="link_0_helper"/>
    <limit lower="-0.5" upper="0.5"/>
  </joint>
  <link name="link_0_helper"/>
  <joint name="joint_2" type="prismatic">
    <origin xyz="0 1.3 0"/><axis xyz="0 1 0"/><child link="link_0_helper"/><parent link="link_1"/>
    <limit lower="0" upper="0.1"/>
  </joint>
  <link name="link_1">{body}</link>
  <joint name="joint_1" type="fixed">
    <origin rpy="1.570796326794897 0 -1.570796326794897" xyz="0 0 0"/>
    <child link="link_1"/><parent link="base"/>
  </joint>
</robot>"""
SEMANTICS = [["link_0", "hinge", "switch"], ["link_1", "static", "faucet_base"]]


def write_model(folder, original):
    """The original has double-sided panels and semantics.txt; ManiSkill's, solids and an index."""
    model, inner = folder / "148", "textured_objs" if original else "cvx_objs"
    (model / inner).mkdir(parents=True)
    bounds = {
        "body": [(-0.2, 0, -0.2), (0.2, 1.3, 0.2)],
        "lever": [(-0.1, 1.3, 0), (0.1, 1.5, 0.6)],
    }
    links = {}
    for name, corners in bounds.items():
        box = trimesh.creation.box(bounds=corners)
        origin = f'<origin xyz="0 {-1.3 * (name == "lever")} 0"/>'
        for index, part in enumerate(box.submesh(box.facets) if original else [box]):
            path = f"{inner}/{name}-{index}.obj"
            (interleaved(part) if original else part).export(model / path)
            shape = f'{origin}<geometry><mesh filename="{path}"/></geometry>'
            links[name] = links.get(name, "") + f"<collision>{shape}</collision>"
    urdf = model / ("mobility.urdf" if original else "mobility_cvx.urdf")
    urdf.write_text(URDF.format(**links))
    if original:
        (model / "semantics.txt").write_text("\r\n".join(map(" ".join, SEMANTICS)) + "\r\n\r\n")
    else:
        (folder / "info_faucet_train.json").write_text(
            json.dumps({"148": {"semantics": SEMANTICS}})
        )
    return urdf


@pytest.mark.parametrize("original", [False, True])
def test_both_layouts_give_the_same_working_faucet(tmp_path, original):
    write_model(tmp_path, original)
    (model,) = FAUCETS.read(str(tmp_path)).models
    assert FAUCETS.read(str(tmp_path / "148")).models[0].digest == model.digest
    batch = drawn(make_sampler(Faucet([model])), 1, "nominal")
    handle = batch.goal
    assert (handle.lower, handle.target) == pytest.approx((-0.5, 0.4))
    np.testing.assert_allclose(handle.axis[0], [0, 0, 1], atol=1e-6)
    assert handle.mass == pytest.approx(8000 * 0.04 * 0.04 * 0.12)
    np.testing.assert_allclose(handle.centre[0], [-0.02, 0, 0.29], atol=1e-5)
    with open_env([model], 1, depth=True) as env:
        state = start(env, batch)
        assert state.hinges[0, 0, 0] == -0.5 and (env.read().depth[0, :20] < 0.3).any()
        start(env, enlarged(batch))
        assert advance(env, 30, batch.joints, (0, -20, 0)).hinges[0, 0, 0] > 0.4


def assert_handles_turn_freely(models):
    """A push along its circle takes each handle from one limit to its target."""
    batch = enlarged(drawn(make_sampler(Faucet(models)), len(models), "nominal"))
    handle, bodies = batch.goal, batch.bodies
    # The push acts at the centre of mass, which some handles have close to their axis.
    gain = np.maximum(0.3 / np.linalg.norm(np.cross(handle.axis, handle.pivot), axis=1), 1)[:, None]
    bodies = bodies._replace(scale=bodies.scale * gain[..., None], density=bodies.density / gain**3)
    batch = batch._replace(bodies=bodies._replace(pose=bodies.pose + 100 * np.eye(7)[0]))
    with open_env(models, len(models)) as env:
        state, reached = start(env, batch), np.zeros(len(models), bool)
        for _ in range(300):
            turn = Rotation.from_quat(state.body_poses[:, 0, 3:], scalar_first=True)
            push = turn.apply(np.cross(handle.axis, -handle.pivot))
            push *= 50 / np.linalg.norm(push, axis=1, keepdims=True)
            state = advance(env, 1, batch.joints, push[:, None])
            reached |= state.hinges[:, 0, 0] > handle.target
    assert reached.all()


def test_a_handle_that_swings_below_the_base_clears_the_table(tmp_path):
    urdf = write_model(tmp_path, original=False)
    trimesh.creation.box(bounds=[(-0.2, 1.1, -0.2), (0.2, 1.3, 0.2)]).export(
        urdf.parent / "cvx_objs/body-0.obj"
    )
    text = urdf.read_text().replace('<axis xyz="0 1 0"/>', '<axis xyz="1 0 0"/>', 1)
    urdf.write_text(text.replace('upper="0.5"', 'upper="2"'))
    (model,) = FAUCETS.read(str(tmp_path)).models
    lowest = 1.3 - np.hypot(0.6, 0.2)
    assert model.mechanism.foot[2] == pytest.approx(
        lowest - 0.005 / model.mechanism.scale, abs=0.01
    )
    assert_handles_turn_freely([model])


def test_real_faucets_collide_as_they_are_drawn_and_turn_freely():
    if not (folder := os.environ.get("RMA2_TEST_FAUCETS")):
        pytest.skip("RMA2_TEST_FAUCETS is not set")
    models, rng = FAUCETS.read(folder).models, np.random.default_rng(0)
    for design, model in zip(partnet.find_designs(Path(folder)), models, strict=True):
        visuals = [source.drawn or source for source in design.solids]
        placed = [pair for v in visuals for pair in zip(v.files, v.frames, strict=True)]
        drawing = trimesh.util.concatenate(
            [meshes.read_mesh(p).apply_transform(f) for p, f in placed]
        )
        hulls = trimesh.util.concatenate(
            [
                trimesh.Trimesh(s.vertices + s.origin, s.faces, process=False)
                for s in model.mechanism.solids
            ]
        )
        for one, other in ((drawing, hulls), (hulls, drawing)):
            # What can be seen of each from outside lies near the other.
            directions = Rotation.random(3000, rng=rng).apply([1, 0, 0])
            directions[:, 2] = -abs(directions[:, 2])  # Undersides are often left open.
            origins = trimesh.sample.sample_surface(one, 3000, seed=0)[0] - 5 * directions
            lengths = RayCaster(one.vertices, one.faces).distances(origins, directions)
            seen = (origins + lengths[:, None] * directions)[lengths < MISS]
            near = KDTree(trimesh.sample.sample_surface(other, 200_000, seed=0)[0])
            gaps = model.mechanism.scale * near.query(seen)[0]
            assert (np.quantile(gaps, [0.5, 0.95, 1]) < [0.002, 0.006, 0.02]).all()
    assert_handles_turn_freely(models)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</robot>", "", "mobility_cvx.urdf is not a valid model"),
        ("body-0.obj", "absent.obj", "absent.obj is missing"),
        ('"revolute"', '"fixed"', "148 has no handle"),
        ('lower="-0.5"', 'lower="0.5"', "148 has no handle"),
        ('"revolute"', '"planar"', "joint_0 is of type planar"),
        ('<parent link="base"/>', '<parent link="nowhere"/>', "in one tree"),
        ('<parent link="link_1"/>', '<parent link="link_0"/>', "in one tree"),
        ('xyz="0 1.3 0"', 'xyz="0 nan 0"', "xyz is"),
        ('<axis xyz="0 1 0"/>', '<axis xyz="0 0 0"/>', "has no axis"),
    ],
)
def test_a_bad_model_is_refused_by_name(tmp_path, empty_cache, old, new, message):
    urdf = write_model(tmp_path / "models", original=False)
    urdf.write_text(urdf.read_text().replace(old, new))
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=message):
        FAUCETS.read(str(tmp_path / "models"))
    assert snapshot(tmp_path) == before
