"""An aggregator's statistics as Prometheus metrics."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from statsagg._core.histogram import Histogram, buckets
from statsagg._core.pull import PullAggregator
from statsagg_writers.buckets import LIMITS

if TYPE_CHECKING:
    from prometheus_client.core import Metric

_T = TypeVar("_T")

_LONGEST_NAME = 200
# Fixed, so that queries can add buckets over time and across hosts. Being among our own limits
# makes the counts exact. The first holds the zeros and what is below them.
_EDGES = np.array([1e-12, *LIMITS[(LIMITS > 1e-4) & (LIMITS < 1e12)][::8]])
# Our buckets exclude their limit, and Prometheus's include it.
_EDGE_LABELS = [*map(repr, np.nextafter(_EDGES, 0).tolist()), "+Inf"]


class PrometheusCollector:
    """Register it with `prometheus_client`, and each scrape takes a snapshot of the aggregator.

    A metric is `statsagg_<name>_counter_total`, `_gauge` or `_histogram`, and its `name` label is
    the statistic's exact name. Needs the `prometheus` extra.
    """

    def __init__(self, aggregator: PullAggregator) -> None:
        from prometheus_client import core

        if not isinstance(aggregator, PullAggregator):
            raise TypeError(f"aggregator must be a pull or push aggregator, got {aggregator!r}")
        self._aggregator, self._client = aggregator, core

    def collect(self) -> Iterator[Metric]:
        snapshot, client = self._aggregator.snapshot(), self._client
        for metric, named_totals in _by_metric(snapshot.counters, "counter"):
            counter = client.CounterMetricFamily(metric, "A counter", labels=["name", "label"])
            for name, totals in named_totals.items():
                for label, total in totals.items():
                    counter.add_metric([name, label], total)
            yield counter
        for metric, scalars in _by_metric(snapshot.scalars, "gauge"):
            gauge = client.GaugeMetricFamily(metric, "A scalar's last value", labels=["name"])
            for name, value in scalars.items():
                gauge.add_metric([name], value)
            yield gauge
        for metric, histograms in _by_metric(snapshot.histograms, "histogram"):
            family = client.HistogramMetricFamily(metric, "A histogram", labels=["name"])
            for name, histogram in histograms.items():
                rising_sum = histogram.sum if histogram.min >= 0 else None  # It must never fall.
                family.add_metric([name], _running_counts(histogram), rising_sum)
            yield family


def _by_metric(named: Mapping[str, _T], kind: str) -> list[tuple[str, dict[str, _T]]]:
    """Names that are spelled alike share a metric. Ending in the kind keeps metrics apart."""
    groups: dict[str, dict[str, _T]] = {}
    for name, value in named.items():
        words = re.findall("[A-Za-z0-9]+", name[:_LONGEST_NAME])
        groups.setdefault("_".join(["statsagg", *words, kind]), {})[name] = value
    return list(groups.items())


def _running_counts(histogram: Histogram) -> list[tuple[str, float]]:
    limits, counts = buckets(histogram)
    running = np.concatenate([[0], counts.cumsum()])[limits.searchsorted(_EDGES, "right")]
    return list(zip(_EDGE_LABELS, [*running.tolist(), histogram.count], strict=True))
