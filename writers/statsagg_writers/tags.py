"""Remembers the kind of data under each tag, in bounded memory."""

import hashlib

MAX_TAGS = 50_000
SHORT_TAG_CHARS = 200
"""Longer tags are remembered by a digest."""


class TagTable:
    """Not thread-safe: the writer holds its lock."""

    def __init__(self) -> None:
        self._kinds: dict[str | bytes, str] = {}

    def kind(self, tag: str) -> str | None:
        return self._kinds.get(_key(tag))

    def admit(self, tag: str, kind: str) -> bool:
        """Remember a tag, or return false if it is new and the table is full."""
        key = _key(tag)
        if len(self._kinds) < MAX_TAGS:
            self._kinds.setdefault(key, kind)
        return key in self._kinds


def check_kind(tag: str, kind: str, earlier_kind: str | None) -> None:
    if earlier_kind not in (None, kind):
        raise ValueError(f"tag {tag!r} already holds {earlier_kind}, so it cannot take {kind}")


def _key(tag: str) -> str | bytes:
    return tag if len(tag) <= SHORT_TAG_CHARS else hashlib.sha256(tag.encode()).digest()
