"""Checks of what users pass in. Each error shows the value received."""

import operator
import reprlib
import sys
from typing import Any

_EXACT = 2**53  # Values are kept as float64.


def integer(value: Any, what: str, least: int = -_EXACT, most: int = _EXACT) -> int:
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, got {reprlib.repr(value)}") from None
    if number < least:
        raise ValueError(f"{what} must be at least {least}, got {number}")
    if number > most:
        raise ValueError(f"{what} must be at most {most}, got {reprlib.repr(number)}")
    return number


def function(value: object, what: str) -> None:
    if not callable(value):
        raise TypeError(f"{what} must be callable, got {reprlib.repr(value)}")


def is_tensor(value: object) -> bool:
    """Whether it is PyTorch's, without importing PyTorch."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))
