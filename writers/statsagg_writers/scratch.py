"""This user's folder in the temporary directory, for files on their way to or from a store."""

import contextlib
import functools
import os
import tempfile
import time
from pathlib import Path

_KEPT_SECS = 7 * 86400  # Long enough to rescue what a job could not send.


def folder() -> Path:
    """It may not exist."""
    user = os.getuid() if hasattr(os, "getuid") else "files"
    return Path(tempfile.gettempdir(), f"statsagg-{user}")


def made_folder() -> Path:
    root = folder()
    root.mkdir(0o700, parents=True, exist_ok=True)
    if hasattr(os, "getuid") and root.lstat().st_uid != os.getuid():
        raise PermissionError(f"{root} belongs to another user; set TMPDIR to another directory")
    _remove_old_files(root)
    return root


@functools.cache  # Once in a process.
def _remove_old_files(root: Path) -> None:
    oldest = time.time() - _KEPT_SECS
    for directory, folders, names in os.walk(root, topdown=False):
        for path in (Path(directory, name) for name in (*names, *folders)):
            with contextlib.suppress(OSError):
                if path.stat().st_mtime < oldest:
                    (path.rmdir if path.is_dir() else path.unlink)()
