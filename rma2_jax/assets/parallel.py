"""Fills the cache on every core."""

import collections
import signal
import time
from collections.abc import Callable, Collection
from typing import Any

import loky
from tqdm import tqdm

_START_SECONDS = 3.0  # Work that is over sooner than this does not repay starting processes.


def for_each(
    work: Callable[..., None], jobs: Collection[tuple[Any, ...]], label: str, slow: bool = False
) -> None:
    """Calls `work(*job)` for each job, and shows the time left. The first error stops them all.

    The first jobs run in this process, unless any one may be `slow`.
    """
    cores, left = loky.cpu_count(), collections.deque(jobs)
    deadline = time.monotonic() + _START_SECONDS * (not slow)
    with tqdm(None, label, len(jobs), leave=False, mininterval=1, delay=1, smoothing=0) as bar:
        while left and (min(cores, len(left)) == 1 or time.monotonic() < deadline):
            work(*left.popleft())
            bar.update()
        if not (count := min(cores, len(left))):
            return
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(cores // count))
        deaf = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        pool = loky.ProcessPoolExecutor(count, env=threads, **deaf)  # Ctrl-C is ours to handle.
        try:
            for future in [pool.submit(work, *job) for job in left]:
                future.result()
                bar.update()
        finally:
            pool.shutdown(kill_workers=True)
