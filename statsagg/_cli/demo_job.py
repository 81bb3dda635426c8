"""Learns to guess a line's next word. `statsagg demo` copies this script, and runs the copy."""

import collections
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import statsagg as sa

BATCH_SIZE = 64
CONTEXT = 8
WIDTH = 160
VOCABULARY = 8000
SAMPLED_LINES = 60_000
WORD = re.compile(r"\w+|[^\w\s]")

Ids = NDArray[np.int64]


def read_lines(path: Path) -> sa.Dataset:
    return sa.Dataset.from_text_lines(path)


def lines_of(files: list[Path]) -> sa.Dataset:
    paths = sa.Dataset.from_iterable(files, name="Files").shuffle(len(files), seed=0)
    return paths.flat_map(read_lines).ignore_errors()  # Some files are not text.


def common_words(files: list[Path]) -> list[str]:
    text = "\n".join(itertools.islice(lines_of(files), SAMPLED_LINES))
    counts = collections.Counter(WORD.findall(text))
    return sorted(word for word, _ in counts.most_common(VOCABULARY))


def pipeline(files: list[Path], words: list[str]) -> sa.Dataset:
    known = set(words)
    vocabulary = ["", *words]

    def tokenize(line: str) -> list[int]:
        tokens = [token for token in WORD.findall(line) if token in known]
        return [vocabulary.index(token) for token in tokens]

    def has_two_words(ids: list[int]) -> bool:
        return len(ids) >= 2

    def pad(ids: list[int]) -> Ids:
        return np.array(([0] * CONTEXT + ids)[-CONTEXT - 1 :])

    examples = lines_of(files).map(tokenize).filter(has_two_words).map(pad)
    return examples.repeat().batch(BATCH_SIZE)


class Model:
    """Averages the vectors of a few words, and scores each word that could come next."""

    def __init__(self, words: int) -> None:
        self.vectors = np.random.default_rng(0).standard_normal((words, WIDTH), np.float32)
        self.weights = np.zeros((WIDTH, words), np.float32)

    def step(self, batch: Ids) -> float:
        """One step of gradient descent. Gives the loss."""
        context, right = batch[:, :-1], (np.arange(len(batch)), batch[:, -1])
        hidden = self.vectors[context].mean(axis=1)
        scores = hidden @ self.weights
        chances = np.exp(scores - scores.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        loss = -np.log(chances[right] + 1e-9).mean()
        chances[right] -= 1
        errors = chances * (0.05 / len(batch))
        np.subtract.at(self.vectors, context, (errors @ self.weights.T)[:, None] / CONTEXT)
        self.weights -= hidden.T @ errors
        return float(loss)


def train(files: list[Path], words: list[str], aggregator: sa.StatsAggregator) -> Iterator[None]:
    """Takes a step each time that it is asked to."""
    model = Model(len(words) + 1)
    for batch in sa.watch(pipeline(files, words), aggregator=aggregator, name="demo"):
        aggregator.add_scalar("loss", model.step(batch))
        yield
