"""Which files of a logdir hold events."""

import re

LATEST = "statsagg-latest."
"""Starts the name of a file that is replaced every few seconds, and holds the newest totals.

TensorBoard follows only files that grow, so this name does not have its mark.
"""
_MARK = "tfevents"  # What TensorBoard looks for in a name.
# What copying leaves: macOS's attributes and rsync's unfinished files, which are hidden, Windows's
# note of a download, and the unfinished files of browsers, rclone, gsutil and WinSCP.
_LITTER = re.compile(r"^\.|Zone\.Identifier$|\.(part|partial|crdownload|gstmp|filepart)$")


def is_event_name(name: str) -> bool:
    return _MARK in name and not _LITTER.search(name)


def is_latest_name(name: str) -> bool:
    return name.startswith(LATEST) and not _LITTER.search(name)


def holds_events(name: str) -> bool:
    return is_event_name(name) or is_latest_name(name)
