"""Parsing TensorFlow's Example records into numpy arrays."""

from __future__ import annotations

import math
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from statsagg._proto.example_pb2 import Example

Counts = NDArray[np.int64]


class FixedLenFeature(NamedTuple):
    """A feature with the same shape in every example. Without a default, it is required.

    `dtype` is int64, float32 or bytes, as a numpy type, a Python type or a name.
    """

    shape: Sequence[int]
    dtype: Any
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """A feature with any number of values, which is parsed into a `SparseArray`."""

    dtype: Any


class SparseArray(NamedTuple):
    """`values[i]` stands at `indices[i]` in an array of `dense_shape`, as in a SparseTensor."""

    indices: NDArray[np.int64]
    values: NDArray[Any]
    dense_shape: NDArray[np.int64]


class _Kind(NamedTuple):
    name: str
    field: str
    dtype: type
    default_types: type | tuple[type, ...]


_INT64 = _Kind("int64", "int64_list", np.int64, numbers.Integral)
_FLOAT32 = _Kind("float32", "float_list", np.float32, numbers.Real)
_BYTES = _Kind("bytes", "bytes_list", object, (bytes, str))
_KIND_OF_FIELD = {kind.field: kind for kind in (_INT64, _FLOAT32, _BYTES)}
_KIND_OF_DTYPE = {
    **dict.fromkeys(["int64", "int"], _INT64),
    **dict.fromkeys(["float32", "float"], _FLOAT32),
    **dict.fromkeys(["bytes", "bytes_", "string", "str", "object", "object_"], _BYTES),
}


class ExampleParser:
    """Parses the given features. It never changes, so threads can share it."""

    def __init__(self, features: Mapping[str, FixedLenFeature | VarLenFeature]) -> None:
        if not isinstance(features, Mapping):
            raise TypeError(f"features must be a dict, got {reprlib.repr(features)}")
        if not features:
            raise ValueError("features must name at least one feature")
        self._columns = [_Column(name, feature) for name, feature in features.items()]

    def __call__(
        self, serialized: Any
    ) -> tuple[dict[str, NDArray[Any] | SparseArray], Counts, Counts]:
        """Parse one serialized Example, or a batch, whose results gain a first dimension.

        Also returns two counts for each example: its features, wanted or not, and the values
        that were read from it.
        """
        if isinstance(serialized, np.ndarray) and serialized.dtype == object:
            serialized = serialized.tolist()
        batched = isinstance(serialized, list | tuple)
        records = serialized if batched else [serialized]
        entries = [_entries(record, index) for index, record in enumerate(records)]
        # Of entries with the same key, the last one wins.
        examples = [{entry.key: entry for entry in example} for example in entries]
        results = {}
        values_count = np.zeros(len(examples), np.int64)
        for column in self._columns:
            results[column.name], lengths = column.parse(examples, batched)
            values_count += lengths
        return results, np.array([len(example) for example in entries], np.int64), values_count


def _entries(record: object, index: int) -> list[Example.Entry]:
    if not isinstance(record, bytes | bytearray | memoryview):
        raise TypeError(
            "a serialized Example must be bytes, and a batch a list or an object array of them; "
            f"got {type(record).__name__}: {reprlib.repr(record)}"
        )
    try:
        return Example.FromString(bytes(record)).features.feature[:]
    except DecodeError:
        raise ValueError(
            f"example {index} is not a serialized Example; it starts {bytes(record[:32])!r}"
        ) from None


class _Column:
    """One wanted feature, checked."""

    def __init__(self, name: str, feature: FixedLenFeature | VarLenFeature) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a feature's name must be a str, got {name!r}")
        if not isinstance(feature, FixedLenFeature | VarLenFeature):
            raise TypeError(
                f"feature {name!r} must be a FixedLenFeature or a VarLenFeature, got {feature!r}"
            )
        self.name = name
        self._key = name.encode()
        self._kind = self._checked_kind(feature.dtype)
        self._shape = self._default = None
        if isinstance(feature, FixedLenFeature):
            self._shape = self._checked_shape(feature.shape)
            if feature.default_value is not None:
                self._default = self._checked_default(feature.default_value, self._shape)

    def parse(
        self, examples: list[dict[bytes, Example.Entry]], batched: bool
    ) -> tuple[NDArray[Any] | SparseArray, Counts]:
        """The feature's result, and how many values each example gave."""
        lists = [self._values(example, index) for index, example in enumerate(examples)]
        lengths = np.array([len(values or ()) for values in lists], np.int64)
        if self._shape is None:
            return _sparse(self._join(lists), lengths, batched), lengths
        size = math.prod(self._shape)
        for index, values in enumerate(lists):
            if values is None:
                if self._default is None:
                    raise self._error(f"is missing from example {index} and has no default")
                lists[index] = self._default
            elif len(values) != size:
                raise self._error(
                    f"has {len(values)} values in example {index}, "
                    f"but its shape {list(self._shape)} needs {size}"
                )
        shape = (len(examples), *self._shape) if batched else self._shape
        return self._join(lists).reshape(shape), lengths

    def _values(self, example: dict[bytes, Example.Entry], index: int) -> Any:
        entry = example.get(self._key)
        if entry is None:
            return None
        feature = entry.value
        field = feature.WhichOneof("kind")
        if field is None:
            return None
        if field != self._kind.field:
            found = _KIND_OF_FIELD[field].name
            raise self._error(f"holds {found} in example {index}, but {self._kind.name} is wanted")
        return getattr(feature, field).value

    def _join(self, lists: list[Any]) -> NDArray[Any]:
        dtype = self._kind.dtype
        if dtype is object:
            return np.array([value for values in lists if values for value in values[:]], object)
        return np.concatenate([np.asarray(values or (), dtype) for values in lists or [None]])

    def _checked_kind(self, dtype: Any) -> _Kind:
        name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype)
        if name not in _KIND_OF_DTYPE:
            raise self._error(f"must have dtype int64, float32 or bytes, got {dtype!r}")
        return _KIND_OF_DTYPE[name]

    def _checked_shape(self, shape: Any) -> tuple[int, ...]:
        if not isinstance(shape, list | tuple) or not all(
            isinstance(size, numbers.Integral) and int(size) >= 0 for size in shape
        ):
            raise self._error(f"must have a list of known sizes as its shape, got {shape!r}")
        return tuple(map(int, shape))

    def _checked_default(self, default: Any, shape: tuple[int, ...]) -> list[Any]:
        values = np.array(default, object).ravel().tolist()
        wrong = self._error(
            f"needs a default of {math.prod(shape)} {self._kind.name} values "
            f"for its shape {list(shape)}, got {reprlib.repr(default)}"
        )
        if len(values) != math.prod(shape):
            raise wrong
        if not all(isinstance(value, self._kind.default_types) for value in values):
            raise wrong
        values = [value.encode() if isinstance(value, str) else value for value in values]
        try:
            return list(np.array(values, self._kind.dtype).tolist())
        except OverflowError:
            raise wrong from None

    def _error(self, problem: str) -> ValueError:
        return ValueError(f"feature {self.name!r} {problem}")


def _sparse(values: NDArray[Any], lengths: Counts, batched: bool) -> SparseArray:
    columns = np.arange(len(values), dtype=np.int64)
    if not batched:
        return SparseArray(columns[:, None], values, lengths)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    columns -= (lengths.cumsum() - lengths)[rows]
    dense_shape = np.array([len(lengths), lengths.max(initial=0)], np.int64)
    return SparseArray(np.stack([rows, columns], axis=1), values, dense_shape)
