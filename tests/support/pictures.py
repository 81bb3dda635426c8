"""Pipelines with a planted bottleneck, and ways to read what a browser made of them."""

import time

import statsagg as sa

AWKWARD_NAMES = ["<script>alert(1)</script>", "__init__", "a|b", "[red]x", '"><img src=x> &amp;']


def sleeper(secs):
    return lambda element: time.sleep(secs) or element


def planted(name="decode", secs=0.01):
    return sa.Dataset.range(10**9).map(sleeper(secs), name=name).map(float).prefetch(2)


def consume(dataset, count, step_secs=0.001, **options):
    """Returns the aggregator."""
    watched = sa.watch(dataset.take(count), **options)
    for _ in watched:
        time.sleep(step_secs)
    return watched.aggregator


def is_dark(locator):
    colour = locator.evaluate("element => getComputedStyle(element).backgroundColor")
    return max(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) < 80
