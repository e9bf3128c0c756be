"""Wall time by stage."""

import collections
import contextlib
import time
from collections.abc import Iterator


class Timer:
    """`with timer("stage"):` adds the block's duration to `seconds["stage"]`."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)

    @contextlib.contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start
