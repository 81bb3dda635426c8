"""Local times as reports give them, in a form that --since and --until take."""

import time

_DAY = "%Y-%m-%d "


def stamp(at: float) -> str:
    return time.strftime(f"{_DAY}%H:%M:%S", time.localtime(at))


def from_to(start: float, end: float) -> str:
    return f"from {stamp(start)} to " + stamp(end).removeprefix(
        time.strftime(_DAY, time.localtime(start))
    )
