"""What an evaluation measures, and the env that it takes place in."""

from pathlib import Path
from typing import NamedTuple

from rma2_jax.agents.vocabulary import Vocabulary
from rma2_jax.envs.config import BACKENDS, HERTZ, SCALES, EnvConfig
from rma2_jax.envs.env import Env
from rma2_jax.errors import InputError, check_choice
from rma2_jax.goals.hardware import BLIND, IMPERFECTIONS, HardwareRanges, hardware_ranges
from rma2_jax.goals.ranges import RANGES
from rma2_jax.robots.robot import Robot
from rma2_jax.settings import EPISODES, SEEDS, Fields, Flags, Settings, fields_of, setting
from rma2_jax.tasks import TASKS, lookup, task_fields, task_settings

_LATENTS = ("estimated", "true", "zero", "shuffled")


class EvalConfig(Settings):
    """What is evaluated. Flags that are not given follow the run, or the test protocol."""

    objects: str | None = setting(None, "Another object set than the run's.")
    object_scale: float | None = setting(None, "Multiplies mesh lengths.", SCALES)
    holdout: str | None = setting(
        None,
        "objects, for the set's held-out split, or one of the task's own kinds of goal: "
        f"{', '.join(name for entry in TASKS.values() for name in entry.build.holdouts)}.",
    )
    episodes: int = setting(1000, "Episodes to run. All of them count.", EPISODES)
    seed: int | None = setting(None, "Seeds the episodes, apart from all training ones.", SEEDS)
    ranges: str | None = setting(
        None,
        "Test, or nominal for rearrange and ManiSkill2, or real for a run of those and in MuJoCo.",
        of=(*RANGES, "real"),
    )
    imperfections: str | None = setting(
        None, f"Those of --ranges=real to keep: none, or some of {','.join(IMPERFECTIONS)}."
    )
    latent: str | None = setting(None, "Which z the policy is given.", of=_LATENTS)
    acting_noise: float | None = setting(None, "0 acts on the policy's mean.", (0, 10))
    phase: int | None = setting(None, "2 leaves out what phase 3 changed.", (2, 3))
    backend: str | None = setting(
        None, "The simulator, which also judges.", of=(*BACKENDS, "mujoco")
    )
    physics_hz: int | None = setting(None, "The physics rate, 120 by default.", HERTZ)


def eval_fields() -> Fields:
    """These settings, and those of the tasks' own that an evaluation may change."""
    return fields_of(EvalConfig) | task_fields(training=False)


class EvalWorld(NamedTuple):
    """An env as an evaluation asks for it, and what a report must say of it."""

    env: Env
    config: EnvConfig
    ranges: str
    objects: str
    changes: Flags  # to the task's own settings

    @classmethod
    def of(
        cls,
        trained: Flags,
        asked: Flags,
        vocabulary: Vocabulary | None = None,
        digest: str = "",
        robot: Robot | None = None,
    ) -> EvalWorld:
        """The world of a run with the settings `trained`, which has stored `digest` of its set."""
        run, wanted = EnvConfig.of(trained), EvalConfig.of(asked)
        task, config = lookup(run.task).build, _env_config(run, wanted)
        holdout = "" if wanted.holdout in (None, "objects") else str(wanted.holdout)
        if holdout and holdout not in task.holdouts:
            owners = [name for name, entry in TASKS.items() if holdout in entry.build.holdouts]
            check_choice("holdout", holdout, [holdout] if owners else ("objects", *task.holdouts))
            raise InputError(f"--holdout={holdout} needs a run of {owners[0]}, not of {run.task}")
        changes = {name: asked[name] for name in fields_of(task.Config) if name in asked}
        task_settings(run.task, {name: asked[name] for name in asked.keys() - changes})
        own = task.evaluated(task.Config.of(trained), holdout, changes)
        is_stock, pieces = config.backend == "maniskill2", task.holdout_models(own, holdout)
        is_real = trained["ranges"] == "real" or wanted.backend == "mujoco"
        usual = "real" if is_real else task.test_ranges
        ranges = wanted.ranges or ("nominal" if is_stock else usual)
        if is_stock and ranges != "nominal":
            raise InputError(f"ManiSkill2 does not randomize, so it has no --ranges={ranges}")
        if pieces and (wanted.objects or wanted.object_scale):
            raise InputError(f"--holdout={holdout} brings its own objects")
        models = pieces or config.read_objects(wanted.holdout == "objects", digest).models
        hardware = _hardware(wanted, ranges, is_real, BLIND * (trained["ranges"] == "real"))
        env = config.build(
            models, vocabulary or Vocabulary.of(models), own, holdout, hardware, robot
        )
        objects = config.env_id or (holdout if pieces else Path(config.objects).name)
        return cls(env, config, ranges, objects, changes)


def _hardware(
    wanted: EvalConfig, ranges: str, is_real: bool, blind: float
) -> HardwareRanges | None:
    """On other ranges, a robot that `is_real` keeps its limits and has no imperfection."""
    if ranges == "real":
        names = IMPERFECTIONS if wanted.imperfections is None else wanted.imperfections.split(",")
        return hardware_ranges(names, blind)
    if wanted.imperfections is not None:
        raise InputError("--imperfections needs --ranges=real")
    return hardware_ranges((), blind) if is_real else None


def _env_config(run: EnvConfig, wanted: EvalConfig) -> EnvConfig:
    if run.env_id and (wanted.backend == "sapien" or wanted.holdout):
        raise InputError(f"this run is of {run.env_id}, and can be evaluated only there")
    catalogue = TASKS[run.task].build.catalogue
    objects = catalogue.canonical(run.objects if wanted.objects is None else wanted.objects)
    return run.replace(
        objects=objects,
        object_scale=wanted.object_scale or (run.object_scale if objects == run.objects else 1.0),
        backend=wanted.backend if wanted.backend in BACKENDS else run.backend,
        physics_hz=wanted.physics_hz or (run if run.env_id else EnvConfig).physics_hz,
    )
