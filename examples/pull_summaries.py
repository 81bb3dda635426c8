"""Pulls a pipeline's statistics as Summary protos, and writes them when it chooses to.

python examples/pull_summaries.py [LOGDIR]
"""

import sys

import numpy as np

import statsagg as sa


def make_signal(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=4096)


def main(logdir: str = "runs/pull") -> None:
    aggregator = sa.PullAggregator()
    batches = (
        sa.Dataset.range(3200)
        .map(make_signal)
        .map(np.fft.rfft)
        .batch(32)
        .apply(sa.latency_stats("batch_latency"))
        .apply(sa.bytes_produced_stats("batch_bytes"))
        .apply(sa.set_stats_aggregator(aggregator))
    )
    with sa.SummaryWriter(logdir) as writer:
        for step, _ in enumerate(batches, 1):
            if step % 25 == 0:
                writer.add_summary(aggregator.encode_to_summary(), step)
                latency = aggregator.snapshot().histograms["batch_latency"]
                print(f"step {step}: the median batch took {latency.quantile(0.5):.0f} us")


if __name__ == "__main__":
    main(*sys.argv[1:])
