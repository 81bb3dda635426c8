"""One thread in each process samples the stacks of the threads that are working for a pipeline.

It also notices stalls, and reads the process's vitals. It ends when no pipeline is running.
"""

from __future__ import annotations

import functools
import os
import random
import time
from collections import Counter
from contextlib import suppress

from statsagg._core import tags
from statsagg._core.pull import store_of
from statsagg._core.recorders import Recorder
from statsagg._core.series import Key
from statsagg._probes import alarm, collector, stacks
from statsagg._probes.contention import crowding
from statsagg._probes.fuse import Fuse
from statsagg._probes.glimpse import Seen, glimpses
from statsagg._probes.presence import Presence, open_presences
from statsagg._probes.scope import Scope
from statsagg._probes.stalls import StallWatch
from statsagg._probes.timer import all_threads
from statsagg._probes.vitals import Vitals
from statsagg._schema.samples import Site

# 120 samples find the top line, and 700 give each share to within 5 points.
_FIRST_SECS, _FIRST_GAP_SECS = 1.5, 0.01
_YOUNG_SECS, _YOUNG_GAP_SECS = 20, 0.03
_GAPS_IN_AN_AGE = 300  # From then on. Shares keep about the error that they have by then.
_LONGEST_GAP_SECS = 0.5  # So that stalls are seen.
# Where fewer samples than this find work, as in a loop that only waits for workers, they thin out.
_LEAST_AT_WORK, _MOST_THINNING = 0.15, 10
# A thread that wakes finds cold caches, so samples are read in bursts. A worker that ends takes its
# last burst with it, so they start short.
_SHORTEST_BURST_SECS, _BURSTS_IN_AN_AGE, _LONGEST_BURST_SECS = 0.05, 6, 1.0
_LONGEST_BURST = 24  # Reading more would hold the GIL for over a millisecond.
# Of the usual wait for the GIL, which native calls make long. More would be cheaper, but samples
# near the end of such a call would slip to the next line.
_PATIENCE = 1 / 4
_LEAST_PATIENCE_SECS, _MOST_PATIENCE_SECS = 20e-6, 2e-3
_FREE_SITES, _MOST_SITES = 300, 1000
_WINDOW, _HITS_TO_COUNT = 200, 5  # Past the free sites, a line must be this hot to get a counter.
_BIASED = "Lines that hold the GIL for under 5 ms are under-counted here, which needs Linux."

_sampler: _Sampler | None = None


def sample(presence: Presence, vitals: Vitals | None = None, scope: Scope | None = None) -> None:
    """From now on, for as long as that is open. Vitals go to `scope`, or to the presence's."""
    if vitals is not None:
        presence.on_sample = functools.partial(vitals.read_if_due, scope or presence.scope)
    Fuse(presence.scope, "lines").run(_start, presence)


def _start(presence: Presence) -> None:
    global _sampler
    if store_of(presence.scope.aggregator) is None or not presence.scope.clock.is_real:
        return
    presence.is_sampled = True
    collector.watch()
    if _sampler is not None:
        _sampler.begin_pass(is_first=_age_secs(presence) < _FIRST_SECS)
    else:
        _sampler = sampler = _Sampler()
        try:
            alarm.start_thread(sampler.run)
        except RuntimeError:
            _sampler = None
            raise


