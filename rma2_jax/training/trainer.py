"""Runs a method's phases in a workdir, from its newest checkpoint, and then evaluates."""

import contextlib
import dataclasses
import hashlib
import itertools
import logging
import secrets
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from rma2_jax.errors import InputError, extra
from rma2_jax.scene.inventory import Inventory
from rma2_jax.scene.model import Model, set_digest
from rma2_jax.sim import pool
from rma2_jax.tasks import TASKS
from rma2_jax.training import checkpoints, evaluation, records
from rma2_jax.training import workdir as workdirs
from rma2_jax.training.checkpoints import Checkpoint, Progress
from rma2_jax.training.config import Config, EvalConfig
from rma2_jax.training.experiment import Experiment, Learned
from rma2_jax.training.loop import Loop, Member
from rma2_jax.training.methods import METHODS
from rma2_jax.training.phases import AdapterPhase, Phase, TeacherPhase, TuningPhase
from rma2_jax.training.rivals import Rivals
from rma2_jax.training.self_play import SelfPlayPhase
from rma2_jax.training.vocabulary import Vocabulary

MAX_SEEDS, MAX_ENVS = 64, 16_384
Report = dict[str, Any]


class Means(NamedTuple):
    """How a run is carried out. None of it changes the result."""

    num_workers: int = 0  # 0 is one for each core.
    wandb_project: str = ""


_DEFAULT_MEANS = Means()


def train(
    workdir: Path, config: Config, means: Means = _DEFAULT_MEANS, teacher: Checkpoint | None = None
) -> Report | None:
    """Trains to the end, and on the first host returns the evaluation. `teacher` gives phase 1."""
    return _train({workdir: config}, means, teacher).get(workdir)


def train_seeds(
    workdir: Path, config: Config, count: int, means: Means = _DEFAULT_MEANS
) -> dict[Path, Report]:
    """Trains `count` seeds from the settings' own upward, together, each in a folder `seedN`."""
    if count * config.num_envs > MAX_ENVS:
        raise InputError(f"--num_seeds times --num_envs may be at most {MAX_ENVS:,}")
    seeds = range(config.seed, config.seed + count)
    return _train({workdir / f"seed{n}": dataclasses.replace(config, seed=n) for n in seeds}, means)


def _train(
    runs: dict[Path, Config], means: Means, teacher: Checkpoint | None = None
) -> dict[Path, Report]:
    started, config, writes = time.monotonic(), next(iter(runs.values())), not jax.process_index()
    pool.worker_count(means.num_workers)
    if means.wandb_project:
        extra("wandb")
    with contextlib.ExitStack() as stack:
        for workdir in runs if writes else ():
            stack.enter_context(workdirs.claim(workdir))
        resumed = _common_checkpoints(runs)
        origin = next(filter(None, (*resumed.values(), teacher)), None)
        inventory = config.read_objects(digest=origin.objects_digest if origin else "")
        for workdir, stored in resumed.items():
            if earlier := stored or teacher:
                _check_unchanged(earlier, inventory.models)
            if stored and teacher and not _same_teacher(stored, teacher):
                raise InputError(
                    f"{workdir} holds a run with another teacher; choose another --workdir"
                )
        models = inventory.models
        experiment = Experiment(config, models, Vocabulary.of(models), means.num_workers)
        members = [_member(experiment, w, c, resumed[w], teacher) for w, c in runs.items()]
        if np.ptp(experiment.team.gather(members[0].progress.updates)):
            raise InputError("the hosts see different checkpoints; they must share --workdir")

        for workdir, stored in resumed.items() if writes else ():
            if stored:
                checkpoints.set_aside(workdir, stored)
        loop = Loop(experiment, members, started, means.wandb_project)
        if not all(resumed.values()):
            loop.save()  # From now on each folder is known to be its run's.
        for workdir, own in runs.items() if writes else ():
            workdirs.write_config(workdir, own)
        if writes and models:
            _announce(inventory, origin)
        loop.run(list(zip(*(phases_of(experiment, c.seed) for c in runs.values()), strict=True)))
        return {w: _evaluation(w, config, means) for w in runs} if writes else {}


def _check_unchanged(origin: Checkpoint, models: Sequence[Model]) -> None:
    config = origin.config
    if origin.objects_digest != set_digest(models):
        raise InputError(f"the objects in {config.objects} have changed since the run began")
    if origin.task_changed:
        raise InputError(
            f"the code of the task {config.task} has changed since the run began. Restore its "
            "--task_file, or start another --workdir, with --init to keep the teacher"
        )


def _announce(inventory: Inventory, origin: Checkpoint | None) -> None:
    """Says what is about to be trained on."""
    print(inventory.summary(), file=sys.stderr)
    for doubt in inventory.doubts:
        logging.warning("%s", doubt)
    if origin and not origin.run_id and Path(origin.config.objects).is_absolute():
        logging.warning(
            "this run began under release 0.1.0, which took masses from convex pieces. It goes on "
            "with the same objects, at the masses of the solids that were drawn"
        )


