"""Leaves the writing to a push aggregator, and asks for a diagnosis at the end.

python examples/log_periodically.py [LOGDIR]
"""

import sys
import time

import statsagg as sa


def download(index: int) -> bytes:
    time.sleep(0.004)  # Stands in for a read from remote storage.
    return bytes(1000 + index)


def main(logdir: str = "runs/periodic") -> None:
    with sa.PushAggregator(logdir, period_secs=0.25) as aggregator:
        batches = (
            sa.Dataset.range(400)
            .map(download)
            .batch(8)
            .prefetch(2)
            .with_options(sa.StatsOptions(aggregator=aggregator, latency_all_edges=True))
        )
        for _ in batches:
            time.sleep(0.01)  # The training step.
    print(sa.diagnose(logdir))


if __name__ == "__main__":
    main(*sys.argv[1:])
