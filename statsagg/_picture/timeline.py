"""Wait share and throughput over time, from running totals. Positions run from 0 to 1."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from statsagg._core.series import Progress
from statsagg._diagnosis import units
from statsagg_writers.buckets import Floats

Stretch = tuple[float, float]
Tick = tuple[float, str]

_MOST_PERIODS = 200
_TICK_SECS = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800)
_TICK_HOURS = (1, 2, 3, 6, 12, 24, 48, 120, 240)


class Plot(NamedTuple):
    """The paths are in a box of 1000 by 100."""

    line: str
    area: str
    others: str
    """The median of the other hosts."""
    ticks: list[Tick]


class Period(NamedTuple):
    left: float
    width: float
    tip: str


class Timeline(NamedTuple):
    start: float
    end: float
    began: str
    ticks: list[Tick]
    wait: Plot
    throughput: Plot
    periods: list[Period]
    diagnosed: Stretch | None


def timeline_of(
    points: Sequence[Progress],
    others: Sequence[Sequence[Progress]],
    unit: str,
    stretch: Stretch | None,
) -> Timeline | None:
    """None if there are too few points to show a course."""
    times = np.unique([point.time for point in points])
    if len(times) < 3:
        return None
    # Periods of one or two elements would show chance, not the pace. The last may be a stall.
    most = min(_MOST_PERIODS, max(8, points[-1].elements // 4))
    times = np.union1d(times[:: math.ceil(len(times) / most)], times[-2:])
    start, end = float(times[0]), float(times[-1])
    edges = (times - start) / (end - start)
    waits, rates = _rates(points, times)
    other_waits, other_rates = _medians([_rates(other, times) for other in others if other])
    top = _round_up(float(np.nanmax([0.0, *rates, *other_rates])))
    periods = [
        Period(
            edges[i],
            edges[i + 1] - edges[i],
            f"After {units.duration(times[i + 1] - start)}: waiting {units.percent(waits[i])}, "
            f"{units.rate(rates[i], unit)}",
        )
        for i in np.flatnonzero(~np.isnan(waits))
    ]
    left, right = np.clip((np.array(stretch or (start, end)) - start) / (end - start), 0, 1)
    return Timeline(
        start=start,
        end=end,
        began=time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(start)),
        ticks=_time_ticks(end - start),
        wait=_plot(edges, waits, other_waits, 1.0, units.percent),
        throughput=_plot(edges, rates, other_rates, top, units.number),
        periods=periods,
        diagnosed=(left, right) if stretch else None,
    )


def _rates(points: Sequence[Progress], times: Floats) -> Floats:
    """Wait share and throughput between each two times, or NaN where the loop did not run."""
    at, *totals = np.array(points).T
    totals[0] = (totals[0] - 1).clip(0)  # The step on the latest element has not ended.
    elements, wait, step = (np.diff(np.interp(times, at, total)).clip(0) for total in totals)
    # A short wait with no step beside it says nothing of shares or rates.
    ran = np.where((step > 0) | (wait > np.diff(times) / 4), wait + step, np.nan)
    return np.array([wait / ran, elements / ran])


def _medians(rates: list[Floats]) -> Floats:
    if not rates:
        return np.zeros((2, 0))
    stacked = np.array(rates)
    some_ran = ~np.isnan(stacked).all(axis=0)  # numpy warns of a median of nothing.
    return np.where(some_ran, np.nanmedian(np.where(some_ran, stacked, 0), axis=0), np.nan)


def _round_up(value: float) -> float:
    """The top of an axis, which halves to a round number."""
    decade = 10.0 ** math.floor(math.log10(value or 1.0))
    return next(top * decade for top in (1, 1.6, 2, 3, 4, 6, 8, 10, 16) if top * decade >= value)


def _time_ticks(span: float) -> list[Tick]:
    steps = (*_TICK_SECS, *(3600 * hours for hours in _TICK_HOURS))
    step = next((step for step in steps if span / step <= 6), 86400 * math.ceil(span / 86400 / 6))
    size, unit = next(
        pair for pair in ((3600, "h"), (60, "min"), (1, "s")) if pair[0] <= max(1, step)
    )
    return [(i * step / span, f"{i * step / size:g} {unit}") for i in range(int(span / step) + 1)]


def _plot(
    edges: Floats, values: Floats, others: Floats, top: float, label: Callable[[float], str]
) -> Plot:
    runs = _runs(edges, values / top)
    return Plot(
        line="".join(f"M{x} {y}{steps}" for x, y, steps in runs),
        area="".join(f"M{x} 100{steps}V100Z" for x, _, steps in runs),
        others="".join(f"M{x} {y}{steps}" for x, y, steps in _runs(edges, others / top)),
        ticks=[(height, label(height * top)) for height in (0, 0.5, 1)],
    )


def _runs(edges: Floats, heights: Floats) -> list[tuple[str, str, str]]:
    """Each unbroken run of periods: where it starts, and its steps as a path."""
    xs = [f"{1000 * edge:.1f}" for edge in edges]
    ys = [f"{100 - 100 * height:.1f}" for height in heights]
    groups = itertools.groupby(range(len(heights)), lambda i: math.isnan(heights[i]))
    runs = [list(indices) for is_gap, indices in groups if not is_gap]
    return [(xs[run[0]], ys[run[0]], "".join(f"V{ys[i]}H{xs[i + 1]}" for i in run)) for run in runs]
