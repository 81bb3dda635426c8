"""What the tests of each library's adapter share. Workers can import it."""

import itertools
import time

import numpy as np

SLOW_SECS = 0.02


def slow(item):
    time.sleep(SLOW_SECS)
    return item


def quick(item):
    return item


def plain(batches, count=None):
    """As values that compare with ==."""
    return [_plain(batch) for batch in itertools.islice(batches, count)]


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if isinstance(value, str | bytes) else np.asarray(value).tolist()


def assert_blames(report, name):
    assert report.bottleneck.name == name, report
    assert report.findings[0].stage in (name, None) or report.findings[0].cause == "startup", report


def stages_of(report):
    return {stage.name: stage for stage in report.stages}
