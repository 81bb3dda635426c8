from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CombinedTfDataStats(_message.Message):
    __slots__ = ["bottleneck_analysis", "is_input_bound", "summary", "tf_data_stats"]
    class TfDataStatsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: TfDataStats
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[TfDataStats, _Mapping]] = ...) -> None: ...
    BOTTLENECK_ANALYSIS_FIELD_NUMBER: _ClassVar[int]
    IS_INPUT_BOUND_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    TF_DATA_STATS_FIELD_NUMBER: _ClassVar[int]
    bottleneck_analysis: _containers.RepeatedCompositeFieldContainer[TfDataBottleneckAnalysis]
    is_input_bound: bool
    summary: str
    tf_data_stats: _containers.MessageMap[str, TfDataStats]
    def __init__(self, bottleneck_analysis: _Optional[_Iterable[_Union[TfDataBottleneckAnalysis, _Mapping]]] = ..., tf_data_stats: _Optional[_Mapping[str, TfDataStats]] = ..., is_input_bound: bool = ..., summary: _Optional[str] = ...) -> None: ...

class InputPipelineMetadata(_message.Message):
    __slots__ = ["id", "name", "type"]
    class InputPipelineType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = []
    DEVICE: InputPipelineMetadata.InputPipelineType
    HOST: InputPipelineMetadata.InputPipelineType
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    id: int
    name: str
    type: InputPipelineMetadata.InputPipelineType
    def __init__(self, id: _Optional[int] = ..., type: _Optional[_Union[InputPipelineMetadata.InputPipelineType, str]] = ..., name: _Optional[str] = ...) -> None: ...

class InputPipelineStat(_message.Message):
    __slots__ = ["bottleneck_iterator_id", "bottleneck_iterator_latency_ps", "iterator_stats"]
    class IteratorStatsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: IteratorStat
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[IteratorStat, _Mapping]] = ...) -> None: ...
    BOTTLENECK_ITERATOR_ID_FIELD_NUMBER: _ClassVar[int]
    BOTTLENECK_ITERATOR_LATENCY_PS_FIELD_NUMBER: _ClassVar[int]
    ITERATOR_STATS_FIELD_NUMBER: _ClassVar[int]
    bottleneck_iterator_id: int
    bottleneck_iterator_latency_ps: int
    iterator_stats: _containers.MessageMap[int, IteratorStat]
    def __init__(self, iterator_stats: _Optional[_Mapping[int, IteratorStat]] = ..., bottleneck_iterator_id: _Optional[int] = ..., bottleneck_iterator_latency_ps: _Optional[int] = ...) -> None: ...

class InputPipelineStats(_message.Message):
    __slots__ = ["avg_latency_ps", "max_latency_ps", "metadata", "min_latency_ps", "num_slow_calls", "stats"]
    AVG_LATENCY_PS_FIELD_NUMBER: _ClassVar[int]
    MAX_LATENCY_PS_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    MIN_LATENCY_PS_FIELD_NUMBER: _ClassVar[int]
    NUM_SLOW_CALLS_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    avg_latency_ps: int
    max_latency_ps: int
    metadata: InputPipelineMetadata
    min_latency_ps: int
    num_slow_calls: int
    stats: _containers.RepeatedCompositeFieldContainer[InputPipelineStat]
    def __init__(self, metadata: _Optional[_Union[InputPipelineMetadata, _Mapping]] = ..., stats: _Optional[_Iterable[_Union[InputPipelineStat, _Mapping]]] = ..., avg_latency_ps: _Optional[int] = ..., min_latency_ps: _Optional[int] = ..., max_latency_ps: _Optional[int] = ..., num_slow_calls: _Optional[int] = ...) -> None: ...

class IteratorMetadata(_message.Message):
    __slots__ = ["id", "is_async", "long_name", "name", "params", "parent_id"]
    class ParamsEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    IS_ASYNC_FIELD_NUMBER: _ClassVar[int]
    LONG_NAME_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARAMS_FIELD_NUMBER: _ClassVar[int]
    PARENT_ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    is_async: bool
    long_name: str
    name: str
    params: _containers.ScalarMap[str, str]
    parent_id: int
    def __init__(self, id: _Optional[int] = ..., parent_id: _Optional[int] = ..., name: _Optional[str] = ..., is_async: bool = ..., params: _Optional[_Mapping[str, str]] = ..., long_name: _Optional[str] = ...) -> None: ...

class IteratorStat(_message.Message):
    __slots__ = ["duration_ps", "id", "is_blocking", "num_calls", "self_time_ps", "start_time_ps"]
    DURATION_PS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    IS_BLOCKING_FIELD_NUMBER: _ClassVar[int]
    NUM_CALLS_FIELD_NUMBER: _ClassVar[int]
    SELF_TIME_PS_FIELD_NUMBER: _ClassVar[int]
    START_TIME_PS_FIELD_NUMBER: _ClassVar[int]
    duration_ps: int
    id: int
    is_blocking: bool
    num_calls: int
    self_time_ps: int
    start_time_ps: int
    def __init__(self, id: _Optional[int] = ..., start_time_ps: _Optional[int] = ..., duration_ps: _Optional[int] = ..., self_time_ps: _Optional[int] = ..., is_blocking: bool = ..., num_calls: _Optional[int] = ...) -> None: ...

class TfDataBottleneckAnalysis(_message.Message):
    __slots__ = ["host", "input_pipeline", "iterator_latency_ps", "iterator_long_name", "iterator_name", "max_latency_ps", "suggestion"]
    HOST_FIELD_NUMBER: _ClassVar[int]
    INPUT_PIPELINE_FIELD_NUMBER: _ClassVar[int]
    ITERATOR_LATENCY_PS_FIELD_NUMBER: _ClassVar[int]
    ITERATOR_LONG_NAME_FIELD_NUMBER: _ClassVar[int]
    ITERATOR_NAME_FIELD_NUMBER: _ClassVar[int]
    MAX_LATENCY_PS_FIELD_NUMBER: _ClassVar[int]
    SUGGESTION_FIELD_NUMBER: _ClassVar[int]
    host: str
    input_pipeline: str
    iterator_latency_ps: int
    iterator_long_name: str
    iterator_name: str
    max_latency_ps: int
    suggestion: str
    def __init__(self, host: _Optional[str] = ..., input_pipeline: _Optional[str] = ..., max_latency_ps: _Optional[int] = ..., iterator_name: _Optional[str] = ..., iterator_long_name: _Optional[str] = ..., suggestion: _Optional[str] = ..., iterator_latency_ps: _Optional[int] = ...) -> None: ...

class TfDataStats(_message.Message):
    __slots__ = ["input_pipelines", "iterator_metadata"]
    class InputPipelinesEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: InputPipelineStats
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[InputPipelineStats, _Mapping]] = ...) -> None: ...
    class IteratorMetadataEntry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: IteratorMetadata
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[IteratorMetadata, _Mapping]] = ...) -> None: ...
    INPUT_PIPELINES_FIELD_NUMBER: _ClassVar[int]
    ITERATOR_METADATA_FIELD_NUMBER: _ClassVar[int]
    input_pipelines: _containers.MessageMap[int, InputPipelineStats]
    iterator_metadata: _containers.MessageMap[int, IteratorMetadata]
    def __init__(self, input_pipelines: _Optional[_Mapping[int, InputPipelineStats]] = ..., iterator_metadata: _Optional[_Mapping[int, IteratorMetadata]] = ...) -> None: ...
