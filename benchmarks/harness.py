"""What the benchmarks share: a row of the results table, and a fair stopwatch."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    what: str
    result: str
    target: str
    met: bool


def best_secs(*jobs: Callable[[], object], rounds: int = 7) -> list[float]:
    """The shortest time of each job. They take turns, so that noise falls on all alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best[index] = min(best[index], time.perf_counter() - start)
    return best
