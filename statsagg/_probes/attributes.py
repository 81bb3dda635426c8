"""Reads objects without running their code."""

import functools
import sys
from contextlib import suppress
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any


def class_attribute(kind: type, name: str) -> Any:
    """As the class holds it, or None."""
    for base in kind.__mro__:
        if name in (held := vars(base)):
            return held[name]
    return None


def attributes_of(value: object, slots: bool = False) -> dict[str, Any]:
    """Not to be changed: it may be the object's own dict."""
    access, members = _layout(type(value))  # type: ignore[arg-type]
    found: dict[str, Any] = {} if access is None else access.__get__(value)
    if slots and members:
        found = dict.copy(found)
        for name, member in members:
            with suppress(AttributeError):  # Not set.
                found[name] = member.__get__(value)
    return found


@functools.lru_cache(maxsize=128)
def _layout(kind: type) -> tuple[Any, list[tuple[str, Any]]]:
    """What reads an instance's dict, and its slots."""
    access = class_attribute(kind, "__dict__")
    plain = type(access) in (GetSetDescriptorType, MemberDescriptorType)
    held = (vars(base).items() for base in kind.__mro__ if "__slots__" in vars(base))
    members = [pair for items in held for pair in items if type(pair[1]) is MemberDescriptorType]
    return access if plain and not issubclass(kind, type) else None, members


def is_a(value: object, module: str, name: str) -> bool:
    """Like `isinstance`, but it imports nothing and runs none of the value's code."""
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))
