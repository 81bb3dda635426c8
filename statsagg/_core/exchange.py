"""A private temporary directory in which child processes keep their statistics for a parent.

A process holds a `flock` on what it owns: the parent on the directory, a child on each of its
segment files. The kernel drops a lock when its holder dies, and locks are only ever tried, never
waited for, so a free lock means "finished" and a dead process blocks nobody.
"""

import functools
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.util import Finalize
from pathlib import Path

_PREFIX = "statsagg-exchange-"
_READY = "ready"
_SEGMENT = ".segment"
_AFTER_THE_LAST_WRITE = -20  # Lower exit priorities run later.


class Exchange:
    """The parent's side. The directory goes on `close`, garbage collection or exit."""

    def __init__(self) -> None:
        if sys.platform == "win32":
            raise OSError("sharing statistics between processes needs flock")
        _clear_up_now_and_at_exit(os.getpid())
        self.path = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-"))
        self._lock = os.open(self.path, os.O_RDONLY)
        self.close = Finalize(
            self, _remove, (self.path, self._lock), exitpriority=_AFTER_THE_LAST_WRITE
        )
        _try_lock(self._lock)
        (self.path / _READY).touch(0o600)  # Until now, a free lock did not mean "abandoned".

    def disown(self) -> None:
        """In a forked child: let go of the inherited lock, and leave the directory."""
        os.close(self._lock)

    def segments(self) -> Iterator[tuple[Path, mmap.mmap, bool]]:
        """Each child's segment, and whether that child has finished with it."""
        for path in self.path.glob(f"*{_SEGMENT}"):
            with suppress(FileNotFoundError), path.open("rb") as file:
                if os.fstat(file.fileno()).st_size:  # An empty one is not locked yet.
                    finished = _try_lock(file.fileno())
                    yield path, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), finished


def shared_memory(directory: Path, size: int) -> mmap.mmap:
    """The child's side: zeros that the parent can read. The mapping holds the file's lock."""
    descriptor, name = tempfile.mkstemp(_SEGMENT, dir=directory)
    try:
        with open(descriptor, "r+b") as file:
            _try_lock(descriptor)
            # A sparse file would raise SIGBUS on a full disk, where this raises OSError.
            file.write(bytes(size))
            file.flush()
            return mmap.mmap(descriptor, size)
    except OSError:
        os.unlink(name)
        raise


def is_attended(directory: Path) -> bool:
    """Whether `directory` is the exchange of one of this user's live processes."""
    try:
        return not _is_abandoned(directory)
    except OSError:
        return False


def exchanges_of(pid: int | str) -> Iterator[Path]:
    return Path(tempfile.gettempdir()).glob(f"{_PREFIX}{pid}-*")


def _try_lock(descriptor: int) -> bool:
    import fcntl  # Missing on Windows.

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_abandoned(directory: Path) -> bool:
    """Raises OSError for anything but an exchange of this user."""
    if (directory / _READY).stat().st_uid != os.getuid():
        raise PermissionError(f"{directory} belongs to another user")
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        return _try_lock(descriptor)
    finally:
        os.close(descriptor)


def _remove(directory: Path, lock: int) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    os.close(lock)


@functools.cache
def _clear_up_now_and_at_exit(pid: int) -> None:
    """Once for each process. For each exchange, it would take quadratic time."""
    _remove_abandoned()
    Finalize(None, _remove_abandoned, exitpriority=_AFTER_THE_LAST_WRITE)


def _remove_abandoned() -> None:
    """Clear up after parents that were killed."""
    for directory in exchanges_of("*"):
        with suppress(OSError):
            if _is_abandoned(directory):
                shutil.rmtree(directory)
