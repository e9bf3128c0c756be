"""Rapid motor adaptation for robot arms, in JAX.

run = rma2_jax.load("pick_cube")
run.evaluate(episodes=100)["success_rate"]
"""

import importlib
from typing import Any

__all__ = [
    "Controller",
    "InputError",
    "Policy",
    "Run",
    "load",
    "register_task",
    "train",
    "wilson_interval",
]


def __getattr__(name: str) -> Any:
    """The API is imported on first use: simulator workers import this package, and need no JAX."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("rma2_jax.api"), name)


def __dir__() -> list[str]:
    return __all__
