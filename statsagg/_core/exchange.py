"""A private temporary directory in which child processes keep their statistics for a parent.

A process has one, however many aggregators it has. A file's name starts with its store's identity.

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
import weakref
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.util import Finalize
from pathlib import Path

_PREFIX = "statsagg-exchange-"
_OPEN = "-open"  # While a store is, an empty file says so.
_SEGMENT = ".segment"
_AFTER_THE_LAST_WRITE = -20  # Lower exit priorities run later.


class Exchange:
    """The parent's side. The directory goes with the last store that holds this, or at exit."""

    def __init__(self) -> None:
        if sys.platform == "win32":
            raise OSError("sharing statistics between processes needs flock")
        _clear_up_now_and_at_exit(os.getpid())
        self.path = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}-"))
        self.lock = os.open(self.path, os.O_RDONLY)
        Finalize(self, _remove, (self.path, self.lock), exitpriority=_AFTER_THE_LAST_WRITE)
        _try_lock(self.lock)


class Share:
    """One store's files. They go with this object."""

    def __init__(self, identity: str) -> None:
        self._exchange, self._identity = _of_this_process(), identity
        self.path = self._exchange.path
        self.marker = self.path / f"{identity}{_OPEN}"
        self.marker.touch(0o600)
        Finalize(self, _remove_files, (self.path, identity))

    def segments(self) -> Iterator[tuple[Path, mmap.mmap, bool]]:
        """Each child's segment, and whether that child has finished with it."""
        for path in self.path.glob(f"{self._identity}-*{_SEGMENT}"):
            with suppress(FileNotFoundError), path.open("rb") as file:
                if os.fstat(file.fileno()).st_size:  # An empty one is not locked yet.
                    finished = _try_lock(file.fileno())
                    yield path, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), finished


_exchanges: "weakref.WeakValueDictionary[Path, Exchange]" = weakref.WeakValueDictionary()


def _of_this_process() -> Exchange:
    for known in list(_exchanges.values()):
        if known.path.exists():  # Some hosts clean their temporary directory.
            return known
    made = Exchange()
    _exchanges[made.path] = made
    return made


def disown() -> None:
    """In a forked child: let go of the inherited lock, and leave the directory."""
    while _exchanges:
        os.close(_exchanges.popitem()[1].lock)


def stores_with_segments() -> set[str]:
    """Their identities."""
    paths = (
        path for known in list(_exchanges.values()) for path in known.path.glob(f"*{_SEGMENT}")
    )
    return {path.name.partition("-")[0] for path in paths}


def shared_memory(directory: Path, identity: str, size: int) -> mmap.mmap:
    """The child's side: zeros that the parent can read. The mapping holds the file's lock."""
    descriptor, name = tempfile.mkstemp(_SEGMENT, f"{identity}-", directory)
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


def is_attended(directory: Path, identity: str) -> bool:
    """Whether one of this user's live processes reads that store's files there."""
    try:
        return (directory / f"{identity}{_OPEN}").exists() and not _is_abandoned(directory)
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
    if directory.stat().st_uid != os.getuid():
        raise PermissionError(f"{directory} belongs to another user")
    if not any(directory.iterdir()):
        raise FileNotFoundError(f"{directory} may not be locked yet")
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        return _try_lock(descriptor)
    finally:
        os.close(descriptor)


def _remove_files(directory: Path, identity: str) -> None:
    with suppress(OSError):
        for path in directory.glob(f"{identity}-*"):
            path.unlink(missing_ok=True)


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
