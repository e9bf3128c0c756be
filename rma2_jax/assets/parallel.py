"""Fills the cache on every core."""

import signal
from collections.abc import Callable, Collection
from typing import Any

import loky
from tqdm import tqdm


def for_each(work: Callable[..., None], jobs: Collection[tuple[Any, ...]], label: str) -> None:
    """Calls `work(*job)` for each job, and shows the time left. The first error stops them all."""
    cores, style = loky.cpu_count(), {"leave": False, "mininterval": 1, "delay": 1, "smoothing": 0}
    if (count := min(cores, len(jobs))) <= 1:  # A process takes a second to start.
        for job in tqdm(jobs, label, **style):
            work(*job)
        return
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(cores // count))
    deaf = signal.SIGINT, signal.SIG_IGN  # Ctrl-C is this process's to handle.
    pool = loky.ProcessPoolExecutor(count, initializer=signal.signal, initargs=deaf, env=threads)
    try:
        for future in tqdm([pool.submit(work, *job) for job in jobs], label, **style):
            future.result()
    finally:
        pool.shutdown(kill_workers=True)
