"""Finds runs, and groups those that differ only in their seed."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rma2_jax.errors import InputError
from rma2_jax.evaluation import evaluator
from rma2_jax.runs import checkpoints, records

MAX_RUNS = 1000
_DEPTH = 3
_SEED = re.compile(r"[\W_]*(seed)?[\W_]*\d+$")
Report = dict[str, Any]


class Run(NamedTuple):
    """A run's plain files."""

    folder: Path
    flags: dict[str, str]
    metrics: dict[str, np.ndarray]
    reports: dict[str, Report]  # by what they measured


class Group(NamedTuple):
    """The seeds of one experiment."""

    name: str
    runs: list[Run]

    @property
    def flags(self) -> dict[str, str]:
        """Their settings, with every seed."""
        return self.runs[0].flags | {"seed": ", ".join(r.flags.get("seed", "") for r in self.runs)}

    @property
    def reports(self) -> dict[str, list[Report]]:
        """For each thing that was measured, the reports of the seeds that have one."""
        protocols = dict.fromkeys(protocol for run in self.runs for protocol in run.reports)
        return {p: [run.reports[p] for run in self.runs if p in run.reports] for p in protocols}


def find(places: Iterable[str]) -> list[Group]:
    """Each place is a run, a pretrained name, or a folder with runs up to three levels down."""
    folders: dict[Path, None] = {}
    for place in places:
        root = checkpoints.locate(place)
        patterns = ("*/" * n + records.CONFIG_FILE for n in range(_DEPTH + 1))
        files = [file for pattern in patterns for file in root.glob(pattern)]
        if not files:
            raise InputError(f"{place} holds no run: a run has a {records.CONFIG_FILE}")
        folders |= dict.fromkeys(file.parent.resolve() for file in sorted(files))
    if not 0 < len(folders) <= MAX_RUNS:
        raise InputError(f"give from 1 to {MAX_RUNS:,} runs; these are {len(folders):,}")
    sets: list[list[Run]] = []
    for run in map(_read, folders):
        if (fitting := next((runs for runs in sets if _belongs(run, runs)), None)) is None:
            sets.append(fitting := [])
        fitting.append(run)
    return [Group(*pair) for pair in zip(_names(sets), sets, strict=True)]


def _belongs(run: Run, runs: Sequence[Run]) -> bool:
    """A seed that is there already would count its episodes twice."""
    same = run.flags | {"seed": ""} == runs[0].flags | {"seed": ""}
    return same and all(run.flags != other.flags for other in runs)


def _read(folder: Path) -> Run:
    """Any other report that `rma2-eval --json` left in the folder counts too."""
    found = [records.read_evaluation(folder)]
    for path in sorted(folder.glob("*.json")):
        try:
            found.append(records.read_evaluation(folder, path.name))
        except InputError:
            continue
    try:
        ordered = sorted(filter(None, found), key=_size)
        reports = {evaluator.protocol(report): report for report in ordered}
        for report in ordered:
            _check(report)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"an evaluation in {folder} is damaged: {error!r}") from error
    metrics = records.as_columns(records.read_metrics(folder))
    return Run(folder, records.read_flags(folder), metrics, reports)


def _check(report: Report) -> None:
    for result in (report, *report["per_object"].values()):
        if not (0 <= result["success_rate"] <= 1 <= result["episodes"] < 1e12):
            raise ValueError("a rate or a count is out of range")
    _ = report["task"], report["method"], report["episode_length"] + report["training_seconds"]


def _size(report: Report) -> tuple[int, int]:
    """Of two reports on the same thing, the one of later weights or of more episodes is kept."""
    return sum(report["training_steps"].values()), report["episodes"]


def _names(sets: Sequence[Sequence[Run]]) -> list[str]:
    """The shortest ends of the folders' paths that tell the groups apart, less any seed."""
    paths = []
    for runs in sets:
        path = runs[0].folder
        if len(runs) > 1:
            stems = {_SEED.sub("", run.folder.name) for run in runs}
            path = path.parent / (stems.pop() if len(stems) == 1 else f"{path.name} and others")
        paths.append(path.parts)
    for count in range(1, max(map(len, paths)) + 1):
        names = [os.sep.join(parts[-count:]) for parts in paths]  # noqa: PTH118
        if len(set(names)) == len(set(paths)):
            break
    names = [name.encode(errors="replace").decode() for name in names]
    return [n + f" ({names[:i].count(n) + 1})" * (n in names[:i]) for i, n in enumerate(names)]
