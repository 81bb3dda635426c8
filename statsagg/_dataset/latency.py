"""The hottest loop: timing each element at one point of a pipeline."""

from statsagg._core.clock import current
from statsagg._core.recorders import Recorder
from statsagg._dataset.failure import Elements


def timing_each(source: Elements, recorder: Recorder) -> Elements:
    """Failures are timed like any element; the call that finds the end is not."""
    clock = current().now
    try:
        samples, slots = recorder.open()
        start = clock()
        for element in source:
            for slot in slots:  # Quicker than `next`.
                samples[slot] = clock() - start
                break
            else:
                recorder.add(clock() - start)
                samples, slots = recorder.open()
            yield element
            start = clock()
    finally:
        source.close()
