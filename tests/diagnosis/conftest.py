import os

import pytest

import statsagg as sa
from support.work import nap


@pytest.fixture
def diagnosed():
    """Runs a loop over a watched pipeline, and gives the report."""

    def run(pipeline, step_secs=0.0, epochs=1):
        watched = sa.watch(pipeline)
        for _ in range(epochs):
            for _ in watched:
                nap(step_secs)
        return sa.diagnose(watched.aggregator)

    return run


@pytest.fixture
def two_cores():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:2])
    yield
    os.sched_setaffinity(0, allowed)
