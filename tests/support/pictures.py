"""Pipelines with a planted bottleneck, and ways to read what a browser made of them."""

import statsagg as sa
from support.clock import simulated_time
from support.work import Sleep, nap

AWKWARD_NAMES = ["<script>alert(1)</script>", "__init__", "a|b", "[red]x", '"><img src=x> &amp;']


def planted(name="decode", secs=0.01):
    return sa.Dataset.range(10**9).map(Sleep(secs), name=name).map(float)


@simulated_time()
def consume(dataset, count, step_secs=0.001, **options):
    """Returns the aggregator. The dataset must have no threads."""
    watched = sa.watch(dataset.take(count), **options)
    for _ in watched:
        nap(step_secs)
    return watched.aggregator


def is_dark(locator):
    colour = locator.evaluate("element => getComputedStyle(element).backgroundColor")
    return max(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) < 80
