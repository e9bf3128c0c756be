"""Runs a method's phases in a workdir, from its newest checkpoint, and then evaluates."""

import contextlib
import dataclasses
import logging
import secrets
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rma2_jax.agents.agent import ARCHITECTURE
from rma2_jax.agents.methods import METHODS
from rma2_jax.agents.state import TrainState
from rma2_jax.assets.inventory import Inventory, set_digest
from rma2_jax.errors import InputError, extra
from rma2_jax.evaluation import evaluator
from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.runs import checkpoints, records
from rma2_jax.runs import workdir as workdirs
from rma2_jax.runs.schema import Checkpoint, Progress
from rma2_jax.self_play.opponents import OpponentPool
from rma2_jax.settings import Flags
from rma2_jax.sim import pool
from rma2_jax.tasks import lookup
from rma2_jax.training.config import Config
from rma2_jax.training.experiment import Experiment
from rma2_jax.training.loop import Loop, Resources, SeedRun

MAX_SEEDS, MAX_ENVS = 64, 16_384
Report = dict[str, Any]
Stored = Checkpoint | None


def train(
    workdir: Path, config: Config, resources: Resources = Resources(), teacher: Stored = None
) -> Report | None:
    """Trains to the end, and on the first host returns the evaluation. `teacher` gives phase 1."""
    return _train({workdir: config}, resources, teacher).get(workdir)


def train_seeds(
    workdir: Path, config: Config, count: int, resources: Resources = Resources()
) -> dict[Path, Report]:
    """Trains `count` seeds from the settings' own upward, together, each in a folder `seedN`."""
    if count * config.phases.num_envs > MAX_ENVS:
        raise InputError(f"--num_seeds times --num_envs may be at most {MAX_ENVS:,}")
    seeds = range(config.run.seed, config.run.seed + count)
    return _train({workdir / f"seed{n}": config.replace(seed=n) for n in seeds}, resources)


def _train(
    configs: dict[Path, Config], resources: Resources, teacher: Stored = None
) -> dict[Path, Report]:
    started, writes = time.monotonic(), not jax.process_index()
    pool.worker_count(resources.num_workers)
    if resources.wandb_project:
        extra("wandb")
    with contextlib.ExitStack() as stack:
        for workdir in configs if writes else ():
            stack.enter_context(workdirs.claim(workdir))
        resumed = {workdir: checkpoints.load(workdir, resumable=True) for workdir in configs}
        origin = next(filter(None, (*resumed.values(), teacher)), None)
        for workdir, stored in resumed.items():
            configs[workdir] = config = _inherited(configs[workdir], origin)
            workdirs.check_settings(workdir, config.flags, stored.settings if stored else None)
        resumed = _common_checkpoints(resumed)
        inventory = config.env.read_objects(digest=origin.objects_digest if origin else "")
        digest = set_digest(inventory.models)
        for workdir, stored in resumed.items():
            _check_unchanged(workdir, stored, teacher, digest)
        experiment = Experiment(config, inventory.models, origin.robot if origin else None)
        runs = [_seed_run(experiment, w, configs[w], digest, resumed[w], teacher) for w in configs]
        if np.ptp(experiment.parallel.gather(runs[0].progress.updates)):
            raise InputError("the hosts see different checkpoints; they must share --workdir")

        for workdir, stored in resumed.items() if writes else ():
            if stored:
                checkpoints.set_aside(workdir, stored)
        loop = Loop(runs, experiment.parallel, resources, started)
        if not all(resumed.values()):
            loop.save()  # From now on each folder is known to be its run's.
        for workdir, own in configs.items() if writes else ():
            workdirs.write_config(workdir, own.flags)
        if writes and inventory.models:
            _announce(inventory, experiment.env.protocol, origin)
        loop.run(list(zip(*(experiment.phases(c.run.seed) for c in configs.values()), strict=True)))
        return {w: _evaluation(w, config, resources) for w in configs} if writes else {}


def _inherited(config: Config, origin: Stored) -> Config:
    """What the user leaves open comes from the run itself, or its networks from `--init`.

    So a run goes on as it began, though this machine or this release would choose otherwise.
    """
    offered: Flags = {}
    if origin and origin.settings["task"] == config.env.task:
        offered = origin.implied
    elif config.run.init and not origin:
        theirs = Config.of(_lender(config).settings).flags
        own = lookup(config.env.task).build.architecture
        offered = {name: theirs[name] for name in (*ARCHITECTURE, *own)}
    return config.replace(**{name: offered[name] for name in offered.keys() - config.given})


def _lender(config: Config) -> Checkpoint:
    init, task = config.run.init, config.env.task
    lender = checkpoints.require(checkpoints.locate(init))
    if lookup(theirs := lender.settings["task"]).family != lookup(task).family:
        raise InputError(f"--init={init} is a run of {theirs}, not of {task}")
    return lender


