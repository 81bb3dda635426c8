"""Judges from an object's code what it does with the callables that it holds."""

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType, FunctionType

_TELLING_APART = frozenset({"id", "type"})
_INSPECTING = _TELLING_APART | {"isinstance", "hasattr", "getattr", "vars", "inspect", "signature"}


def code_of(kind: type, *methods: str) -> CodeType | None:
    """That of the first of `methods` which the class has in Python."""
    for method in methods:
        function = inspect.getattr_static(kind, method, None)
        if type(function) is FunctionType:
            return getattr(inspect.unwrap(function), "__code__", None)
    return None


@functools.lru_cache(maxsize=256)
def names_in(code: CodeType | None) -> tuple[str, ...]:
    """The attributes and globals that it uses, in order."""
    return tuple(name for part in _parts(code) for name in part.co_names)


@functools.lru_cache(maxsize=256)
def inspects(code: CodeType) -> bool:
    """Whether it may look at what it loops over, rather than only call it."""
    if _INSPECTING.intersection(names_in(code)) or _compares_identity(code):
        return True
    steps = list(_steps(code))
    looped = {after.argval for step, after in steps if step.opname == "FOR_ITER"}
    return any(
        after.opname in ("LOAD_ATTR", "LOAD_METHOD") and _variable(step) in looped
        for step, after in steps
        if "LOAD_FAST" in step.opname
    )


@functools.lru_cache(maxsize=256)
def would_notice_stand_in(kind: type, attribute: str) -> bool:
    """Whether a method that uses the attribute also uses `is`, `id` or `type`."""
    methods = {name for base in kind.__mro__ for name in vars(base)} - {"__init__", "__repr__"}
    return any(
        code is not None
        and attribute in names_in(code)
        and (_compares_identity(code) or not _TELLING_APART.isdisjoint(_globals_in(code)))
        for code in (code_of(kind, method) for method in methods)
    )


def _compares_identity(code: CodeType) -> bool:
    """Except with a constant, such as None."""
    return any(
        after.opname == "IS_OP" and step.opname != "LOAD_CONST" for step, after in _steps(code)
    )


def _globals_in(code: CodeType) -> set[str]:
    return {step.argval for step, _ in _steps(code) if step.opname == "LOAD_GLOBAL"}


def _variable(step: dis.Instruction) -> object:
    """The last one, where an instruction names two."""
    return step.argval[-1] if isinstance(step.argval, tuple) else step.argval


def _steps(code: CodeType) -> Iterator[tuple[dis.Instruction, dis.Instruction]]:
    for part in _parts(code):
        yield from itertools.pairwise(dis.get_instructions(part))


def _parts(code: CodeType | None) -> Iterator[CodeType]:
    """With its comprehensions and inner functions."""
    if code is not None:
        yield code
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from _parts(constant)
