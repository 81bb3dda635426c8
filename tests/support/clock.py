"""A clock that a busy host cannot move, for pipelines that run on the calling thread alone."""

import contextlib
import threading
import time

import pytest

from statsagg._core import blocks
from statsagg._dataset import interleave, latency
from statsagg._measure import meter, timer
from statsagg._watch import fetcher, stage

_READ_SECS = 1e-9  # So that no call takes no time.


def near(expected):
    """Equal but for the reads of the clock."""
    return pytest.approx(expected, rel=1e-3)


@contextlib.contextmanager
def simulated_time():
    """For statsagg's timers, time passes only when this thread sleeps, and nothing computes."""
    now, thread, really_sleep = 1.0, threading.current_thread(), time.sleep

    def sleep(secs):
        nonlocal now
        if threading.current_thread() is thread:
            now += secs
        else:
            really_sleep(secs)

    def perf_counter():
        if threading.current_thread() is thread:
            sleep(_READ_SECS)
        return now

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "sleep", sleep)
        for module in (blocks, interleave, latency, meter, timer, fetcher, stage):
            patch.setattr(module, "perf_counter", perf_counter)
        patch.setattr(timer, "thread_time", lambda: 0.0)
        patch.setattr(meter, "process_time", lambda: 0.0)
        for module in (meter, timer):
            patch.setattr(module, "sample_core_queue", lambda *_: None)
        yield
