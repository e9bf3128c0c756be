"""The deployed policy, as a pure step and as an object that keeps its own history."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.errors import InputError
from rma2_jax.tasks import TASKS
from rma2_jax.tasks.base import DEPLOYABLE_GROUPS, Observation
from rma2_jax.training import checkpoints
from rma2_jax.training.config import EvalConfig
from rma2_jax.training.trial import Trial


class Step:
    """From an observation, a memory and noise, to an action and the next memory. No batch axis."""

    def __init__(
        self, workdir: Path, acting_noise: float | None = None, num_objects: int | None = None
    ) -> None:
        run = checkpoints.require(workdir).config
        # Acting needs no identity, so the run's meshes need not be at hand.
        objects = TASKS[run.task].catalogue.names[0]
        settings = EvalConfig(objects, 1.0, num_objects=num_objects, acting_noise=acting_noise)
        self.trial = trial = Trial(workdir, settings)
        if not trial.deployed:
            raise InputError(
                f"--method={run.method} acts on hidden physics; train an adapter with rma2-adapt"
            )
        self._agent, example = trial.experiment.agent, trial.experiment.example
        seen = (*self._agent.method.actor, *self._agent.method.adapter, "present", "focus")
        self.shapes = {
            g: example[g].shape[1:] for g in DEPLOYABLE_GROUPS if g in seen and g in example
        }
        self._history = jax.eval_shape(self._agent.empty_history, example).shape
        actions, bins = trial.rig.action_size, trial.config.action_bins
        self.memory_size = int(np.prod(self._history)) + actions
        self.noise = "gumbel" if bins else "standard_normal"  # a method of NumPy's generators
        self.noise_shape = (actions, bins) if bins else (actions,)

    def __call__(
        self, observation: Observation, memory: Array, noise: Array
    ) -> tuple[Array, Array]:
        trial, split = self.trial, self.memory_size - self.trial.rig.action_size
        _, history, distribution = self._agent.consider(
            trial.weights,
            {group: values[None] for group, values in observation.items()},
            memory[:split].reshape(self._history),
            memory[None, split:],
            trial.latent,
        )
        action = trial.rig.action(distribution.draw(trial.config.acting_noise * noise[None])[0])
        return action, jnp.concatenate([history.ravel(), action])


class Policy:
    """Call `reset` at the start of each episode, and `act` once for each control step."""

    def __init__(self, workdir: Path, seed: int = 0, acting_noise: float | None = None) -> None:
        self._step = Step(workdir, acting_noise)
        self._compiled, self._rng = jax.jit(jax.vmap(self._step)), np.random.default_rng(seed)
        self._memory: np.ndarray | None = None

    def reset(self, mask: Any = None) -> None:
        """Forgets the history: all of it, or in a batch that of the rows which `mask` marks."""
        if mask is None:
            self._memory = None
        elif self._memory is not None:
            self._memory = np.where(np.reshape(mask, (-1, 1)), np.float32(0), self._memory)

    def act(self, observation: Mapping[str, Any]) -> np.ndarray:
        """The action in [-1, 1], for one observation or a batch. Other groups are ignored."""
        step = self._step
        if missing := [group for group in step.shapes if group not in observation]:
            raise InputError(f"the observation lacks {' and '.join(missing)}")
        batch = np.shape(observation["agent"])[:-1]
        groups = {group: self._checked(group, observation, batch) for group in step.shapes}
        count = len(groups["agent"])
        if self._memory is None:
            self._memory = np.zeros((count, step.memory_size), np.float32)
        if len(self._memory) != count:
            raise InputError(
                f"the batch was of {len(self._memory)} and is of {count}: call reset()"
            )
        noise = getattr(self._rng, step.noise)(size=(count, *step.noise_shape))
        actions, self._memory = jax.device_get(self._compiled(groups, self._memory, noise))
        return np.array(actions).reshape(*batch, -1)

    def _checked(
        self, group: str, observation: Mapping[str, Any], batch: tuple[int, ...]
    ) -> np.ndarray:
        values, shape = np.asarray(observation[group], np.float32), self._step.shapes[group]
        if "present" in self._step.shapes and group in ("object", "goal", "present", "focus"):
            shape = (np.shape(observation["present"])[-1], *shape[1:])  # Any number will do.
        if values.shape != (*batch, *shape):
            raise InputError(f"{group} has shape {values.shape}, not {(*batch, *shape)}")
        if not np.isfinite(values).all():  # It would stay in the history.
            raise InputError(f"{group} holds a value that is not finite")
        return values.reshape(-1, *shape)
