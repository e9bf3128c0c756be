"""Robots as their makers published them, against their data sheets and against MuJoCo."""

import functools
import importlib.metadata
import re

import jax
import mujoco
import numpy as np
import pytest
from conftest import PERFECT, drawn, first

from rma2_jax.agents.vocabulary import Vocabulary
from rma2_jax.descriptions import reader, summary
from rma2_jax.envs.config import EnvConfig
from rma2_jax.errors import InputError
from rma2_jax.evaluation import scripted
from rma2_jax.referee.scene import Scene
from rma2_jax.robots.panda import PANDA
from rma2_jax.robots.parts import moved
from rma2_jax.tasks import TASKS, controller

EXAMPLES = importlib.metadata.distribution("example-robot-data").locate_file(
    "cmeel.prefix/share/example-robot-data/robots"
)
SO101 = EXAMPLES / "so_arm_description/urdf/so101.urdf"
read = functools.cache(lambda path: reader.read(str(path)))


@pytest.fixture(params=["so101", "ur5"])
def path(request):
    if request.param == "so101":
        return SO101
    return request.getfixturevalue("real_data") / "robots/ur5_robotiq/urdf/ur5_robotiq_85.urdf"


def env_of(path, task="pick"):
    kind = TASKS[task].build
    models = kind.catalogue.read(kind.catalogue.names[0]).models[:2]
    config = EnvConfig(task=task, robot=str(path))
    return config.build(models, Vocabulary.of(models), kind.Config(), robot=read(path))


def test_frankas_urdf_gives_the_built_in_panda():
    robot = read(EXAMPLES / "panda_description/urdf/panda.urdf")
    assert (robot.hand.travel, robot.reach) == pytest.approx((0.04, PANDA.reach), rel=0.01)
    assert (robot.span, robot.size) == (1, 1) and robot.joint_names == PANDA.joint_names[:8]
    joints = np.float32(PANDA.homes.retracted) + 0.3
    ours, theirs = (controller.tcp_frame(joints, each) for each in (PANDA, robot))
    shift = np.subtract(robot.base_position, PANDA.base_position)
    np.testing.assert_allclose(theirs.position - shift, ours.position, atol=5e-4)
    np.testing.assert_allclose(theirs.axes, ours.axes, atol=1e-5)


def test_each_kind_of_gripper_is_recognized(path):
    robot = read(path)
    joints, kind, driver = {
        "so101": (5, "one moving jaw against a fixed one", "gripper"),
        "ur5_robotiq_85": (6, "two fingers on a linkage", "finger_joint"),
    }[robot.name]
    assert robot.joint_names[joints:] == (driver,) and kind in summary.describe(robot)
    if joints == 6:
        assert 2 * robot.hand.travel == pytest.approx(0.085, abs=0.001)
    for home in robot.homes[:3:2]:
        tcp = controller.tcp_frame(np.float32(home), robot)
        np.testing.assert_allclose(tcp.position, [0, 0, 0.17 * robot.size], atol=0.003)
        assert tcp.axes[2, 2] < -0.95


