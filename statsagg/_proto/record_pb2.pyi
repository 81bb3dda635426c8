from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Record(_message.Message):
    __slots__ = ["origin", "progress", "series", "start_time", "time", "version"]
    class Histogram(_message.Message):
        __slots__ = ["counts", "first_bucket", "max", "min", "sum", "sum_squares"]
        COUNTS_FIELD_NUMBER: _ClassVar[int]
        FIRST_BUCKET_FIELD_NUMBER: _ClassVar[int]
        MAX_FIELD_NUMBER: _ClassVar[int]
        MIN_FIELD_NUMBER: _ClassVar[int]
        SUM_FIELD_NUMBER: _ClassVar[int]
        SUM_SQUARES_FIELD_NUMBER: _ClassVar[int]
        counts: _containers.RepeatedScalarFieldContainer[int]
        first_bucket: int
        max: float
        min: float
        sum: float
        sum_squares: float
        def __init__(self, sum: _Optional[float] = ..., min: _Optional[float] = ..., max: _Optional[float] = ..., sum_squares: _Optional[float] = ..., first_bucket: _Optional[int] = ..., counts: _Optional[_Iterable[int]] = ...) -> None: ...
    class Progress(_message.Message):
        __slots__ = ["consumer_secs", "elements", "host", "pipeline", "wait_secs"]
        CONSUMER_SECS_FIELD_NUMBER: _ClassVar[int]
        ELEMENTS_FIELD_NUMBER: _ClassVar[int]
        HOST_FIELD_NUMBER: _ClassVar[int]
        PIPELINE_FIELD_NUMBER: _ClassVar[int]
        WAIT_SECS_FIELD_NUMBER: _ClassVar[int]
        consumer_secs: float
        elements: int
        host: str
        pipeline: str
        wait_secs: float
        def __init__(self, host: _Optional[str] = ..., pipeline: _Optional[str] = ..., elements: _Optional[int] = ..., wait_secs: _Optional[float] = ..., consumer_secs: _Optional[float] = ...) -> None: ...
    class Series(_message.Message):
        __slots__ = ["histogram", "host", "kind", "label", "measure", "pipeline", "stage", "startup", "time", "value"]
        HISTOGRAM_FIELD_NUMBER: _ClassVar[int]
        HOST_FIELD_NUMBER: _ClassVar[int]
        KIND_FIELD_NUMBER: _ClassVar[int]
        LABEL_FIELD_NUMBER: _ClassVar[int]
        MEASURE_FIELD_NUMBER: _ClassVar[int]
        PIPELINE_FIELD_NUMBER: _ClassVar[int]
        STAGE_FIELD_NUMBER: _ClassVar[int]
        STARTUP_FIELD_NUMBER: _ClassVar[int]
        TIME_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        histogram: Record.Histogram
        host: str
        kind: int
        label: str
        measure: str
        pipeline: str
        stage: str
        startup: bool
        time: float
        value: float
        def __init__(self, kind: _Optional[int] = ..., label: _Optional[str] = ..., host: _Optional[str] = ..., pipeline: _Optional[str] = ..., stage: _Optional[str] = ..., measure: _Optional[str] = ..., startup: bool = ..., histogram: _Optional[_Union[Record.Histogram, _Mapping]] = ..., value: _Optional[float] = ..., time: _Optional[float] = ...) -> None: ...
    class SeriesList(_message.Message):
        __slots__ = ["series"]
        SERIES_FIELD_NUMBER: _ClassVar[int]
        series: _containers.RepeatedCompositeFieldContainer[Record.Series]
        def __init__(self, series: _Optional[_Iterable[_Union[Record.Series, _Mapping]]] = ...) -> None: ...
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    SERIES_FIELD_NUMBER: _ClassVar[int]
    START_TIME_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    origin: str
    progress: _containers.RepeatedCompositeFieldContainer[Record.Progress]
    series: bytes
    start_time: float
    time: float
    version: int
    def __init__(self, version: _Optional[int] = ..., origin: _Optional[str] = ..., start_time: _Optional[float] = ..., time: _Optional[float] = ..., progress: _Optional[_Iterable[_Union[Record.Progress, _Mapping]]] = ..., series: _Optional[bytes] = ...) -> None: ...
