"""What a stored record must hold. Its checksum finds damage, but not a writer's mistakes."""

import json
from collections.abc import Callable
from typing import Any

from statsagg._core import descriptions, tags
from statsagg._core.descriptions import PipelineInfo, StageInfo
from statsagg._core.series import Kind
from statsagg._proto.record_pb2 import Record
from statsagg_writers.buckets import LIMITS

# No clock or count comes near these, and the diagnosis can divide within them without overflow.
_SMALLEST, _LARGEST = 1e-30, 1e30
_LATEST_TIME = 1e11  # In the year 5138.
_KINDS = frozenset(Kind)


def malformed(cause: str) -> ValueError:
    return ValueError(f"a statsagg record is malformed: {cause}")


def check_header(record: Record) -> None:
    if not record.version:
        raise malformed("it has no version")
    if not all(0 <= time <= _LATEST_TIME for time in (record.start_time, record.time)):
        raise malformed("its time is out of range")
    for each in record.progress:
        if not 0 <= each.began <= _LATEST_TIME:
            raise malformed(f"the start of {each.pipeline!r} is out of range")
        totals = each.wait_secs, each.consumer_secs, *each.course
        if len(each.course) % 4 or not all(map(_is_amount, totals)):
            raise malformed(f"a total of {each.pipeline!r} is out of range")


def check_pipeline(pipeline: Record.Pipeline) -> None:
    has_cores = not pipeline.HasField("cores") or (
        pipeline.cores > 0 and _is_amount(pipeline.cores)
    )
    named = all(stage.name for stage in pipeline.stages)
    if not (has_cores and named and 0 <= pipeline.began <= _LATEST_TIME):
        raise malformed(f"the description of {pipeline.name!r} cannot be read")


def check_series(entry: Record.Series) -> None:
    if (problem := _problem(entry)) is not None:
        raise malformed(f"the {entry.measure!r} of {entry.stage or entry.pipeline!r} {problem}")


def _problem(entry: Record.Series) -> str | None:
    if entry.kind not in _KINDS:
        return "is of an unknown kind"
    if entry.kind == Kind.HISTOGRAM:
        stored = entry.histogram
        # The first bucket of all lies below the lowest float.
        if stored.counts and not 0 < stored.first_bucket <= len(LIMITS) - len(stored.counts):
            return "has buckets that do not exist"
        amounts = (stored.sum, stored.min, stored.max) if stored.counts else (stored.sum,)
        if not all(map(_is_amount, amounts)):
            return "is out of range"
    elif not _is_amount(entry.value):
        return "is out of range"
    if not 0 <= entry.stall.began <= _LATEST_TIME:
        return "began at a time that is out of range"
    if entry.measure == tags.DESCRIPTION and not _describes(entry.stage, entry.label):
        return "cannot be read"
    if entry.measure == tags.BUSY_SECS and not entry.label.isdecimal():
        return "names no worker"
    return None


def _describes(stage: str, label: str) -> bool:
    kind: Any = StageInfo if stage else PipelineInfo
    try:
        fields = descriptions.decode(kind, label)._asdict()
        json.dumps(fields, ensure_ascii=False, allow_nan=False).encode()  # No NaN or surrogate.
    except (ValueError, TypeError, AttributeError, RecursionError):
        return False
    typed = all(_FIELDS.get(name, _is_text)(value) for name, value in fields.items())
    return typed and fields.get("name", "") == stage


def _is_amount(value: Any) -> bool:
    return isinstance(value, int | float) and (not value or _SMALLEST <= abs(value) <= _LARGEST)


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _are_texts(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _are_pairs(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(_are_texts(p) and len(p) == 2 for p in value)


def _are_settings(value: Any) -> bool:
    if not isinstance(value, dict) or not _are_texts(value.get("notes", [])):
        return False
    plain = (each for name, each in value.items() if name != "notes")
    workers = value.get("num_workers", 0)
    counted = isinstance(workers, int) and _is_amount(workers)
    return counted and not any(isinstance(each, list | dict) for each in plain)


_FIELDS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(["location", "feeds"], lambda value: value is None or _is_text(value)),
    **dict.fromkeys(["order", "lanes"], lambda value: isinstance(value, int) and _is_amount(value)),
    "drains": _are_pairs,
    "cores": lambda value: _is_amount(value) and value > 0,
    "settings": _are_settings,
}
"""The fields of format 1's descriptions that are not plain text. `lanes` is a group's size."""
