"""The cost of recording, beside bare clock reads and `prometheus_client`."""

import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import prometheus_client

import statsagg as sa
from benchmarks.harness import Row, best_secs

ELEMENTS = 20_000
STAGES = 16


def reading_the_clock(source: Iterator[Any]) -> Iterator[Any]:
    """The least that timing a stage can cost."""
    clock = perf_counter
    start = clock()
    for element in source:
        _ = clock() - start
        yield element
        start = clock()


def drain_clocked(stages: int) -> None:
    source: Iterator[int] = iter(range(ELEMENTS))
    for _ in range(stages):
        source = reading_the_clock(source)
    deque(source, maxlen=0)


def drain_measured(aggregator: sa.StatsAggregator, stages: int) -> None:
    dataset = sa.Dataset.range(ELEMENTS)
    for number in range(stages):
        dataset = dataset.apply(sa.latency_stats(f"stage {number}"))
    deque(dataset.apply(sa.set_stats_aggregator(aggregator)), maxlen=0)


def latency_row(kind: str, aggregator: sa.StatsAggregator) -> Row:
    few, many, peer_few, peer_many = best_secs(
        lambda: drain_measured(aggregator, 1),
        lambda: drain_measured(aggregator, 1 + STAGES),
        lambda: drain_clocked(1),
        lambda: drain_clocked(1 + STAGES),
        rounds=51,
    )
    ratio = (many - few) / (peer_many - peer_few)
    return Row(
        f"One more `latency_stats` stage, {kind}",
        f"{(many - few) / STAGES / ELEMENTS * 1e9:.0f} ns an element, "
        f"{ratio:.2f} times a generator that reads the clock twice",
        "at most 1.3 times",
        ratio <= 1.3,
    )


def histogram_row() -> Row:
    aggregator = sa.PullAggregator()
    peer = prometheus_client.Histogram("latency", "", registry=None)
    values = [1.002 ** (index % 5000) / 2000 for index in range(ELEMENTS)]  # Over its buckets.

    def add() -> None:
        for value in values:
            aggregator.add_to_histogram("latency", value)

    def observe() -> None:
        for value in values:
            peer.observe(value)

    ours, theirs = best_secs(add, observe, rounds=21)
    return Row(
        "`add_to_histogram` of one number",
        f"{ours / ELEMENTS * 1e9:.0f} ns, {theirs / ours:.1f} times as fast as "
        "`prometheus_client`'s `observe`",
        "at least 2 times",
        theirs / ours >= 2,
    )


def memory_row() -> Row:
    """In a new process, whose memory no other benchmark has touched."""
    command = [sys.executable, "-m", "benchmarks.recording"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    early, late = map(float, output.split())
    return Row(
        "Memory after 10 million elements",
        f"{late:.1f} MB, and {early:.1f} MB after 1 million",
        "the same, within 1%",
        late <= early * 1.01,
    )


def print_resident_megabytes() -> None:
    dataset = sa.Dataset.range(10**7).apply(sa.latency_stats("latency"))
    dataset = dataset.apply(sa.bytes_produced_stats("bytes"))
    with tempfile.TemporaryDirectory() as logdir, sa.PushAggregator(logdir) as aggregator:
        for element in dataset.apply(sa.set_stats_aggregator(aggregator)):
            if element + 1 in (10**6, 10**7):
                aggregator.flush()
                status = Path("/proc/self/status").read_text()
                print(int(status.partition("VmRSS:")[2].split()[0]) / 1024)


def run() -> Iterator[Row]:
    yield latency_row("pull", sa.PullAggregator())
    with tempfile.TemporaryDirectory() as logdir, sa.PushAggregator(logdir) as aggregator:
        row = latency_row("push", aggregator)
    yield row
    yield histogram_row()
    yield memory_row()


if __name__ == "__main__":
    print_resident_megabytes()
