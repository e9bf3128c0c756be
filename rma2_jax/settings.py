"""Groups of settings. Each is declared beside the code that reads it, and its fields are flags."""

import dataclasses
import difflib
import numbers
import os
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Self

from rma2_jax.errors import InputError, check_choice

Flags = Mapping[str, Any]  # Values by their flags' names, from any number of groups.
Fields = dict[str, dataclasses.Field[Any]]

SEEDS, STEPS, EPISODES = (0, 2**31 - 1), (0, 10**10), (1, 1_000_000)
RATES, WIDTHS, SHARES = (1e-8, 0.1), (1, 4096), (0, 1)
_ACCEPTED = {int: numbers.Integral, float: numbers.Real, str: str, bool: bool}


def setting(
    default: Any,
    text: str,
    bounds: tuple[float, float] | None = None,
    of: Iterable[str] = (),
    training_only: bool = False,
) -> Any:
    """A field whose value must lie within `bounds`, or be one `of` some names.

    An evaluation may change any setting of a task, unless it is `training_only`.
    """
    about = {"help": text, "bounds": bounds, "of": of, "training_only": training_only}
    return dataclasses.field(default=default, metadata=about)


@typing.dataclass_transform(frozen_default=True)
@dataclasses.dataclass(frozen=True)
class Settings:
    """The base of a group. A subclass is a frozen dataclass that checks its fields' ranges."""

    def __init_subclass__(cls) -> None:
        hints = typing.get_type_hints(dataclasses.dataclass(frozen=True)(cls))
        for name, field in fields_of(cls).items():
            field.type = hints[name]
            if not field.metadata or kind_of(field) not in _ACCEPTED:
                raise InputError(f"{name} must be a setting() of type int, float, str or bool")

    def __post_init__(self) -> None:
        for name, field in fields_of(self).items():
            value, bounds = getattr(self, name), field.metadata["bounds"]
            if value is not None and field.metadata["of"]:
                check_choice(name, value, field.metadata["of"])
            if value is None or not bounds:
                continue
            (low, high), values = bounds, value if isinstance(value, tuple) else (value,)
            if not (values and all(low <= v <= high for v in values)):
                raise InputError(f"--{name}={as_text(value)} is out of range: {low:,} to {high:,}")

    @classmethod
    def of(cls, flags: Flags) -> Self:
        """The group, from those of `flags` that are its own."""
        return cls(**{name: flags[name] for name in fields_of(cls) if name in flags})

    def replace(self, **changes: Any) -> Self:
        """The same, but for some fields."""
        return dataclasses.replace(self, **changes)


def fields_of(*groups: Any) -> Fields:
    """The groups' fields, by name."""
    return {field.name: field for group in groups for field in dataclasses.fields(group)}


def kind_of(field: dataclasses.Field[Any]) -> Any:
    """The type of a field's value, or of each value in its tuple."""
    return (typing.get_args(field.type) or [field.type])[0]


def checked(fields: Fields, given: Flags) -> dict[str, Any]:
    """Keyword arguments from Python, as the types that flags would have given. None is left out."""
    result = {}
    for name, value in given.items():
        if name not in fields:
            close = difflib.get_close_matches(name, fields, 1) or fields
            raise InputError(f"unknown setting {name}; did you mean {' or '.join(close)}?")
        kind, many = kind_of(fields[name]), typing.get_origin(fields[name].type) is tuple
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        values = value if many and isinstance(value, list | tuple) else [value]
        if all(isinstance(v, _ACCEPTED[kind]) for v in values):
            result[name] = tuple(map(kind, values)) if many else kind(value)
        elif value is not None:
            raise InputError(f"{name}={value!r} must be of type {kind.__name__}")
    return result


def as_text(value: Any) -> str:
    """A setting as it is written in a flag."""
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
