"""The kinds of bottleneck that TensorFlow's profiler told apart."""

import enum


class BottleneckType(enum.IntEnum):
    """What kind of stage is slow. The values are the profiler's."""

    SLOW_SOURCE = 0
    SLOW_DATA_SERVICE = 1
    SLOW_REMOTE_SOURCE = 2
    SLOW_TRANSFORMATION_WITH_PARALLEL_VERSION = 3
    SLOW_TRANSFORMATION_WITHOUT_PARALLEL_VERSION = 4
    OTHER = 5
