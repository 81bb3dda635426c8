"""Times what PyTorch does for each batch in the consumer's process: sampling, and pinning."""

import inspect
from collections.abc import Callable
from typing import Any

from torch.utils.data import BatchSampler, _utils, dataloader

from statsagg._core import tags
from statsagg._probes.attributes import class_attribute
from statsagg._probes.fuse import Fuse
from statsagg._probes.hooks import Hooks
from statsagg._probes.naming import location_of, name_of
from statsagg._probes.scope import Scope
from statsagg._probes.timer import Timer
from statsagg._schema.description import Role, Stage
from statsagg._watch.adapters.intercept import intercept
from statsagg._watch.adapters.torch_loader import handover
from statsagg._watch.adapters.torch_loader.latecomers import Latecomer
from statsagg._watch.callables import use_of

Finder = Callable[[], "LoopWork | None"]


class LoopWork:
    def __init__(self, scope: Scope, engine: Any, latecomer: Latecomer) -> None:
        self.latecomer, self.fuse = latecomer, Fuse(scope, "an iterator that had started")
        batches, items = engine.batch_sampler, engine.sampler
        own = (
            items
            if batches is None
            else batches.sampler
            if type(batches) is BatchSampler
            else batches
        )
        method = class_attribute(type(own), "__iter__")
        stage = Stage(f"sampler({name_of(type(own))})", Role.SAMPLER, location_of(method), -1)
        self.dataset = engine.dataset
        self.sampling = Timer(scope, stage, tag=tags.stage_tag("sampler", tags.CALL_TIME))
        self.pinning = handover.pinning_timer(scope, on_its_thread=False)
        # An `__iter__` that is not a generator does its work before the first batch is asked for.
        outermost = items if batches is None else batches
        use = use_of(class_attribute(type(outermost), "__iter__"), outermost)
        self.hooks = Hooks(
            [(*use, self.sampling)] if use and not inspect.isgeneratorfunction(use[0]) else []
        )


def time_sampling(find: Finder) -> None:
    """From now on, for the iterators of the pass that `find` knows of."""
    intercept(dataloader._BaseDataLoaderIter, "_next_index", _next_index, find)


def time_pinning(find: Finder) -> None:
    intercept(_utils.pin_memory, "pin_memory", _pin_memory, find)


def _next_index(find: Finder, untimed: Any, iterator: Any) -> Any:
    work = find()
    if work is None or work.dataset is not iterator._dataset:
        return untimed(iterator)
    index = work.sampling.call(untimed, (iterator,))
    rider = work.fuse.run(work.latecomer.rider_for, iterator, index)
    return index if rider is None else rider


def _pin_memory(find: Finder, untimed: Any, /, *args: Any, **keywords: Any) -> Any:
    if (work := find()) is not None:
        return work.pinning.call(untimed, args, keywords)
    return handover.pin_on_this_thread(untimed, args, keywords)
