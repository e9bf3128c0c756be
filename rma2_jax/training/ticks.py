"""A tick: one compiled call that observes every environment of a lane and picks its action."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.errors import InputError
from rma2_jax.scene.episode import Episode
from rma2_jax.tasks.base import Observation
from rma2_jax.training.agent import Agent, Decision, Weights
from rma2_jax.training.rigs import Rig, Verdict
from rma2_jax.training.rivals import Rivalry

Tree = Any
_SANE = 1e5  # A raw state with a larger entry, or a NaN, means that the physics has blown up.


class Sight(NamedTuple):
    """What a plan may keep of a tick."""

    reading: Any
    observation: Observation
    decision: Decision
    action: Array  # as it is carried out, whoever chose it


@dataclasses.dataclass(frozen=True)
class Plan:
    """How to act, when episodes end, and what to keep of each tick."""

    latent: str
    temperature: float
    horizons: tuple[int, ...]  # Steps per object. Rounds of the object set take these in turn.
    successes: int  # An episode ends early once it has had this many successful steps.
    keep: Callable[[Weights, Sight], Tree] = lambda *_: ()
    # Cuts each environment's first episode to a length of its own. Else all would stay in phase,
    # and a short rollout would hold only beginnings or only ends.
    staggered: bool = False
    # Also observes the state that each rollout ends in, without acting on it.
    looks_ahead: bool = False
    rivalry: Rivalry | None = None  # Under self-play, it plays the turns that are not the agent's.


class Ticks(NamedTuple):
    """What ticks [T, B, ...] saw."""

    kept: Tree
    rewards: dict[str, Any]  # for arriving at the tick's state; 0 at an episode's first
    broken: Any  # The state was not usable, which also ends the episode.
    final: Any  # The task is over, which does too.
    own: Any  # The agent acted, and not a rival.
    notes: Tree  # the rivalry's


class Memory(NamedTuple):
    """What one tick leaves for the next."""

    history: Array
    action: Array
    disturbance: Array
    state: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Finite:
    """Whether each of some named arrays is finite, as one vector that can leave the device."""

    flags: Any
    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(
        cls, observation: Observation, verdict: Verdict, action: Array | None = None
    ) -> "Finite":
        """For what a task gave, and for any action that was chosen from that."""
        named = {f"the reward term {name}": x for name, x in verdict.rewards.items()}
        named |= {f"the observation group {g}": x for g, x in _without_depth(observation).items()}
        named |= {} if action is None else {"the policy's action": action}
        return cls(jnp.stack([jnp.isfinite(x).all() for x in named.values()]), tuple(named))

    def check(self) -> None:
        """On the host: stops at the first that is not."""
        if not self.flags.all():
            raise InputError(f"{self.names[self.flags.argmin()]} is not finite: it is NaN or inf")


class Result(NamedTuple):
    """What a tick returns to the host."""

    command: tuple[Array, ...]
    success: Array
    seen: Ticks
    finite: Finite


class Ticker:
    """Compiles the tick once, for every lane that follows this plan."""

    def __init__(self, rig: Rig, agent: Agent, plan: Plan) -> None:
        self.rig, self.plan, self._agent = rig, plan, agent
        self.tick = jax.jit(self._tick)
        self._blank: Memory | None = None

    def blank_memory(self, episodes: Episode, reading: Any) -> Memory:
        """The memory before a lane's first tick."""

        def blank() -> Memory:
            history = self._agent.empty_history(jax.vmap(self.rig.observe)(episodes, reading))
            action = jnp.zeros((len(history), self.rig.action_size))
            return Memory(history, action, jnp.zeros((len(history), 3)), reading.state)

        self._blank = self._blank or jax.tree.map(
            lambda s: jax.device_put(np.zeros(s.shape, s.dtype)), jax.eval_shape(blank)
        )
        return self._blank

    def _tick(
        self,
        weights: Weights,
        memory: Memory,
        episodes: Episode,
        reading: Any,
        ages: Array,
        key: Array,
    ) -> tuple[Memory, Result]:
        plan, rig, key = self.plan, self.rig, jax.random.wrap_key_data(key)
        sane, reading, observation, verdict = assess(rig, episodes, memory.state, reading, ages)
        memory = _blank_unless(ages > 0, memory)
        decision = self._agent.act(
            weights, observation, memory.history, memory.action, key, plan.latent, plan.temperature
        )
        output, own, notes = decision.output, jnp.ones_like(sane), cast(Tree, ())
        if plan.rivalry:
            output, own, notes = plan.rivalry.act(
                weights, decision, episodes, reading.state, ages, key
            )
        action = jax.vmap(rig.action)(output)
        command, disturbance = jax.vmap(rig.command)(
            episodes, reading, action, memory.disturbance, ages
        )
        kept = plan.keep(weights, Sight(reading, observation, decision, action))
        seen = Ticks(kept, _blank_unless(own, verdict.rewards), ~sane, verdict.final, own, notes)
        memory = Memory(decision.history, action, disturbance, reading.state)
        return memory, Result(
            command, verdict.success, seen, Finite.of(observation, verdict, action)
        )


def assess(
    rig: Rig, episodes: Episode, before: Array, reading: Any, ages: Array
) -> tuple[Array, Any, Observation, Verdict]:
    """Which states are usable, the reading with the others zeroed, what it shows and earned."""
    sane = (jnp.abs(reading.state) < _SANE).all(-1)
    reading = _blank_unless(sane, reading)
    verdict = _blank_unless(sane & (ages > 0), jax.vmap(rig.judge)(episodes, before, reading))
    observation = jax.vmap(rig.observe)(episodes, reading)
    # A task need not be defined on the zeroed state.
    return sane, reading, observation | _blank_unless(sane, _without_depth(observation)), verdict


def _without_depth(observation: Observation) -> Observation:
    """The image is ours and not the task's, and is too large to go over for nothing."""
    return {group: x for group, x in observation.items() if group != "depth"}


def _blank_unless(mask: Array, tree: Tree) -> Tree:
    """Zeros in place of the rows that `mask` [B] does not mark."""

    def blank(x: Array) -> Array:
        return jnp.where(mask.reshape(-1, *[1] * (x.ndim - 1)), x, jnp.zeros_like(x))

    return jax.tree.map(blank, tree)
