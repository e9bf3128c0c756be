"""The deployed policy, as a pure step and as an object that keeps its own history."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rma2_jax import runtime
from rma2_jax.errors import InputError
from rma2_jax.evaluation.setup import EvalSetup
from rma2_jax.runs import checkpoints
from rma2_jax.runs.schema import Checkpoint
from rma2_jax.settings import Flags
from rma2_jax.tasks import gripper, lookup
from rma2_jax.tasks.base import DEPLOYABLE_GROUPS, ITEM_GROUPS, ITEM_MASKS, Observation


class Step:
    """From an observation, a memory and noise, to an action and the next memory. No batch axis."""

    def __init__(self, workdir: Path, flags: Flags, checkpoint: Checkpoint | None = None) -> None:
        checkpoint = checkpoint or checkpoints.require(workdir)
        # Acting needs no identity, so the run's meshes need not be at hand.
        objects = lookup(checkpoint.settings["task"]).build.catalogue.names[0]
        flags = {**flags, "objects": objects, "object_scale": 1.0}
        self.setup = setup = EvalSetup(workdir, flags, checkpoint=checkpoint)
        agent, example = setup.agent, setup.env.example
        if not setup.deployed:
            method = agent.config.method
            raise InputError(f"--method={method} acts on hidden physics; run rma2-adapt on it")
        seen = {*agent.method.actor, *agent.method.adapter, *ITEM_MASKS} & example.keys()
        seen -= {*agent.method.infers, *["focus"] * (not agent.follows_focus)}
        self.shapes = {g: example[g].shape[1:] for g in DEPLOYABLE_GROUPS if g in seen}
        self._history = 1, *agent.history_shape(example)
        actions, bins = setup.env.action_size, agent.config.action_bins
        self.memory_size = int(np.prod(self._history)) + agent.config.memory_size + actions
        self.noise = "gumbel" if bins else "standard_normal"  # a method of NumPy's generators
        self.noise_shape = (actions, bins) if bins else (actions,)

    def __call__(self, groups: Observation, memory: Array, noise: Array) -> tuple[Array, Array]:
        """The memory is the adapter's history, any recurrent state, and the last action."""
        setup, start, end = self.setup, np.prod(self._history), -self.setup.env.action_size
        batch = {g: values[None] for g, values in (groups | {"memory": memory[start:end]}).items()}
        past = memory[:start].reshape(self._history), memory[None, end:]
        _, history, policy, states = setup.agent.act(setup.weights, batch, *past, setup.latent)
        action = setup.env.action(policy.draw(setup.rollout.temperature * noise[None])[0])
        return action, jnp.concatenate([x.ravel() for x in (history, *states.values(), action)])


class Policy:
    """Call `reset` at the start of each episode, and `act` once for each control step."""

    def __init__(self, workdir: Path, seed: int = 0, acting_noise: float | None = None) -> None:
        checkpoint = checkpoints.require(workdir).for_acting()
        self._made_from = workdir, {"acting_noise": acting_noise}, checkpoint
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
            for group, n in self._step.setup.weights.normalizers.items()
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
                raise InputError(f"the mask has {len(mask)} rows, not {len(self._memory)}")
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
            raise InputError(f"the batch was of {len(self._memory)}, not {count}: call reset()")
        noise = getattr(self._rng, step.noise)(size=(count, *step.noise_shape))
        actions, self._memory = jax.device_get(self._compiled(groups, self._memory, noise))
        return np.array(actions).reshape(*batch, -1)

    def _checked(self, group: str, observation: Mapping[str, Any], batch: Any) -> np.ndarray:
        values, shape = np.asarray(observation[group], np.float32), self._step.shapes[group]
        if "present" in self._step.shapes and group in ITEM_GROUPS + ITEM_MASKS:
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
