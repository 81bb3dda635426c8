"""Reads logdirs for a command, with a progress bar and a line for each warning."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence

from statsagg._cli import terminal
from statsagg._diagnosis.report import Report, reports_on
from statsagg._diagnosis.sources.from_paths import Moment, models_from_paths
from statsagg_writers import GivenLogdir


def read_reports(
    paths: Sequence[GivenLogdir],
    pipeline: str | None,
    since: float | Moment | None = None,
    until: Moment | None = None,
) -> list[Report]:
    with reading() as advance:
        models = models_from_paths(paths, since, until, advance)
    return list(reports_on(models, pipeline))


@contextlib.contextmanager
def reading() -> Iterator[Callable[[float], None]]:
    """What the function is given should add up to 1."""
    with warnings.catch_warnings(record=True) as caught, terminal.progress("Reading") as advance:
        warnings.simplefilter("always", RuntimeWarning)
        yield advance
    for warning in caught:
        terminal.say(f"warning: {str(warning.message).removeprefix('statsagg: ')}")
