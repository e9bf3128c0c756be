"""A small arm of boxes with known sizes, in a URDF with the usual faults."""

import json
import shutil

import msgspec
import numpy as np
import onnxruntime
import pytest
import trimesh
from conftest import TINY, in_process
from PIL import Image

import rma2_jax
import rma2_jax.gym
from rma2_jax.bin import export, train
from rma2_jax.bin import robot as robot_binary
from rma2_jax.descriptions import gripper, mechanism, reader
from rma2_jax.descriptions.overrides import Overrides
from rma2_jax.descriptions.tree import Tree
from rma2_jax.errors import InputError
from rma2_jax.robots.panda import PANDA
from rma2_jax.robots.parts import moved
from rma2_jax.robots.robot import Robot, Source


def link(name, geometry, centre="0 0 0", inertial=""):
    shape = f'<collision><origin xyz="{centre}"/><geometry>{geometry}</geometry></collision>'
    return f'<link name="{name}">{shape}{inertial}</link>'


def joint(parent, child, kind, origin, axis="0 0 1", extra=""):
    ends = f'<parent link="{parent}"/><child link="{child}"/>'
    about = f'<origin xyz="{origin}"/><axis xyz="{axis}"/>{extra}'
    return f'<joint name="to_{child}" type="{kind}">{ends}{about}</joint>'


BOX, BEND = (
    '<box size="0.05 0.05 {}"/>',
    '<limit lower="-2.8" upper="2.8" effort="0" velocity="0"/>',
)
HEAVY = '<inertial><mass value="900"/><inertia ixx="1" iyy="1" izz="1"/></inertial>'
FINGER = '<mesh filename="package://toy/meshes/finger.dae"/>'
SLIDE = '<limit lower="0" upper="0.03" effort="20" velocity="0.05"/>'
URDF = f"""<?xml version="1.0"?>
<!-- made from ${{name}}.xacro -->
<robot name="toy"><link name="world"/>
{link("foot", BOX.format(0.1), "0 0 0.05")}{joint("world", "foot", "fixed", "1 2 0.7")}
{link("a", BOX.format(0.05))}{joint("foot", "a", "continuous", "0 0 0.1")}
{link("b", BOX.format(0.3), "0 0 0.15", HEAVY)}
{joint("a", "b", "revolute", "0 0 0.05", "0 2 0", BEND)}
{link("c", BOX.format(0.3), "0 0 0.15")}{joint("b", "c", "revolute", "0 0 0.3", "0 1 0", BEND)}
{link("d", BOX.format(0.05))}{joint("c", "d", "revolute", "0 0 0.3", "0 1 0", BEND)}
{link("palm", '<mesh filename="../meshes/palm.stl" scale="0.001 0.001 0.001"/>')}
{joint("d", "palm", "revolute", "0 0 0.05")}
{link("one", FINGER, "0 0.005 0.03")}{joint("palm", "one", "prismatic", "0 0 0.01", "0 1 0", SLIDE)}
{link("two", FINGER, "0 -0.005 0.03")}
{joint("palm", "two", "prismatic", "0 0 0.01", "0 1 0", '<mimic joint="to_one" multiplier="-1"/>')}
</robot>"""


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    (folder / "meshes").mkdir(), (folder / "urdf").mkdir()
    trimesh.creation.box((40, 100, 20)).export(folder / "meshes/palm.stl")
    text = trimesh.creation.box((2, 1, 6)).export(file_type="dae").decode()
    assert "<up_axis>" in text
    unit = '<unit name="centimeter" meter="0.01"/><up_axis>'
    (folder / "meshes/finger.dae").write_text(text.replace("<up_axis>", unit))
    (path := folder / "urdf/toy.urdf").write_text(URDF)
    return path


def test_sizes_come_from_the_shapes_and_the_rest_is_mended(toy, call, tmp_path):
    printed = call(robot_binary, toy, f"--out={tmp_path}/toy.png")
    for line in (
        "5 joints: to_a, to_b, to_c, to_d, to_palm",
        "two sliding fingers",
        "0.060 m, by to_one from 0.000 (shut) to 0.030 (open)",
        "0.020 m wide",
        "[0, 0, 0.0607] in palm",  # The fingers end at 0.07, and their pads are 0.0185 long.
        "at [1, 2, 0.7]",
        "range is missing or absurd, and is taken as a turn each way, for to_palm\n",
        "8 of 8 tries",
    ):
        assert line in printed.replace("0.0608", "0.0607")
    assert np.array(Image.open(tmp_path / "toy.png")).std() > 10
    tree = Tree(toy)
    upper_arm = tree.inertial(["b"], tree.rest, tree.rest["b"])
    assert upper_arm.mass == pytest.approx(0.75, rel=1e-3)  # of water
    assert upper_arm.moments[0] == pytest.approx(0.75 * (0.3**2 + 0.05**2) / 12, rel=1e-3)


