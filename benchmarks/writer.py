"""SummaryWriter beside PyTorch's."""

import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.tensorboard import SummaryWriter as TorchWriter

from benchmarks.harness import Row, best_secs
from statsagg_writers import SummaryWriter

POINTS = 10_000


def write_scalars(make_writer: Callable[[str], Any]) -> None:
    with tempfile.TemporaryDirectory() as logdir, make_writer(logdir) as writer:
        for step in range(POINTS):
            writer.add_scalar("train/loss", 1 / (step + 1), step)


def run() -> Iterator[Row]:
    ours, theirs = best_secs(
        lambda: write_scalars(SummaryWriter), lambda: write_scalars(TorchWriter), rounds=5
    )
    yield Row(
        "`SummaryWriter.add_scalar`, through `close()`",
        f"{ours / POINTS * 1e6:.1f} µs, {theirs / ours:.1f} times as fast as PyTorch's writer",
        "at least 8 times",
        theirs / ours >= 8,
    )
