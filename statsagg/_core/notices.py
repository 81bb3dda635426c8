"""Warnings that are given once."""

from statsagg_writers import warn


class Notices:
    def __init__(self) -> None:
        self._given: dict[str, object] = {}

    def warn_once(self, topic: str, message: str) -> None:
        mine = object()
        if self._given.setdefault(topic, mine) is mine:  # Atomic, so threads cannot both warn.
            warn(f"statsagg: {message}", stacklevel=2)
