"""The defaults that suit each task and object set."""

from typing import Any

from rma2_jax.errors import InputError
from rma2_jax.tasks import TASKS
from rma2_jax.training.config import Config
from rma2_jax.training.methods import METHODS

_THREE_PHASES = {
    "adapter_steps": 400_000,
    "tuning_steps": 900_000,
    "num_envs": 512,
    "minibatch_size": 640,
    "hidden": (384, 256, 128),
    "learning_rate": 5e-4,
    "final_learning_rate": 3e-5,
    "discount": 0.9,
    "acting_noise": 0.7,
}
_FAUCETS = {
    **_THREE_PHASES,
    "steps": 7_000_000,
    "held_starts": 0.35,
    "episode_steps": 70,
    "latent_size": 32,
}
# Where a task and object set is better served by other values than the defaults of `Config`.
# None stands for any set.
RECIPES: dict[tuple[str, str | None], dict[str, Any]] = {
    ("peg", None): {
        **_THREE_PHASES,
        "steps": 4_500_000,
        "final_share": 0.12,
        "curriculum_steps": 800_000,
        "held_starts": 0.5,
        "scattered_starts": 0.15,
        "min_std": 0.12,
    },
    ("faucet", "faucets"): _FAUCETS,
    # Real handles are heavy and have short levers. The reference solver's joint friction jams them
    # unless they are pushed well, which the fast one never teaches.
    ("faucet", None): {**_FAUCETS, "steps": 5_500_000, "final_share": 0.25, "focus": 0.5},
    ("rearrange", None): {
        "method": "dr",
        "goals": "self_play",
        "ranges": "nominal",
        "steps": 11_000_000,
        "checkpoint_steps": 400_000,
        "position_steps": 1_000_000,
        "loose_goals": 0.6,
        "held_starts": 0.4,
        "scattered_starts": 0.35,
        "episode_steps": 28,
        "alice_steps": 10,
        "alice_entropy_weight": 0.005,
        "goals_per_episode": 2,
        "abc_weight": 0.15,
        "action_bins": 5,
        "acting_noise": 0.5,
        "hidden": (256, 256),
        "discount": 0.94,
        "learning_rate": 6e-4,
        "final_learning_rate": 8e-5,
        "entropy_weight": 0.004,
    },
    ("pick", "cube"): {
        "steps": 700_000,
        "adapter_steps": 130_000,
        "curriculum_steps": 120_000,
        "rollout_steps": 12,
        "hidden": (128, 128),
        "learning_rate": 1e-3,
        "final_learning_rate": 1e-4,
        "held_starts": 0.25,
        "adapter_hidden": (128, 128),
        "adapter_reuse": 3,
        "encoder_hidden": (64,),
        "latent_size": 16,
        "min_std": 0.15,
        "minibatch_size": 256,
        "discount": 0.85,
    },
    ("pick", "shapes"): {"steps": 1_500_000, "adapter_steps": 200_000, "curriculum_steps": 300_000},
    ("pick", None): {"acting_noise": 0.7},
}

# What changes in a recipe of `pick` when Alice sets the goals.
_PICK_WITH_ALICE = {
    "steps": 2_000_000,
    "adapter_steps": 300_000,
    "rollout_steps": 16,
    "learning_rate": 7e-4,
    "alice_steps": 30,
    "alice_epochs": 4,
    "alice_discount": 0.95,
    "alice_lambda": 0.9,
    "alice_entropy_weight": 0.002,
    "goals_per_episode": 2,
    "abc_weight": 0.02,  # Bob's reward is dense, so he has little to learn from her.
}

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


def _shortened(settings: dict[str, Any], steps: int) -> dict[str, Any]:
    """A shorter run must still finish its curricula."""
    names = "curriculum_steps", "position_steps"
    return settings | {n: min(settings.get(n, getattr(Config, n)), steps // 3) for n in names}


def resolve(**given: Any) -> Config:
    """The given settings, with the rest taken from the recipe for their task and object set."""
    if (task := given.get("task", Config.task)) not in TASKS:
        Config(task=task)  # It raises, with the choices.
    entry, family = TASKS[task], TASKS[task].family
    chosen = dict(entry.defaults) | given
    objects = entry.catalogue.canonical(chosen.get("objects", entry.catalogue.names[0]))
    given["objects"] = objects
    settings = RECIPES.get((family, objects)) or RECIPES.get((family, None), {})
    if (family, chosen.get("goals")) == ("pick", "self_play"):
        steps = max(settings.get("steps", Config.steps), _PICK_WITH_ALICE["steps"])
        settings = settings | _PICK_WITH_ALICE | {"steps": steps}
    if bool(given.get("env_id")) != (given.get("backend") == "maniskill2"):
        raise InputError("to train in ManiSkill2, give both --backend=maniskill2 and --env_id")
    if given.get("env_id"):
        settings = _STOCK_RECIPE
    if (method := METHODS.get(chosen.get("method", ""))) and method.schedule == "adaptive":
        settings = settings | {"focus": 0.0}  # ADR steers by success itself.
    if chosen.get("init"):  # That Bob has already learned positions.
        settings = settings | {"position_steps": 0}
    if family == "rearrange" and (count := chosen.get("num_objects", 1)) > 1:
        settings = settings | {"alice_steps": settings["alice_steps"] * count}
    if entry.defaults.get("steps", 0) > 0 and family != task:
        settings = _shortened(settings, entry.defaults["steps"])
    settings = settings | dict(entry.defaults)
    if given.get("steps", 0) > 0:
        settings = _shortened(settings, given["steps"])
    if given.get("num_envs", 0) > 0:  # An update keeps its size, unless rollouts get too short.
        recipe = Config(**settings | {"task": task})
        samples = recipe.num_envs * recipe.rollout_steps
        settings = settings | {"rollout_steps": max(samples // given["num_envs"], 8)}
        settings["checkpoint_steps"] = max(recipe.checkpoint_steps, 500 * given["num_envs"])
    return Config(**settings | given)
