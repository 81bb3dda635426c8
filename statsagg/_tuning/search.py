"""Decides which setting to try next, and which one has won. It runs nothing itself.

The model's favourite comes first. Then come single changes to the leader that its measurements
give a reason for. Last, the settings that could still win take turns, with the loader's own.
"""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

from statsagg._tuning.measurement import Measurement
from statsagg._tuning.setting import DEFAULT_PREFETCH, Setting

TOLERANCE = 0.03
"""A cheaper setting wins if it is within this share of the fastest."""
_LEAST_NOISE = 0.04  # Between two runs of one setting, until more is seen.
_MOST_RUNS = 3
_WARMED, _MOST_RESTARTS = 1.5, 2  # Noise seldom makes a setting so many times as fast again.
_WATCHING = 1.5  # It can make tiny batches and epochs so many times as slow.
_MODEL_ERROR = 1.4  # The worst that the benchmark of predictions has shown.
_WORTH_DOUBLING = 1.6
_MOST_PREFETCH = 16
_MEMORY_SHARE = 0.6  # Of what is free. The job has other uses for the rest.


def worker_counts(cores: float, own: int, epoch_batches: int | None) -> list[int]:
    """0, 1, 2, 3, 4, 6, 8, 12 and so on. Workers that wait for storage can outnumber the cores."""
    most = min(max(32, 2 * cores), epoch_batches or math.inf)
    steps = {base * 2**power for base in (2, 3) for power in range(10)} | {0, 1, int(cores)}
    return sorted({count for count in steps if count <= most} | {own})


