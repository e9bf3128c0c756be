"""Dataclass fields that are also flags: their help, ranges and checks."""

import dataclasses
import difflib
import numbers
import os
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from rma2_jax.errors import InputError, check_choice

_ACCEPTED = {int: numbers.Integral, float: numbers.Real, str: str, bool: bool}


def setting(
    default: Any, text: str, bounds: tuple[float, float] | None = None, of: Iterable[str] = ()
) -> Any:
    """A field whose value must lie within `bounds`, or be one `of` some names."""
    return dataclasses.field(default=default, metadata={"help": text, "bounds": bounds, "of": of})


def kind_of(field: dataclasses.Field[Any]) -> Any:
    """The type of a field's value, or of each value in its tuple."""
    return (typing.get_args(field.type) or [field.type])[0]


def validate(settings: Any) -> None:
    """Raises an `InputError` for the first field that is out of range."""
    for field in dataclasses.fields(settings):
        value, bounds = getattr(settings, field.name), field.metadata["bounds"]
        if value is None:
            continue
        if field.metadata["of"]:
            check_choice(field.name, value, field.metadata["of"])
        values = value if isinstance(value, tuple) else (value,)
        if bounds and not (values and all(bounds[0] <= v <= bounds[1] for v in values)):
            raise InputError(
                f"--{field.name}={as_text(value)} is out of range: {bounds[0]:,} to {bounds[1]:,}"
            )


def checked(cls: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Keyword arguments from Python, as the types that flags would have given."""
    fields, result = {field.name: field for field in dataclasses.fields(cls)}, {}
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
