"""Transformations for `Dataset.apply` that record statistics and pass the elements on."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from statsagg._core import tags
from statsagg._core.aggregator import StatsAggregator
from statsagg._core.recorders import Recorder
from statsagg._core.series import Kind
from statsagg._dataset.dataset import Dataset, attached, with_stats_op
from statsagg._dataset.failure import Elements, Failure
from statsagg._dataset.graph import Site
from statsagg._dataset.latency import timing_each
from statsagg._dataset.options import StatsOptions
from statsagg._dataset.stop import Stop
from statsagg._probes.payload import payload_bytes
from statsagg_writers.arguments import as_text

Transformation = Callable[[Dataset], Dataset]


def latency_stats(tag: str) -> Transformation:
    """Record the microseconds that each element takes to arrive here, all upstream included."""
    return _recording(_latency, "LatencyStats", tag)


def bytes_produced_stats(tag: str) -> Transformation:
    """Record the payload of each element in bytes."""
    return _recording(_bytes_produced, "BytesProducedStats", tag)


def set_stats_aggregator(
    aggregator: StatsAggregator, prefix: str = "", counter_prefix: str = ""
) -> Transformation:
    """Send the statistics of the stages upstream to `aggregator`, unless a nearer one has them."""
    options = StatsOptions(prefix=prefix, counter_prefix=counter_prefix)
    options.aggregator = aggregator
    return partial(attached, options=options)


def _recording(run: Callable[..., Elements], kind: str, tag: str | bytes) -> Transformation:
    tag = as_text(tag.decode() if isinstance(tag, bytes) else tag, "tag")
    return lambda dataset: with_stats_op(dataset, partial(run, tag=tag), f"{kind}({tag})")


def _latency(site: Site, stop: Stop, tag: str) -> Elements:
    source = site.inputs[0].open(stop)
    if not site.shown:
        return source
    return timing_each(source, site.recorder(Kind.HISTOGRAM, tags.LATENCY, tag))


def _bytes_produced(site: Site, stop: Stop, tag: str) -> Elements:
    source = site.inputs[0].open(stop)
    if not site.shown:
        return source
    return _measuring_each(source, site.recorder(Kind.HISTOGRAM, tags.BYTES, tag))


def _measuring_each(source: Elements, sizes: Recorder) -> Elements:
    with closing(source):
        for element in source:
            if type(element) is not Failure:
                sizes.add(payload_bytes(element))
            yield element
