"""Tries again when a worker fails."""

import logging
from collections.abc import Callable

from rma2_jax.errors import WorkerError

_TRIES = 4


def retry[Result](
    attempt: Callable[[], Result],
    recover: Callable[[], None] = lambda: None,
    explain: Callable[[WorkerError], str] = lambda _: "",
) -> Result:
    """What `attempt` returns. After a failure `explain` adds to the message, and `recover` runs."""
    failures = 0
    while True:
        try:
            return attempt()
        except WorkerError as error:
            failures, fault = failures + 1, f"{error}{explain(error)}"
            if failures == _TRIES:
                raise WorkerError(f"workers failed {_TRIES} times in a row: {fault}") from None
            logging.warning("%s. Starting new workers", fault)
        recover()
