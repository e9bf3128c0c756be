"""The one chain of migrations, from every released format of checkpoint to the present one.

Each step takes a checkpoint as it was stored, and gives it in the next format. A released step is
never changed, and uses none of our classes, so that no later rename can reach it.

A step is also where a new setting says what older runs did without it:
`adding(layer_norm=False)` in `MIGRATIONS` leaves the setting's default free to be anything.
"""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Stored(NamedTuple):
    """A checkpoint's JSON and arrays, and the folder of its run."""

    about: dict[str, Any]
    arrays: dict[str, np.ndarray]
    workdir: Path


ADDED: set[str] = set()  # The settings that an older run's flagfile may lack.


def adding(**old_behaviour: Any) -> Callable[[Stored], Stored]:
    """A step that gives new settings the values with which older runs go on as they did."""
    ADDED.update(old_behaviour)

    def step(old: Stored) -> Stored:
        added = {key: old.about.get(key, {}) | old_behaviour for key in ("settings", "implied")}
        return old._replace(about=old.about | added)

    return step


# Format 1 named each array by its path through our classes, Flax's layers and Optax's state.
_NAMES_OF_FORMAT_1 = (
    (r"^rivals-alice-", "alice-"),
    (r"^rivals-past-(alice|bob)-", r"past-\1-"),
    (r"^rivals-updates$", "past-updates"),
    (r"-optimizer-inner_states-\w+-inner_state-1-", "-optimizer-"),
    (r"-optimizer-count$", "-adam_steps"),  # The policy's and the critic's were always equal.
    (r"-optimizer-mu-", "-adam_mean-"),
    (r"-optimizer-nu-", "-adam_variance-"),
    (r"^adapter-(\w+)-params-", r"adapter-\1-"),
    (r"^(teacher|student|alice)-(\w+)-(?:policy-)?(actor|encoder|critic)-params-", r"\1-\3-\2-"),
    (r"-seen$", "-count"),
    (r"-Dense_", "-layer"),
    (r"-Mlp_", "-mlp"),
    (r"-Pooling_", "-pooling"),
    (r"-DepthCnn_", "-cnn"),
)


def _from_format_1(old: Stored) -> Stored:
    arrays = old.arrays
    for pattern, replacement in _NAMES_OF_FORMAT_1:
        arrays = {re.sub(pattern, replacement, name): x for name, x in arrays.items()}
    about: dict[str, Any] = {"task_digest": ""} | old.about
    settings, progress = about.pop("config"), dict(about["progress"])
    progress["sources"] = progress.pop("memories")
    # Release 0.1.0 stored no id, and gave Weights & Biases this one.
    written = {name: tuple(x) if isinstance(x, list) else x for name, x in settings.items()}
    about.setdefault("run_id", hashlib.sha256(f"{old.workdir}{written}".encode()).hexdigest()[:16])
    return Stored(about | {"settings": settings, "progress": progress}, arrays, old.workdir)


_ADDED_IN_3 = adding(layer_norm=False, policy_lag=0)


def _from_format_2(old: Stored) -> Stored:
    """It did not say which settings were defaults, and those of the recipes have changed since."""
    chosen = {"task", "objects", "object_scale", "method", "goals", "ranges", "reward", "seed"}
    implied = {name: x for name, x in old.about["settings"].items() if name not in chosen}
    old = old._replace(about=old.about | {"implied": implied})
    return _ADDED_IN_3(old)


_from_format_3 = adding(
    memory_size=0, object_order="rule", shape_features=False, standing_goals=False, count_steps=0
)
_from_format_4 = adding(cameras="wrist", adapter_feedback=False, adapter_init=False)
_from_format_5 = adding(robot="panda")
MIGRATIONS: list[Callable[[Stored], Stored]] = [
    _from_format_1,
    _from_format_2,
    _from_format_3,
    _from_format_4,
    _from_format_5,
]


def format_version() -> int:
    """The format that is written now."""
    return len(MIGRATIONS) + 1


def migrate(stored: Stored) -> Stored:
    """The checkpoint in the present format. Its `format_version` stays that of its files."""
    for step in MIGRATIONS[stored.about["format_version"] - 1 :]:
        stored = step(stored)
    return stored