def _check_unchanged(workdir: Path, stored: Stored, teacher: Stored, digest: str) -> None:
    if not (origin := stored or teacher):
        return
    if origin.objects_digest != digest:
        objects = origin.settings["objects"]
        raise InputError(f"the objects in {objects} have changed since the run began")
    if origin.task_changed:
        raise InputError(
            f"the code of the task {origin.settings['task']} has changed since the run began. "
            "Restore its --task_file, or start another --workdir, with --init to keep the teacher"
        )
    own = {name: x for name, x in origin.arrays.items() if name.startswith("teacher")}
    if teacher and not all(np.array_equal(x, teacher.arrays.get(n, ())) for n, x in own.items()):
        raise InputError(f"{workdir} holds a run with another teacher; choose another --workdir")


def _announce(inventory: Inventory, protocol: Report, origin: Stored) -> None:
    """Says what is about to be trained on."""
    print(inventory.summary(), file=sys.stderr)
    if fit := evaluator.fit(protocol):
        print(fit, file=sys.stderr)
    for doubt in inventory.doubts:
        logging.warning("%s", doubt)
    if origin and origin.format_version == 1 and Path(origin.settings["objects"]).is_absolute():
        logging.warning(
            "this run began under release 0.1.0, which took masses from convex pieces. It goes on "
            "with the same objects, at the masses of the solids that were drawn"
        )


def _common_checkpoints(newest: dict[Path, Stored]) -> dict[Path, Stored]:
    """The newest that all seeds have. A stop between two of their saves leaves some ahead."""
    common = min(stored.progress.updates if stored else 0 for stored in newest.values())
    for workdir, stored in newest.items():
        if stored and stored.progress.updates > common:
            newest[workdir] = older = checkpoints.load(workdir, resumable=True, until=common)
            is_evaluated = (workdir / records.EVAL_FILE).exists()
            if not older or older.progress.updates != common or is_evaluated:
                raise InputError(f"{workdir} is further on than the other seeds; train it alone")
    return newest


def _seed_run(
    experiment: Experiment,
    workdir: Path,
    config: Config,
    digest: str,
    stored: Stored,
    teacher: Stored,
) -> SeedRun:
    if stored:
        state = stored.restore(jax.eval_shape(experiment.init, 0))
        return SeedRun(workdir, state, stored.progress, dataclasses.replace(stored, arrays={}))
    progress = Progress(steps={"teacher": teacher.progress.steps["teacher"]} if teacher else {})
    marks = digest, lookup(config.env.task).digest, secrets.token_hex(8)
    implied = {name: x for name, x in config.flags.items() if name not in config.given}
    robot = None if config.env.robot == DEFAULT_ROBOT.name else experiment.env.task.robot
    identity = Checkpoint(
        config.flags, experiment.agent.vocabulary, progress, {}, *marks, implied, robot=robot
    )
    return SeedRun(workdir, _first_state(experiment, config, teacher), progress, identity)


def _first_state(experiment: Experiment, config: Config, teacher: Stored) -> TrainState:
    """Fresh, or with what phase 1 left in `teacher` or in the run that `--init` names."""
    fresh = experiment.init(config.run.seed)
    state = fresh._replace(adapter=None, student=None)
    if teacher:
        state = teacher.restore(state)
    elif config.run.init:
        state = _lender(config).lend(state)
        if state.opponents:
            pool = OpponentPool.create(state.opponents.alice, state.teacher.params["policy"])
            state = state._replace(opponents=pool)
    if config.agent.adapter_init:
        fresh = fresh._replace(adapter=_lender(config).lend_adapter(fresh.adapter))
    return state._replace(adapter=fresh.adapter, student=fresh.student)


def _evaluation(workdir: Path, config: Config, resources: Resources) -> Report:
    if not (report := records.read_evaluation(workdir)):
        flags = {"episodes": config.run.eval_episodes}
        report = evaluator.evaluate(workdir, flags, resources.num_workers)
        workdirs.write_json(workdir / records.EVAL_FILE, report)
    return report


def adapt(
    workdir: Path, teacher: Path, resources: Resources = Resources(), **changes: Any
) -> Report | None:
    """The later phases alone, on another run's teacher and with its settings, but for `changes`."""
    checkpoint = checkpoints.require(teacher)
    theirs = checkpoint.settings["method"]
    if checkpoint.progress.steps.get("teacher", 0) < checkpoint.settings["steps"]:
        raise InputError(f"the teacher in {teacher} is not fully trained; resume it first")
    row = METHODS[theirs].teacher
    fitting = [name for name, method in METHODS.items() if method.adapter and method.teacher == row]
    if not fitting:
        raise InputError(f"the run in {teacher} is {theirs}, which has no z to adapt")
    changes.setdefault("method", theirs if theirs in fitting else fitting[0])
    config = Config.of({**checkpoint.settings, **changes})
    if config.agent.method not in fitting:
        raise InputError(
            f"--method={config.agent.method} cannot use a teacher trained as {theirs}; "
            f"choose from {', '.join(fitting)}"
        )
    return train(workdir, config, resources, checkpoint)
