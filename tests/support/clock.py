"""A clock that a busy host cannot move, for pipelines that run on the calling thread alone."""

import contextlib
import threading
import time

import pytest

from statsagg._core import clock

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

    def read():
        if threading.current_thread() is thread:
            sleep(_READ_SECS)
        return now

    simulated = clock.Clock(
        read, thread_cpu=float, process_cpu=float, core_queue=lambda: None, is_real=False
    )
    with pytest.MonkeyPatch.context() as patch, clock.using(simulated):
        patch.setattr(time, "sleep", sleep)
        yield