class Search:
    def __init__(
        self, own: Setting, counts: Sequence[int], cores: float, epoch_batches: int | None
    ) -> None:
        self.own, self.counts, self.epoch_batches = own, counts, epoch_batches
        self.runs: dict[Setting, list[Measurement]] = {}
        self.problems: dict[Setting, str] = {}
        self.restarts = 0
        self.batch_share = 0.0
        """Of the free memory, what one batch takes."""
        self._cores = cores
        self._predicted: Mapping[int, float] = {}
        self._leader_before = own
        self._warmed_up: set[Setting] = set()

    def add(self, setting: Setting, found: Measurement) -> None:
        self.epoch_batches = found.epoch_batches or self.epoch_batches
        if self._has_warmed(setting, found) and self.restarts < _MOST_RESTARTS:
            # A cache has filled, so what was measured before cannot be compared with what follows.
            self._leader_before, self._predicted = self.choice(), {}
            self.restarts += 1
            self.runs.clear()
        elif self.restarts and found.read_further and setting not in self._warmed_up:
            self._warmed_up.add(setting)  # It filled the cache, and will be asked for again.
            return
        self._predicted = found.predicted or self._predicted
        # Watching has a cost, so a watched run stands only until there is another.
        unwatched = [run for run in self.runs.get(setting, []) if run.predicted is None]
        self.runs[setting] = [*unwatched, found]

    def fail(self, setting: Setting, problem: str) -> None:
        self.problems[setting] = problem
        if setting != self.own:  # The user runs it anyway, so its earlier figures stand.
            self.runs.pop(setting, None)

    def rate(self, setting: Setting) -> float:
        return statistics.median(self._rates(setting))

    def choice(self) -> Setting:
        """The cheapest that is nearly as fast as the fastest."""
        return self._cheapest_of(list(self.runs)) if self.runs else self.own

    def to_explore(self) -> Setting | None:
        untried = (s for s in self._ideas() if s not in self.runs and s not in self.problems)
        return next(
            (s for s in untried if s.workers in self.counts and self._fits_in_memory(s)), None
        )

    def to_confirm(self) -> Setting | None:
        """Each finalist runs at least twice, and again while noise could change the winner."""
        for needed in (self.own, self._leader_before):
            if needed not in self.runs and needed not in self.problems:
                return needed
        if not self.runs:
            return None
        choice, rivals = self.choice(), self._rivals()
        wanted = dict.fromkeys([self.own, choice], 2)
        wanted |= dict.fromkeys([choice, *rivals] if rivals else [], _MOST_RUNS)
        due = [
            s for s, runs in wanted.items() if s not in self.problems and len(self.runs[s]) < runs
        ]
        return min(due, key=lambda setting: len(self.runs[setting]), default=None)

    def _rates(self, setting: Setting) -> list[float]:
        return [found.throughput(self.epoch_batches) for found in self.runs.get(setting, [])]

    def _has_warmed(self, setting: Setting, found: Measurement) -> bool:
        was_watched = any(run.predicted is not None for run in self.runs.get(setting, []))
        usual = max(self._rates(setting), default=math.inf) * (_WATCHING if was_watched else 1)
        return found.throughput(self.epoch_batches) > _WARMED * usual

    def _cheapest_of(self, settings: list[Setting]) -> Setting:
        enough = (1 - TOLERANCE) * max(map(self.rate, settings))
        return min((s for s in settings if self.rate(s) >= enough), key=self._cost)

    def _cost(self, setting: Setting) -> tuple[int, int, int]:
        """Processes, then batches held in memory, then changes for the user to make."""
        changes = sum(new != old for new, old in zip(setting, self.own, strict=True))
        return setting.workers, setting.prefetch, changes

    def _rivals(self) -> list[Setting]:
        """Those that would win if their runs had been unlucky, or the others' lucky."""
        spreads = [max(rates) / min(rates) - 1 for rates in map(self._rates, self.runs)]
        noise = max(_LEAST_NOISE, statistics.median([s for s in spreads if s] or [0.0]))
        choice = self.choice()

        def could_win(setting: Setting) -> bool:
            rates = self._rates(setting)
            hoped = max(rates) * (1 + noise * (len(rates) == 1))
            margin = 1 - TOLERANCE if self._cost(setting) < self._cost(choice) else 1 + TOLERANCE
            return hoped >= margin * min(self._rates(choice))

        return [setting for setting in self.runs if setting != choice and could_win(setting)]

    def _ideas(self) -> Iterator[Setting]:
        yield self.own
        yield self._leader_before
        if not self.runs:
            return
        choice = self.choice()
        if self._predicted.get(0, 0.0) >= self.rate(choice):
            yield Setting(0)
        if not choice.workers and self._workers_are_hopeless():
            return
        if count := self._favourite_count():
            yield self.own.with_workers(count)
        for failed in self.problems:  # Perhaps for want of memory.
            if fewer := [n for n in self.counts if choice.workers < n <= failed.workers // 2]:
                yield failed.with_workers(fewer[-1])
        # Workers may have lost to none only for a reason that can be removed.
        with_workers = [setting for setting in self.runs if setting.workers]
        leader = self._cheapest_of(with_workers) if with_workers else choice
        if with_workers:
            yield from self._remedies(leader)
            yield from self._remedies(max(with_workers, key=self._rate_under_way))
            if not any(each.one_thread and each.workers > 1 for each in with_workers):
                # Thread pools do the most harm where there are the most workers.
                yield from (s for s in self._remedies(max(with_workers)) if s.one_thread)
        yield from self._more_workers(leader)
        yield from self._cheaper(choice)
        is_near = _MODEL_ERROR * self.rate(leader) > self.rate(choice)
        if leader.workers and is_near and self.runs[leader][-1].uneven and self._waits(leader):
            longer = min(2 * leader.prefetch, _MOST_PREFETCH)
            yield leader._replace(prefetch=max(leader.prefetch, longer))

    def _workers_are_hopeless(self) -> bool:
        """The model knows nothing of thread pools, so it cannot rule out workers that have them."""
        hoped = max((rate for count, rate in self._predicted.items() if count), default=math.inf)
        has_pools = any(runs[-1].native_threads for runs in self.runs.values())
        return _MODEL_ERROR * hoped < self.rate(Setting(0)) and not has_pools

    def _favourite_count(self) -> int | None:
        """Of those with workers, the fewest that the model expects to be nearly the fastest."""
        affordable = [
            n for n in self.counts if n and self._fits_in_memory(self.own.with_workers(n))
        ]
        if rates := {n: self._predicted[n] for n in affordable if n in self._predicted}:
            enough = (1 - 2 * TOLERANCE) * max(rates.values())
            count = min(n for n, rate in rates.items() if rate >= enough)
            return count if count < self.own.workers or self._waits(self.own) else None
        return max((n for n in affordable if n <= self._cores), default=None)

    def _remedies(self, setting: Setting) -> Iterator[Setting]:
        if self.runs[setting][-1].native_threads and self._waits(setting):
            yield setting._replace(one_thread=True)
        if self.rate(setting) < (1 - TOLERANCE) * self._rate_under_way(setting):
            yield setting._replace(persistent=True)
        if setting.prefetch < DEFAULT_PREFETCH and self._waits(setting):
            yield setting._replace(prefetch=DEFAULT_PREFETCH)

    def _more_workers(self, leader: Setting) -> Iterator[Setting]:
        more = [count for count in self.counts if count > leader.workers]
        if not more or not self._waits(leader):
            return
        tried = [n for n in more if leader.with_workers(n) in {*self.runs, *self.problems}]
        now, doubled = (self._predicted.get(n * leader.workers, 0.0) for n in (1, 2))
        # With no model: workers that lead though they outnumber the cores must be mostly waiting.
        scales = doubled > _WORTH_DOUBLING * now if now else leader.workers > self._cores
        if scales and not tried:
            yield leader.with_workers(2 * leader.workers)
        yield leader.with_workers(more[0])

    def _cheaper(self, choice: Setting) -> Iterator[Setting]:
        if fewer := [count for count in self.counts if 0 < count < choice.workers]:
            half = max((n for n in fewer if 2 * n <= choice.workers), default=fewer[0])
            too_few = any(half <= other.workers < choice.workers for other in self.runs)
            if not self._waits(choice) and not too_few:
                yield choice.with_workers(half)
            yield choice.with_workers(fewer[-1])
        hoped = _MODEL_ERROR * self._predicted.get(0, math.inf)
        if hoped >= self.rate(choice) and (self._predicted or not fewer):
            yield Setting(0)
        yield choice._replace(prefetch=min(choice.prefetch, DEFAULT_PREFETCH))

    def _rate_under_way(self, setting: Setting) -> float:
        return 1 / statistics.median(found.period_secs for found in self.runs[setting])

    def _waits(self, setting: Setting) -> bool:
        """Whether the loop spends enough time outside its step for anything to be gained."""
        runs = self.runs.get(setting, [])
        return all(found.step_secs < (1 - TOLERANCE) * found.period_secs for found in runs)

    def _fits_in_memory(self, setting: Setting) -> bool:
        """Judged by the nearest that has run, and with every queue full."""
        if (
            not self.runs
            or setting.workers * setting.prefetch <= self.own.workers * self.own.prefetch
        ):
            return True
        near = min(self.runs, key=lambda other: abs(other.workers - setting.workers))
        taken = min(found.memory_share for found in self.runs[near])
        queued = setting.workers * setting.prefetch * self.batch_share
        return taken * setting.workers / max(1, near.workers) + queued <= _MEMORY_SHARE
