"""Makes code that a function can run in place of its own, and that passes for its own.

A stub has the same parameters, variables, names, flags and place in the source. It makes a function
of the original code, with the same globals and closure, and gives that and its arguments to a
callback. Under `torch.compile` it makes the call itself, so the compiler never meets the callback.
"""

import ast
import functools
import inspect
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

_KINDS = {
    inspect.CO_GENERATOR: ("def", "yield from"),
    inspect.CO_COROUTINE: ("async def", "await"),
    0: ("def", ""),
}
_ASKING_TORCH = """
def compiling():
    import torch
    return torch.compiler.is_dynamo_compiling() or {in_a_compiled_call}
"""


def stub_for(code: CodeType, callback: Callable[..., Any], key: object) -> CodeType:
    """It returns `callback(key, function, args, keywords)`. Not for an asynchronous generator."""
    count = code.co_argcount
    template = _template(
        count,
        code.co_varnames[count : count + code.co_kwonlyargcount],
        code.co_flags,
        code.co_nlocals,
        len(code.co_freevars),
    )
    filling = {
        "<own>": code,
        "<compiling>": _asking(compiling() is not bool),
        "<call>": callback,
        "<key>": key,
    }

    def filled(constant: Any) -> Any:
        marks = constant.co_consts if isinstance(constant, CodeType) else (constant,)
        return next((filling[mark] for mark in marks if mark in filling), constant)

    return template.replace(
        co_consts=tuple(map(filled, template.co_consts)),
        **{name: getattr(code, name) for name in _kept_attributes()},
    )


def compiling() -> Callable[[], Any]:
    """A function that says whether `torch.compile` is at work on this thread."""
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(torch, "compiler"):
        return bool
    is_tracing = torch.compiler.is_dynamo_compiling
    # Where it has given up on a frame, it still traces that frame's callees.
    is_active = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", bool)
    return lambda: is_tracing() or is_active()


def uncompiled(method: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For a method that a loop may call from inside `torch.compile`."""

    @functools.wraps(method)
    def call(self: Any) -> Any:
        return (sys.modules["torch"].compiler.disable(method) if compiling()() else method)(self)

    return call


@functools.cache
def _asking(has_torch: bool) -> CodeType:
    """The same question, as code that needs no globals and no closure."""
    if not has_torch:
        return (lambda: False).__code__
    ask = "torch._C._dynamo.eval_frame.get_eval_frame_callback()"
    known = hasattr(sys.modules["torch"]._C._dynamo.eval_frame, "get_eval_frame_callback")
    module = compile(_ASKING_TORCH.format(in_a_compiled_call=known and ask), __file__, "exec")
    return next(each for each in module.co_consts if isinstance(each, CodeType))


def _kept_attributes() -> list[str]:
    names = "name qualname filename firstlineno flags posonlyargcount varnames freevars names"
    return [f"co_{name}" for name in names.split() if hasattr(CodeType, f"co_{name}")]


@functools.lru_cache(maxsize=256)
def _template(
    positional: int, keyword_only: tuple[str, ...], flags: int, variables: int, free: int
) -> CodeType:
    """Variables are numbered, since real ones need not be valid names."""
    names = (f"v{number}" for number in range(variables))
    args = [next(names) for _ in range(positional)]
    keywords = {name: next(names) for name in keyword_only}
    rest = [f"*{next(names)}"] if flags & inspect.CO_VARARGS else []
    more = [f"**{next(names)}"] if flags & inspect.CO_VARKEYWORDS else []
    parameters = [*args, *(rest or ["*"] * bool(keywords)), *keywords.values(), *more]
    given = "".join(f"{each}, " for each in args + rest)
    named = ", ".join([*(f"{name!r}: {each}" for name, each in keywords.items()), *more])
    cells = "".join(f"c{number:05}, " for number in range(free))  # Closures are in sorted order.
    own = f"(lambda: {{'<own>': ({cells})}})"
    define, wait = _KINDS[flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE)]
    direct = f"{own}({given}**{{{named}}})" if named else f"{own}({given})"
    timed = f"(0 or '<call>')('<key>', {own}, ({given}), {{{named}}})"
    body = f"return ({wait} ({direct} if (lambda: '<compiling>')() else {timed}))"
    unreached = "".join(f"; {name} = 0" for name in names)
    tree = ast.parse(f"def f({cells}):\n {define} f({', '.join(parameters)}): {body}{unreached}")
    for node in ast.walk(tree):  # Or a traceback would underline parts of the user's line.
        if hasattr(node, "col_offset"):
            vars(node).update(col_offset=-1, end_col_offset=-1)
    code = compile(tree, "<stub>", "exec")
    for _ in range(2):
        code = next(each for each in code.co_consts if isinstance(each, CodeType))
    return code
