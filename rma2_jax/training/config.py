"""A run's settings: every part's group together, with their defaults from the task's recipe.

Only the trainer and the experiment see this whole. They hand each part its own group.
"""

import dataclasses
from typing import Any

from rma2_jax.agents.agent import AgentConfig
from rma2_jax.agents.methods import METHODS
from rma2_jax.descriptions import reader
from rma2_jax.envs.config import EnvConfig
from rma2_jax.errors import InputError
from rma2_jax.goals.sources import GoalConfig
from rma2_jax.learning.ppo import PpoConfig
from rma2_jax.self_play.game import SelfPlayConfig
from rma2_jax.settings import EPISODES, SEEDS, Fields, Flags, Settings, checked, fields_of, setting
from rma2_jax.tasks import TASKS, lookup, task_fields, task_settings
from rma2_jax.training import machine
from rma2_jax.training.phases import PhaseConfig

# Stock environments are slower than ours, and their episodes have no training starts.
_STOCK_RECIPE = {
    "method": "dr",
    "steps": 1_000_000,
    "num_envs": 16,
    "rollout_steps": 200,
    "episode_steps": 100,
    "minibatch_size": 256,
    "discount": 0.85,
    "learning_rate": 4e-4,
}
_SLOWER, _LENGTHS = 2, ("episode_steps", "steps", "adapter_steps", "tuning_steps")


class RunConfig(Settings):
    """How a run begins and ends."""

    seed: int = setting(0, "Seeds the weights, the episodes and the exploration.", SEEDS)
    init: str = setting("", "A run, or a pretrained name, whose teacher this one starts from.")
    eval_episodes: int = setting(1000, "Episodes of the final evaluation.", EPISODES)


@dataclasses.dataclass(frozen=True)
class Config:
    """What determines a run's result."""

    env: EnvConfig
    run: RunConfig
    phases: PhaseConfig
    agent: AgentConfig
    goals: GoalConfig
    ppo: PpoConfig
    self_play: SelfPlayConfig
    task: Settings  # the task's own
    given: frozenset[str] = dataclasses.field(compare=False)  # the flags that the user chose

    @classmethod
    def of(cls, flags: Flags, given: Flags | None = None) -> Config:
        """The groups, from flat flags."""
        groups: list[Any] = [group.of(flags) for group in GROUPS]
        groups += task_settings(groups[0].task, flags), frozenset(given or flags)
        return cls(*groups)

    @property
    def flags(self) -> dict[str, Any]:
        """Every setting. Those of other built-in tasks are at their defaults."""
        *groups, own, _ = vars(self).values()
        groups += *(entry.build.Config() for entry in TASKS.values() if not entry.is_own), own
        return {name: value for group in groups for name, value in vars(group).items()}

    def replace(self, **changes: Any) -> Config:
        """The same, but for some flags."""
        return dataclasses.replace(Config.of(self.flags | changes), given=self.given)

    def __post_init__(self) -> None:
        env, goals, name = self.env, self.goals, self.agent.method
        plain = "dr", EnvConfig.task, EnvConfig.objects
        if env.env_id and (name, env.task, env.objects) != plain:
            raise InputError("--env_id trains plain PPO: it takes no --method, --task or --objects")
        if self.agent.adapter_init and not self.run.init:
            raise InputError("--adapter_init needs --init")
        if self.ppo.discount == 1:  # Only Alice's turns always end.
            raise InputError("--discount must be below 1")
        if goals.goals == "curriculum" and not TASKS[env.task].build.has_curriculum:
            raise InputError("--goals=curriculum needs --task=rearrange")
        clones = goals.goals == "self_play" and self.self_play.abc_weight
        if clones and "depth" in METHODS[name].actor:
            raise InputError(f"--method={name} needs --abc_weight=0: Alice's turns keep no images")
        curricula = {
            f"--method={name}": METHODS[name].adr,
            "--goals=curriculum": goals.goals == "curriculum",
            "--focus": goals.focus,
        }
        if len(used := [flag for flag, is_used in curricula.items() if is_used]) > 1:
            raise InputError(f"{used[0]} and {used[1]} both steer by success; choose one")


GROUPS: list[Any] = [field.type for field in dataclasses.fields(Config)[:-2]]


def train_fields() -> Fields:
    """Every setting of training, the tasks' own included."""
    return fields_of(*GROUPS) | task_fields()


def _shortened(settings: dict[str, Any], steps: int) -> dict[str, Any]:
    """A shorter run must still finish its curriculum."""
    usual = settings.get("curriculum_steps", GoalConfig.curriculum_steps)
    return settings | {"curriculum_steps": min(usual, steps // 3)} if steps > 0 else settings


def _slowed(recipe: dict[str, Any]) -> dict[str, Any]:
    """A real robot takes longer over an episode and over learning, and is blind up close."""
    phases, ppo = PhaseConfig.of(recipe), PpoConfig.of(recipe)
    lengths = {name: _SLOWER * getattr(phases, name) for name in _LENGTHS}
    discount = round(ppo.discount ** (1 / _SLOWER), 3)
    return recipe | lengths | {"discount": discount, "adapter_feedback": True}


def resolve(**given: Any) -> Config:
    """The given flags, with the rest taken from the task's recipe for its object set."""
    given = checked(train_fields(), given)
    if bool(given.get("env_id")) != (given.get("backend") == "maniskill2"):
        raise InputError("to train in ManiSkill2, give both --backend=maniskill2 and --env_id")
    task, _, _, defaults, _ = lookup(given.get("task", EnvConfig.task))
    chosen, sets = {**defaults, **given}, task.catalogue
    given["objects"] = chosen["objects"] = sets.canonical(chosen.get("objects", sets.names[0]))
    if "robot" in given:
        given["robot"] = reader.canonical(given["robot"])
    recipe = _STOCK_RECIPE if given.get("env_id") else task.recipe(chosen)
    if given.get("robot", EnvConfig.robot) != EnvConfig.robot and recipe.get("solver") == "coarse":
        recipe = recipe | {"solver": "fast"}  # On the coarse one, a jaw drops what it lifts.
    recipe = recipe and _shortened(recipe, defaults.get("steps", 0))
    recipe = _slowed(recipe) if chosen.get("ranges") == "real" else recipe
    if (method := METHODS.get(chosen.get("method", ""))) and method.adr:
        recipe = recipe | {"focus": 0.0}  # ADR steers by success itself.
    recipe = {**recipe, **defaults}
    recipe = recipe if given.get("env_id") else machine.fitted(recipe, given)
    recipe = _shortened(recipe, given.get("steps", 0))
    if (count := given.get("num_envs", 0)) > 0:
        usual = PhaseConfig.of(recipe)  # An update keeps its size, unless rollouts get too short.
        recipe["rollout_steps"] = max(usual.num_envs * usual.rollout_steps // count, 8)
        recipe["checkpoint_steps"] = max(usual.checkpoint_steps, 500 * count)
    return Config.of(recipe | given, given)
