"""A scripted grasp of a cube, by a policy's own actions, which shows if a robot can be trained."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.envs.env import Env
from rma2_jax.goals.fixed import FixedGoals
from rma2_jax.scene.episode import Episode, RawState
from rma2_jax.tasks import controller, frames, gripper, starts

TRIES = 8
_DESCEND, _CLOSE, _LIFT, _HOLD, _END = 50, 75, 90, 115, 155  # the steps at which each begins
_HEIGHT = 0.15  # of the lift, for a robot with the Panda's layout
_SLIP = 0.003  # The cube may move by this much in the hand, while it is held up.


class Tries(NamedTuple):
    """With a row for each try."""

    episodes: Episode
    states: RawState  # at the end
    held: np.ndarray


def _act(env: Env, episode: Episode, packed: Array, age: Array) -> Any:
    task, state = env.task, env.unpack(packed)
    tcp, (start,), span = task.tcp(state), episode.bodies.pose, task.robot.span
    sides = frames.rotate(start[3:], jnp.eye(3))
    side = sides[abs(sides[:, 2]).argmin()]
    yaw = (jnp.arctan2(side[1], side[0]) + jnp.pi / 4) % (jnp.pi / 2) - jnp.pi / 4
    rise = jnp.select([age < _DESCEND, age < _LIFT], [3 * start[2], 0.0], span * _HEIGHT)
    place = start[:3].at[2].set(jnp.maximum(start[2] / 2, task.robot.hand.tip + 0.002) + rise)
    place = jnp.where((age >= _CLOSE) & (age < _LIFT), tcp.position, place)
    turn = jnp.cross(tcp.axes, frames.rotate(frames.yaw(yaw), starts.TOP_DOWN)).sum(0) / 2
    move = tcp.to_local(place - tcp.position) / (span * controller.MAX_TRANSLATION)
    move /= jnp.maximum(2 * frames.norm(move), 1.0)
    fingers = jnp.where(age < _CLOSE, 1.0, -1.0)
    action = jnp.hstack([move, tcp.to_local(turn) / controller.MAX_ROTATION, fingers])
    command, _ = env.command(episode, packed, action, jnp.zeros(3), age)
    is_up = state.body_positions[0, 2] > start[2] + span * _HEIGHT / 2
    in_hand = tcp.to_local(state.body_positions[0] - tcp.position)
    return command, is_up & gripper.is_grasping(state, 85), in_hand


def grasp(env: Env) -> Tries:
    """A try counts if the cube is lifted, and then stays in the fingers for two seconds."""
    episodes = FixedGoals(env.sampler, env.ranges["nominal"], 0, 0).propose(TRIES, 0)[1]
    act, rows = jax.jit(jax.vmap(lambda *given: _act(env, *given), (0, 0, None))), []
    with env.open(1, TRIES, 1, False, "reference") as simulator:
        simulator.reset(np.ones(TRIES, bool), episodes)
        for age in range(_END):
            packed = simulator.read().state.copy()
            command, *row = jax.device_get(act(episodes, packed, age))
            rows.append(row)
            simulator.step(*command)
    holding, places = map(np.array, zip(*rows[_HOLD:], strict=True))
    held = holding.all(0) & (np.linalg.norm(places - places[0], axis=-1).max(0) < _SLIP)
    return Tries(episodes, env.unpack(packed), held)
