"""How both players learn: Bob as any teacher does while he clones Alice, and Alice by PPO."""

import dataclasses
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from rma2_jax.agents.state import Metrics, TrainState, UpdateJob
from rma2_jax.learning import ppo
from rma2_jax.rollout.collector import Rollout
from rma2_jax.scene.episode import Episode
from rma2_jax.self_play import cloning
from rma2_jax.self_play.game import Record, SelfPlay, stack
from rma2_jax.self_play.opponents import Opponents
from rma2_jax.sim.simulator import Reading
from rma2_jax.tasks.base import Observation


def _index(batch: Any, index: int | None) -> Any:
    """Adds a leading axis, or drops it. A batch is split among devices along its second."""
    return jax.tree.map(lambda column: column[index], batch)


class SelfPlayLearner:
    """Alice is paid only once Bob has tried, so she learns from whole turns, not from rollouts.

    `teach` is Bob's update, which takes an auxiliary loss. A rollout has `samples` steps, and
    `share` gives this host's part of a batch.
    """

    def __init__(
        self,
        opponents: Opponents,
        game: SelfPlay,
        bobs: ppo.Ppo,
        teach: Callable[..., tuple[TrainState, Metrics]],
        samples: int,
        share: Callable[[int], int],
    ) -> None:
        self._opponents, self._game, self._bobs, self._teach = opponents, game, bobs, teach
        self._config = config = opponents.config
        hers = bobs.config.replace(
            epochs=config.alice_epochs,
            discount=config.alice_discount,
            gae_lambda=config.alice_lambda,
            entropy_weight=config.alice_entropy_weight,
        )
        alice = opponents.alice
        self._alices = dataclasses.replace(
            bobs, policy=alice.distribution, critic=alice.value, config=hers, lagged=False
        )
        turns = samples // config.alice_steps
        self._most_shown, self._alice_turns = share(max(turns // 2, 1)), share(max(turns, 2))

    def jobs(self, rollout: Rollout, rng: Generator) -> tuple[list[UpdateJob], Metrics]:
        """One update of Bob's, and one of Alice's for each full batch of her paid turns."""
        game, offered = self._game, self._game.demonstrations
        shown = [offered[i] for i in rng.permutation(len(offered))[: self._most_shown]]
        offered.clear()
        turns, latest = game.turns, game.latest  # A reset may replace them meanwhile.

        def bobs() -> Any:
            real = np.arange(self._most_shown) < len(shown)
            records = stack(shown or [cast(Record, latest)], self._most_shown)
            return rollout.for_learning(), _index((records, real), None)

        def alices() -> Any:
            return _index(stack([turns.popleft() for _ in range(self._alice_turns)]), None)

        jobs = [
            UpdateJob(self._bob, latest is not None, bobs),  # Before that he has not played.
            UpdateJob(self._alice, len(turns) // self._alice_turns, alices),
        ]
        return jobs, {"self_play/demonstrations": len(shown)}

    def _observe(self, state: TrainState, records: Record) -> Observation:
        """Bob's inputs [turns, steps, ...] at each recorded state. There is no image."""

        def observe(episode: Episode, packed: Any) -> Observation:
            return self._opponents.env.observe(episode, Reading(packed, jnp.zeros(0)))

        observed = jax.vmap(jax.vmap(observe, (None, 0)))(records.episode, records.states)
        blank = self._opponents.alice.blank_memory(*records.log_probs.shape)
        return state.weights().normalize(observed) | blank

    def _bob(
        self, state: TrainState, batch: Any, seed: Array, progress: Array
    ) -> tuple[TrainState, Metrics]:
        config, cloned = self._config, None
        rollout, (records, real) = batch[0], _index(batch[1], 0)
        if config.abc_weight:
            seen = self._observe(state, records), records.outputs
            inputs, actions = jax.tree.map(lambda x: x[:, :-1], seen)
            shown, steps = cloning.Demonstrations(inputs, actions, real), actions.shape[1]
            size = self._bobs.config.minibatch_size // 2
            cloned = cloning.auxiliary_loss(
                self._bobs.policy,
                state.teacher.params["policy"],
                shown if self._bobs.recurrent else shown.by_step(),
                config.abc_clip,
                config.abc_weight,
                max(size // steps, 1) if self._bobs.recurrent else size,
            )
        state, metrics = self._teach(state, rollout, seed, progress, cloned)
        pool = state.opponents.after_update(state.teacher.params["policy"])
        return state._replace(opponents=pool), metrics

    def _alice(
        self, state: TrainState, row: Record, seed: Array, progress: Array
    ) -> tuple[TrainState, Metrics]:
        records, opponents = _index(row, 0), self._opponents
        end = self._config.alice_steps + 1  # She does not choose the steps that settle her goal.
        by_step = "states", "outputs", "log_probs"
        records = records._replace(**{name: getattr(records, name)[:, :end] for name in by_step})
        ages = jnp.broadcast_to(jnp.arange(records.states.shape[1]), records.log_probs.shape)
        inputs = opponents.inputs(self._observe(state, records), ages)
        inputs["alone"] = (records.alone[:, None] + 0.0 * ages)[..., None]
        by_turn = inputs, records.outputs, records.log_probs, ages
        inputs, outputs, log_probs, ages = jax.tree.map(lambda x: x.swapaxes(0, 1), by_turn)
        final = ages[1:] == self._config.alice_steps
        pay = jax.vmap(jax.vmap(opponents.task.handling, (None, 0)), out_axes=1)
        handling = pay(records.episode, opponents.env.unpack(records.states[:, 1:]))
        rewards, valid = final * records.reward + handling, jnp.ones_like(final)
        batch = ppo.Batch(inputs, outputs[:-1], log_probs[:-1], rewards, valid, final)
        key = jax.random.key(seed)
        alice, metrics = self._alices.update(state.opponents.alice, batch, key, progress)
        metrics = {f"alice/{name}": value for name, value in metrics.items()}
        return state._replace(opponents=state.opponents._replace(alice=alice)), metrics
