"""Rewrites a summary's values into forms that both of TensorBoard's loaders serve."""

import math
from typing import Any

from numpy.typing import NDArray
from tensorboard.compat.proto import summary_pb2, types_pb2
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.tensor_pb2 import TensorProto

from statsagg_writers import histograms
from statsagg_writers.arguments import as_float, as_floats

# A tag's kind is the name of the TensorBoard plugin that shows it.
SCALARS, HISTOGRAMS, TEXT = "scalars", "histograms", "text"

_KIND_OF_FIELD = {
    "simple_value": SCALARS,
    "histo": HISTOGRAMS,
    "image": "images",
    "audio": "audio",
}
_DATA_CLASS = {
    SCALARS: summary_pb2.DATA_CLASS_SCALAR,
    HISTOGRAMS: summary_pb2.DATA_CLASS_TENSOR,
    TEXT: summary_pb2.DATA_CLASS_TENSOR,
}
_MAX_TENSOR_BUCKETS = 1_000_000


def text_value(tag: str, text: str) -> Summary.Value:
    tensor = TensorProto(dtype=types_pb2.DT_STRING, string_val=[text.encode()])
    value = Summary.Value(tag=tag, tensor=tensor)
    value.metadata.plugin_data.plugin_name = TEXT
    return value


def conform(value: Summary.Value, earlier_kind: str | None) -> str | None:
    """Rewrite `value` in place and return its kind, or None if it has nothing to show."""
    field = value.WhichOneof("value")
    kind: str | None = _KIND_OF_FIELD.get(field) or value.metadata.plugin_data.plugin_name
    if field == "tensor":
        kind = kind or earlier_kind or "tensors"  # Only a tag's first value needs metadata.
        _conform_tensor(value, kind)
    elif not kind or (kind in _DATA_CLASS and field not in _KIND_OF_FIELD):
        return None
    if kind == HISTOGRAMS:
        histograms.tidy(value.histo)
        if not value.histo.bucket:
            return None
    if kind in _DATA_CLASS and value.HasField("metadata"):
        # The Rust loader drops a description that comes without these two.
        value.metadata.plugin_data.plugin_name = kind
        value.metadata.data_class = _DATA_CLASS[kind]
    return kind


def _conform_tensor(value: Summary.Value, kind: str) -> None:
    tensor = value.tensor
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    if kind == TEXT:
        if tensor.dtype != types_pb2.DT_STRING or len(tensor.string_val) != math.prod(shape):
            raise ValueError(f"text must be a tensor of strings that fill its shape {shape}")
        tensor.string_val[:] = [
            text.decode(errors="backslashreplace").encode() for text in tensor.string_val
        ]
    elif kind == HISTOGRAMS:
        if shape[1:] != [3] or shape[0] > _MAX_TENSOR_BUCKETS:
            raise ValueError(
                f"a histogram must have 3 columns and at most {_MAX_TENSOR_BUCKETS:,} rows, "
                f"got shape {shape}"
            )
        rows = as_floats(_to_array(tensor), "a histogram").reshape(-1, 3)
        value.histo.CopyFrom(histograms.from_rows(rows))
    elif kind == SCALARS or value.metadata.data_class == summary_pb2.DATA_CLASS_SCALAR:
        if math.prod(shape) != 1:
            raise ValueError(f"a scalar must be one number, got shape {shape}")
        # The Rust loader serves float32 scalars and no others.
        number = as_float(_to_array(tensor), "a scalar")
        if kind == SCALARS:
            value.simple_value = number
        else:
            tensor.CopyFrom(TensorProto(dtype=types_pb2.DT_FLOAT, float_val=[number]))


def _to_array(tensor: TensorProto) -> NDArray[Any]:
    from tensorboard.util.tensor_util import make_ndarray  # Slow to import, and seldom needed.

    try:
        array: NDArray[Any] = make_ndarray(tensor)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"the tensor is malformed: {error}") from error
    return array
