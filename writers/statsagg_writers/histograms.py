"""Histogram protos in the shape that both of TensorBoard's loaders draw correctly."""

import math
from typing import Any

import numpy as np
from tensorboard.compat.proto.histogram_pb2 import HistogramProto

from statsagg_writers.buckets import LIMITS, Floats, count_buckets, merge_empty_runs

# The Python loader narrows histograms to float32, and one infinite edge blanks the whole chart.
_LARGEST = float(np.finfo(np.float32).max)


def from_values(values: Floats, bins: Any, max_bins: int | None) -> HistogramProto:
    """Count finite values, in TensorFlow's buckets or in the bins of `numpy.histogram`."""
    if max_bins is not None and max_bins < 1:
        raise ValueError(f"max_bins must be at least 1, got {max_bins!r}")
    if not len(values):
        return HistogramProto()
    if isinstance(bins, str) and bins == "tensorflow":
        first, counts = count_buckets(values)
        limits = LIMITS[first : first + len(counts)]
    else:
        counts, edges = np.histogram(values, bins)
        limits = edges[1:]
    if max_bins is not None:
        starts = np.arange(0, len(counts), math.ceil(len(counts) / max_bins))
        limits, counts = np.maximum.reduceat(limits, starts), np.add.reduceat(counts, starts)
    bucket_limit, bucket = merge_empty_runs(limits, counts)
    with np.errstate(all="ignore"):  # TensorBoard ignores the sums, so they may overflow.
        total, squares = values.sum(), np.square(values).sum()
    return HistogramProto(
        min=values.min(),
        max=values.max(),
        num=len(values),
        sum=total,
        sum_squares=squares,
        bucket_limit=bucket_limit,
        bucket=bucket,
    )


def from_rows(rows: Floats) -> HistogramProto:
    """Convert rows of left edge, right edge and count, as TensorFlow 2 writes them."""
    used = rows[rows[:, 2] != 0].tolist()
    if not used:
        return HistogramProto()
    histogram = HistogramProto(min=used[0][0], max=used[-1][1], num=rows[:, 2].sum())
    for left, right, count in used:
        if histogram.bucket and left > histogram.bucket_limit[-1]:
            histogram.bucket_limit.append(left)  # Without it, counts smear across the gap.
            histogram.bucket.append(0)
        histogram.bucket_limit.append(right)
        histogram.bucket.append(count)
    return histogram


def tidy(histogram: HistogramProto) -> None:
    """Trim empty buckets from both ends, and make the edges finite and ordered, in place."""
    limits, counts = histogram.bucket_limit[:], histogram.bucket[:]
    if len(limits) != len(counts):
        raise ValueError(f"the histogram has {len(counts)} counts but {len(limits)} limits")
    if not any(counts):
        histogram.Clear()
        return
    if not (min(counts) >= 0 and sum(counts) <= _LARGEST):
        raise ValueError("the histogram's counts must be finite and not negative")
    if limits != sorted(limits) or any(map(math.isnan, limits)):
        raise ValueError("the histogram's limits must be in rising order")

    start = next(index for index, count in enumerate(counts) if count)
    stop = next(index for index in range(len(counts), 0, -1) if counts[index - 1])
    low, high = histogram.min, histogram.max
    known = low <= high
    if not (known and math.isfinite(low)):
        low = limits[max(start - 1, 0)]
    if not (known and math.isfinite(high)):
        high = limits[stop - 1] if limits[stop - 1] < _LARGEST else low

    kept = limits[start:stop]
    if len(kept) > 1:  # TensorBoard uses min and max as the outermost edges.
        low, high = min(low, kept[0]), max(high, kept[-2])
    histogram.min, histogram.max = _narrow(low), _narrow(max(low, high))
    if kept[0] < -_LARGEST or kept[-1] > _LARGEST:
        kept = [_narrow(limit) for limit in kept]
    if kept != limits:
        histogram.bucket_limit[:], histogram.bucket[:] = kept, counts[start:stop]


def _narrow(edge: float) -> float:
    return max(-_LARGEST, min(edge, _LARGEST))
