"""Every task as a Gymnasium `Env` and `VectorEnv`. Importing this registers them."""

import functools
import numbers
import sys
from typing import Any, ClassVar

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from jax import Array

from rma2_jax.errors import InputError, check_choice
from rma2_jax.goals.fixed import FixedGoals, Stream
from rma2_jax.scene.episode import Episode, unpack_state
from rma2_jax.sim.protocol import SOLVERS
from rma2_jax.tasks import TASKS
from rma2_jax.tasks.base import DEPLOYABLE_GROUPS, Assistance
from rma2_jax.training import recipes, runtime, trial
from rma2_jax.training.config import Config, EvalConfig
from rma2_jax.training.rigs import SapienRig
from rma2_jax.training.settings import checked
from rma2_jax.training.ticks import Finite, assess
from rma2_jax.training.vocabulary import Vocabulary
from rma2_jax.viewing.painter import Painter

_LARGEST = 1e5  # No feature of a sane state is larger.
_OF_THE_TASK = (
    "objects",
    "object_scale",
    "reward",
    "match",
    "area",
    "held_starts",
    "scattered_starts",
)
Groups = dict[str, np.ndarray]


class VectorEnv(gymnasium.vector.VectorEnv[Groups, np.ndarray, np.ndarray]):
    """`num_envs` environments on a pool of workers. One that has ended resets on the next step."""

    @runtime.standard_numerics()
    def __init__(
        self,
        task: str = "pick",
        num_envs: int = 1,
        *,
        depth: bool = True,
        privileged: bool = False,
        solver: str = "reference",
        num_workers: int = 0,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        check_choice("solver", solver, SOLVERS)
        if render_mode is not None:
            check_choice("render_mode", render_mode, Env.metadata["render_modes"])
        limit = max_episode_steps
        if not (
            limit is None or limit == -1 or (isinstance(limit, numbers.Integral) and limit > 0)
        ):
            raise InputError(f"max_episode_steps={limit!r} must be 1 or more, or -1 for no limit")
        own = checked(Config, {k: settings.pop(k) for k in _OF_THE_TASK if k in settings})
        self._assist = Assistance(own.get("held_starts", 0.0), own.get("scattered_starts", 0.0))
        run = recipes.resolve(task=task, **own | checked(Config, {"num_envs": num_envs}))
        world = EvalConfig(**checked(EvalConfig, {"ranges": run.ranges} | settings))
        if unused := sorted(settings.keys() - {"ranges", "holdout", "num_objects", "physics_hz"}):
            raise InputError(f"{unused[0]} is not a setting of an environment")
        config = trial.evaluated(run, world)
        models, holdout = trial.load_world(config, world)
        runtime.keep_programs()
        self._rig = rig = SapienRig(config, models, Vocabulary.of(models), holdout)
        self._ranges = rig.ranges[trial.choose_ranges(config, world)]
        self._horizon = np.inf if limit == -1 else limit or rig.horizon * config.num_objects

        example = jax.eval_shape(rig.example, jax.random.key(0))
        wanted = {*DEPLOYABLE_GROUPS, *["privileged"] * privileged} - {"" if depth else "depth"}
        self.single_observation_space: Any = spaces.Dict(
            {g: spaces.Box(-_LARGEST, _LARGEST, x.shape) for g, x in example.items() if g in wanted}
        )
        self.single_action_space = spaces.Box(-1.0, 1.0, (rig.action_size,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.num_envs, self.render_mode = num_envs, render_mode
        self.metadata = Env.metadata | {
            "render_fps": rig.task.control_hz,
            "autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP,
        }
        self._command, self._look = jax.jit(jax.vmap(rig.command)), jax.jit(self._observe)
        self._source: Any = None
        self._episodes: Any = None
        self._ages, self._solved = np.zeros(num_envs, np.int32), np.zeros(num_envs, bool)
        self._disturbance = np.zeros((num_envs, 3), np.float32)
        self._env: Any = rig.open(1, num_envs, num_workers, depth, solver)

    @runtime.standard_numerics()
    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Groups, Groups]:
        """Starts a new episode everywhere, or where the option `reset_mask` is true.

        After a seed and a reset of all, everything that follows repeats.
        """
        if np.ndim(seed):
            raise InputError("give one seed for all environments")
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if (mask.dtype, mask.shape) != (bool, (self.num_envs,)) or not mask.any():
            raise InputError(f"reset_mask must be {self.num_envs} booleans, and not all false")
        if not (self._source or mask.all()):
            raise gymnasium.error.ResetNeeded("reset all environments before resetting some")
        super().reset(seed=seed)
        if seed is not None or not self._source:
            drawn = int(self.np_random.integers(2**31))
            self._source = FixedGoals(
                self._rig.sampler, self._ranges, drawn, Stream.GYMNASIUM, self._assist
            )
            if mask.all():
                self._env.rebuild()
        self._restart(mask)
        observations, *_, info = self._report(self._reading.state)
        return observations, info | {"_is_success": mask.copy()}

    @runtime.standard_numerics()
    def step(
        self, actions: np.ndarray
    ) -> tuple[Groups, np.ndarray, np.ndarray, np.ndarray, Groups]:
        """Carries out an action in [-1, 1] in each environment."""
        if not self._source:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        actions, shape = np.asarray(actions, np.float32), self.action_space.shape
        if actions.shape != shape or not np.isfinite(actions).all():
            raise InputError(
                f"actions must be finite and of shape {shape}; these are {actions.shape}"
            )
        ended, before = self._ended, self._reading.state
        command, disturbance = jax.device_get(
            self._command(
                self._episodes, self._reading, actions.clip(-1, 1), self._disturbance, self._ages
            )
        )
        self._env.step(*command)
        self._ages, self._disturbance = self._ages + 1, disturbance
        self._restart(ended)
        return self._report(before)

    def _restart(self, mask: np.ndarray) -> None:
        """Gives new episodes to the environments that `mask` marks, and reads them all."""
        if mask.any():
            fresh = self._source.propose(int(mask.sum()), 0)[1]
            if self._episodes is None:
                self._episodes = jax.tree.map(np.empty_like, fresh)
            jax.tree.map(lambda held, new: held.__setitem__(mask, new), self._episodes, fresh)
            self._env.reset(mask, self._episodes)
        self._ages = np.where(mask, 0, self._ages)
        self._disturbance = np.where(mask[:, None], 0, self._disturbance)
        self._reading = self._env.read()

    def _observe(self, episodes: Episode, before: Array, reading: Any, ages: Array) -> Any:
        sane, _, groups, verdict = assess(self._rig, episodes, before, reading, ages)
        seen = {group: 1.0 * groups[group] for group in self.single_observation_space}
        rewards, finite = sum(verdict.rewards.values()), Finite.of(groups, verdict)
        return seen, rewards, verdict.success, verdict.final, sane, finite

    def _report(self, before: np.ndarray) -> Any:
        seen = self._look(self._episodes, before, self._reading, self._ages)
        observations, rewards, success, final, sane, finite = jax.tree.map(np.array, seen)
        finite.check()
        self._solved = success | (self._solved & (self._ages > 0))
        truncated = ~final & ((self._ages >= self._horizon) | ~sane)
        self._ended = final | truncated
        info = {"is_success": self._solved.copy(), "_is_success": np.ones(self.num_envs, bool)}
        return observations, rewards.astype(float), final, truncated, info

    @functools.cached_property
    def _painter(self) -> Painter:
        return Painter(self._rig.task)

    @runtime.standard_numerics()
    def render(self) -> Any:
        """A picture of each environment, if the mode is `rgb_array`."""
        if not self.render_mode:
            return None

        def picture(i: int) -> np.ndarray:
            episode = jax.tree.map(lambda column: column[i], self._episodes)
            state = unpack_state(self._reading.state[i : i + 1])
            return np.array(next(self._painter.paint(episode, state, (480, 360))))

        return tuple(map(picture, range(self.num_envs)))

    def close_extras(self, **_: Any) -> None:
        """Ends the workers."""
        self._env.close()


class Env(gymnasium.Env[Groups, np.ndarray]):
    """One environment, with the arguments of `VectorEnv`."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 20}  # type: ignore[misc]

    def __init__(self, task: str = "pick", **settings: Any) -> None:
        self._all = vector = VectorEnv(task, 1, **settings)
        self.observation_space = vector.single_observation_space
        self.action_space, self.render_mode = vector.single_action_space, vector.render_mode
        self.metadata = self.metadata | {"render_fps": vector.metadata["render_fps"]}  # type: ignore[misc]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Starts the next episode."""
        super().reset(seed=seed)
        observations, _ = self._all.reset(seed=seed)
        return {group: x[0] for group, x in observations.items()}, {"is_success": False}

    def step(self, action: np.ndarray) -> Any:
        """Carries out an action in [-1, 1]."""
        observations, *numbers, info = self._all.step(np.asarray(action)[None])
        observation = {group: x[0] for group, x in observations.items()}
        return observation, *(x.item() for x in numbers), {"is_success": info["is_success"].item()}

    def render(self) -> Any:
        """A picture, if the mode is `rgb_array`."""
        return self._all.render()[0] if self.render_mode else None

    def close(self) -> None:
        """Ends the worker."""
        self._all.close()


def _make(**settings: Any) -> Env:
    """The entry point of `gymnasium.make`.

    That keeps `max_episode_steps` for a wrapper, which can only shorten an episode. Nor can the
    default limit be registered for it, since it depends on the number of objects.
    """
    caller = sys._getframe(1).f_locals
    limit = caller.get("max_episode_steps") or getattr(
        caller.get("env_spec"), "max_episode_steps", None
    )
    settings.setdefault("max_episode_steps", limit)
    return Env(**settings)


_make.metadata = Env.metadata  # type: ignore[attr-defined]


def register(task: str) -> None:
    """Registers a task as `rma2/Name-v0`."""
    name, entry = f"rma2/{task[0].upper()}{task[1:]}-v0", f"{__name__}:"
    gymnasium.registry.pop(name, None)
    gymnasium.register(
        name, f"{entry}_make", vector_entry_point=f"{entry}VectorEnv", kwargs={"task": task}
    )


for _task in TASKS:
    register(_task)
