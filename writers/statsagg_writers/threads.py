"""Starts our background threads, and keeps them from bringing a warning into a job.

Python 3.12 and later warn at a fork if the process has a second thread, since a lock that it holds
stays held in the child. A child uses none of our threads' locks, so the warning is left out where
they are the only others. A job with threads of its own gets it as before.
"""

import _thread
import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable

_MESSAGE = r"This process \(pid=\d+\) is multi-threaded, use of fork"
_running: set[int] = set()
_ended: deque[int] = deque(maxlen=16)  # The system lists a thread for a moment longer than Python.
_starting: set[object] = set()


def start(target: Callable[[], object], name: str) -> threading.Thread:
    """A daemon thread. Raises RuntimeError if there is none to spare, or Python is exiting."""
    token = object()
    thread = threading.Thread(target=_run, args=(target, token), name=name, daemon=True)
    _launch(token, thread.start)
    return thread


def start_unlisted(target: Callable[[], object]) -> None:
    """Like `start`, but unknown to `threading`, whose threads debuggers and coverage trace."""
    token = object()
    _launch(token, lambda: _thread.start_new_thread(_run, (target, token)))


def _launch(token: object, begin: Callable[[], object]) -> None:
    _starting.add(token)
    try:
        begin()
    except RuntimeError:
        _starting.discard(token)
        raise


def _run(target: Callable[[], object], token: object) -> None:
    _running.add(identity := threading.get_native_id())
    _starting.discard(token)
    try:
        target()
    finally:
        _ended.append(identity)
        _running.discard(identity)


def _has_other_threads() -> bool:
    try:
        listed = set(map(int, os.listdir("/proc/self/task")))
    except OSError:  # Not Linux, so only Python's own are known.
        listed = {thread.native_id or 0 for thread in threading.enumerate()}
    starting = len(_starting)
    return len(listed - _running - set(_ended.copy())) > 1 + starting


class _WhileAlone(type):
    def __subclasscheck__(cls, category: type) -> bool:
        """Asked after the fork, by when libraries such as OpenBLAS have ended their threads."""
        return category is DeprecationWarning and not _has_other_threads()


class OnlyOurThreads(DeprecationWarning, metaclass=_WhileAlone):
    """In a filter, it matches a `DeprecationWarning` while the job has no threads but ours."""


def _before_fork() -> None:
    # Each time, since a filter that was added later would come first.
    is_first = bool(warnings.filters) and warnings.filters[0][2] is OnlyOurThreads
    if (_running or _starting or _ended) and not is_first:
        warnings.filterwarnings("ignore", _MESSAGE, OnlyOurThreads)


def _after_fork_in_child() -> None:
    for known in (_running, _ended, _starting):
        known.clear()


if sys.version_info >= (3, 12) and hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
