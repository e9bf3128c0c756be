"""The actor step: one compiled call that advances a group of environments and picks its actions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.agents.agent import Agent, Decision, Weights
from rma2_jax.envs.advance import EnvState, Finite, Limits, TimeStep, advance, control, zero_unless
from rma2_jax.envs.env import Command, Env
from rma2_jax.rollout.packing import Packed, pack, unpack
from rma2_jax.scene.episode import Episode

Tree = Any


class OtherPlayers(Protocol):
    """Policies that play some of the episodes in the agent's place."""

    def limits(self, episodes: Episode, usual: Limits) -> Limits:
        """When each episode ends."""

    def act(
        self, weights: Weights, decision: Decision, episodes: Episode, state: EnvState, key: Array
    ) -> tuple[Array, Tree, Array, Tree]:
        """Each one's output and memory, whether they are the agent's, and notes for the source."""


@dataclasses.dataclass(frozen=True)
class RolloutConfig:
    """How to act, when episodes end, and what to keep of each step."""

    latent: str
    temperature: float
    horizons: tuple[int, ...]  # Steps per object. Rounds of the object set take these in turn.
    successes: int  # An episode ends early once it has had this many successful steps.
    keep: Callable[[Weights, TimeStep, Decision, Array], Tree] = lambda *_: ()  # and the action
    # Cuts each environment's first episode to a length of its own. Else all would stay in phase,
    # and a short rollout would hold only beginnings or only ends.
    staggered: bool = False
    looks_ahead: bool = False  # Also observes the state that each rollout ends in, without acting.
    opponents: OtherPlayers | None = None


class Transition(NamedTuple):
    """Steps [T, B, ...], each with a state, what arriving there earned, and what was done there."""

    kept: Tree
    rewards: dict[str, Any]
    broken: Any  # The state was not usable.
    terminated: Any  # The task is over.
    done: Any  # The episode ends here for any reason, so the action is dropped.
    own: Any  # The agent acted, and not an opponent.
    notes: Tree  # the opponents'


class ActorState(NamedTuple):
    """What one step leaves for the next."""

    env: EnvState
    history: Any
    memory: Tree
    action: Any
    cut: Any  # This episode is cut short, to stagger the environments.


class Result(NamedTuple):
    """What a step returns to the host."""

    command: Command
    transition: Transition
    tally: Array  # [B, 4] each episode's successes, age and total reward, and whether it is cut
    finite: Finite


class Actor:
    """Compiles the step once, for every group of environments."""

    def __init__(self, env: Env, agent: Agent, config: RolloutConfig) -> None:
        self.env, self.config, self._agent = env, config, agent
        # As arguments, these leave the program the same for any length of episode.
        limits = jax.device_put((np.array(config.horizons, np.int32), np.int32(config.successes)))
        self.step = functools.partial(jax.jit(self._step), *limits)

    def init(self, packed: np.ndarray) -> ActorState:
        """The state before a group's first step, given any reading's packed states."""
        count, shape = len(packed), self._agent.history_shape(self.env.example)
        history, action = (np.zeros((count, *s), "f4") for s in (shape, [self.env.action_size]))
        cut = np.full(count, self.config.staggered)
        memory = self._agent.blank_memory(count, critic=self.config.looks_ahead)
        state = EnvState.before_any(packed, self.env.blank(count))
        return jax.device_put(ActorState(state, history, memory, action, cut))

    def _step(
        self,
        horizons: Array,
        successes: Array,
        weights: Weights,
        before: ActorState,
        given: Packed,
    ) -> tuple[ActorState, Packed]:
        """From the episodes, their numbers, a reading and a key's data, to a `Result`."""
        episodes, numbers, reading, key = unpack(given)
        config, env, key = self.config, self.env, jax.random.wrap_key_data(key)
        steps = horizons[numbers // len(env.names) % len(horizons)] * env.num_objects(episodes)
        steps = jnp.where(before.cut, 1 + numbers % steps, steps)
        limits = Limits(steps, jnp.full_like(steps, successes), jnp.ones_like(before.cut))
        limits = config.opponents.limits(episodes, limits) if config.opponents else limits
        advance_all = jax.vmap(functools.partial(advance, env))
        state, step = advance_all(episodes, before.env, reading, limits)

        past = before.history, before.memory, before.action
        history, memory, action = zero_unless(state.age > 0, past)
        seen = step.observation | (memory and memory | {"first": state.age == 0})
        acted = self._agent.act(weights, seen, history, action, config.latent)
        inputs, history, policy, memory = acted
        output = policy.sample(key, config.temperature)
        decision = Decision(inputs, history, memory, output, policy.log_prob(output))
        own, notes = jnp.ones_like(state.done), ()
        if config.opponents:
            played = config.opponents.act(weights, decision, episodes, state, key)
            output, memory, own, notes = played
        action = jax.vmap(env.action)(output)
        state, command = jax.vmap(functools.partial(control, env))(episodes, state, action)

        kept = config.keep(weights, step._replace(observation=seen), decision, action)
        rewards = zero_unless(own, step.rewards)
        transition = Transition(kept, rewards, step.broken, step.terminated, state.done, own, notes)
        tally = jnp.stack([state.successes, state.age, state.total_reward, before.cut], -1)
        after = ActorState(state, history, memory, action, before.cut & ~state.done)
        return after, pack(Result(command, transition, tally, Finite.of(step, action)))
