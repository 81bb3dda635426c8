"""Local copies of the files in a store, which is how every reader reads a URL.

The copies outlast the process, and only what is new is fetched.
"""

import contextlib
import errno
import os
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from statsagg_writers import names, scratch
from statsagg_writers.logdir import Logdir, Url

_COPIES = "copies"
_FETCHES_AT_ONCE = 16
_PIECE_BYTES = 32 << 20
_OVERLAP_BYTES = 64  # Fetched again, to tell a file that has grown from another of its name.


def local_copy(
    logdir: Logdir, wanted: Callable[[str], bool] = names.holds_events, *, deep: bool = True
) -> Path:
    """A local path itself. For a URL, an up-to-date copy of the files whose names are `wanted`.

    `deep` includes the folders below. Raises OSError, and FileNotFoundError for an empty place.
    """
    if isinstance(logdir, Path):
        return logdir
    scratch.made_folder()
    copy, sizes = _copy_of(logdir), sizes_in(logdir, deep=deep)
    if not sizes:
        raise FileNotFoundError(errno.ENOENT, "No such event file or directory", str(logdir))
    files = {
        copy / name: (logdir / name if name else logdir, size)
        for name, size in sizes.items()
        if not name or wanted(name.rpartition("/")[2])
    }
    if "" not in sizes:
        copy.mkdir(parents=True, exist_ok=True)
    for path in copy.glob("**/*" if deep else "*"):
        if path not in files and wanted(path.name) and path.is_file():
            path.unlink(missing_ok=True)
    due = [(url, size, path) for path, (url, size) in files.items() if _is_stale(path, size)]
    with _as_os_error(logdir), ThreadPoolExecutor(_FETCHES_AT_ONCE, "statsagg-fetch") as pool:
        file_system, _ = logdir.connect()
        list(pool.map(lambda job: _fetch(file_system, *job), due))
    return copy


def sizes_in(url: Url, *, deep: bool) -> dict[str, int]:
    """Of the files there now, by their paths below it. The path of a file's own URL is empty."""
    with _as_os_error(url), contextlib.suppress(FileNotFoundError):
        file_system, root = url.connect()
        file_system.invalidate_cache()
        found = file_system.find(root, detail=True) if deep else _listing(file_system, root)
        sizes = {
            path.strip("/").removeprefix(root.strip("/")).lstrip("/"): info["size"]
            for path, info in found.items()
            if info["type"] == "file" and not path.endswith("/")  # Those stand for folders.
        }
        return {name: size for name, size in sizes.items() if ".." not in name.split("/")}
    return {}


def shown(path: Path) -> str:
    """What to call a file or folder in a message: for a copy, its URL."""
    if not path.is_relative_to(root := scratch.folder() / _COPIES) or path == root:
        return str(path)
    start, *rest = path.relative_to(root).parts
    return unquote(start) + "/".join(rest)


def _copy_of(url: Url) -> Path:
    protocol, _, place = url.text.partition("://")
    start = f"{protocol}://{'/' * place.startswith('/')}"
    parts = ("%2E%2E" if part == ".." else part for part in place.split("/"))
    return Path(scratch.folder(), _COPIES, quote(start, safe=""), *parts)


def _listing(file_system: Any, root: str) -> dict[str, Any]:
    return {info["name"]: info for info in file_system.ls(root, detail=True)}


def _is_stale(copy: Path, size: int) -> bool:
    return names.is_latest_name(copy.name) or not copy.exists() or copy.stat().st_size != size


def _fetch(file_system: Any, url: Url, size: int, copy: Path) -> None:
    _, path = url.connect()
    try:
        if names.is_latest_name(copy.name):
            _replace(copy, file_system.cat_file(path))
            return
        if not (held := _bytes_held(file_system, path, size, copy)):
            _replace(copy, b"")
        with copy.open("r+b") as file:  # Another reader may write the same bytes at the same time.
            file.seek(held)
            for start in range(held, size, _PIECE_BYTES):
                end = min(size, start + _PIECE_BYTES)
                file.write(file_system.cat_file(path, start=start, end=end))
    except FileNotFoundError:  # It has gone since it was listed.
        copy.unlink(missing_ok=True)


def _bytes_held(file_system: Any, path: str, size: int, copy: Path) -> int:
    """How much of the file's start the copy has."""
    if not copy.exists() or not 0 < (held := copy.stat().st_size) <= size:
        return 0
    with copy.open("rb") as file:
        start = file.seek(max(0, held - _OVERLAP_BYTES))
        matches = file.read(held - start) == file_system.cat_file(path, start=start, end=held)
    return held if matches else 0


def _replace(copy: Path, content: bytes) -> None:
    if not copy.exists() or copy.stat().st_size != len(content) or copy.read_bytes() != content:
        copy.parent.mkdir(parents=True, exist_ok=True)
        draft = copy.with_name(f".{uuid.uuid4().hex}")
        draft.write_bytes(content)
        os.replace(draft, copy)


@contextlib.contextmanager
def _as_os_error(url: Url) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each driver has errors of its own.
        raise OSError(f"cannot read {url}: {str(error) or repr(error)}") from error
