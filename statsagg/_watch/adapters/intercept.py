"""The one way in which a library's private function is wrapped for good."""

import functools
from collections.abc import Callable
from typing import Any


@functools.cache
def intercept(owner: object, name: str, handler: Callable[..., Any], *given: object) -> None:
    """From now on, a call is `handler(*given, original, ...)`. Asking again changes nothing."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def intercepted(*args: Any, **keywords: Any) -> Any:
        return handler(*given, original, *args, **keywords)

    setattr(owner, name, intercepted)
