"""Times a peer until it solves 90% of 1,000 episodes. Import it first, since that starts the clock.

It prints a line of JSON each time that the peer is judged. The clock stops meanwhile, and the peer
may stop at the first policy that passes, both of which favour it.
"""

import json
import time
from collections.abc import Iterable

EPISODES, FIRST_TEST_SEED = 1000, 10**6
_ALLOWED_FAILURES = 0.1
_STARTED = time.perf_counter()


class Referee:
    """The peer has `limit` seconds."""

    def __init__(self, limit: float) -> None:
        self._limit, self._seconds, self._resumed = limit, 0.0, _STARTED

    def is_over(self, steps: int, results: Iterable[bool]) -> bool:
        """Draws test results, but gives up once there are three deviations too many failures."""
        self._seconds += time.perf_counter() - self._resumed
        failures = episodes = 0
        for solved in results:
            failures, episodes = failures + (not solved), episodes + 1
            allowed = _ALLOWED_FAILURES * episodes
            if failures > min(1 + allowed + 3 * allowed**0.5, _ALLOWED_FAILURES * EPISODES):
                break
        passed = episodes == EPISODES and failures <= _ALLOWED_FAILURES * EPISODES
        row = {"seconds": round(self._seconds, 1), "steps": steps, "episodes": episodes}
        row |= {"success_rate": 1 - failures / episodes, "passed": passed}
        print(json.dumps(row), flush=True)
        self._resumed = time.perf_counter()
        return passed or self._seconds >= self._limit
