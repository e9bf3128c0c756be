"""The life of an episode, as pure functions of one environment.

Training, evaluation and Gymnasium all call these. An episode's last state is observed like any
other, the action chosen there is dropped, and the next reading is the first of a new episode.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.envs.env import Command, Env, Verdict
from rma2_jax.errors import InputError
from rma2_jax.scene.episode import Episode
from rma2_jax.tasks.base import Observation, choose

NEVER = 2**31 - 1
LARGEST = 1e5  # A raw state with a larger entry, or a NaN, means that the physics has blown up.


class Limits(NamedTuple):
    """When an episode ends. One whose physics has blown up always does."""

    steps: Any
    successes: Any = NEVER  # successful steps
    terminates: Any = True  # It ends when the task is over.


class EnvState(NamedTuple):
    """An episode, as of the last reading."""

    done: Any
    age: Any
    successes: Any
    streak: Any  # the readings in a row that the task has called a success
    total_reward: Any
    disturbance: Any
    physics: Any  # the packed raw state
    sent: Any  # what the env remembers of its commands

    @classmethod
    def before_any(cls, packed: np.ndarray, sent: Any = ()) -> EnvState:
        """For a batch, on the host: the next reading begins an episode everywhere."""
        counts, sums = np.zeros(len(packed), np.int32), np.zeros((len(packed), 3), np.float32)
        return cls(counts == 0, counts, counts, counts, sums[:, 0], sums, packed, sent)


class TimeStep(NamedTuple):
    """What a reading showed, and what the step to it earned: nothing, at an episode's start."""

    reading: Any  # zeroed, if it is broken
    observation: Observation
    rewards: dict[str, Array]
    terminated: Array
    broken: Array


def zero_unless(keep: Array, tree: Any) -> Any:
    """The tree, with zeros in the leading rows that `keep` does not mark."""

    def zero(x: Array) -> Array:
        mask = keep.reshape(*keep.shape, *[1] * (x.ndim - keep.ndim))
        return jnp.where(mask, x, jnp.zeros_like(x))

    return jax.tree.map(zero, tree)


def _vectors(observation: Observation) -> Observation:
    """The image is ours and not the task's, and is too large to go over for nothing."""
    return {group: x for group, x in observation.items() if group != "depth"}


def _withheld(verdict: Verdict, early: Array) -> Verdict:
    """A success that comes `early` does not count, ends nothing, and is not paid its term."""
    rewards = {k: x * ~early if k == "success" else x for k, x in verdict.rewards.items()}
    return Verdict(rewards, verdict.success & ~early, verdict.terminated & ~early)


def advance(
    env: Env, episode: Episode, before: EnvState, reading: Any, limits: Limits
) -> tuple[EnvState, TimeStep]:
    """Takes in the simulator's next reading."""
    running, sane = ~before.done, (jnp.abs(reading.state) < LARGEST).all()
    reading = zero_unless(sane, reading)
    verdict = zero_unless(sane & running, env.judge(episode, before.physics, reading))
    streak = verdict.success * (before.streak + 1)
    verdict = _withheld(verdict, verdict.success & (streak < verdict.readings))
    age, successes = running * (before.age + 1), running * (before.successes + verdict.success)
    sent = choose(running, before.sent, env.at_start(episode, reading.state))
    observation = env.observe(episode, reading, age, sent)
    observation |= zero_unless(sane, _vectors(observation))  # A task may be undefined on zeros.

    total_reward = running * (before.total_reward + sum(verdict.rewards.values()))
    done = (age >= limits.steps) | (successes >= limits.successes) | ~sane
    done |= verdict.terminated & limits.terminates
    disturbance = zero_unless(running, before.disturbance)
    state = EnvState(done, age, successes, streak, total_reward, disturbance, reading.state, sent)
    return state, TimeStep(reading, observation, verdict.rewards, verdict.terminated, ~sane)


def control(env: Env, episode: Episode, state: EnvState, action: Array) -> tuple[EnvState, Command]:
    """What the simulator must do to carry out an action."""
    command, disturbance = env.command(episode, state.physics, action, state.disturbance, state.age)
    command, sent = env.send(episode, state.physics, command, state.sent)
    return state._replace(disturbance=disturbance, sent=sent), command


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Finite:
    """Whether each of some named arrays is finite, as one vector that can leave the device."""

    flags: Any
    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, step: TimeStep, action: Array | None = None) -> Finite:
        """For what a task gave, and for any action that was chosen from that."""
        named = {f"the reward term {name}": x for name, x in step.rewards.items()}
        named |= {f"the observation group {g}": x for g, x in _vectors(step.observation).items()}
        named |= {} if action is None else {"the policy's action": action}
        return cls(jnp.stack([jnp.isfinite(x).all() for x in named.values()]), tuple(named))

    def check(self) -> None:
        """On the host: stops at the first that is not."""
        if not self.flags.all():
            raise InputError(f"{self.names[self.flags.argmin()]} is not finite: it is NaN or inf")
