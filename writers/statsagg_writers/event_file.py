"""One event file, open for appending."""

import contextlib
import os
import platform
import re
import time
import weakref
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SourceMetadata

from statsagg_writers.reader import own_event_files
from statsagg_writers.records import frame

_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
_FLAGS = _APPEND | os.O_CREAT | os.O_EXCL


class EventFile:
    """A new file whose name sorts last in its directory. Not thread-safe.

    Nothing is buffered, so a kill loses nothing and a fork repeats nothing.
    """

    def __init__(self, directory: Path, name: str | None = None) -> None:
        self.path, descriptor = _create(directory, name or new_name())
        self.size = 0
        """Of the records that were written whole."""
        self._encoded_path = os.fsencode(self.path)
        self._hold(descriptor)
        self.started = False
        """Whether an `append` has succeeded."""
        self._owed = b""
        """What is still to be written of the first records, after a write that failed."""

    def exists(self) -> bool:
        return os.access(self._encoded_path, os.F_OK)

    def append(self, record: bytes) -> None:
        """Write a record. If this fails in a file that has `started`, give the file up.

        Until then it can be tried again, so that a full disk does not fill with stubs of files.
        """
        if self._fd < 0:
            self._hold(os.open(self.path, _APPEND))
        if not self.started:
            self._start(record)
            return
        size = len(record)
        while record:
            record = record[os.write(self._fd, record) :]
        self.size += size

    def close(self) -> None:
        """An `append` opens it again."""
        self._fd = -1  # The number may soon belong to another file.
        with contextlib.suppress(OSError):
            self._close_fd()

    def _hold(self, descriptor: int) -> None:
        self._fd, self._close_fd = descriptor, weakref.finalize(self, os.close, descriptor)
        self._close_fd.atexit = False  # Other exit handlers may still write.

    def _start(self, record: bytes) -> None:
        if not self._owed:
            self._owed, record = _version_record() + record, b""
        while self._owed:  # Both loaders resume when a torn record is completed.
            self._owed = self._owed[os.write(self._fd, self._owed) :]
        self.started, self.size = True, os.fstat(self._fd).st_size
        self.append(record)


def _version_record() -> bytes:
    event = Event(
        wall_time=time.time(),
        file_version="brain.Event:2",
        source_metadata=SourceMetadata(writer="statsagg"),
    )
    return frame(event.SerializeToString())


def new_name() -> str:
    return f"events.out.tfevents.{time.time():017.6f}.{platform.node()}.{os.getpid()}"


def _create(directory: Path, name: str) -> tuple[Path, int]:
    directory.mkdir(parents=True, exist_ok=True)
    # TensorBoard's Python loader ignores a new file unless its name sorts last.
    last = max((file.name for file in own_event_files(directory)), default="")
    if name <= last:
        name = name_after(last)
    while True:
        try:
            return directory / name, os.open(directory / name, _FLAGS, 0o666)
        except FileExistsError:
            name = name_after(name)


def name_after(name: str) -> str:
    numbered = re.fullmatch(r"(.*)~([0-9]{9})", name)
    stem, number = numbered.groups() if numbered else (name, "0")
    return f"{stem}~{int(number) + 1:09d}"