def _common_checkpoints(runs: dict[Path, Config]) -> dict[Path, Checkpoint | None]:
    """The newest that all seeds have. A stop between two of their saves leaves some ahead."""
    newest = {workdir: checkpoints.load(workdir, resumable=True) for workdir in runs}
    for workdir, stored in newest.items():
        workdirs.check_settings(workdir, runs[workdir], stored.config if stored else None)
    common = min(stored.progress.updates if stored else 0 for stored in newest.values())
    for workdir, stored in newest.items():
        if stored and stored.progress.updates > common:
            newest[workdir] = older = checkpoints.load(workdir, resumable=True, until=common)
            if not older or older.progress.updates != common or _is_evaluated(workdir):
                raise InputError(
                    f"{workdir} is further on than the other seeds; give them another --workdir"
                )
    return newest


def _is_evaluated(workdir: Path) -> bool:
    return (workdir / records.EVAL_FILE).exists()


def _member(
    experiment: Experiment,
    workdir: Path,
    config: Config,
    stored: Checkpoint | None,
    teacher: Checkpoint | None,
) -> Member:
    if stored:
        learned = stored.restore(jax.eval_shape(experiment.init, 0))
        # Release 0.1.0 stored no id, and gave Weights & Biases this one.
        old = hashlib.sha256(f"{workdir.resolve()}{dataclasses.asdict(config)}".encode())
        run_id = stored.run_id or old.hexdigest()[:16]
        return Member(workdir, config, learned, stored.progress, run_id)
    progress = Progress(steps={"teacher": teacher.progress.steps["teacher"]} if teacher else {})
    learned = _first_state(experiment, config.seed, teacher)
    return Member(workdir, config, learned, progress, secrets.token_hex(8))


def _evaluation(workdir: Path, config: Config, means: Means) -> Report:
    if not (report := records.read_evaluation(workdir)):
        settings = EvalConfig(episodes=config.eval_episodes)
        report = evaluation.evaluate(workdir, settings, means.num_workers)
        workdirs.write_json(workdir / records.EVAL_FILE, report)
    return report


def adapt(
    workdir: Path, teacher: Path, means: Means = _DEFAULT_MEANS, **changes: Any
) -> Report | None:
    """The later phases alone, on another run's teacher and with its settings, but for `changes`."""
    checkpoint = checkpoints.require(teacher)
    theirs = checkpoint.config
    if checkpoint.progress.steps.get("teacher", 0) < theirs.steps:
        raise InputError(
            f"the teacher in {teacher} is not fully trained; resume it with rma2-train"
        )
    row = METHODS[theirs.method]._replace(adapter=())
    fitting = [name for name, m in METHODS.items() if m.adapter and m._replace(adapter=()) == row]
    if not fitting:
        raise InputError(f"the run in {teacher} is {theirs.method}, which has no z to adapt")
    changes.setdefault("method", theirs.method if theirs.method in fitting else fitting[0])
    config = dataclasses.replace(theirs, **changes)
    if config.method not in fitting:
        raise InputError(
            f"--method={config.method} cannot use a teacher trained as {theirs.method}; "
            f"choose from {', '.join(fitting)}"
        )
    return train(workdir, config, means, checkpoint)


def phases_of(experiment: Experiment, seed: int) -> list[Phase]:
    """The phases of the experiment's method, in order."""
    wanted = (True, experiment.agent.method.adapter, experiment.config.tunes)
    first = SelfPlayPhase if experiment.rivalry else TeacherPhase
    kinds: tuple[Callable[[Experiment, int], Phase], ...] = first, AdapterPhase, TuningPhase
    return [kind(experiment, seed) for kind in itertools.compress(kinds, wanted)]


def _first_state(experiment: Experiment, seed: int, teacher: Checkpoint | None) -> Learned:
    """Fresh, or with what phase 1 left in `teacher` or in the run that `--init` names."""
    config = experiment.config
    fresh = jax.jit(experiment.init)(seed)
    taught = {name: getattr(fresh, name) for name in ("normalizers", "teacher", "rivals")}
    if teacher:
        return fresh._replace(**teacher.restore(taught))
    if not config.init:
        return fresh
    lender = checkpoints.require(checkpoints.locate(config.init))
    if TASKS[theirs := lender.config.task].family != TASKS[config.task].family:
        raise InputError(f"--init={config.init} is a run of {theirs}, not of {config.task}")
    learned = fresh._replace(**lender.lend(taught))
    bob = learned.teacher.params["policy"]
    return learned._replace(rivals=learned.rivals and Rivals.create(learned.rivals.alice, bob))


def _same_teacher(one: Checkpoint, other: Checkpoint) -> bool:
    names = [name for name in one.arrays if name.startswith("teacher")]
    return all(np.array_equal(one.arrays[name], other.arrays[name]) for name in names)
