"""PartNet-Mobility folders. The real ones are gated, so these are made up in their two layouts."""

import json

import numpy as np
import pytest
import trimesh
from conftest import advance, drawn, enlarged, open_env, snapshot, start

from rma2_jax.errors import InputError
from rma2_jax.goals.fixed import make_sampler
from rma2_jax.scene.object_sets import FAUCETS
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
    """The original layout has loose panels and semantics.txt; ManiSkill's, solids and an index."""
    model, meshes = folder / "148", "textured_objs" if original else "cvx_objs"
    (model / meshes).mkdir(parents=True)
    bounds = {
        "body": [(-0.2, 0, -0.2), (0.2, 1.3, 0.2)],
        "lever": [(-0.1, 1.3, 0), (0.1, 1.5, 0.6)],
    }
    links = {}
    for name, corners in bounds.items():
        box = trimesh.creation.box(bounds=corners)
        origin = f'<origin xyz="0 {-1.3 * (name == "lever")} 0"/>'
        for index, part in enumerate(box.submesh(box.facets) if original else [box]):
            part.export(model / (path := f"{meshes}/{name}-{index}.obj"))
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
    (model,) = FAUCETS.load(str(tmp_path))
    assert FAUCETS.load(str(tmp_path / "148"))[0].digest == model.digest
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
        FAUCETS.load(str(tmp_path / "models"))
    assert snapshot(tmp_path) == before
