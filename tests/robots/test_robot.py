"""A robot is a value: another one reaches the physics, kinematics, camera, grasps and pictures."""

import dataclasses

import jax
import numpy as np
import pytest
from conftest import drawn, first

from rma2_jax.agents.vocabulary import Vocabulary
from rma2_jax.assets.grasps import load_grasps
from rma2_jax.envs.env import Env
from rma2_jax.robots.panda import PANDA
from rma2_jax.robots.robot import Homes
from rma2_jax.tasks import TASKS
from rma2_jax.tasks.base import Options
from rma2_jax.viewing.painter import Painter

# Six joints on a pedestal, with a longer and narrower hand, and a smaller image.
OTHER = dataclasses.replace(
    PANDA,
    joint_names=PANDA.joint_names[1:],
    base_position=(-0.6, 0.05, 0.117),
    arm=(
        PANDA.arm[1]._replace(mount=PANDA.arm[1].mount._replace(origin=(0, 0, 0.333))),
        *PANDA.arm[2:],
    ),
    hand=PANDA.hand._replace(mount=PANDA.hand.mount._replace(origin=(0, 0, 0.127)), travel=0.015),
    camera=PANDA.camera._replace(pixels=16),
    homes=Homes(*(home[1:] for home in PANDA.homes)),
)


def env_of(name):
    task = TASKS[name].build
    models = task.catalogue.read(task.catalogue.names[0]).models[:2]
    return Env(task(models, Options(robot=OTHER)), Vocabulary.of(models), 120)


@pytest.mark.parametrize("name", ["pick", "peg", "faucet", "rearrange"])
def test_every_task_takes_its_sizes_from_the_robot(name):
    env = env_of(name)
    episode, reading = env._shapes
    arguments = episode, reading.state, np.zeros(env.action_size), np.zeros(3), 0
    (targets, _), _ = jax.eval_shape(env.command, *arguments)
    assert targets.shape == episode.joints.shape == episode.noise.joints.shape == (8,)
    assert env.example["agent"].shape[1] == 2 * 8 + 18 + 2 * (name == "rearrange")
    assert env.example["depth"].shape == (1, 16, 16, 2)
    assert jax.eval_shape(env.judge, episode, reading.state, reading).success.shape == ()


def test_the_simulated_robot_is_where_its_kinematics_say():
    env = env_of("pick")
    batch, up = drawn(env.sampler, 1, "nominal"), np.array([0, 0, -0.2, 0, 0, 0, 1])
    episode, command = first(batch), jax.jit(env.command)
    with env.open(1, 1, 1, True, "reference") as simulator:
        simulator.reset(np.ones(1, bool), batch)
        readings = [simulator.read()]
        for age in range(4):
            simulator.step(*command(episode, readings[-1].state[0], up, np.zeros(3), age)[0])
            readings.append(simulator.read())
    start, end = (jax.jit(env.observe)(episode, first(readings[i])) for i in (0, -1))
    tcp = np.array([start["agent"][16:19], end["agent"][16:19]])
    np.testing.assert_allclose(tcp[0], [0.015, 0.05, 0.17 + 0.117 - 0.02], atol=0.03)
    assert tcp[1, 2] - tcp[0, 2] == pytest.approx(4 * 0.39 * 0.02, rel=0.2)
    assert np.median(abs(end["depth"][..., 1])) < 0.01  # The table's height, by camera and joints.
    picture = next(Painter(env.task).paint(episode, env.unpack(readings[0].state), (80, 60)))
    assert np.array(picture).std() > 10


def test_grasps_are_found_for_each_hand(cube):
    (wide,), (narrow,) = (load_grasps(cube, robot) for robot in (PANDA, OTHER))
    assert wide.clear[:, 0].all() and narrow.clear[0, 0] and not narrow.clear[-1].any()
