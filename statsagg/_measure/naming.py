"""Readable names for functions, and where they are defined."""

import functools
import inspect
import itertools
import sys
from collections.abc import Container
from types import FrameType
from typing import Any

from statsagg_writers import clean_text


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None)
    return clean_text(name if isinstance(name, str) and name else type(function).__name__)


def location_of(function: Any) -> str | None:
    """`file:line` of a function, or of the method that calling an object runs."""
    while isinstance(function, functools.partial):
        function = function.func
    kind = type(function)
    call = inspect.getattr_static(kind, "__call__", None)
    candidates: list[Any] = [function, getattr(kind, "forward", None), call]
    for candidate in candidates:
        if inspect.isroutine(candidate) or hasattr(candidate, "__wrapped__"):
            code = getattr(inspect.unwrap(candidate), "__code__", None)
            if code is not None:
                return clean_text(f"{code.co_filename}:{code.co_firstlineno}")
    return None


def caller_location() -> str | None:
    """`file:line` of the nearest caller outside this package."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith("statsagg._dataset"):
        frame = frame.f_back
    return frame and clean_text(f"{frame.f_code.co_filename}:{frame.f_lineno}")


def unique(name: str, taken: Container[str]) -> str:
    """`name`, or else the first of `name_2`, `name_3` and so on that is free."""
    numbered = (f"{name}_{number}" for number in itertools.count(2))
    return next(option for option in itertools.chain([name], numbered) if option not in taken)
