"""The hottest loop: timing each element at one point of a pipeline."""

from time import perf_counter

from statsagg._core.recorders import Recorder
from statsagg._dataset.failure import Elements


def timing_each(source: Elements, recorder: Recorder) -> Elements:
    """Failures are timed like any element; the call that finds the end is not."""
    clock = perf_counter
    try:
        while True:
            samples, slots = recorder.open()
            for slot in slots:
                start = clock()
                element = next(source)
                samples[slot] = clock() - start
                yield element
    except StopIteration:
        return
    finally:
        source.close()
