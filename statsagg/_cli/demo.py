"""A small real job: it learns to guess the next token in a folder of text files."""

import argparse
import contextlib
import re
import sys
import sysconfig
import threading
import time
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import statsagg as sa
from statsagg._cli import terminal

HELP = "train a small model on text files, and watch it"
_TRAINING_SECS = 12.0
_MOST_BATCHES = 5000
_BATCH_SIZE = 128
_VOCABULARY = 256
_LENGTH = 12
_TOKEN = re.compile(r"\w+|[^\w\s]")

Tokens = NDArray[np.int64]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data_dir", nargs="?", type=Path, metavar="DATA_DIR", help="default: Python's own sources"
    )
    parser.add_argument(
        "--logdir", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: runs/demo"
    )
    parser.add_argument("--no-serve", action="store_true", help="do not start TensorBoard")


def main(options: argparse.Namespace) -> int:
    snapshot = train(options.data_dir, options.logdir)
    console = terminal.console(sys.stdout)
    terminal.print_statistics(console, snapshot)
    terminal.print_reports(console, [sa.diagnose(snapshot)])
    if options.no_serve:
        console.print(terminal.plain(f"To see it drawn: tensorboard --logdir {options.logdir}"))
    else:
        serve(options.logdir)
    return 0


def read_lines(path: Path) -> sa.Dataset:
    return sa.Dataset.from_text_lines(path)


def tokenize(line: str) -> list[int]:
    """Ids come from a hash, and 0 is kept for padding."""
    return [1 + zlib.crc32(token.encode()) % (_VOCABULARY - 1) for token in _TOKEN.findall(line)]


def has_pair(tokens: list[int]) -> bool:
    return len(tokens) >= 2


def pad(tokens: list[int]) -> Tokens:
    return np.array((tokens + [0] * _LENGTH)[:_LENGTH])


def pipeline(files: list[Path]) -> sa.Dataset:
    return (
        sa.Dataset.from_iterable(files, name="Files")
        .shuffle(len(files), seed=0)
        .flat_map(read_lines)
        .ignore_errors()  # Files that are not text.
        .map(tokenize)
        .filter(has_pair)
        .map(pad)
        .repeat()
        .batch(_BATCH_SIZE)
        .apply(sa.bytes_produced_stats("batch_bytes"))
        .prefetch(4)
    )


class BigramModel:
    """A table of logits for the token that follows each token, trained by gradient descent."""

    def __init__(self) -> None:
        self._logits = np.zeros((_VOCABULARY, _VOCABULARY), np.float32)

    def step(self, batch: Tokens) -> float:
        real = batch[:, 1:] != 0
        given, following = batch[:, :-1][real], batch[:, 1:][real]
        pairs = np.bincount(given * _VOCABULARY + following, minlength=_VOCABULARY**2)
        seen = pairs.reshape(self._logits.shape) / len(given)
        shifted = self._logits - self._logits.max(axis=1, keepdims=True)
        log_chances = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        self._logits -= 20 * (np.exp(log_chances) * seen.sum(axis=1, keepdims=True) - seen)
        return float(-(seen * log_chances).sum())


def train(data_dir: Path | None, logdir: Path) -> sa.Snapshot:
    files, model = _files(data_dir), BigramModel()
    with (
        sa.PushAggregator(logdir) as aggregator,
        terminal.progress(f"Training on {len(files):,} files") as advance,
    ):
        batches = sa.watch(pipeline(files), aggregator=aggregator, name="demo")
        start, done, steps = time.monotonic(), 0.0, 0
        for steps, batch in enumerate(batches, 1):
            aggregator.add_scalar("loss", model.step(batch))
            before = done
            done = max((time.monotonic() - start) / _TRAINING_SECS, steps / _MOST_BATCHES)
            advance(done - before)
            if done >= 1:
                break
    if not steps:
        raise ValueError(f"{data_dir} holds no UTF-8 text with two words on a line")
    return aggregator.snapshot()


def serve(logdir: Path) -> None:
    from tensorboard.program import TensorBoard  # Slow to import.

    board = TensorBoard()
    board.configure(logdir=str(logdir), host="127.0.0.1")
    print(f"TensorBoard is at {board.launch()}#statsagg (Ctrl-C to end)", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        threading.Event().wait()


def _files(data_dir: Path | None) -> list[Path]:
    if data_dir is None:
        library = Path(sysconfig.get_path("stdlib"))
        return sorted([*library.glob("*.py"), *library.glob("*/*.py")])
    if not data_dir.is_dir():
        raise NotADirectoryError(f"{data_dir} is not a folder")
    files = sorted(path for path in data_dir.rglob("*") if path.is_file())
    if not files:
        raise ValueError(f"{data_dir} holds no files")
    return files
