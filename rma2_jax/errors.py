"""Failures that the binaries report in a line or two, with no traceback."""

import importlib
from collections.abc import Iterable
from typing import Any


class Rma2Error(Exception):
    """A failure whose message is written for the user."""


class InputError(Rma2Error):
    """A flag, file or folder cannot be used as given."""


class WorkerError(Rma2Error):
    """A simulator process died or stopped answering."""

    def __init__(self, message: str, pid: int = 0) -> None:
        super().__init__(message)
        self.pid = pid


class RobotError(Rma2Error):
    """A real robot or camera failed, or gave a reading that it is not safe to move on."""


class HostError(Rma2Error):
    """Another process of a run over several hosts is gone."""


def extra(name: str) -> Any:
    """Imports the module that the package's extra of the same name installs."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        advice = f"run pip install '.[{name}]' in a clone"
        raise InputError(f"{name} is not installed: {advice}") from None


def check_choice(flag: str, value: str, choices: Iterable[str]) -> None:
    """Raises an `InputError` that lists the choices unless `value` is one of them."""
    if value not in choices:
        raise InputError(f"unknown --{flag}={value}; choose from {', '.join(choices)}")
