"""TensorFlow's histogram buckets: 1551 fixed limits, each 10% beyond the last."""

import sys

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def _limits() -> Floats:
    positive = []
    limit = 1e-12
    while limit < 1e20:
        positive.append(limit)
        limit *= 1.1  # A power of 1.1 would differ from TensorFlow's in the last bits.
    positive.append(sys.float_info.max)
    return np.array([*(-limit for limit in reversed(positive)), 0.0, *positive])


# Bucket i holds the values from LIMITS[i - 1] up to, but without, LIMITS[i].
LIMITS = _limits()
_INNER_LIMITS = LIMITS[:-1]  # The last bucket also takes the largest float.


def count_buckets(ordered: Floats) -> tuple[int, Floats]:
    """Return the first bucket in use, and the counts from there to the last one in use.

    `ordered` is sorted, finite and not empty.
    """
    first = int(_INNER_LIMITS.searchsorted(ordered[0], "right"))
    last = int(_INNER_LIMITS.searchsorted(ordered[-1], "right"))
    below = np.empty(last - first + 2)
    below[0], below[-1] = 0, len(ordered)
    below[1:-1] = ordered.searchsorted(LIMITS[first:last])
    return first, below[1:] - below[:-1]


def merge_empty_runs(limits: Floats, counts: Floats) -> tuple[list[float], list[float]]:
    """Replace each run of empty buckets by one that carries the run's last limit."""
    keep = counts != 0
    keep[:-1] |= counts[1:] != 0
    keep[-1:] = True
    return limits[keep].tolist(), counts[keep].tolist()
