"""Finds the stored records in event files, and follows the files as they grow."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from statsagg._core.series import Key, Progress, Values
from statsagg._formats import record
from statsagg._proto.record_pb2 import Record
from statsagg_writers.records import FRAMING_BYTES, RecordError, read_records


class Damage(NamedTuple):
    message: str
    torn: bool
    """Whether the file only ends inside a record."""


class Place(NamedTuple):
    time: float
    file: Path
    offset: int

    def values(self) -> Values:
        with self.file.open("rb") as stream:
            stream.seek(self.offset)
            _, event = next(read_records(stream, str(self.file)), (0, b""))
        try:
            if (stored := record.record_in(event)) is None:
                raise ValueError("the file changed while it was read")
            return record.values_of(stored)
        except ValueError as error:
            raise ValueError(f"{self.file}, at offset {self.offset}: {error}") from None


@dataclass
class History:
    """The records of one stretch of one pipeline, from its start to its end or to now."""

    origin: str
    """Which aggregator wrote them."""
    key: Key
    start_time: float
    places: list[Place] = field(default_factory=list)
    progress: list[Progress] = field(default_factory=list)
    changed_at: float = math.inf

    @property
    def end_time(self) -> float:
        return min(self.changed_at, self.places[-1].time)

    @property
    def directory(self) -> Path:
        return self.places[-1].file.parent


@dataclass
class _File:
    identity: int
    read_to: int = 0
    """Where the last statsagg record ends."""
    size: int = -1
    damage: Damage | None = None
    records: list[tuple[Place, Record]] = field(default_factory=list)


class RecordIndex:
    """Keeps each record's place and totals, and not its contents. Not thread-safe."""

    def __init__(self) -> None:
        self._files: dict[Path, _File] = {}

    def update(self, files: Sequence[Path], advance: Callable[[float], None]) -> None:
        """Read what is new. What `advance` is given adds up to 1."""
        self._files = {path: known for path in files if (known := self._files.get(path))}
        sizes = {path: path.stat() for path in files}
        total = sum(status.st_size for status in sizes.values()) or 1
        for path, status in sizes.items():
            known = self._files.get(path)
            if known is None or known.identity != status.st_ino or status.st_size < known.size:
                known = self._files[path] = _File(status.st_ino)
            done = 0
            if status.st_size != known.size:
                for reached in _read_on(path, known):
                    advance((min(reached, status.st_size) - done) / total)
                    done = min(reached, status.st_size)
                known.size = status.st_size
            advance((status.st_size - done) / total)

    @property
    def damage(self) -> list[Damage]:
        return [known.damage for known in self._files.values() if known.damage]

    @property
    def has_records(self) -> bool:
        return any(known.records for known in self._files.values())

    def histories(self) -> list[History]:
        """In the order in which they began."""
        known: dict[tuple[str, Key], History] = {}
        previous: dict[str, float] = {}
        found = (pair for file in self._files.values() for pair in file.records)
        for place, stored in sorted(found, key=lambda pair: pair[0].time):
            before_this, previous[stored.origin] = (
                previous.get(stored.origin, stored.start_time),
                place.time,
            )
            for each in stored.progress:
                key = Key(each.host, each.pipeline, each.stretch)
                if (history := known.get((stored.origin, key))) is None:
                    began = min(each.began or before_this, place.time)
                    history = known[stored.origin, key] = History(stored.origin, key, began)
                    if before := known.get((stored.origin, key._replace(stretch=key.stretch - 1))):
                        before.changed_at = began
                if not history.places or history.places[-1].time < history.changed_at:
                    totals = each.elements, each.wait_secs, each.consumer_secs
                    history.progress.append(Progress(min(place.time, history.changed_at), *totals))
                    history.places.append(place)
        return sorted(known.values(), key=lambda history: (history.start_time, history.key.stretch))


def _read_on(path: Path, known: _File) -> Iterator[int]:
    """Yields the offsets reached."""
    known.damage = None
    with path.open("rb") as stream:
        stream.seek(known.read_to)
        try:
            for offset, event in read_records(stream, str(path), wanted=record.may_hold_record):
                if (stored := record.record_in(event)) is not None:
                    stored.ClearField("series")
                    header = Record.FromString(stored.SerializeToString())  # Frees the memory.
                    known.records.append((Place(stored.time, path, offset), header))
                known.read_to = offset + len(event) + FRAMING_BYTES
                yield known.read_to
        except RecordError as error:
            known.damage = Damage(f"{error}. What comes before it was read.", error.torn)
        except ValueError as error:
            known.damage = Damage(f"{path}: {error}. What comes before it was read.", torn=False)
