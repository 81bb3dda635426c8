"""The few bytes of an Event that are coded by hand, since building protos would triple the cost.

An Event is its wall time (field 1), its step (field 2) and its summary (field 5), in that order.
"""

import math
import struct

from tensorboard.compat.proto.summary_pb2 import Summary

_WALL_TIME_KEY, _STEP_KEY, _SUMMARY_KEY = b"\x09", b"\x10", b"\x2a"
_TIME_THEN_STEP_KEY = struct.Struct("<cdc")
_FLOAT = struct.Struct("<f")


def encode_event(wall_time: float, step: int, summary_field: bytes) -> bytes:
    """A serialized Event, around what `summary_field` returned."""
    start = _TIME_THEN_STEP_KEY.pack(_WALL_TIME_KEY, wall_time, _STEP_KEY)
    return start + _varint(step % 2**64) + summary_field


def summary_field(summary: Summary) -> bytes:
    """The summary as a field of an Event."""
    serialized: bytes = summary.SerializeToString()
    return _SUMMARY_KEY + _varint(len(serialized)) + serialized


def scalar_prefix(tag: str) -> bytes:
    """The summary field of a scalar, but for the `float32` that ends it."""
    return summary_field(Summary(value=[Summary.Value(tag=tag, simple_value=0)]))[: -_FLOAT.size]


def float32(number: float) -> bytes:
    try:
        return _FLOAT.pack(number)
    except OverflowError:
        return _FLOAT.pack(math.copysign(math.inf, number))


def summary_step(head: bytes) -> int | None:
    """The step of the Event that starts with `head`, or None if it holds no summary."""
    rest = head[9:21] if head.startswith(_WALL_TIME_KEY) else head[:12]
    step = 0
    if rest.startswith(_STEP_KEY):
        for index, byte in enumerate(rest[1:11]):
            step |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                rest = rest[index + 2 :]
                break
    if not rest.startswith(_SUMMARY_KEY):
        return None
    return (step + 2**63) % 2**64 - 2**63


def _varint(number: int) -> bytes:
    groups = []
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)
