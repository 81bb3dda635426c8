"""A pipeline's description, and places in the code, as stored under the schema's field names."""

from collections.abc import Iterator
from typing import Any

from statsagg._core.series import Key, Kind, Reading, Series
from statsagg._formats.record_checks import check_pipeline
from statsagg._proto.record_pb2 import Record
from statsagg._schema.description import Description, Group, Note, Part, Pipeline, Role, Stage
from statsagg._schema.samples import Line, Site, Stall

_SETTING_FIELDS = {bool: "flag", int: "number", str: "text", type(None): "text"}
_ROLES = {number: Role[name] for name, number in Record.Pipeline.Stage.Role.items()}


def encode_description(key: Key, description: Description) -> Record.Pipeline:
    whole, stages, groups, notes = description
    settings = [{"name": k, _SETTING_FIELDS[type(value)]: value} for k, value in whole.settings]
    fields: dict[str, Any] = {
        **whole._asdict(),
        "settings": settings,
        "stages": [stage._asdict() | {"role": stage.role.name} for stage in stages],
        "groups": [group._asdict() for group in groups],
    }
    return Record.Pipeline(
        host=key.host, name=key.pipeline, revision=key.revision, notes=notes, **fields
    )


def decode_description(stored: Record.Pipeline) -> Iterator[tuple[Series, Reading]]:
    check_pipeline(stored)
    settings = tuple(
        (each.name, (field := each.WhichOneof("value")) and getattr(each, field))
        for each in stored.settings
    )
    parts: list[Part] = [
        _read(Pipeline, stored, settings=settings),
        *(_read(Stage, each, role=_ROLES.get(each.role, Role.OTHER)) for each in stored.stages),
        *(_read(Group, each) for each in stored.groups),
        *map(Note, stored.notes),
    ]
    place = Series(Kind.SCALAR, host=stored.host, pipeline=stored.name, revision=stored.revision)
    return ((place._replace(part=part), Reading(0.0, 0.0)) for part in parts)


def encode_place(at: Site | Stall | None) -> dict[str, Any]:
    """As arguments for a stored series."""
    if isinstance(at, Stall):
        stack = [line._asdict() for line in at.stack]
        return {"stall": at._asdict() | encode_place(at.site) | {"stack": stack}}
    return {} if at is None else {"site": at._asdict() | {"line": at.line._asdict()}}


def decode_place(entry: Record.Series) -> Site | Stall | None:
    if entry.HasField("stall"):
        stack = tuple(_read(Line, line) for line in entry.stall.stack)
        stall: Stall = _read(Stall, entry.stall, site=_site(entry.stall.site), stack=stack)
        return stall
    return _site(entry.site) if entry.HasField("site") else None


def _site(stored: Record.Site) -> Site:
    return Site(stored.stage, _read(Line, stored.line), tuple(stored.path))


def _read(kind: Any, stored: Any, **given: object) -> Any:
    fields = stored.DESCRIPTOR.fields_by_name
    for name in kind._fields:
        if name not in given:
            absent = fields[name].has_presence and not stored.HasField(name)
            given[name] = None if absent else getattr(stored, name)
    return kind(**given)
