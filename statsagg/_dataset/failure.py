"""Errors travel down a pipeline as elements.

A generator that raises is finished, so this is what lets iteration go on after an element fails.
It also keeps errors in order across threads.
"""

from collections.abc import Generator
from contextlib import suppress
from typing import Any

Elements = Generator[Any, None, None]
END: Any = object()


class Failure:
    __slots__ = ("error",)

    def __init__(self, error: BaseException, stage: str) -> None:
        if isinstance(error, StopIteration):  # Raised as it is, it would end the loop in silence.
            cause, error = error, RuntimeError("the function raised StopIteration")
            error.__cause__ = cause
        note = f"Raised in the statsagg stage {stage!r}"
        with suppress(AttributeError, TypeError):  # Some exceptions are frozen.
            notes = getattr(error, "__notes__", [])
            if note not in notes:
                error.__notes__ = [*notes, note]  # As `add_note`, which Python 3.10 lacks.
        self.error = error

    def take(self) -> BaseException:
        """Give up the error, whose traceback would otherwise keep the iterator alive in a cycle."""
        error = self.error
        del self.error
        return error