class _Counters:
    """The seconds at each site of one pipeline, in bounded memory."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._recorders: dict[Site, Recorder] = {}
        self._hits: Counter[Site] = Counter()

    def add(self, site: Site, secs: float) -> None:
        known = self._recorders
        if site not in known and len(known) >= _FREE_SITES:
            site = site._replace(path=site.path[:1])
            if site not in known and not self._has_become_hot(site):
                site = Site(site.stage)
        if site not in known:
            known[site] = self._scope.at(site, tags.SAMPLED_SECS)
        known[site].add(secs)

    def _has_become_hot(self, site: Site) -> bool:
        if self._hits.total() >= _WINDOW:
            self._hits.clear()
        self._hits[site] += 1
        return self._hits[site] >= _HITS_TO_COUNT and len(self._recorders) < _MOST_SITES


class _Sampler:
    def __init__(self) -> None:
        self.alarm = alarm.Alarm()
        self._counters: dict[tuple[str, Key], _Counters] = {}
        self._stalls = StallWatch()
        self._jitter = random.Random()  # Our own, so that the job's random sequence is untouched.
        self._born = time.perf_counter()
        self._going_on: list[bool] = []
        self._delay, self._at_work = 0.0, 2 * _LEAST_AT_WORK  # Of recent samples.

    def begin_pass(self, is_first: bool) -> None:
        """It may need samples more often, and of other threads. A new pipeline starts afresh."""
        if is_first:
            self._born, self._at_work = time.perf_counter(), 2 * _LEAST_AT_WORK
        self._going_on.clear()

    def run(self) -> None:
        global _sampler
        try:
            while gaps := list(map(_gap_for, _sampled())):
                thinning = _LEAST_AT_WORK / max(self._at_work, _LEAST_AT_WORK / _MOST_THINNING)
                self._take_turn(min(_LONGEST_GAP_SECS, min(gaps) * max(1.0, thinning)))
        except Exception as error:
            for presence in _sampled():
                presence.is_sampled = False
                Fuse(presence.scope, "lines").blow(error)
        finally:
            _sampler = None
            self._stalls.keep_only(set())
            self.alarm.close()
            collector.unwatch()
        for presence in _sampled()[:1]:  # It began while this thread was ending.
            sample(presence)

    def _take_turn(self, gap: float) -> None:
        secs = max(_SHORTEST_BURST_SECS, (time.perf_counter() - self._born) / _BURSTS_IN_AN_AGE)
        count = min(_LONGEST_BURST, round(min(secs, _LONGEST_BURST_SECS) / (gap + self._delay)))
        naps = [gap * (0.5 + self._jitter.random()) for _ in range(max(1, count))]
        self._going_on[:] = [True] * len(naps)
        self.alarm.ready(
            min(_MOST_PATIENCE_SECS, max(_LEAST_PATIENCE_SECS, _PATIENCE * self._delay))
        )
        sleeps = zip(self._going_on, self.alarm.sleep(*naps), strict=False)
        threads, before = [each for each in all_threads() if each.started], time.perf_counter()
        taken = glimpses(threads, sleeps, len(naps))
        collections = collector.record()
        for (woke, at_work), nap in zip(taken, naps, strict=False):
            due, before = before + nap, woke
            delay = max(0.0, woke - due)  # It was kept waiting by the very line that it finds.
            collecting = {
                each.thread: each.stage for each in collections if each.began <= due <= each.ended
            }
            working = {
                seen.thread
                for seen in at_work
                if self._sample(seen, gap + delay, woke, collecting.get(seen.thread))
            }
            self._stalls.keep_only(working)
            self._delay += (min(delay, _LONGEST_GAP_SECS) - self._delay) / 8
            self._at_work += (bool(working) - self._at_work) / 16
        for presence in _sampled():
            if presence.on_sample is not None:
                presence.on_sample()

    def _sample(self, seen: Seen, secs: float, when: float, collector_stage: str | None) -> bool:
        """Whether the thread was working for a pipeline."""
        timer, presence = seen.timer, seen.presence
        scope = inside.scope if (inside := timer or presence) else None
        if scope is None or not scope.pipeline or not (store := store_of(scope.aggregator)):
            return False
        if not scope.clock.is_real:  # Another pipeline keeps this thread running.
            return False
        stage = collector_stage or (timer.stage.name if timer else "")
        site, names, _ = stacks.place_of(seen.frames, presence is not None, stage)
        if timer is None and presence and (not presence.is_sampled or presence.is_idle(names)):
            return False
        if collector_stage and "gc.collect" not in (*site.path, site.line.source.partition("(")[0]):
            site = Site(collector_stage)  # The line that sets off a collection is not its cause.
        key = store.identity, scope.key
        if key not in self._counters:
            running = {each.scope.key for each in _sampled()}
            self._counters = {k: c for k, c in self._counters.items() if k[1] in running}
            self._counters[key] = _Counters(scope)
            if not self.alarm.prompt:
                scope.note(_BIASED, warn=False)
        self._counters[key].add(site, secs)
        self._stalls.consider(seen, when, scope, site)
        return True


def _age_secs(presence: Presence) -> float:
    return time.time() - presence.scope.began - presence.late_secs


def _gap_for(presence: Presence) -> float:
    return gap_secs(_age_secs(presence), presence.sparseness, crowding())


def gap_secs(age_secs: float, sparseness: float, crowded: float) -> float:
    """Work that has only part of a core gets that part of the samples, so they cost it no more."""
    if age_secs < _FIRST_SECS:
        return sparseness * _FIRST_GAP_SECS
    gap = _YOUNG_GAP_SECS if age_secs < _YOUNG_SECS else age_secs / _GAPS_IN_AN_AGE
    return max(sparseness, crowded) * gap


def _sampled() -> list[Presence]:
    return [each for each in open_presences() if each.is_sampled]


def _after_fork_in_child() -> None:
    global _sampler
    if _sampler is not None:
        with suppress(OSError):
            _sampler.alarm.close()
    _sampler = None
    collector.unwatch()
    for presence in _sampled():
        presence.is_sampled = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