def test_a_toml_file_overrides_what_is_found(toy):
    (path := toy.with_name("own.toml")).write_text(
        'urdf = "toy.urdf"\nhand = "palm"\nfingers = ["two", "one"]\napproach = [0, 0, 2]\n'
        "shut = { to_one = 0.005 }\nopen = { to_one = 0.025 }\ntool_point = [0, 0, 0.05]\n"
        "camera = [0.06, 0, 0]\nhome = [0, 0.4, 1.6, 1.1, 0]\nstiffness = 50\ndamping = 7\n"
        "torques = [9, 9, 9, 3, 3]\nspeeds = [1, 1, 1, 2, 2]\npayload = 0.3\ngrip = 10\n"
        "friction = 1\npad_length = 0.01\ndistance = 0.3\nlayout_scale = 0.5\nobject_scale = 0.4\n"
    )
    robot = reader.read(str(path))
    hand, limits, frame = robot.hand, robot.limits, robot.source.hand.matrix
    np.testing.assert_allclose(
        moved(frame, np.array([0, 0, hand.tcp_offset])), [0, 0, 0.05], atol=1e-9
    )
    np.testing.assert_allclose(
        moved(frame, np.array(robot.camera.position)), [0.06, 0, 0], atol=1e-9
    )
    assert (hand.travel, hand.friction, hand.pad.size[2]) == pytest.approx((0.02, 1, 0.01))
    assert (robot.drive, robot.homes.low) == ((50, 7, 9), (0, 0.4, 1.6, 1.1, 0))
    assert (limits.speeds[3], limits.torques[3], limits.payload, limits.grip) == (2, 3, 0.3, 10)
    assert (robot.base_position[0], robot.span, robot.size) == (-0.3, 0.5, 0.4)
    # Moving both fingers takes twice the stiffness of one.
    np.testing.assert_allclose(robot.named_drives(robot.real_drives)[-1], [2000, 100, 35])


def hinged(name, parent, origin, side, limit):
    shape = link(name, '<box size="0.02 0.01 0.04"/>', f"0 {0.005 * side} 0.02")
    return shape + joint(parent, name, "revolute", origin, f"{-side} 0 0", limit)


def gripper_of(toy, fingers):
    (path := toy.with_name("other.urdf")).write_text(
        f"{URDF[: URDF.index('<link name="one"')]}{fingers}</robot>"
    )
    tree, given = Tree(path), Overrides(str(path))
    return gripper.simplify(tree, mechanism.find(tree, given), np.eye(4), given)[:2]


def test_free_hinges_are_taken_for_a_parallelogram(toy):
    limit = '<limit lower="0" upper="0.5" effort="1" velocity="1"/>'
    fingers = [
        hinged(f"knuckle{side}", "palm", "0 0 0.01", side, limit)
        + hinged(f"pad{side}", f"knuckle{side}", "0 0 0.04", side, limit)
        for side in (1, -1)
    ]
    hand, found = gripper_of(toy, "".join(fingers))
    assert set(found.shut) == {"to_knuckle1", "to_knuckle-1"}
    assert hand.travel == pytest.approx(0.04 * np.sin(0.5), abs=1e-5)
    assert hand.fingers[0].rise == pytest.approx(-np.tan(0.25), abs=1e-3)


def test_a_jaw_with_no_range_shuts_where_it_meets_the_other(toy):
    fixed = link("thumb", FINGER, "0 -0.005 0.02") + joint("palm", "thumb", "fixed", "0 0 0")
    hand, found = gripper_of(toy, fixed + hinged("jaw", "palm", "0 0 0.01", 1, ""))
    assert (found.shut["to_jaw"], found.open["to_jaw"]) == pytest.approx((0, np.pi / 4), abs=0.01)
    assert hand.fingers[0].pivot == pytest.approx((0, 0.01), abs=1e-3) and hand.drift > 1


