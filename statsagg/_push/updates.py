"""Passes each update on to the writing thread, for a period of 0."""

from collections.abc import Callable
from typing import NamedTuple

from statsagg._core.histogram import Histogram
from statsagg._core.recorders import Recorder
from statsagg._core.series import Series


class Update(NamedTuple):
    series: Series
    value: float | Histogram
    step: int | None


class Announcer(Recorder):
    """Announces before it records, so a snapshot never holds an update that is yet to come."""

    def __init__(self, inner: Recorder, series: Series, listener: Callable[[Update], None]) -> None:
        self._inner, self._series, self._listener = inner, series, listener
        self.given_step: int | None = None

    def add(self, value: float) -> None:
        self._listener(Update(self._series, value, self.given_step))
        self._inner.add(value)

    def add_all(self, values: Histogram) -> None:
        self._listener(Update(self._series, values, self.given_step))
        self._inner.add_all(values)