def test_kinematics_agree_with_mujocos_reading_to_a_tenth_of_a_millimetre(path):
    robot, rng = read(path), np.random.default_rng(0)
    text = re.sub(r"(?s)<(visual|collision)\b.*?</\1>", "", path.read_text())
    options = 'fusestatic="false" balanceinertia="true" boundmass="1e-3" boundinertia="1e-6"'
    model = mujoco.MjModel.from_xml_string(
        text.replace("</robot>", f"<mujoco><compiler {options}/></mujoco></robot>")
    )
    data, source, hand = mujoco.MjData(model), robot.source, robot.hand

    def pose(link):
        body, frame = data.body(link), np.eye(4)
        frame[:3, :3], frame[:3, 3] = body.xmat.reshape(3, 3), body.xpos
        return source.root.matrix @ frame

    pads = []
    for opening in (0, hand.travel, hand.travel / 3):
        joints = np.array([*(rng.uniform(*link.limits) for link in robot.arm), opening, opening])
        data.qpos[[model.joint(name).id for name in robot.joint_names]] = robot.as_named(joints)
        data.qpos[model.eq_obj1id] = model.eq_data[:, 1] * data.qpos[model.eq_obj2id]
        mujoco.mj_kinematics(model, data)
        theirs, ours = (
            pose(source.hand_link) @ source.hand.matrix,
            controller.tcp_frame(joints, robot),
        )
        tcp = moved(theirs, np.array([0, 0, hand.tcp_offset])) + robot.base_position
        np.testing.assert_allclose(ours.position, tcp, atol=1e-4)
        np.testing.assert_allclose(ours.axes, theirs[:3, :3].T, atol=1e-4)
        # Where a point of the URDF's finger is, in the frame of ours.
        pads.append(
            [
                np.linalg.solve(theirs @ hand.finger_pose(side, opening), pose(link))[:3, 3]
                for side, link in enumerate(source.finger_links)
            ]
        )
    np.testing.assert_allclose(pads[1], pads[0], atol=1e-4)
    np.testing.assert_allclose(pads[2], pads[0], atol=1e-4 if abs(hand.drift) > 0.5 else 0.005)


def test_a_held_cube_stays_held_in_both_simulators(path):
    env = env_of(path)
    robot, tries = env.task.robot, scripted.grasp(env)
    assert tries.held.all()
    sides = 0.04 * robot.size  # The pads do not sink into the cube. A jaw meets it at a slant.
    np.testing.assert_allclose(tries.states.joints[:, -2:].sum(1), sides, atol=0.006)
    episode, state = first(tries.episodes), first(tries.states)
    hardware = PERFECT._replace(drives=robot.real_drives, encoders=np.zeros(robot.num_joints))
    bodies = episode.bodies._replace(pose=state.body_poses)
    scene = Scene(
        robot,
        env.task.models,
        episode._replace(joints=state.joints, bodies=bodies, hardware=hardware),
    )
    assert scene.model.neq == (5 if robot.name == "ur5_robotiq_85" else 0)  # its <mimic> joints
    targets = robot.as_named(np.append(state.joints[:-2], state.joints[-2:] - 0.01))
    for _ in range(40):
        scene.step(targets, np.zeros((1, 3)), 0.05)
    np.testing.assert_allclose(scene.state().body_positions, state.body_positions, atol=0.008)


@pytest.mark.parametrize("task", ["pick", "peg", "faucet", "rearrange"])
def test_a_small_arms_tasks_lie_within_its_reach_and_its_payload(task):
    env = env_of(SO101, task)
    robot, episodes = env.task.robot, drawn(env.sampler, 64, "test")
    places = episodes.bodies.pose[:, 0, :3] - robot.base_position
    assert 0.1 < np.linalg.norm(places, axis=1).min() < np.linalg.norm(places, axis=1).max() < 0.32
    masses = jax.vmap(env.task.masses)(episodes)
    assert task == "faucet" or masses.max() <= 1.001 * robot.limits.payload < 0.5
    assert env.protocol["robot"]["object_scale"] < 0.7 and env.example["agent"].shape[1] >= 32


def test_five_joints_put_the_position_first():
    robot = read(SO101)
    target = controller.level_frame(np.float32([0, 0.05, 0.2]), 0.0, 0.0)
    joints = controller.inverse_kinematics(np.float32(robot.homes.low), target, 30, robot)
    tcp = controller.tcp_frame(joints, robot)
    assert np.linalg.norm(tcp.position - target.position) < 0.03 and -0.95 < tcp.axes[2, 2] < -0.5


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ur_description/urdf/ur5_robot.urdf", "no gripper.*wrist_3_joint"),
        ("xarm_description/urdf/xarm7.urdf", "no gripper.*joint7"),
        ("baxter_description/urdf/baxter.urdf", 'right_wrist and left_wrist.*hand = "right_wrist"'),
        ("solo_description/robots/solo12.urdf", "not 5 to 7 and then a gripper"),
    ],
)
def test_what_is_no_arm_with_a_gripper_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        read(EXAMPLES / name)