THIRD = link("three", FINGER, "0.02 0 0.03") + joint(
    "palm", "three", "prismatic", "0 0 0.01", "1 0 0", SLIDE
)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('xyz="0 0 0.3"', 'xyz="0 0 ${length}"', "xacro bad.urdf > robot.urdf"),
        ("</robot>", "", "not a whole URDF"),
        ('<parent link="c"/>', "", "not a valid URDF"),
        ('<parent link="c"/>', '<parent link="palm"/>', "in one tree"),
        ('joint="to_one"', 'joint="to_two"', "to_two.*mimics"),
        ('xyz="0 2 0"', 'xyz="0 0 0"', "to_b.*no usable axis"),
        ('"continuous"', '"floating"', "to_a.*is floating"),
        ('"continuous"', '"prismatic"', "to_a slides"),
        ("palm.stl", "gone.stl", "gone.stl is missing"),
        (' scale="0.001 0.001 0.001"', "", "100 m long"),
        ("</robot>", f"{THIRD}</robot>", r"has the fingers .* fingers = \["),
    ],
)
def test_a_bad_urdf_gets_a_short_error(toy, old, new, message):
    (path := toy.with_name("bad.urdf")).write_text(URDF.replace(old, new))
    with pytest.raises(InputError, match=message):
        reader.read(str(path))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("paylod = 1", "unknown field `paylod`"),
        ("payload = -1", "payload"),
        ("camera = [nan, 0, 0]", "nan"),
        ('hand = "elbow"', "no link elbow"),
        ('hand = "b"', "2 joints lead to b"),
        ("home = [0, 0]", "each of 5 joints"),
        ("home = [0, 3, 0, 0, 0]", "to_b outside its range"),
        ("shut = { to_one = 0 }", "same joints"),
        ("shut = { to_two = 0 }\nopen = { to_two = 1 }", "those are: to_one"),
    ],
)
def test_a_bad_toml_file_gets_a_short_error(toy, line, message):
    (path := toy.with_name("bad.toml")).write_text(f'urdf = "toy.urdf"\n{line}\n')
    with pytest.raises(InputError, match=message):
        reader.read(str(path))


def test_a_run_needs_its_urdf_no_longer(toy, tmp_path, call):
    folder, workdir = shutil.copytree(toy.parents[1], tmp_path / "toy"), tmp_path / "run"
    in_process(train, f"--workdir={workdir}", f"--robot={folder}/urdf/toy.urdf", *TINY)
    with rma2_jax.gym.Env(robot=folder / "urdf/toy.urdf", depth=False) as env:
        assert env.reset(seed=0)[0]["agent"].shape == (2 * 7 + 18,)
    shutil.rmtree(folder)
    report = json.loads((workdir / "eval.json").read_text())
    assert report["robot"]["name"] == "toy" and report["robot"]["object_scale"] == 0.75
    assert "fitted to toy" in call(
        train, f"--workdir={workdir}", f"--flagfile={workdir}/config.flags"
    )
    run = rma2_jax.load(workdir)
    refereed = run.evaluate(2, backend="mujoco")
    assert refereed["steps_held_still"] == refereed["broken_episodes"] == 0
    assert 0 < refereed["top_speed"] < 1

    controller = run.controller(acting_noise=0)
    assert controller.joint_names[4:] == ("to_palm", "to_one") and len(controller.stiffness) == 6
    given = {"joints": [*controller.task.robot.homes.low, 0.03], "joint_velocities": np.zeros(6)}
    given |= {"depth": np.full((32, 32), 0.2), "intrinsics": [[16, 0, 16], [0, 16, 16], [0, 0, 1]]}
    given |= {"object_position": [0.3, 0, 0.02], "goal": [0.3, 0, 0.1], "age": 0}
    targets = controller.step(**given)
    assert not controller.fault and 0 < abs(targets - given["joints"]).max() < 0.05
    call(
        export,
        f"--workdir={workdir}",
        "--controller",
        "--image_size=32x32",
        f"--out={tmp_path}/c.onnx",
    )
    session = onnxruntime.InferenceSession(tmp_path / "c.onnx")
    inputs = {
        x.name: np.asarray(given.get(x.name, np.zeros(x.shape)), "f4") for x in session.get_inputs()
    }
    np.testing.assert_allclose(session.run(None, inputs)[0], targets, atol=0.01)


def test_a_stored_robots_fields_keep_their_order():
    """Runs hold these, so a change that is not an addition at the end needs a migration."""
    parts = PANDA.arm[0], PANDA.hand, PANDA.hand.fingers[0], PANDA.camera, PANDA.limits, Source
    assert [" ".join(part._fields) for part in parts] == [
        "mount limits inertial boxes",
        "mount tcp_offset inertial boxes fingers travel drive friction patch_radius",
        "offset inertial boxes buried rate rise roll pivot",
        "position fov pixels depths aim",
        "speeds accelerations torques gains armature finger_speed finger_drive grip payload "
        "workspace",
        "urdf hulls root hand_link hand finger_links surfaces notes",
    ]
    stored = json.loads(json.dumps(msgspec.to_builtins(PANDA)))
    assert msgspec.convert(stored, Robot) == PANDA and " ".join(stored) == (
        "name joint_names strokes base_position arm hand camera drive homes limits reach armature "
        "span size source"
    )
