"""Reading and parsing Examples, beside the `tfrecord` package."""

import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import statsagg as sa
from benchmarks.harness import Row, best_secs

EXAMPLES = 5_000
FEATURES = {
    "label": sa.FixedLenFeature([], np.int64),
    "embedding": sa.FixedLenFeature([32], np.float32),
    "text": sa.FixedLenFeature([], bytes),
    "tokens": sa.VarLenFeature(np.int64),
}
PEER_FEATURES = {"label": "int", "embedding": "float", "text": "byte", "tokens": "int"}


def write_examples(path: Path) -> None:
    import tfrecord  # It imports PyTorch, which would swamp the memory that is measured.

    rng = np.random.default_rng(0)
    writer = tfrecord.TFRecordWriter(str(path))
    for index in range(EXAMPLES):
        values = {
            "label": index % 10,
            "embedding": rng.random(32).tolist(),
            "text": rng.bytes(200),
            "tokens": rng.integers(50_000, size=rng.integers(1, 100)).tolist(),
        }
        writer.write({name: (values[name], kind) for name, kind in PEER_FEATURES.items()})
    writer.close()


def parse(path: Path) -> None:
    deque(sa.Dataset.from_tfrecord(str(path)).batch(64).parse_example(FEATURES), maxlen=0)


def parse_with_peer(path: Path) -> None:
    import tfrecord

    deque(tfrecord.tfrecord_loader(str(path), None, PEER_FEATURES), maxlen=0)


def peak_megabytes(path: Path) -> float:
    """The peak resident memory of a new process that parses the file. It counts protobuf's too."""
    command = [sys.executable, "-m", "benchmarks.examples", str(path)]
    status = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        small, large = Path(directory, "small"), Path(directory, "large")
        write_examples(small)
        large.write_bytes(small.read_bytes() * 10)
        ours, theirs, tenfold = best_secs(
            lambda: parse(small), lambda: parse_with_peer(small), lambda: parse(large), rounds=5
        )
        small_mb, large_mb = peak_megabytes(small), peak_megabytes(large)
    yield Row(
        "Reading and parsing an Example, in batches of 64",
        f"{ours / EXAMPLES * 1e6:.1f} µs, {theirs / ours:.1f} times as fast as `tfrecord`",
        "at least 1 times",
        ours <= theirs,
    )
    yield Row(
        "Parsing a file ten times the size: time",
        f"{tenfold / ours:.1f} times as long",
        "at most 12 times",
        tenfold <= 12 * ours,
    )
    yield Row(
        "Parsing a file ten times the size: peak memory",
        f"{large_mb:.1f} MB, against {small_mb:.1f} MB",
        "at most 2% more",
        large_mb <= 1.02 * small_mb,
    )


if __name__ == "__main__":
    parse(Path(sys.argv[1]))
    print(Path("/proc/self/status").read_text())
