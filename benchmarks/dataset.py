"""Dataset's stages with all statistics on, beside Grain's and beside no threads."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import grain
from absl import flags

import statsagg as sa
from benchmarks.harness import Row, best_secs

ELEMENTS = 5_000
STAGES = 8
NAPS = 400


def identity(element: Any) -> Any:
    return element


def nap(element: Any) -> Any:
    time.sleep(0.005)
    return element


def drain(dataset: sa.Dataset) -> None:
    options = sa.StatsOptions(aggregator=sa.PullAggregator(), latency_all_edges=True)
    deque(dataset.with_options(options), maxlen=0)


def with_maps(dataset: Any, stages: int) -> Any:
    for _ in range(stages):
        dataset = dataset.map(identity)
    return dataset


def drain_grain(stages: int) -> None:
    """With the cheaper of its two kinds of map, and without read threads, which add noise."""
    dataset = with_maps(grain.MapDataset.range(ELEMENTS), stages)
    deque(dataset.to_iter_dataset(grain.ReadOptions(0, 0)), maxlen=0)


def map_row() -> Row:
    flags.FLAGS.mark_as_parsed()  # Until then, Grain ignores its options.
    grain.config.update("py_debug_mode", True)
    try:
        few, many, peer_few, peer_many = best_secs(
            lambda: drain(with_maps(sa.Dataset.range(ELEMENTS), 1)),
            lambda: drain(with_maps(sa.Dataset.range(ELEMENTS), 1 + STAGES)),
            lambda: drain_grain(1),
            lambda: drain_grain(1 + STAGES),
            rounds=11,
        )
    finally:
        grain.config.update("py_debug_mode", False)
    share = (many - few) / (peer_many - peer_few)
    return Row(
        "One more `map` stage, with `latency_all_edges`",
        f"{(many - few) / STAGES / ELEMENTS * 1e6:.2f} µs an element, "
        f"{share:.2f} of Grain's cost with `py_debug_mode`",
        "at most 0.5",
        share <= 0.5,
    )


def parallel_row() -> Row:
    sequential, parallel = best_secs(
        lambda: drain(sa.Dataset.range(NAPS).map(nap)),
        lambda: drain(sa.Dataset.range(NAPS).map(nap, num_parallel_calls=8)),
        rounds=3,
    )
    return Row(
        "A parallel `map` of a 5 ms sleep on 8 threads",
        f"{sequential / parallel:.1f} times the sequential rate",
        "at least 7 times",
        sequential / parallel >= 7,
    )


def run() -> Iterator[Row]:
    yield map_row()
    yield parallel_row()
