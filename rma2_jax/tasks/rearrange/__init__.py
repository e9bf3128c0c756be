"""The task that self-play is for, with its layouts and its matching of objects to goals."""

from rma2_jax.tasks.rearrange.task import Rearrange

__all__ = ["Rearrange"]
