"""A snapshot as TensorFlow's pull aggregator encoded it."""

import numpy as np
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary

from statsagg._core.histogram import Histogram, counts_of
from statsagg._core.snapshot import Snapshot
from statsagg_writers.buckets import LIMITS, Floats, merge_empty_runs


def encode_summary(snapshot: Snapshot) -> Summary:
    summary = Summary()
    for tag, histogram in snapshot.histograms.items():
        counts, (first, used) = np.zeros(len(LIMITS)), counts_of(histogram)
        counts[first : first + len(used)] = used
        summary.value.add(tag=tag, histo=encode_histogram(histogram, LIMITS, counts))
    for tag, value in snapshot.scalars.items():
        summary.value.add(tag=tag, simple_value=value)
    return summary


def encode_histogram(histogram: Histogram, limits: Floats, counts: Floats) -> HistogramProto:
    bucket_limit, bucket = merge_empty_runs(limits, counts)
    return HistogramProto(
        min=histogram.min,
        max=histogram.max,
        num=histogram.count,
        sum=histogram.sum,
        sum_squares=histogram.sum_squares,
        bucket_limit=bucket_limit,
        bucket=bucket,
    )
