"""TensorBoard event files: records, writing and reading."""

from statsagg_writers.arguments import clean_text
from statsagg_writers.reader import event_files, last_step, read_events
from statsagg_writers.warning import warn
from statsagg_writers.writer import SummaryWriter

__all__ = ["SummaryWriter", "clean_text", "event_files", "last_step", "read_events", "warn"]
