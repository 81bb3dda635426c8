"""Notices when a framework builds a plain loader from the parts of a watched one.

Such a loader takes the watched one's `collate_fn`, so that is where the notice travels.
"""

import sys
import threading
from typing import Any

from torch.utils.data import get_worker_info

from statsagg._core.notices import Notices
from statsagg._watch.handover import Deferred
from statsagg._watch.proxy import Proxy

_notices = Notices()


class LentCollate(Proxy):
    """A watched loader's `collate_fn`, as anyone but that loader gets it."""

    __slots__ = ("_statsagg_loader",)

    def __init__(self, collate: Any, loader: tuple[str, str]) -> None:
        """`loader` is the watched loader's identity and name."""
        super().__init__(collate)
        self._statsagg_loader = loader

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        batch, loader = self.__wrapped__(*args, **keywords), self._statsagg_loader
        caller = sys._getframe(1)
        if caller.f_globals.get("__name__") != "torch.utils.data._utils.fetch":
            return batch
        above = caller.f_back and caller.f_back.f_code.co_name
        in_worker = get_worker_info() is not None
        if not in_worker:
            return _warn(batch, *loader)
        if above == "_worker_loop" and threading.current_thread() is threading.main_thread():
            return Deferred(lambda: (_warn, (batch, *loader)))  # Warns in the parent.
        return batch

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return LentCollate, (self.__wrapped__, self._statsagg_loader)


def users_collate(collate: Any) -> Any:
    return collate.__wrapped__ if type(collate) is LentCollate else collate


def _warn(batch: object, identity: str, name: str) -> object:
    _notices.warn_once(
        identity,
        f"the watched loader {name!r} was rebuilt as a new DataLoader, whose waits are not timed. "
        "Call statsagg.watch() on the loader that the loop iterates, for example on what "
        "accelerator.prepare() returns.",
    )
    return batch
