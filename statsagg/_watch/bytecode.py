"""Judges from a class's code what it does with the callables that its objects hold."""

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from statsagg._watch.proxy import is_python_method

_TELLING_APART = frozenset({"id", "type"})
_INSPECTING = _TELLING_APART | {"isinstance", "hasattr", "getattr", "vars", "inspect", "signature"}


class Habits(NamedTuple):
    names: tuple[str, ...]
    """The attributes and globals that the code uses, in order."""
    inspects: bool
    """Whether it may look at what it loops over, rather than only call it."""


@functools.lru_cache(maxsize=256)
def habits_of(kind: Any, method: str) -> Habits:
    """Those of a method, with the methods of its class that it names."""
    names: dict[str, None] = {}
    followed: list[CodeType] = []

    def follow(name: str) -> None:
        if (code := _code_of(kind, name)) is not None:
            followed.append(code)
            for used in _names_in(code):
                if used not in names:
                    names[used] = None
                    follow(used)

    follow(method)
    return Habits(tuple(names), any(map(_inspects, followed)))


@functools.lru_cache(maxsize=256)
def would_notice_stand_in(kind: Any, attribute: str) -> bool:
    """Whether a method that uses the attribute also uses `is`, `id` or `type`."""
    methods = {name for base in kind.__mro__ for name in vars(base)} - {"__init__", "__repr__"}
    return any(
        code is not None
        and attribute in _names_in(code)
        and (_compares_identity(code) or not _TELLING_APART.isdisjoint(_globals_in(code)))
        for code in (_code_of(kind, method) for method in methods)
    )


def _code_of(kind: type, method: str) -> CodeType | None:
    function = inspect.getattr_static(kind, method, None)
    if not is_python_method(function):
        return None
    return getattr(inspect.unwrap(function), "__code__", None)


def _inspects(code: CodeType) -> bool:
    if not _INSPECTING.isdisjoint(_globals_in(code)) or _compares_identity(code):
        return True
    steps = list(_steps(code))
    looped = {_variable(after, 0) for step, after in steps if step.opname == "FOR_ITER"}
    return any(
        after.opname in ("LOAD_ATTR", "LOAD_METHOD") and _variable(step, -1) in looped
        for step, after in steps
        if "LOAD_FAST" in step.opname
    )


def _compares_identity(code: CodeType) -> bool:
    """Except with a constant, such as None."""
    return any(
        after.opname == "IS_OP" and step.opname != "LOAD_CONST" for step, after in _steps(code)
    )


def _names_in(code: CodeType) -> list[str]:
    return [name for part in _parts(code) for name in part.co_names]


def _globals_in(code: CodeType) -> set[str]:
    return {step.argval for step, _ in _steps(code) if step.opname == "LOAD_GLOBAL"}


def _variable(step: dis.Instruction, which: int) -> object:
    """From Python 3.13 on, one instruction can name two."""
    return step.argval[which] if isinstance(step.argval, tuple) else step.argval


def _steps(code: CodeType) -> Iterator[tuple[dis.Instruction, dis.Instruction]]:
    for part in _parts(code):
        yield from itertools.pairwise(dis.get_instructions(part))


def _parts(code: CodeType) -> Iterator[CodeType]:
    """With its comprehensions and inner functions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _parts(constant)
