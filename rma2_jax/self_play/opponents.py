"""Bob's opponents: Alice, and past versions of them both."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rma2_jax.agents.agent import Agent, Decision, Weights
from rma2_jax.agents.methods import WHOLE, Method
from rma2_jax.envs.advance import NEVER, EnvState, Limits
from rma2_jax.envs.env import Env
from rma2_jax.errors import InputError
from rma2_jax.learning import ppo
from rma2_jax.scene.episode import Episode
from rma2_jax.self_play.game import Moves, Player, SelfPlayConfig
from rma2_jax.tasks.base import Observation, Playable, choose

Tree = Any
_POOL = 6
_SNAPSHOT_UPDATES = 50
_DRAW_UPDATES = 10  # Past players change no more often, so that few do so in mid-turn.
# Alice is never deployed. Her turn has a fixed length, so she must know the time. Her critic knows
# if Bob is sitting out, which would otherwise be the largest noise in her reward.
_ALICE = Method((*WHOLE, "clock"), critic=(*WHOLE, "clock", "alone"))


class OpponentPool(NamedTuple):
    """The arrays that self-play adds to a run."""

    alice: ppo.State
    past: Tree  # The policies of `alice` and `bob`, each stacked over a ring of snapshots.
    updates: Array

    @jax.jit
    def policies(self) -> dict[str, Tree]:
        """Alice, and the past players who are drawn at present."""
        taken = jnp.minimum(self.updates // _SNAPSHOT_UPDATES + 1, _POOL)
        drawn = jax.tree.map(lambda ring: ring[self.updates // _DRAW_UPDATES % taken], self.past)
        return {"alice": self.alice.params["policy"], "past": drawn}

    def after_update(self, bob: Tree) -> OpponentPool:
        """Counts an update of Bob's, and now and then replaces the oldest snapshot."""
        snapshots, since = jnp.divmod(self.updates + 1, _SNAPSHOT_UPDATES)
        slot = jnp.where(since == 0, snapshots % _POOL, _POOL)
        present = {"alice": self.alice.params["policy"], "bob": bob}
        past = jax.tree.map(lambda ring, x: ring.at[slot].set(x, mode="drop"), self.past, present)
        return self._replace(past=past, updates=self.updates + 1)

    @classmethod
    def create(cls, alice: ppo.State, bob: Tree) -> OpponentPool:
        """The state before any training."""
        present = {"alice": alice.params["policy"], "bob": bob}
        past = jax.tree.map(lambda x: jnp.repeat(x[None], _POOL, 0), present)
        return cls(alice, past, jnp.zeros((), int))


class Opponents:
    """Alice's networks, and how the opponents take their turns in the collection loop."""

    def __init__(self, config: SelfPlayConfig, env: Env, bob: Agent) -> None:
        if not isinstance(task := getattr(env, "task", None), Playable):
            raise InputError("--goals=self_play needs --task=pick or --task=rearrange")
        self.config, self.env, self.task, self._bob = config, env, task, bob
        self.alice = Agent(bob.config, bob.vocabulary, env.action_size, _ALICE)

    def init(self, key: Array, example: Observation, bob: Tree) -> OpponentPool:
        """Fresh opponents for Bob's first policy."""
        inputs = self.inputs(example, jnp.zeros(1, int)) | {"alone": jnp.zeros((1, 1))}
        weights, critic = self.alice.init(key, inputs)
        return OpponentPool.create(ppo.State.create(weights.policy, critic), bob)

    def inputs(self, bobs: Observation, ages: Array) -> Observation:
        """Alice's inputs: Bob's normalized ones, and the time that she has left.

        Unless she learns the order, each object has her focus for an equal part of the turn.
        """
        inputs, spent = _without_z(bobs), ages / self.config.alice_steps
        if "present" in bobs and self.alice.follows_focus:
            count = bobs["present"].sum(-1)
            part = jnp.minimum(ages * count // self.config.alice_steps, count - 1)
            inputs["focus"] = jax.nn.one_hot(part, bobs["present"].shape[-1])
            spent = spent * count - part
        return inputs | {"clock": jnp.stack([1 - 2 * spent, jnp.exp(6 * spent - 6)], -1)}

    def act(
        self, weights: Weights, decision: Decision, episodes: Episode, state: EnvState, key: Array
    ) -> tuple[Array, Observation, Array, Moves]:
        """Each environment's output and memory, whether they are Bob's, and the notes.

        A turn has one player, so they all keep their recurrent states in the same place.
        """
        hers, player = self.inputs(decision.inputs, state.age), episodes.turn.player
        alice, past = weights.opponents["alice"], weights.opponents["past"]
        others = {
            Player.ALICE: self.alice.step(alice, hers),
            Player.PAST_ALICE: self.alice.step(past["alice"], hers),
            Player.PAST_BOB: self._bob.step(past["bob"], _without_z(decision.inputs)),
        }
        output, memory = decision.output, decision.memory
        for who, (policy, own) in others.items():  # One of the draws is used, so one key serves.
            theirs = policy.sample(key), memory | own
            output, memory = choose((player == who)[:, None], theirs, (output, memory))
        if self.task.settle_steps:
            settles = (player >= Player.ALICE) & (state.age >= self.config.alice_steps)
            scripted, _ = jax.vmap(self.task.settle)(episodes, self.env.unpack(state.physics))
            output = jnp.where(settles[:, None], scripted, output)
        log_prob = others[Player.ALICE][0].log_prob(output)
        moves = Moves(episodes.turn, state.age, state.physics, output, log_prob)
        return output, memory, player == Player.BOB, moves

    def limits(self, episodes: Episode, usual: Limits) -> Limits:
        """Alice's turn lasts its number of steps, whatever happens in it."""
        hers = Limits(self.config.alice_steps + self.task.settle_steps, NEVER, False)
        return choose(episodes.turn.player >= Player.ALICE, hers, usual)


def _without_z(inputs: Observation) -> Observation:
    return {group: values for group, values in inputs.items() if group != "z"}
