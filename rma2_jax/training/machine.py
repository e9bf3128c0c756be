"""Fits a recipe to the machine. Recipes are written for a few cores and no GPU."""

import math
from typing import Any

import jax

from rma2_jax.learning.ppo import PpoConfig
from rma2_jax.settings import Flags
from rma2_jax.sim import pool
from rma2_jax.training.phases import PhaseConfig

_CORES, _ENVS = 4, 512  # For every so many cores, a run has so many environments.
_LONGEST = 8
_ROLLOUT_STEPS = 8
_CHECKPOINT_STEPS = 2000  # for each environment


def cores_beside_a_gpu() -> int:
    """The cores that workers may use, or 0 if the networks run on the CPU too."""
    return pool.worker_count(0) * (jax.default_backend() == "gpu")


def fitted(recipe: dict[str, Any], given: Flags) -> dict[str, Any]:
    """A GPU acts for many environments as quickly as for few, and learns while workers simulate.

    Larger updates learn less from each step. So they grow only as far as the run's length does,
    which is with the cores, unless that length is given.
    """
    if "num_envs" in given or not (cores := cores_beside_a_gpu()):
        return recipe
    usual = PhaseConfig.of(recipe)
    longer = min(cores / _CORES, given.get("steps", math.inf) / usual.steps, _LONGEST)
    longer = max(int(longer), 1)
    count = max(longer * _ENVS, usual.num_envs)
    return recipe | {
        "policy_lag": 1,
        "num_envs": count,
        "rollout_steps": max(usual.num_envs * usual.rollout_steps // count, _ROLLOUT_STEPS),
        "checkpoint_steps": _CHECKPOINT_STEPS * count,
        "minibatch_size": longer * PpoConfig.of(recipe).minibatch_size,
        "steps": longer * usual.steps,
        "tuning_steps": longer * usual.tuning_steps,
    }
