"""What child processes run. A spawned child must be able to import it."""

import os
import signal

import statsagg as sa


class Labelled(sa.PullAggregator):
    def __init__(self, label):
        super().__init__()
        self.label = label


def record(aggregator, count):
    for _ in range(count):
        aggregator.add_to_histogram("h", 2)
        aggregator.increment_counter("c", "label")
    aggregator.add_scalar("s", count)


def record_then_wait_then_die(aggregator, count, pipe):
    record(aggregator, count)
    pipe.send(aggregator.snapshot())
    pipe.recv()
    record(aggregator, count)
    os.kill(os.getpid(), signal.SIGKILL)


def count_label(aggregator):
    aggregator.increment_counter(type(aggregator).__name__, aggregator.label)


def is_even(number):
    return number % 2 == 0


def drain(dataset):
    return list(dataset)
