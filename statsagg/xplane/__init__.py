"""The tf.data bottleneck analysis of TensorFlow's profiler, without TensorFlow.

It judges a pipeline by its slowest call, as the profiler did. For a verdict on the steady state,
give the same files to `statsagg.diagnose`.
"""

from statsagg.xplane._builder import SLOW_CALL_THRESHOLD_PS, CombinedTfDataStatsBuilder
from statsagg.xplane._files import read_xspace
from statsagg.xplane._iterators import get_bottleneck_type

__all__ = [
    "SLOW_CALL_THRESHOLD_PS",
    "CombinedTfDataStatsBuilder",
    "get_bottleneck_type",
    "read_xspace",
]
