"""Reading back what a writer wrote."""

from statsagg_writers import read_events


def values(path):
    """Every (step, Summary.Value) under a path."""
    return [(event.step, value) for event in read_events(path) for value in event.summary.value]


def scalars(path, tag):
    """The (step, number) points of one tag."""
    return [(step, value.simple_value) for step, value in values(path) if value.tag == tag]


def steps(path, tag):
    return [step for step, value in values(path) if value.tag == tag]
