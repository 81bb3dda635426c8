"""The cumulative record that lets a logdir be diagnosed. See `_proto/record.proto`."""

import zlib

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from statsagg._core.histogram import Histogram, counts_of
from statsagg._core.pace import paced, rest_if_due
from statsagg._core.places import STORED_SITES, with_fewer_places
from statsagg._core.progress import by_revision, description_in, steady_progress
from statsagg._core.series import Kind, Reading, Series, Value, Values
from statsagg._core.snapshot import Timelines
from statsagg._formats.record_checks import check_header, check_series, malformed
from statsagg._formats.record_descriptions import (
    decode_description,
    decode_place,
    encode_description,
    encode_place,
)
from statsagg._proto.record_pb2 import Record

VERSION = 2
PLUGIN = "statsagg"
TAG = "statsagg/record"
_MAX_UNPACKED_BYTES = 64 << 20


def encode_record(
    values: Values,
    origin: str,
    start_time: float,
    time: float,
    number: int = 0,
    courses: Timelines | None = None,
) -> bytes:
    record = Record(version=VERSION, origin=origin, start_time=start_time, time=time, number=number)
    body = Record.SeriesList()
    for key, its_values in sorted(by_revision(with_fewer_places(values, STORED_SITES)).items()):
        description, [progress] = (
            description_in(its_values),
            steady_progress(its_values, time).values(),
        )
        record.progress.add(
            **key._asdict(),
            began=description.pipeline.began,
            elements=progress.elements,
            wait_secs=progress.wait_secs,
            consumer_secs=progress.consumer_secs,
            course=[each for point in (courses or {}).get(key, ()) for each in point],
        )
        body.pipelines.append(encode_description(key, description))
        body.series.extend(
            _encode_series(s, v) for s, v in paced(its_values.items()) if s.part is None
        )
    rest_if_due()
    record.series = zlib.compress(body.SerializeToString())
    return record.SerializeToString()


def may_hold_record(head: bytes) -> bool:
    """Judges by the first bytes of an event, since a record has an event to itself."""
    return TAG.encode() in head


def record_in(event: bytes) -> Record | None:
    """Raises ValueError for a record that this release cannot read."""
    try:
        for value in Event.FromString(event).summary.value:
            if value.tag == TAG and value.metadata.plugin_data.plugin_name == PLUGIN:
                return _checked(Record.FromString(b"".join(value.tensor.string_val)))
    except DecodeError:
        raise malformed("it does not parse") from None
    return None


def values_of(record: Record) -> Values:
    """Raises ValueError if they are malformed."""
    unpacker = zlib.decompressobj()
    try:
        unpacked = unpacker.decompress(record.series, _MAX_UNPACKED_BYTES)
        if not unpacker.eof:
            raise ValueError("a statsagg record is cut short, or unpacks to over 64 MiB")
        body = Record.SeriesList.FromString(unpacked)
    except (zlib.error, DecodeError):
        raise malformed("its statistics do not parse") from None
    described = (pair for pipeline in body.pipelines for pair in decode_description(pipeline))
    return dict([*map(_decode_series, body.series), *described])


def _checked(record: Record) -> Record:
    if record.version > VERSION:
        raise ValueError(
            f"a statsagg record has format version {record.version}, and this release reads "
            f"up to {VERSION}; upgrade statsagg"
        )
    check_header(record)
    return record


def _encode_series(series: Series, value: Value) -> Record.Series:
    kind, _, _, label, host, pipeline, stage, measure, startup, revision, _, at = series
    entry = Record.Series(
        kind=kind,
        label=label,
        host=host,
        pipeline=pipeline,
        stage=stage,
        measure=measure,
        startup=startup,
        revision=revision,
        **encode_place(at),
    )
    if isinstance(value, Histogram):
        stored = entry.histogram
        stored.sum, stored.sum_squares = value.sum, value.sum_squares
        stored.min, stored.max = value.min, value.max
        stored.first_bucket, counts = counts_of(value)
        stored.counts[:] = counts.astype(np.int64).tolist()
    elif isinstance(value, Reading):
        entry.time, entry.value = value
    else:
        entry.value = value
    return entry


def _decode_series(entry: Record.Series) -> tuple[Series, Value]:
    check_series(entry)
    kind = Kind(entry.kind)
    place = entry.label, entry.host, entry.pipeline, entry.stage, entry.measure, entry.startup
    series = Series(kind, None, None, *place, entry.revision, None, decode_place(entry))
    if kind is Kind.SCALAR:
        return series, Reading(entry.time, entry.value)
    if kind is not Kind.HISTOGRAM:
        return series, entry.value
    stored = entry.histogram
    counts = stored.counts[:]
    totals = sum(counts), stored.sum, stored.min, stored.max, stored.sum_squares
    return series, Histogram(*totals, 0, stored.first_bucket, np.array(counts, np.float64))
