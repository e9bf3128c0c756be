"""What is deployed sees only the sensors and the known goal."""

import jax
import numpy as np
import pytest
from jax.interpreters import partial_eval

from rma2_jax.envs import env as envs
from rma2_jax.envs.sense import sense
from rma2_jax.scene.episode import Noise, state_width, unpack_state
from rma2_jax.tasks.base import DEPLOYABLE_GROUPS
from rma2_jax.training.config import resolve
from rma2_jax.training.experiment import Experiment


@pytest.mark.parametrize("name", ["pick", "peg", "faucet", "rearrange"])
def test_no_deployed_group_and_no_target_depends_on_the_raw_state(name, monkeypatch):
    """With the sensors as an input of their own, JAX finds that no other state is used."""
    config = resolve(task=name)
    env = Experiment(config, config.env.read_objects().models).env
    episode, reading = env._shapes
    sensors, _ = jax.eval_shape(env.sense, episode, reading.state, reading.depth)

    def outputs(sensors, reading, noise, episode, action):
        monkeypatch.setattr(envs, "sense", lambda *_: sensors)
        episode = episode._replace(noise=noise)
        (targets, _), _ = env.command(episode, reading.state, action, np.zeros(3), 0)
        return env.observe(episode, reading) | {"targets": targets}

    arguments = sensors, reading, episode.noise, episode, np.zeros(env.action_size)
    traced, shapes = jax.make_jaxpr(outputs, return_shape=True)(*arguments)

    def uses_the_truth(groups):
        used = partial_eval.dce_jaxpr(traced.jaxpr, [g in groups for g in sorted(shapes)])[1]
        _, reading, noise, *_ = jax.tree.unflatten(jax.tree.structure(arguments), used)
        return any([*reading, *noise])

    assert not uses_the_truth({*DEPLOYABLE_GROUPS, "targets"}) and uses_the_truth({"privileged"})


def test_the_papers_bias_reaches_the_policys_joints_and_not_the_kinematics():
    state = unpack_state(np.arange(state_width(1), dtype=np.float32))
    state.body_poses[0, 3:] = 1, 0, 0, 0
    noise = Noise(np.full(9, 0.5), np.array([0, 0, 0.25]), np.array([0, 0, np.pi]))
    plain, tracked = (sense(state, None, noise, poses) for poses in (False, True))
    assert (plain.joints[1], plain.policy_joints[1]) == (1, 1.5)
    assert plain.body_positions.tolist() == [[24, 25, 26.25]]
    assert plain.body_rotations is plain.body_velocities is None
    np.testing.assert_allclose(tracked.body_rotations, [[0, 0, 0, 1]], atol=1e-6)
