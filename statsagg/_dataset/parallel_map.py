"""Mapping on several threads, in order."""

import threading
from collections.abc import Callable
from contextlib import closing
from queue import SimpleQueue
from typing import Any

from statsagg._core import tags
from statsagg._core.series import Kind
from statsagg._dataset.buffer import Buffer, join_threads, start_thread
from statsagg._dataset.failure import END, Elements, Failure
from statsagg._dataset.sequential import in_batches
from statsagg._dataset.site import Site, untimed
from statsagg._dataset.stop import Stop, Stopped
from statsagg._probes.timer import Timer
from statsagg._probes.utilization import Utilization


class _Pool:
    """Up to `size` threads, started as there is work for them."""

    def __init__(self, site: Site, stop: Stop, function: Callable[[Any], Any], size: int) -> None:
        self._site, self._function, self._size = site, function, size
        self._tasks: SimpleQueue[tuple[Any, SimpleQueue[Any]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._timers: list[Timer] = []
        self._stop = Stop(stop)

    @property
    def busy_secs(self) -> float:
        return sum([timer.total_secs for timer in self._timers])

    def submit_input(self, stop: Stop) -> Elements:
        """For each input element, the queue in which its result will appear."""
        try:
            with closing(self._site.inputs[0].open(stop)) as source:
                for element in source:
                    if type(element) is Failure:
                        yield element
                        continue
                    if len(self._threads) < self._size:
                        self._threads.append(start_thread(self._site, self._work))
                    result: SimpleQueue[Any] = SimpleQueue()
                    self._tasks.put((element, result))
                    yield result
        finally:
            self._tasks.put(None)

    def close(self) -> None:
        self._stop.request()
        self._tasks.put(None)
        join_threads(self._threads, self._stop)

    def _work(self) -> None:
        site = self._site
        if timer := site.timer(shown=True):
            self._timers.append(timer)
        call = timer.call if timer else untimed
        while task := self._tasks.get():
            element, result = task
            if self._stop.requested:
                result.put(END)
                continue
            try:
                result.put(call(self._function, (element,)))
            except BaseException as error:
                result.put(Failure(error, site.name))
        self._tasks.put(None)  # For the next thread.


def mapping_in_parallel(
    site: Site, stop: Stop, function: Callable[[Any], Any], threads: int, ahead: int = 0
) -> Elements:
    utilization = Utilization(site.recorder(Kind.SCALAR, tags.THREAD_UTILIZATION), threads)
    count_taken = site.steady_count(site.name, tags.CONSUMED)
    stop = Stop(stop)
    pool = _Pool(site, stop, function, threads)
    # Twice the threads, so that one slow element does not leave the others idle.
    pending = Buffer(site, stop, pool.submit_input, max(2 * threads, ahead))
    try:
        for result in pending:
            element = result if type(result) is Failure else result.get()
            if element is END:
                raise Stopped
            if type(element) is Failure and not isinstance(element.error, Exception):
                raise element.take()  # Such as SystemExit, which ends the pass as in any map.
            count_taken()
            utilization.update(pool.busy_secs)
            yield element
    finally:
        stop.request()
        pool.close()
        pending.close()


def mapping_and_batching(
    site: Site, stop: Stop, function: Callable[[Any], Any], threads: int, size: int, drop: bool
) -> Elements:
    mapped = mapping_in_parallel(site, stop, function, threads, ahead=size)
    return in_batches(site, site.stacker(), mapped, size, drop)
