"""What a pipeline says about its shape. It travels as JSON in the label of a series."""

import json
from typing import Any, NamedTuple, TypeVar


class StageInfo(NamedTuple):
    name: str
    role: str
    location: str | None = None
    order: int = 0
    feeds: str | None = None
    """The stage that takes its output. Without one, stages form a chain by `order`."""
    group: str = ""
    """The threads that run it, named after the stage that owns them. Empty for the consumer's."""
    lanes: int = 1
    """How many threads or workers that group has."""
    drains: tuple[tuple[str, str], ...] = ()
    """For a stage with a buffer: each group that fills it, with the group that empties it."""


class PipelineInfo(NamedTuple):
    kind: str
    cores: float
    machine: str
    settings: dict[str, Any]


_Info = TypeVar("_Info", StageInfo, PipelineInfo)


def encode(info: StageInfo | PipelineInfo) -> str:
    return json.dumps(info._asdict(), separators=(",", ":"))


def decode(kind: type[_Info], label: str) -> _Info:
    """Fields that a later release adds are passed over."""
    return kind(**{key: value for key, value in json.loads(label).items() if key in kind._fields})
