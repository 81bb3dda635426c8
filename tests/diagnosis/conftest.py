import time

import pytest

import statsagg as sa


@pytest.fixture
def diagnosed():
    """Runs a loop over a watched pipeline, and gives the report."""

    def run(pipeline, step_secs=0.0, epochs=1):
        watched = sa.watch(pipeline)
        for _ in range(epochs):
            for _ in watched:
                time.sleep(step_secs)
        return sa.diagnose(watched.aggregator)

    return run
