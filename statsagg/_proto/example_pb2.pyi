from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Example(_message.Message):
    __slots__ = ["features"]
    class BytesList(_message.Message):
        __slots__ = ["value"]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, value: _Optional[_Iterable[bytes]] = ...) -> None: ...
    class Entry(_message.Message):
        __slots__ = ["key", "value"]
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: bytes
        value: Example.Feature
        def __init__(self, key: _Optional[bytes] = ..., value: _Optional[_Union[Example.Feature, _Mapping]] = ...) -> None: ...
    class Feature(_message.Message):
        __slots__ = ["bytes_list", "float_list", "int64_list"]
        BYTES_LIST_FIELD_NUMBER: _ClassVar[int]
        FLOAT_LIST_FIELD_NUMBER: _ClassVar[int]
        INT64_LIST_FIELD_NUMBER: _ClassVar[int]
        bytes_list: Example.BytesList
        float_list: Example.FloatList
        int64_list: Example.Int64List
        def __init__(self, bytes_list: _Optional[_Union[Example.BytesList, _Mapping]] = ..., float_list: _Optional[_Union[Example.FloatList, _Mapping]] = ..., int64_list: _Optional[_Union[Example.Int64List, _Mapping]] = ...) -> None: ...
    class Features(_message.Message):
        __slots__ = ["feature"]
        FEATURE_FIELD_NUMBER: _ClassVar[int]
        feature: _containers.RepeatedCompositeFieldContainer[Example.Entry]
        def __init__(self, feature: _Optional[_Iterable[_Union[Example.Entry, _Mapping]]] = ...) -> None: ...
    class FloatList(_message.Message):
        __slots__ = ["value"]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: _containers.RepeatedScalarFieldContainer[float]
        def __init__(self, value: _Optional[_Iterable[float]] = ...) -> None: ...
    class Int64List(_message.Message):
        __slots__ = ["value"]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, value: _Optional[_Iterable[int]] = ...) -> None: ...
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    features: Example.Features
    def __init__(self, features: _Optional[_Union[Example.Features, _Mapping]] = ...) -> None: ...
