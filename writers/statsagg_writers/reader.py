"""Finding and reading event files."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from statsagg_writers.records import RecordError, read_records
from statsagg_writers.warning import warn
from statsagg_writers.wire import summary_step

_NAME_MARK = "tfevents"  # What TensorBoard looks for in a name.


def read_events(path: str | os.PathLike[str]) -> Iterator[Event]:
    """Iterate over the `Event` protos of a file, or of a directory and its sub-runs.

    A torn or corrupt file gives the events before the damage, and a warning. A missing path
    raises `FileNotFoundError`, and a file of another kind `ValueError`.
    """
    files = event_files(path)
    return (event for file in files for event in _readable_events(file))


def event_files(path: str | os.PathLike[str]) -> list[Path]:
    """The files that `read_events` reads: a directory's own by name, then each sub-run's."""
    path = Path(path)
    if path.is_dir():
        return [file for run in _directories(path) for file in own_event_files(run)]
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "No such event file or directory", str(path))
    if not path.is_file() or not (_NAME_MARK in path.name or _starts_with_event(path)):
        raise ValueError(f"{path} is not a TensorBoard event file")
    return [path]


def own_event_files(directory: Path) -> list[Path]:
    """The event files of one run, by name. A missing or unreadable directory has none."""
    _, _, names = next(os.walk(directory), ("", [], []))
    files = (directory / name for name in sorted(names) if _NAME_MARK in name)
    return [file for file in files if os.path.isfile(file)]


def last_step(directory: str | os.PathLike[str]) -> int | None:
    """The highest step of a summary in the directory's own event files, if there is one.

    Only the first bytes of each record are read. Damage ends the search of that file.
    """
    return last_step_in(own_event_files(Path(directory)))


def last_step_in(files: list[Path]) -> int | None:
    highest: int | None = None

    def note_step(head: bytes) -> bool:
        nonlocal highest
        step = summary_step(head)
        if step is not None and (highest is None or step > highest):
            highest = step
        return False

    for file in files:
        with contextlib.suppress(OSError, RecordError), file.open("rb") as stream:
            list(read_records(stream, str(file), wanted=note_step))
    return highest


def _directories(root: Path) -> Iterator[Path]:
    seen = set()
    for directory, children, _ in os.walk(root, followlinks=True):
        real = os.path.realpath(directory)
        if real in seen:  # Links may form a loop.
            children.clear()
            continue
        seen.add(real)
        children.sort()
        yield Path(directory)


def _events(file: Path) -> Iterator[Event]:
    with file.open("rb") as stream:
        for offset, payload in read_records(stream, str(file)):
            try:
                event = Event.FromString(payload)
            except DecodeError:
                raise RecordError(str(file), offset, "it is not a valid Event") from None
            yield event


def _readable_events(file: Path) -> Iterator[Event]:
    try:
        yield from _events(file)
    except RecordError as error:
        warn(f"{error}. The events before it were read.", stacklevel=3)


def _starts_with_event(file: Path) -> bool:
    try:
        return next(_events(file), Event()).WhichOneof("what") is not None
    except RecordError:
        return False
