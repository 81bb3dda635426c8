"""What `metrics()` costs at a logging step, beside a snapshot of the same aggregator."""

from collections.abc import Iterator

import numpy as np
from torch.utils.data import DataLoader

import statsagg as sa
from benchmarks.harness import Row, best_secs


class Items:
    def __init__(self) -> None:
        self.transforms = [lambda array, n=n: array + n for n in range(6)]

    def __len__(self) -> int:
        return 16_000

    def __getitem__(self, index: int) -> np.ndarray:
        array = np.zeros(8)
        for transform in self.transforms:
            array = transform(array)
        return array


def run() -> Iterator[Row]:
    loader = sa.watch(DataLoader(Items(), batch_size=16, num_workers=2, persistent_workers=True))
    for _ in loader:
        pass
    stages = sum("/stage_ms/" in name for name in loader.aggregator.metrics())
    ours, snapshot = best_secs(loader.aggregator.metrics, loader.aggregator.snapshot, rounds=50)
    yield Row(
        f"`metrics()` of a loader with {stages} stages and 2 workers",
        f"{ours * 1e3:.1f} ms, {ours / snapshot:.2f} of a snapshot",
        "under 2 ms",
        ours < 0.002,
    )
