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

from rma2_jax import runtime
from rma2_jax.envs.advance import LARGEST, NEVER, EnvState, Finite, Limits, advance, control
from rma2_jax.envs.group import EnvGroup
from rma2_jax.errors import InputError, check_choice
from rma2_jax.evaluation.config import EvalWorld, eval_fields
from rma2_jax.goals.fixed import FixedGoals, Stream
from rma2_jax.scene.episode import Episode
from rma2_jax.settings import checked
from rma2_jax.sim.protocol import SOLVERS
from rma2_jax.tasks import TASKS, task_fields
from rma2_jax.tasks.base import DEPLOYABLE_GROUPS, Assistance
from rma2_jax.training.config import resolve
from rma2_jax.viewing.painter import Painter

_AS_IN_TRAINING = ("robot", "objects", "object_scale", "reward", "held_starts", "scattered_starts")
_AS_IN_EVALUATION = ("ranges", "holdout", "physics_hz")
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
        if limit not in (None, -1) and not (isinstance(limit, numbers.Integral) and limit > 0):
            raise InputError(f"max_episode_steps={limit!r} must be 1 or more, or -1 for no limit")
        own = {name: settings.pop(name) for name in _AS_IN_TRAINING if name in settings}
        run = resolve(task=task, num_envs=num_envs, **own)
        self._assist = Assistance(own.get("held_starts") or 0.0, own.get("scattered_starts") or 0.0)
        settings = checked(eval_fields(), {"ranges": run.goals.ranges} | settings)
        if unused := sorted(settings.keys() - {*_AS_IN_EVALUATION, *task_fields()}):
            raise InputError(f"{unused[0]} is not a setting of an environment")
        runtime.keep_programs()
        world = EvalWorld.of(run.flags, settings)
        self._env = env = world.env
        self._ranges = env.ranges[world.ranges]
        steps = NEVER if limit == -1 else limit or env.horizon * env.most_objects
        self._steps = np.int32(min(steps, NEVER))

        wanted = {*DEPLOYABLE_GROUPS, *["privileged"] * privileged} - {"" if depth else "depth"}
        shapes = {group: x.shape[1:] for group, x in env.example.items() if group in wanted}
        boxes: Any = {group: spaces.Box(-LARGEST, LARGEST, x) for group, x in shapes.items()}
        self.single_observation_space: Any = spaces.Dict(boxes)
        self.single_action_space = spaces.Box(-1.0, 1.0, (env.action_size,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.num_envs, self.render_mode = num_envs, render_mode
        self.metadata = Env.metadata | {
            "render_fps": env.task.control_hz,
            "autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP,
        }
        self._control = jax.jit(jax.vmap(functools.partial(control, env)))
        self._advance = jax.jit(self._advance_all)
        self._source: Any = None
        self._simulator = env.open(1, num_envs, num_workers, depth, solver)
        self._group = EnvGroup(self._simulator)

    @runtime.standard_numerics()
    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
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
            drawn, sampler = int(self.np_random.integers(2**31)), self._env.sampler
            self._source = FixedGoals(sampler, self._ranges, drawn, Stream.GYMNASIUM, self._assist)
            if mask.all():
                self._simulator.rebuild()
        observations, *_, info = self._observe(mask, mask)
        return observations, info | {"_is_success": mask.copy()}

    @runtime.standard_numerics()
    def step(self, actions: np.ndarray) -> Any:
        """Carries out an action in [-1, 1] in each environment."""
        if not self._source:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        actions, shape = np.asarray(actions, np.float32), self.action_space.shape
        if actions.shape != shape or not np.isfinite(actions).all():
            raise InputError(f"actions must be finite and of shape {shape}, not {actions.shape}")
        group, actions = self._group, actions.clip(-1, 1)
        group.state, command = jax.device_get(self._control(group.episodes, group.state, actions))
        self._simulator.step(*command)
        return self._observe(group.state.done, np.ones(self.num_envs, bool))

    def _observe(self, restarted: np.ndarray, moved: np.ndarray) -> Any:
        """Gives new episodes to some environments, and advances those that have `moved`."""
        group = self._group
        group.restart(restarted, self._source)
        reading = self._simulator.read()
        before = group.state or EnvState.before_any(reading.state, self._env.blank(self.num_envs))
        seen = self._advance(group.episodes, before._replace(done=restarted), reading, self._steps)
        state, observations, rewards, terminated, finite = jax.tree.map(np.array, seen)
        finite.check()
        for old, new in zip(*map(jax.tree.leaves, (before, state)), strict=True):
            new[~moved] = old[~moved]
        group.state = state
        info = {"is_success": state.successes > 0, "_is_success": np.ones(self.num_envs, bool)}
        return observations, rewards.astype(float), terminated, state.done & ~terminated, info

    def _advance_all(self, episodes: Episode, before: EnvState, reading: Any, steps: Array) -> Any:
        one = functools.partial(advance, self._env, limits=Limits(steps))
        state, step = jax.vmap(one)(episodes, before, reading)
        seen = {group: 1.0 * step.observation[group] for group in self.single_observation_space}
        return state, seen, sum(step.rewards.values()), step.terminated, Finite.of(step)

    @functools.cached_property
    def _painter(self) -> Painter:
        return Painter(self._env.task)

    @runtime.standard_numerics()
    def render(self) -> Any:
        """A picture of each environment, if the mode is `rgb_array`."""
        if not self.render_mode:
            return None

        def picture(i: int) -> np.ndarray:
            episode = jax.tree.map(lambda column: column[i], self._group.episodes)
            state = self._env.unpack(self._group.state.physics[i : i + 1])
            return np.array(next(self._painter.paint(episode, state, (480, 360))))

        return tuple(map(picture, range(self.num_envs)))

    def close_extras(self, **_: Any) -> None:
        """Ends the workers."""
        self._simulator.close()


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
    registered = getattr(caller.get("env_spec"), "max_episode_steps", None)
    settings.setdefault("max_episode_steps", caller.get("max_episode_steps") or registered)
    return Env(**settings)


_make.metadata = Env.metadata  # type: ignore[attr-defined]


def register(task: str) -> None:
    """Registers a task as `rma2/Name-v0`."""
    name, single = f"rma2/{task[0].upper()}{task[1:]}-v0", f"{__name__}:_make"
    gymnasium.registry.pop(name, None)
    vector = f"{__name__}:VectorEnv"
    gymnasium.register(name, single, vector_entry_point=vector, kwargs={"task": task})


for _task in TASKS:
    register(_task)
