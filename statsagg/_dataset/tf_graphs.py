"""What the stats ops and `watch` both need of TensorFlow: a dataset's inputs, a size, the time."""

import time
from collections.abc import Iterator
from typing import Any

import tensorflow as tf


def upstream(dataset: Any, until: Any = ()) -> Iterator[Any]:
    """The dataset and its inputs. TensorFlow has no public way to list them."""
    pending, seen = [dataset], set()
    while pending:
        if id(each := pending.pop()) not in seen and each not in until:
            seen.add(id(each))
            yield each
            pending += getattr(each, "_inputs", list)()


def payload_bytes(element: Any) -> Any:
    """The bytes of data in an element, as a tensor. They are counted as for Python's values."""
    total = tf.constant(0, tf.int64)
    for part in tf.nest.flatten(element):
        if isinstance(part, tf.SparseTensor):
            total += payload_bytes((part.indices, part.values))
        elif isinstance(part, tf.RaggedTensor):
            total += payload_bytes(part.flat_values)
        elif isinstance(part, tf.distribute.DistributedValues):
            total += payload_bytes(tf.nest.flatten(part, expand_composites=True))
        elif isinstance(part, tf.Tensor) and part.dtype == tf.string:
            total += tf.reduce_sum(tf.cast(tf.strings.length(part), tf.int64))
        elif isinstance(part, tf.Tensor) and part.dtype not in (tf.variant, tf.resource):
            total += tf.size(part, tf.int64) * part.dtype.size
    return total


def timestamp() -> Any:
    """A tensor with the time, in seconds, at which the graph that is being built gets here."""
    try:
        with tf.init_scope():
            tf.timestamp()
    except tf.errors.FailedPreconditionError:  # `enable_op_determinism` forbids TensorFlow's clock.
        return tf.ensure_shape(tf.numpy_function(time.time, [], tf.float64), [])
    return tf.timestamp()
