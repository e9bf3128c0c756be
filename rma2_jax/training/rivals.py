"""Bob's rivals in self-play: Alice, and past versions of them both."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.goals.self_play import Moves, Player
from rma2_jax.learning import ppo
from rma2_jax.scene.episode import Episode
from rma2_jax.tasks.base import Observation, Playable
from rma2_jax.training.agent import Agent, Decision, Weights
from rma2_jax.training.config import Config
from rma2_jax.training.methods import ALICE

Tree = Any
_POOL = 6
_SNAPSHOT_UPDATES = 50
_DRAW_UPDATES = 10  # Past players change no more often, so that few do so in mid-turn.


class Rivals(NamedTuple):
    """The arrays that self-play adds to a run."""

    alice: ppo.State
    past: Tree  # The policies of `alice` and `bob`, each stacked over a ring of snapshots.
    updates: Array

    def policies(self) -> dict[str, Tree]:
        """Alice, and the past players who are drawn at present."""
        taken = jnp.minimum(self.updates // _SNAPSHOT_UPDATES + 1, _POOL)
        drawn = jax.tree.map(lambda ring: ring[self.updates // _DRAW_UPDATES % taken], self.past)
        return {"alice": self.alice.params["policy"], "past": drawn}

    def after_update(self, bob: Tree) -> "Rivals":
        """Counts an update of Bob's, and now and then replaces the oldest snapshot."""
        snapshots, since = jnp.divmod(self.updates + 1, _SNAPSHOT_UPDATES)
        slot = jnp.where(since == 0, snapshots % _POOL, _POOL)
        present = {"alice": self.alice.params["policy"], "bob": bob}
        past = jax.tree.map(lambda ring, x: ring.at[slot].set(x, mode="drop"), self.past, present)
        return self._replace(past=past, updates=self.updates + 1)

    @classmethod
    def create(cls, alice: ppo.State, bob: Tree) -> "Rivals":
        """The state before any training."""
        present = {"alice": alice.params["policy"], "bob": bob}
        past = jax.tree.map(lambda x: jnp.repeat(x[None], _POOL, 0), present)
        return cls(alice, past, jnp.zeros((), int))


class Rivalry:
    """Alice's networks and learner, and how the rivals take their turns in the collection loop."""

    def __init__(self, config: Config, task: Playable, bob: Agent, bobs_ppo: ppo.Ppo) -> None:
        self.task, self._bob, self._steps = task, bob, config.alice_steps
        self.alice = Agent(config, bob.vocabulary, task.action_size, ALICE)
        self.ppo = dataclasses.replace(
            bobs_ppo,
            policy=self.alice.distribution,
            critic=self.alice.value,
            epochs=config.alice_epochs,
            discount=config.alice_discount,
            gae_lambda=config.alice_lambda,
            entropy_weight=config.alice_entropy_weight,
        )

    def init(self, key: Array, example: Observation, bob: Tree) -> Rivals:
        """Fresh rivals for Bob's first policy."""
        inputs = self.inputs(example, jnp.zeros(1, int)) | {"alone": jnp.zeros((1, 1))}
        weights, critic = self.alice.init(key, inputs)
        return Rivals.create(self.ppo.init({"policy": weights.policy, "critic": critic}), bob)

    def inputs(self, bobs: Observation, ages: Array) -> Observation:
        """Alice's inputs: Bob's normalized ones, and the time that she has left.

        With a set of objects, each has her focus for an equal part of the turn.
        """
        inputs, spent = _without_z(bobs), ages / self._steps
        if "present" in bobs:
            count = bobs["present"].sum(-1)
            part = jnp.minimum(ages * count // self._steps, count - 1)
            inputs["focus"] = jax.nn.one_hot(part, bobs["present"].shape[-1])
            spent = spent * count - part
        return inputs | {"clock": jnp.stack([1 - 2 * spent, jnp.exp(6 * spent - 6)], -1)}

    def act(
        self,
        weights: Weights,
        decision: Decision,
        episodes: Episode,
        state: Array,
        ages: Array,
        key: Array,
    ) -> tuple[Array, Array, Moves]:
        """Each environment's output, whether it is the one that Bob decided on, and the notes."""
        hers, player = self.inputs(decision.inputs, ages), episodes.turn.player
        alice, past = weights.rivals["alice"], weights.rivals["past"]
        present = self.alice.distribution(alice, hers)
        others = {
            Player.ALICE: present,
            Player.PAST_ALICE: self.alice.distribution(past["alice"], hers),
            Player.PAST_BOB: self._bob.distribution(past["bob"], _without_z(decision.inputs)),
        }
        output = decision.output
        for who, distribution in others.items():  # One of the draws is used, so one key serves.
            output = jnp.where((player == who)[:, None], distribution.sample(key), output)
        moves = Moves(episodes.turn, ages, state, output, present.log_prob(output))
        return output, player == Player.BOB, moves

    def ends(self, episodes: Episode, ages: np.ndarray, as_usual: np.ndarray) -> np.ndarray:
        """Alice's turn lasts its number of steps, whatever happens in it."""
        return np.where(episodes.turn.player >= Player.ALICE, ages >= self._steps, as_usual)


def _without_z(inputs: Observation) -> Observation:
    return {group: values for group, values in inputs.items() if group != "z"}
