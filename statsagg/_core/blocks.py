"""The memory that holds one writer's part of a series, readable without a lock.

A block is an array of float64. A scalar is (time, value), a counter its total, and a stall the
clock when the call began, or 0. A histogram is a generation, a buffer of raw samples with NaN in
the free slots, and two areas for what has been folded. A fold fills the area that is not in use,
then advances the generation to an odd number, which makes that area current and the samples void
in one store. Clearing the samples makes it even again. So a writer that is killed at any instant
leaves every sample counted once, and a reader never waits for a writer.
"""

import numpy as np

from statsagg._core import clock
from statsagg._core.histogram import EMPTY, Histogram, combine, counts_of, histogram_of
from statsagg._core.series import Kind, Reading, Value
from statsagg_writers.buckets import LIMITS, Floats

SAMPLES = 4096
_GENERATION, _SCALE, _FIRST_SAMPLE = range(3)
_TOTALS = 8
_AREA = _TOTALS + len(LIMITS)
_FIRST_AREA = _FIRST_SAMPLE + SAMPLES

LENGTHS = {Kind.HISTOGRAM: _FIRST_AREA + 2 * _AREA, Kind.SCALAR: 2, Kind.COUNTER: 1, Kind.STALL: 1}


def samples(block: Floats) -> Floats:
    return block[_FIRST_SAMPLE:_FIRST_AREA]


def prepared(block: Floats, kind: Kind, scale: float) -> Floats:
    """Samples are multiplied by `scale` as they are read, which keeps that off the hot path."""
    if kind is Kind.HISTOGRAM:
        samples(block).fill(np.nan)
        block[_SCALE] = scale
    return block


def fold(block: Floats, extra: Histogram = EMPTY) -> None:
    """Move the samples, and `extra`, into the totals. Only the block's writer may call this."""
    _clear_void_samples(block)  # In case Ctrl-C cut the last fold short.
    total = combine(_read_histogram(block), extra)
    area = _area(block, int(block[_GENERATION]) + 1)
    first, counts = counts_of(total)
    area[:_TOTALS] = (
        *(total.count, total.sum, total.min, total.max, total.sum_squares, total.non_finite),
        *(first, len(counts)),
    )
    area[_TOTALS : _TOTALS + len(counts)] = counts
    block[_GENERATION] += 1
    _clear_void_samples(block)


def read(kind: Kind, block: Floats) -> Value | None:
    """The block's value now, or None if it has none yet."""
    if kind is Kind.HISTOGRAM:
        value = _read_histogram(block)
        return None if value is EMPTY and not block[_GENERATION] else value
    first = float(block[0])
    if kind is Kind.COUNTER:
        return first
    if not first:
        return None
    return Reading(first, float(block[1])) if kind is Kind.SCALAR else clock.current().now() - first


def _area(block: Floats, generation: int) -> Floats:
    start = _FIRST_AREA + (generation + 1) // 2 % 2 * _AREA
    return block[start : start + _AREA]


def _clear_void_samples(block: Floats) -> None:
    if block[_GENERATION] % 2:
        samples(block).fill(np.nan)
        block[_GENERATION] += 1


def _read_histogram(block: Floats) -> Histogram:
    while True:  # Repeats only if the writer finished a fold during the copy.
        generation = int(block[_GENERATION])
        # Bytes are copied under the GIL, so a thread of this process cannot keep us retrying.
        area, raw = _area(block, generation).tobytes(), samples(block).tobytes()
        if block[_GENERATION] == generation:
            break
    folded = _parse_area(np.frombuffer(area))
    if generation % 2:
        return folded
    recent = np.frombuffer(raw)
    filled = recent == recent
    recent = recent if filled.all() else recent[filled]
    return combine(folded, histogram_of(recent * block[_SCALE]))


def _parse_area(area: Floats) -> Histogram:
    count, total, low, high, squares, non_finite, first, length = area[:_TOTALS].tolist()
    if not count and not non_finite:
        return EMPTY
    counts = area[_TOTALS : _TOTALS + int(length)].copy()
    return Histogram(int(count), total, low, high, squares, int(non_finite), int(first), counts)
