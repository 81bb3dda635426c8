"""Stages that run on the thread that asks them for an element."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from statsagg._core import tags
from statsagg._core.series import Kind
from statsagg._dataset import structure
from statsagg._dataset.failure import Elements, Failure
from statsagg._dataset.site import Call, Site
from statsagg._dataset.sources import Shuffler
from statsagg._dataset.stop import Stop
from statsagg._formats.example import ExampleParser


def _input(site: Site, stop: Stop) -> closing[Elements]:
    return closing(site.inputs[0].open(stop))


def attempt(site: Site, call: Call, function: Callable[[Any], Any], element: Any) -> Any:
    """The function's result or its failure. An element that has failed already passes by."""
    if type(element) is Failure:
        return element
    try:
        return call(function, (element,))
    except Exception as error:
        return Failure(error, site.name)


def mapping(site: Site, stop: Stop, function: Callable[[Any], Any]) -> Elements:
    call = site.caller(shown=True)
    with _input(site, stop) as source:
        for element in source:
            if type(element) is not Failure:
                try:  # `attempt`, without the cost of another call.
                    element = call(function, (element,))
                except Exception as error:
                    element = Failure(error, site.name)
            yield element


def filtering(site: Site, stop: Stop, predicate: Callable[[Any], object]) -> Elements:
    def keeps(element: Any) -> bool:
        return bool(predicate(element))

    call = site.caller()
    kept = site.counter(site.name, tags.FILTERED, tags.FILTERED, tagged=True)
    dropped = site.counter(site.name, tags.DROPPED, tags.DROPPED, tagged=True)
    with _input(site, stop) as source:
        for element in source:
            verdict = attempt(site, call, keeps, element)
            if verdict is True:
                kept.add(1)
                yield element
            elif verdict is False:
                dropped.add(1)
            else:
                yield verdict


def batching(site: Site, stop: Stop, size: int, drop_remainder: bool) -> Elements:
    return in_batches(site, site.caller(), site.inputs[0].open(stop), size, drop_remainder)


def in_batches(site: Site, call: Call, source: Elements, size: int, drop: bool) -> Elements:
    """A failure passes by, and the elements gathered before it stay for the next batch."""
    gathered = []
    with closing(source):
        for element in source:
            if type(element) is Failure:
                yield element
                continue
            gathered.append(element)
            if len(gathered) == size:
                batch, gathered = attempt(site, call, structure.stack, gathered), []
                yield batch
    if gathered and not drop:
        yield attempt(site, call, structure.stack, gathered)


def unbatching(site: Site, stop: Stop) -> Elements:
    call = site.caller()
    with _input(site, stop) as source:
        for batch in source:
            rows = attempt(site, call, structure.rows, batch)
            yield from rows if isinstance(rows, list) else [rows]


def shuffling(site: Site, stop: Stop, size: int, shuffler: Shuffler) -> Elements:
    def take() -> Any:
        index = pick(len(buffer))
        buffer[index], buffer[-1] = buffer[-1], buffer[index]
        return buffer.pop()

    pick = shuffler().randrange
    buffer: list[Any] = []
    with _input(site, stop) as source:
        for element in source:
            if type(element) is Failure:
                yield element
                continue
            buffer.append(element)
            if len(buffer) == size:
                yield take()
    while buffer:
        yield take()


def repeating(site: Site, stop: Stop, count: int) -> Elements:
    while count:
        count -= 1
        any_element = False
        with _input(site, stop) as source:
            for element in source:
                any_element = any_element or type(element) is not Failure
                yield element
        if count < 0 and not any_element:  # Or this would spin for ever.
            return


def taking(site: Site, stop: Stop, count: int) -> Elements:
    if not count:
        return
    with _input(site, stop) as source:
        for element in source:
            count -= type(element) is not Failure
            yield element
            if not count:
                return


def skipping(site: Site, stop: Stop, count: int) -> Elements:
    with _input(site, stop) as source:
        for element in source:
            if count and type(element) is not Failure:
                count -= 1
            else:
                yield element


def sharding(site: Site, stop: Stop, shards: int, index: int) -> Elements:
    """A failure keeps its position, so that shards stay disjoint if only some hosts see it."""
    with _input(site, stop) as source:
        for position, element in enumerate(source):
            if position % shards == index:
                yield element


def ignoring_errors(site: Site, stop: Stop) -> Elements:
    with _input(site, stop) as source:
        for element in source:
            if type(element) is not Failure:
                yield element


def zipping(site: Site, stop: Stop, layout: Any) -> Elements:
    """`layout` is the shape of an element. Inputs stay aligned when one of them fails."""
    with ExitStack() as stack, Stop(stop) as stop:  # All inputs stop before any is waited for.
        sources = [stack.enter_context(closing(each.open(stop))) for each in site.inputs]
        for row in zip(*sources, strict=False):
            failure = next((part for part in row if type(part) is Failure), None)
            yield failure or structure.fill(layout, iter(row))


def parsing(site: Site, stop: Stop, parser: ExampleParser) -> Elements:
    def counter(measure: str) -> Callable[[float], None]:
        return site.counter(measure, tags.PARSING_LABEL, measure, tagged=False).add

    call, count_examples = site.caller(), counter(tags.EXAMPLES)
    measures = [
        (site.recorder(Kind.HISTOGRAM, measure).add, counter(measure))
        for measure in (tags.FEATURES, tags.FEATURE_VALUES)
    ]
    with _input(site, stop) as source:
        for records in source:
            result = attempt(site, call, parser, records)
            if type(result) is not Failure:
                result, *arrays = result
                counts = [array.tolist() for array in arrays]
                count_examples(len(counts[0]))
                for (sample, count), of_each in zip(measures, counts, strict=True):
                    count(sum(of_each))
                    for number in of_each:
                        sample(number)
            yield result
