"""Proximal policy optimization, as one pure update."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rma2_jax.learning import losses
from rma2_jax.learning.distributions import Distribution
from rma2_jax.learning.losses import masked_mean
from rma2_jax.learning.normalizer import Normalizer

Tree = Any
Auxiliary = Callable[[Tree, Array], Array]  # a loss, from the policy's parameters and a key
_BOUND_WEIGHT = 0.01


class Batch(NamedTuple):
    """A rollout [T, B, ...]. Row t holds an observation, the action taken, and what that earned."""

    inputs: Tree  # [T + 1, B, ...]: one more row, to bootstrap from
    actions: Array
    log_probs: Array
    rewards: Array
    valid: Array  # The action was carried out, and the next row shows its result.
    final: Array | bool = False  # It ended the task, so nothing can be earned after it.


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

    policy: Callable[[Tree, Tree], Distribution]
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
    spread: Callable[[Tree], Tree] = lambda rows: rows  # shards a minibatch over devices

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        one = optax.chain(optax.clip_by_global_norm(self.max_grad_norm), optax.scale_by_adam())
        return optax.partition({"policy": one, "critic": one}, {k: k for k in ("policy", "critic")})

    def init(self, params: Tree) -> State:
        """The state before the first update."""
        return State(params, self._optimizer.init(params), Normalizer.create(()))

    def update(
        self,
        state: State,
        batch: Batch,
        key: Array,
        progress: Array,
        auxiliary: Auxiliary | None = None,
    ) -> tuple[State, dict[str, Array]]:
        """Several epochs over the valid part of `batch`, at `progress` from 0 to 1 in the run."""
        samples, returns, explained = self._prepare(state, batch)
        rate, clip = (a + progress * (b - a) for a, b in (self.learning_rate, self.clip))
        order_key, key = jax.random.split(key)
        minibatches, count = self._shuffle(order_key, samples.valid)

        def loss(params: Tree, step: Array) -> tuple[Array, dict[str, Array]]:
            rows = minibatches[step // count, step % count]
            minibatch = self.spread(jax.tree.map(lambda x: x[rows], samples))
            total, terms = self._loss(params, minibatch, clip)
            if auxiliary:
                extra = auxiliary(params["policy"], jax.random.fold_in(key, step))
                return total + extra, terms | {"auxiliary_loss": extra}
            return total, terms

        def descend(step: Array, carried: Tree) -> Tree:
            params, optimizer, records = carried
            grads, terms = jax.grad(loss, has_aux=True)(params, step)
            moves, optimizer = self._optimizer.update(grads, optimizer)
            size = jnp.where(terms["kl"] > self.max_kl, 0.0, rate)
            params = jax.tree.map(lambda p, move: p - size * move, params, moves)
            return params, optimizer, {k: records[k].at[step].set(v) for k, v in terms.items()}

        names = jax.eval_shape(loss, state.params, 0)[1]
        records = dict.fromkeys(names, jnp.zeros(self.epochs * minibatches.shape[1]))
        params, optimizer, records = jax.lax.fori_loop(
            0, self.epochs * count, descend, (state.params, state.optimizer, records)
        )
        metrics = {name: terms.sum() / (self.epochs * count) for name, terms in records.items()}
        others = {"first_kl": records["kl"][0], "explained_variance": explained}
        return State(params, optimizer, returns), metrics | others | {"learning_rate": rate}

    def _shuffle(self, key: Array, valid: Array) -> tuple[Array, Array]:
        """Rows [epochs, minibatches, size] with the valid ones first, and how many they fill."""
        most = max(len(valid) // self.minibatch_size, 1)
        size = len(valid) // most
        order = jnp.argsort(jax.random.uniform(key, (self.epochs, len(valid))) + ~valid)
        filled = jnp.clip((valid.sum() + size // 2) // size, 1, most)
        return order[:, : most * size].reshape(self.epochs, most, size), filled

    def _prepare(self, state: State, batch: Batch) -> tuple[_Samples, Normalizer, Array]:
        """Flat samples with advantages, the updated return statistics, and explained variance."""
        old, valid = state.returns, batch.valid
        scale = jnp.where(old.seen > 0, jnp.sqrt(old.variance), 0.0)
        values = old.mean + scale * self.critic(state.params["critic"], batch.inputs)
        advantages = losses.advantages(
            batch.rewards, values, valid, self.discount, self.gae_lambda, batch.final
        )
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
