"""The arrays that training changes, and the updates that change them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from rma2_jax.agents.agent import Weights
from rma2_jax.learning import ppo, regression
from rma2_jax.learning.normalizer import Normalizer

Metrics = dict[str, Any]


class TrainState(NamedTuple):
    """One seed's weights, optimizers and statistics."""

    normalizers: dict[str, Normalizer]
    teacher: ppo.State
    adapter: regression.State | None
    student: ppo.State | None  # The teacher's actor and critic as phase 3 changes them, if it runs.
    opponents: Any = None  # their pool, under self-play

    def weights(self, tuned: bool = False) -> Weights:
        """The part that acts: with the teacher's actor, or if `tuned` with the student's."""
        policy = self.teacher.params["policy"]
        if tuned and self.student:
            policy = policy | self.student.params["policy"]
        return Weights(self.normalizers, policy, self.adapter and self.adapter.params)

    def acting(self, tuned: bool) -> Weights:
        """`weights`, with the critic and the policies of any opponents."""
        critic = (self.student if tuned and self.student else self.teacher).params["critic"]
        opponents = self.opponents and self.opponents.policies()
        return self.weights(tuned)._replace(opponents=opponents, critic=critic)


# From a state, a batch [any, B, ...], a seed and the progress, to the next state and its metrics.
Update = Callable[[TrainState, Any, Array, Array], tuple[TrainState, Metrics]]


class UpdateJob(NamedTuple):
    """A pure update, and the batches to call it on."""

    update: Update
    times: int  # Seeds and hosts learn in step, as often as the one with the fewest batches can.
    batch: Callable[[], Any]  # takes the next
