"""What `tune` returns."""

from dataclasses import dataclass, field
from typing import Any

from statsagg._diagnosis import units


@dataclass(frozen=True)
class Trial:
    """One setting that was tried."""

    settings: dict[str, Any]
    throughput: float | None
    """Batches a second, as the median of its runs. None if it failed."""
    runs: int
    problem: str | None
    """Why it failed."""
    _label: str = field(repr=False)

    def __str__(self) -> str:
        if self.throughput is None:
            return f"{self._label}: failed, as {self.problem}"
        runs = units.counted(self.runs, "run")
        return f"{self._label}: {units.rate(self.throughput, 'batch')} ({runs})"


@dataclass(frozen=True)
class Tuned:
    """Throughputs are batches a second over a whole epoch, or None if none could be measured."""

    settings: dict[str, Any]
    """Keyword arguments for `DataLoader`, to use over those that made the loader."""
    throughput: float | None
    baseline: float | None
    """The throughput of the loader as it is."""
    trials: list[Trial]
    """The fastest first."""
    notes: list[str]
    """Where the settings would change the data, and what could not be measured."""
    _verdict: str = field(repr=False)

    def __str__(self) -> str:
        trials, notes = (f"  {t}" for t in self.trials), (f"- {note}" for note in self.notes)
        return "\n".join([self._verdict, *trials, *notes])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
