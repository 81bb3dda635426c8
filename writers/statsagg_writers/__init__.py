"""TensorBoard event files: records, writing and reading."""

from statsagg_writers.arguments import clean_text
from statsagg_writers.copies import local_copy, shown
from statsagg_writers.logdir import GivenLogdir, Logdir, Url, as_logdir
from statsagg_writers.reader import event_files, last_step, read_events
from statsagg_writers.warning import warn
from statsagg_writers.writer import SummaryWriter

__all__ = [
    "GivenLogdir",
    "Logdir",
    "SummaryWriter",
    "Url",
    "as_logdir",
    "clean_text",
    "event_files",
    "last_step",
    "local_copy",
    "read_events",
    "shown",
    "warn",
]
