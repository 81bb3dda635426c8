"""Adapters read libraries' private attributes, so each says which versions it knows."""

import contextlib
import importlib.metadata
import re
import sys
from collections.abc import Iterator


class Unseen(Exception):
    """A pipeline cannot be looked into. The text says why, as a note for the report."""


@contextlib.contextmanager
def knowing(library: str, least: tuple[int, ...], below: tuple[int, ...]) -> Iterator[None]:
    """For code that looks into the library's objects, and finds an attribute missing if not."""
    version = getattr(sys.modules.get(library), "__version__", None)
    version = str(version or importlib.metadata.version(library))
    unknown = Unseen(f"statsagg does not know {library} {version}, so it is timed whole.")
    if not least <= tuple(map(int, re.findall(r"\d+", version)[:3])) < below:
        raise unknown
    try:
        yield
    except (AttributeError, KeyError, ImportError) as error:
        raise unknown from error
