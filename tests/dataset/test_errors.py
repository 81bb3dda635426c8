import dataclasses
import sys
import traceback

import pytest

import statsagg as sa
from statsagg import Dataset

STAGES = {
    "map": lambda d, f: d.map(f, name="mine"),
    "parallel map": lambda d, f: d.map(f, 3, name="mine"),
    "prefetched map": lambda d, f: d.map(f, name="mine").prefetch(2),
    "map_and_batch": lambda d, f: d.map_and_batch(f, 1, name="mine").unbatch(),
    "filter": lambda d, f: d.filter(lambda x: f(x) == x, name="mine"),
    "flat_map": lambda d, f: d.flat_map(lambda x: Dataset.from_iterable([f(x)]), name="mine"),
    "inner map": lambda d, f: d.interleave(
        lambda x: Dataset.from_iterable([x]).map(f, name="mine"), 1, 1, 1
    ),
}
each_stage = pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)


def raising_at_1(error):
    def users_function(number):
        if number == 1:
            raise error
        return number

    return users_function


@each_stage
def test_the_error_is_the_users_own_with_the_stage_named_and_iteration_goes_on(stage):
    error = KeyError("mine")
    elements = iter(stage(Dataset.range(4), raising_at_1(error)))
    assert next(elements) == 0
    with pytest.raises(KeyError) as caught:
        next(elements)
    assert caught.value is error
    assert error.__notes__ == ["Raised in the statsagg stage 'mine'"]
    assert traceback.extract_tb(error.__traceback__)[-1].name == "users_function"
    assert list(elements) == [2, 3]


@each_stage
def test_stop_iteration_from_a_function_does_not_pass_for_the_end_of_the_data(stage):
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(stage(Dataset.range(4), raising_at_1(StopIteration())))


@each_stage
def test_system_exit_ends_the_pass_and_is_not_ignored(stage):
    elements = iter(stage(Dataset.range(4), raising_at_1(SystemExit(3))).ignore_errors())
    assert next(elements) == 0
    with pytest.raises(SystemExit):
        next(elements)
    with pytest.raises(RuntimeError, match="was interrupted"):
        next(elements)


def test_a_stage_that_cannot_start_is_not_ignored_as_one_bad_element():
    aggregator = sa.PullAggregator()
    aggregator.add_scalar("t", 1)
    dataset = Dataset.range(3).filter(bool).apply(sa.latency_stats("t")).prefetch(1)
    with pytest.raises(ValueError, match="'t' is a scalar already"):
        list(dataset.ignore_errors().apply(sa.set_stats_aggregator(aggregator)))


def test_a_generator_that_fails_is_named_after_its_function():
    def rows():
        yield 1
        raise OSError("gone")

    elements = iter(Dataset.from_generator(rows))
    assert next(elements) == 1
    with pytest.raises(OSError, match="gone") as caught:
        next(elements)
    assert caught.value.__notes__ == ["Raised in the statsagg stage 'Generator(rows)'"]
    assert list(elements) == []


def test_an_exception_that_takes_no_note_still_arrives():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        pass

    with pytest.raises(Frozen):
        list(Dataset.range(2).map(raising_at_1(Frozen())).prefetch(1))


def test_a_function_that_returns_no_dataset_is_told_so():
    with pytest.raises(TypeError, match="map_func must return a Dataset, got a list"):
        list(Dataset.range(1).flat_map(lambda x: [x]))


def test_a_function_runs_with_no_earlier_error_in_flight():
    dataset = Dataset.range(3).map(raising_at_1(KeyError())).ignore_errors()
    assert list(dataset.map(lambda _: sys.exc_info()[0])) == [None, None]
