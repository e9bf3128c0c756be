"""Phase 1 under self-play: Bob learns as any teacher does and clones Alice, who learns too."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from rma2_jax.goals.self_play import Record, SelfPlay, stack
from rma2_jax.learning import cloning, ppo
from rma2_jax.scene.episode import Episode, unpack_state
from rma2_jax.sim.vector_env import Reading
from rma2_jax.tasks.base import Observation
from rma2_jax.training.experiment import Experiment, Learned
from rma2_jax.training.phases import Lesson, Metrics, TeacherPhase
from rma2_jax.training.rivals import Rivalry
from rma2_jax.training.rollout import Rollout


def _as_row(turns: Any) -> Any:
    """A batch is split among devices along its second axis."""
    return jax.tree.map(lambda column: column[None], turns)


def _from_row(row: Any) -> Any:
    return jax.tree.map(lambda column: column[0], row)


class SelfPlayPhase(TeacherPhase):
    """Alice is paid only once Bob has tried, so she learns from whole turns, not from rollouts."""

    def __init__(self, experiment: Experiment, seed: int) -> None:
        super().__init__(experiment, seed)
        self._game, self._rivalry = cast(SelfPlay, self.source), cast(Rivalry, experiment.rivalry)
        config, share = experiment.config, experiment.team.share
        turns = config.num_envs * config.rollout_steps // config.alice_steps
        self._most_shown, self._alice_turns = share(max(turns // 2, 1)), share(max(turns, 2))

    def lessons(self, rollout: Rollout, rng: Generator) -> tuple[list[Lesson], Metrics]:
        """One update of Bob's, and one of Alice's for each full batch of her paid turns."""
        game, offered = self._game, self._game.demonstrations
        shown = [offered[i] for i in rng.permutation(len(offered))[: self._most_shown]]
        offered.clear()

        def bobs() -> Any:
            real = np.arange(self._most_shown) < len(shown)
            records = stack(shown or [cast(Record, game.latest)], self._most_shown)
            return rollout.for_learning(), _as_row((records, real))

        def alices() -> Any:
            return _as_row(stack([game.turns.popleft() for _ in range(self._alice_turns)]))

        lessons = [
            Lesson(self._bob, game.latest is not None, bobs),  # Before that he has not played.
            Lesson(self._alice, len(game.turns) // self._alice_turns, alices),
        ]
        return lessons, {"self_play/demonstrations": len(shown)}

    def _observe(self, learned: Learned, records: Record) -> Observation:
        """Bob's inputs [turns, steps, ...] at each recorded state. There is no image."""

        def observe(episode: Episode, state: Any) -> Observation:
            return self._experiment.rig.observe(episode, Reading(state, jnp.zeros(0)))

        observed = jax.vmap(jax.vmap(observe, (None, 0)))(records.episode, records.states)
        return learned.weights().normalize(observed)

    def _bob(
        self, learned: Learned, batch: Any, seed: Array, progress: Array
    ) -> tuple[Learned, Metrics]:
        config, policy, cloned = self._config, self._experiment.agent.distribution, None
        rollout, (records, real) = batch[0], _from_row(batch[1])
        if config.abc_weight:
            inputs, actions = jax.tree.map(
                lambda x: x[:, :-1].reshape(-1, *x.shape[2:]),
                (self._observe(learned, records), records.outputs),
            )
            cloned = cloning.auxiliary_loss(
                policy,
                learned.teacher.params["policy"],
                cloning.Demonstrations(inputs, actions, real.repeat(config.alice_steps)),
                config.abc_clip,
                config.abc_weight,
                config.minibatch_size // 2,
            )
        learned, metrics = self._update(learned, rollout, seed, progress, cloned)
        assert learned.rivals
        rivals = learned.rivals.after_update(learned.teacher.params["policy"])
        return learned._replace(rivals=rivals), metrics

    def _alice(
        self, learned: Learned, row: Record, seed: Array, progress: Array
    ) -> tuple[Learned, Metrics]:
        assert learned.rivals
        records = _from_row(row)
        ages = jnp.broadcast_to(jnp.arange(records.states.shape[1]), records.log_probs.shape)
        inputs = self._rivalry.inputs(self._observe(learned, records), ages)
        inputs["alone"] = (records.alone[:, None] + 0.0 * ages)[..., None]
        inputs, outputs, log_probs, ages = jax.tree.map(
            lambda x: x.swapaxes(0, 1), (inputs, records.outputs, records.log_probs, ages)
        )
        final = ages[1:] == self._config.alice_steps
        handling = jax.vmap(jax.vmap(self._rivalry.task.handling, (None, 0)), out_axes=1)(
            records.episode, jax.vmap(jax.vmap(unpack_state))(records.states[:, 1:])
        )
        batch = ppo.Batch(
            inputs,
            outputs[:-1],
            log_probs[:-1],
            final * records.reward + handling,
            jnp.ones_like(final),
            final,
        )
        alice, metrics = self._rivalry.ppo.update(
            learned.rivals.alice, batch, jax.random.key(seed), progress
        )
        metrics = {f"alice/{name}": value for name, value in metrics.items()}
        return learned._replace(rivals=learned.rivals._replace(alice=alice)), metrics
