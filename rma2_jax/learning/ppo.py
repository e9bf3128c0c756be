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
from rma2_jax.settings import RATES, SHARES, Settings, setting

Tree = Any
Auxiliary = Callable[[Tree, Array], Array] | None  # a loss, from the policy's parameters and a key
_BOUND_WEIGHT, _MAX_GRAD_NORM = 0.01, 0.5
_MAX_LOG_WEIGHT = 1.0  # So that no stale sample outweighs the rest.


class PpoConfig(Settings):
    """PPO. The rate and the clip move linearly from their first values to their final ones."""

    minibatch_size: int = setting(400, "Samples in each gradient step.", (2, 1_000_000))
    epochs: int = setting(4, "Passes over each rollout.", (1, 100))
    discount: float = setting(0.87, "The discount, gamma.", (0, 1))
    gae_lambda: float = setting(0.9, "Lambda, for advantages.", (0, 1))
    learning_rate: float = setting(7e-4, "The rate at the start.", RATES)
    final_learning_rate: float = setting(5e-5, "The rate at the end.", (RATES[0] / 10, RATES[1]))
    clip: float = setting(0.2, "The clip at the start.", (0.001, 1))
    final_clip: float = setting(0.2, "The clip at the end.", (0.001, 1))
    max_kl: float = setting(0.5, "Minibatches past this divergence are skipped.", (1e-4, 100))
    entropy_weight: float = setting(0.001, "Weight of the entropy bonus.", SHARES)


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
    adam: optax.ScaleByAdamState
    returns: Normalizer  # The critic predicts standardized returns, so the reward's scale is moot.

    @classmethod
    def create(cls, policy: Tree, critic: Tree) -> State:
        """The state before the first update."""
        params = {"policy": policy, "critic": critic}
        return cls(params, optax.scale_by_adam().init(params), Normalizer.create(()))


class _Samples(NamedTuple):
    inputs: Tree
    actions: Array
    log_probs: Array
    advantages: Array
    targets: Array
    valid: Array


@dataclasses.dataclass(frozen=True)
class Ppo:
    """PPO for a policy and a critic, both functions of (params, inputs)."""

    policy: Callable[[Tree, Tree], Distribution]
    critic: Callable[[Tree, Tree], Array]
    config: PpoConfig
    spread: Callable[[Tree], Tree] = lambda rows: rows  # shards a minibatch over devices
    # An older policy acted. The ratio is still taken against it, but is clipped about its value at
    # the update's start (arXiv 2110.00641). Else the last update would have used up the clip.
    lagged: bool = False
    # The networks take sequences [B, T], and a sample is one environment's whole rollout.
    recurrent: bool = False

    def update(
        self, state: State, batch: Batch, key: Array, progress: Array, auxiliary: Auxiliary = None
    ) -> tuple[State, dict[str, Array]]:
        """Several epochs over the valid part of `batch`, at `progress` from 0 to 1 in the run."""
        samples, returns, explained = self._prepare(state, batch)
        config = self.config
        rate = config.learning_rate + progress * (config.final_learning_rate - config.learning_rate)
        clip = config.clip + progress * (config.final_clip - config.clip)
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
            params, adam, records = carried
            grads, terms = jax.grad(loss, has_aux=True)(params, step)
            bound = optax.clip_by_global_norm(_MAX_GRAD_NORM)
            grads = {part: bound.update(own, optax.EmptyState())[0] for part, own in grads.items()}
            moves, adam = optax.scale_by_adam().update(grads, adam)
            size = jnp.where(terms["kl"] > config.max_kl, 0.0, rate)
            params = jax.tree.map(lambda p, move: p - size * move, params, moves)
            return params, adam, {k: records[k].at[step].set(v) for k, v in terms.items()}

        names = jax.eval_shape(loss, state.params, 0)[1]
        records = dict.fromkeys(names, jnp.zeros(config.epochs * minibatches.shape[1]))
        params, adam, records = jax.lax.fori_loop(
            0, config.epochs * count, descend, (state.params, state.adam, records)
        )
        metrics = {name: terms.sum() / (config.epochs * count) for name, terms in records.items()}
        others = {"first_kl": records["kl"][0], "explained_variance": explained}
        return State(params, adam, returns), metrics | others | {"learning_rate": rate}

    def _shuffle(self, key: Array, valid: Array) -> tuple[Array, Array]:
        """Rows [epochs, minibatches, size] with the valid ones first, and how many they fill."""
        most = min(max(valid.size // self.config.minibatch_size, 1), len(valid))
        size, valid = len(valid) // most, valid.reshape(len(valid), -1).any(1)
        order = jnp.argsort(jax.random.uniform(key, (self.config.epochs, len(valid))) + ~valid)
        filled = jnp.clip((valid.sum() + size // 2) // size, 1, most)
        return order[:, : most * size].reshape(self.config.epochs, most, size), filled

    def _transposed(self, tree: Tree) -> Tree:
        """From [T, B, ...] to what the networks take, or back."""
        return jax.tree.map(lambda x: x.swapaxes(0, 1), tree) if self.recurrent else tree

    def _prepare(self, state: State, batch: Batch) -> tuple[_Samples, Normalizer, Array]:
        """Samples with advantages, the updated return statistics, and explained variance."""
        old, valid = state.returns, batch.valid
        scale = jnp.where(old.seen > 0, jnp.sqrt(old.variance), 0.0)
        values = self._transposed(
            self.critic(state.params["critic"], self._transposed(batch.inputs))
        )
        values = old.mean + scale * values
        advantages = losses.advantages(
            batch.rewards, values, valid, self.config.discount, self.config.gae_lambda, batch.final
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
        flat = self._transposed(samples)
        if not self.recurrent:
            flat = jax.tree.map(lambda column: column.reshape(-1, *column.shape[2:]), flat)
        if self.lagged:
            now = self.policy(state.params["policy"], flat.inputs).log_prob(flat.actions)
            weights = jnp.exp(jnp.minimum(now - flat.log_probs, _MAX_LOG_WEIGHT))
            flat = flat._replace(log_probs=now, advantages=weights * flat.advantages)
        return flat, returns, 1 - variance / centred(targets)[1]

    def _loss(self, params: Tree, samples: _Samples, clip: Array) -> tuple[Array, dict[str, Array]]:
        policy = self.policy(params["policy"], samples.inputs)
        log_ratio = policy.log_prob(samples.actions) - samples.log_probs
        log_ratio = jnp.where(samples.valid, log_ratio, 0)
        ratio = jnp.exp(jnp.minimum(log_ratio, 10.0))
        values = self.critic(params["critic"], samples.inputs)
        terms = {
            "policy_loss": losses.clipped_surrogate(ratio, samples.advantages, clip),
            "value_loss": (values - samples.targets) ** 2 / 2,
            "entropy": policy.entropy(),
            "bound_loss": policy.penalty(),
            "kl": ratio - 1 - log_ratio,
            "clip_fraction": abs(ratio - 1) > clip,
        }
        means = {name: masked_mean(term, samples.valid) for name, term in terms.items()}
        bonus = self.config.entropy_weight * means["entropy"]
        regularizer = _BOUND_WEIGHT * means["bound_loss"] - bonus
        return means["policy_loss"] + means["value_loss"] + regularizer, means
