"""Failures that the binaries report in a line or two, with no traceback."""

from collections.abc import Iterable


class Rma2Error(Exception):
    """A failure whose message is written for the user."""


class InputError(Rma2Error):
    """A flag, file or folder cannot be used as given."""


class WorkerError(Rma2Error):
    """A simulator process died or stopped answering."""


def check_choice(flag: str, value: str, choices: Iterable[str]) -> None:
    """Raises an `InputError` that lists the choices unless `value` is one of them."""
    if value not in choices:
        raise InputError(f"unknown --{flag}={value}; choose from {', '.join(choices)}")
