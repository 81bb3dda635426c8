"""Each later launch of a job writes a run of its own, in a folder below the first one's."""

import re


def launch_folder(number: int) -> str:
    return f"launch-{number}"


def is_launch_folder(name: str) -> bool:
    return re.fullmatch(r"launch-\d+", name) is not None
