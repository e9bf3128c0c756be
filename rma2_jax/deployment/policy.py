"""The deployed policy, as a pure step and as an object that keeps its own history."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax.errors import InputError
from rma2_jax.tasks import TASKS, gripper
from rma2_jax.tasks.base import DEPLOYABLE_GROUPS, Observation
from rma2_jax.training import checkpoints, runtime
from rma2_jax.training.config import EvalConfig
from rma2_jax.training.trial import Trial


class Step:
    """From an observation, a memory and noise, to an action and the next memory. No batch axis."""

    def __init__(
        self,
        workdir: Path,
        acting_noise: float | None = None,
        num_objects: int | None = None,
        checkpoint: checkpoints.Checkpoint | None = None,
    ) -> None:
        checkpoint = checkpoint or checkpoints.require(workdir)
        run = checkpoint.config
        # Acting needs no identity, so the run's meshes need not be at hand.
        objects = TASKS[run.task].catalogue.names[0]
        settings = EvalConfig(objects, 1.0, num_objects=num_objects, acting_noise=acting_noise)
        self.trial = trial = Trial(workdir, settings, checkpoint=checkpoint)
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
        self._made_from = workdir, acting_noise, None, checkpoints.require(workdir).for_acting()
        self._rng = np.random.default_rng(seed)
        self._memory: np.ndarray | None = None
        self._build()

    @runtime.standard_numerics()
    def _build(self) -> None:
        self._step = Step(*self._made_from)
        self._compiled = jax.jit(jax.vmap(self._step))
        # Further from what training saw than any robot gets, and nearer than other units are.
        self._usual = {
            group: (np.asarray(n.mean), 10 + 100 * np.sqrt(n.variance))
            for group, n in self._step.trial.weights.normalizers.items()
        }

    def __getstate__(self) -> tuple[Any, ...]:
        """A copy has the same weights, history and noise to come, and needs no file of the run."""
        return self._made_from, self._rng, self._memory

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._made_from, self._rng, self._memory = state
        self._build()

    def reset(self, mask: Any = None) -> None:
        """Forgets the history: all of it, or in a batch that of the rows where `mask` is true."""
        if mask is None:
            self._memory = None
            return
        mask = np.reshape(mask, (-1, 1))
        if mask.dtype.kind not in "bf" or not np.isin(mask, (0, 1)).all():
            raise InputError(
                "reset takes a boolean for each row, and integers could be meant as indices: "
                "give np.isin(np.arange(rows), indices), or mask.astype(bool)"
            )
        if self._memory is not None:
            if len(mask) != len(self._memory):
                raise InputError(
                    f"the mask has {len(mask)} rows, and the batch {len(self._memory)}"
                )
            self._memory = np.where(mask, np.float32(0), self._memory)

    @runtime.standard_numerics()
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
        values = values.reshape(-1, *shape)
        if group == "depth" and not gripper.are_depth_features(values):
            raise InputError(
                "depth is not what gripper.depth_features gives for a wrist image in metres. "
                "Is it in millimetres?"
            )
        mean, bound = self._usual.get(group, (0, np.inf))
        if (abs(values - mean) > bound).any():
            raise InputError(f"{group} is far outside training's: is it in metres and radians?")
        return values
