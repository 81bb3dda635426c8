"""The names by which the first release pickled a watched object, under their old modules."""

import sys
from typing import Any

from statsagg._probes.pipeline import Origin, Watched
from statsagg._watch.adapters.iterable import watch as watch_iterable

__all__ = ["LoaderWatch", "Origin", "Pipeline", "view_of", "watch_iterable"]

Pipeline = Watched


def LoaderWatch(watched: Watched) -> Watched:
    return watched


def view_of(loader: Any, watched: Watched) -> Any:
    from statsagg._watch.adapters.torch_loader.loader import watch  # It imports PyTorch.

    return watch(loader, watched)


for _module in "iterable", "loader", "pipeline":
    sys.modules[f"statsagg._watch.{_module}"] = sys.modules[__name__]
