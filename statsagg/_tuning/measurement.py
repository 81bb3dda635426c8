"""What a trial found."""

from collections.abc import Mapping
from typing import NamedTuple


class Measurement(NamedTuple):
    period_secs: float
    """From one batch to the next, once an epoch is under way."""
    step_secs: float = 0.0
    """The loop's part of that. No setting can make the period shorter."""
    extra_secs: float = 0.0
    """What an epoch takes beyond a period for each batch, to start and to stop."""
    epoch_batches: int | None = None
    """As counted, if an epoch was seen to end."""
    batches: int = 0
    """How far into an epoch it read."""
    uneven: bool = False
    native_threads: bool = False
    """Whether a worker has threads that Python did not start."""
    memory_share: float = 0.0
    """The most that it took of the memory that was free."""
    read_further: bool = False
    """Whether much of it was a part of a stream that no earlier trial had read."""
    predicted: Mapping[int, float] | None = None
    """If it was watched: by number of workers, batches a second once under way."""

    def throughput(self, epoch_batches: int | None) -> float:
        """Batches a second over a whole epoch, or once under way if its length is unknown."""
        batches = self.epoch_batches or epoch_batches
        return 1 / (self.period_secs + (self.extra_secs / batches if batches else 0.0))
