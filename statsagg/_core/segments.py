"""Stretches of memory that hold labelled blocks, so that another process can read them.

An entry is the length of its label, the label (its series, pickled) and the block. The length is
written last, so a reader sees whole entries only.
"""

import functools
import mmap
import pickle
from collections.abc import Callable, Iterator

import numpy as np

from statsagg._core import blocks
from statsagg._core.series import Series, Value
from statsagg_writers.buckets import Floats

_SEGMENT_BYTES = 512 * 1024
_WORD = 8


def private_memory(size: int) -> mmap.mmap:
    """Zeros that a forked child does not share, and that take no room until written."""
    return mmap.mmap(-1, size, access=mmap.ACCESS_COPY)


class Allocator:
    """Hands out blocks from one segment after another. Not thread-safe."""

    def __init__(self) -> None:
        self._words: Floats = np.zeros(0)
        self._used = 0

    def allocate(self, series: Series, scale: float, memory: Callable[[int], mmap.mmap]) -> Floats:
        label = pickle.dumps(series)
        label += b" " * (-len(label) % _WORD)
        label_words = len(label) // _WORD
        words = 1 + label_words + blocks.LENGTHS[series.kind]
        if self._used + words > len(self._words):
            self._words, self._used = np.frombuffer(memory(max(_SEGMENT_BYTES, words * _WORD))), 0
        # Claimed in one step, since garbage collection can call this again from the lines below.
        segment, start, self._used = self._words, self._used, self._used + words
        entry = segment[start : start + words]
        entry[1 : 1 + label_words] = np.frombuffer(label)
        block = blocks.prepared(entry[1 + label_words :], series.kind, scale)
        entry[0] = label_words
        return block


def read_segment(memory: mmap.mmap) -> Iterator[tuple[Series, Value]]:
    words = np.frombuffer(memory, count=len(memory) // _WORD)
    position = 0
    while position < len(words) and words[position]:
        start = position + 1 + int(words[position])
        if start > len(words):  # The file was mapped while its writer was still growing it.
            return
        series = _parse_label(words[position + 1 : start].tobytes())
        position = start + blocks.LENGTHS[series.kind]
        if position > len(words):
            return
        if (value := blocks.read(series.kind, words[start:position])) is not None:
            yield series, value


@functools.lru_cache(maxsize=1024)
def _parse_label(label: bytes) -> Series:
    series: Series = pickle.loads(label)  # Only this user can write to the exchange.
    return series
