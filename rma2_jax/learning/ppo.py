"""Proximal policy optimization, as one pure update."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rma2_jax.learning import losses
from rma2_jax.learning.losses import Gaussian, masked_mean
from rma2_jax.learning.normalizer import Normalizer

Tree = Any
_BOUND_WEIGHT = 0.01


class Batch(NamedTuple):
    """A rollout [T, B, ...]. Row t holds an observation, the action taken, and what that earned."""

    inputs: Tree  # [T + 1, B, ...]: one more row, to bootstrap from
    actions: Array
    log_probs: Array
    rewards: Array
    valid: Array  # The action was carried out, and the next row shows its result.


class State(NamedTuple):
    """Everything that an update changes. `params` has the keys `policy` and `critic`."""

    params: Tree
    optimizer: optax.OptState
    returns: Normalizer  # The critic predicts standardized returns, so the reward's scale is moot.


class _Samples(NamedTuple):
    inputs: Tree
    actions: Array
    log_probs: Array
    advantages: Array
    targets: Array
    valid: Array


@dataclasses.dataclass(frozen=True)
class Ppo:
    """PPO for a policy and a critic, both functions of (params, inputs).

    Each pair gives a value's start and end, between which it moves linearly with the progress.
    """

    policy: Callable[[Tree, Tree], Gaussian]
    critic: Callable[[Tree, Tree], Array]
    learning_rate: tuple[float, float]
    clip: tuple[float, float]
    discount: float
    gae_lambda: float
    epochs: int
    minibatch_size: int
    entropy_weight: float
    max_kl: float  # A minibatch on which the policy has already moved further is skipped.
    max_grad_norm: float = 0.5

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        one = optax.chain(optax.clip_by_global_norm(self.max_grad_norm), optax.scale_by_adam())
        return optax.partition({"policy": one, "critic": one}, {k: k for k in ("policy", "critic")})

    def init(self, params: Tree) -> State:
        """The state before the first update."""
        return State(params, self._optimizer.init(params), Normalizer.create(()))

    def update(
        self, state: State, batch: Batch, key: Array, progress: Array
    ) -> tuple[State, dict[str, Array]]:
        """Several epochs over `batch`, at `progress` from 0 to 1 through the run."""
        samples, returns, explained = self._prepare(state, batch)
        rate, clip = (a + progress * (b - a) for a, b in (self.learning_rate, self.clip))

        def descend(state: State, rows: Array) -> tuple[State, dict[str, Array]]:
            minibatch = jax.tree.map(lambda column: column[rows], samples)
            grads, metrics = jax.grad(self._loss, has_aux=True)(state.params, minibatch, clip)
            steps, optimizer = self._optimizer.update(grads, state.optimizer)
            size = jnp.where(metrics["kl"] > self.max_kl, 0.0, rate)
            params = jax.tree.map(lambda p, step: p - size * step, state.params, steps)
            return State(params, optimizer, returns), metrics

        total = batch.valid.size
        count = max(total // self.minibatch_size, 1)
        orders = jax.vmap(lambda k: jax.random.permutation(k, total)[: total // count * count])(
            jax.random.split(key, self.epochs)
        )
        state, metrics = jax.lax.scan(descend, state, orders.reshape(self.epochs * count, -1))
        summary = {name: values.mean() for name, values in metrics.items()}
        extras = {
            "first_kl": metrics["kl"][0],
            "explained_variance": explained,
            "learning_rate": rate,
        }
        return state, summary | extras

    def _prepare(self, state: State, batch: Batch) -> tuple[_Samples, Normalizer, Array]:
        """Flat samples with advantages, the updated return statistics, and explained variance."""
        old, valid = state.returns, batch.valid
        scale = jnp.where(old.seen > 0, jnp.sqrt(old.variance), 0.0)
        values = old.mean + scale * self.critic(state.params["critic"], batch.inputs)
        advantages = losses.advantages(batch.rewards, values, valid, self.discount, self.gae_lambda)
        targets = advantages + values[:-1]
        returns = old.update(targets.ravel(), valid.ravel())

        def centred(x: Array) -> tuple[Array, Array]:
            x = x - masked_mean(x, valid)
            return x, masked_mean(x**2, valid) + 1e-20

        advantages, variance = centred(advantages)
        samples = _Samples(
            jax.tree.map(lambda column: column[:-1], batch.inputs),
            batch.actions,
            batch.log_probs,
            advantages / jnp.sqrt(variance),
            (targets - returns.mean) / jnp.sqrt(returns.variance + 1e-20),
            valid,
        )
        flat = jax.tree.map(lambda column: column.reshape(-1, *column.shape[2:]), samples)
        return flat, returns, 1 - variance / centred(targets)[1]

    def _loss(self, params: Tree, samples: _Samples, clip: Array) -> tuple[Array, dict[str, Array]]:
        policy = self.policy(params["policy"], samples.inputs)
        log_ratio = jnp.where(
            samples.valid, policy.log_prob(samples.actions) - samples.log_probs, 0
        )
        ratio = jnp.exp(jnp.minimum(log_ratio, 10.0))
        terms = {
            "policy_loss": losses.clipped_surrogate(ratio, samples.advantages, clip),
            "value_loss": (self.critic(params["critic"], samples.inputs) - samples.targets) ** 2
            / 2,
            "entropy": policy.entropy(),
            "bound_loss": policy.penalty(),
            "kl": ratio - 1 - log_ratio,
            "clip_fraction": abs(ratio - 1) > clip,
        }
        means = {name: masked_mean(term, samples.valid) for name, term in terms.items()}
        regularizer = _BOUND_WEIGHT * means["bound_loss"] - self.entropy_weight * means["entropy"]
        return means["policy_loss"] + means["value_loss"] + regularizer, means
