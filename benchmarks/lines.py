"""Hot lines against exact timers, with py-spy beside them, and what sampling costs."""

import io
import json
import os
import re
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image
from torch.utils.data import DataLoader

import statsagg as sa
from benchmarks import tools
from benchmarks.harness import Row

_LINES = 5


class Mixed:
    """Its lines release the GIL, hold it, and sleep. Each item is their exact times."""

    def __init__(self) -> None:
        pixels = np.random.default_rng(0).integers(0, 255, (40, 50, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((400, 320)).save(out := io.BytesIO(), "JPEG")
        self.jpeg, self.text = out.getvalue(), json.dumps([{"b": [1.5] * 5}] * 300)

    def __len__(self) -> int:
        return 10**7

    def __getitem__(self, index: int) -> Any:
        now = time.perf_counter
        start = now()
        image, decoded = Image.open(io.BytesIO(self.jpeg)).convert("RGB"), now()
        _, looped = sum([number * number for number in range(30_000)]), now()
        _, slept = time.sleep(0.001), now()
        _, parsed = json.loads(self.text), now()
        _, converted = np.asarray(image).astype("f4"), now()
        return start, decoded, looped, slept, parsed, converted


_FIRST_LINE = Mixed.__getitem__.__code__.co_firstlineno + 3


def _with_cpu_times(items: list[Any]) -> tuple[list[Any], int, float, float]:
    """The sampler is the one thread that neither `threading` nor a native pool has made busy."""
    known = {thread.native_id for thread in threading.enumerate()}
    others = (each.id for each in psutil.Process().threads() if each.id not in known)
    stats = (Path(f"/proc/self/task/{each}/schedstat").read_text() for each in others)
    sampling = max((int(text.split()[0]) for text in stats), default=0) / 1e9
    return items, os.getpid(), sampling, time.process_time()


def _exact_shares(loader: Any, secs: float, costs: list[Any]) -> Any:
    totals, start = np.zeros(_LINES), time.monotonic()
    for items, *cost in loader:
        totals += np.diff(items).sum(0)
        costs.append((time.monotonic() - start, *cost))
        if costs[-1][0] > secs:
            break
    return totals / totals.sum()


def _loader(workers: int) -> Any:
    return DataLoader(Mixed(), 32, num_workers=workers, collate_fn=_with_cpu_times)


def _shares(by_line: Counter[int]) -> Any:
    found = np.array([by_line[_FIRST_LINE + number] for number in range(_LINES)], float)
    return found / found.sum()


def _ours(workers: int, secs: float, costs: list[Any]) -> tuple[Any, Any]:
    watched = sa.watch(_loader(workers))
    exact = _exact_shares(watched, secs, costs)
    spots = (s for s in sa.diagnose(watched.aggregator).hot_spots if s.function == "__getitem__")
    return _shares(Counter({int(s.location.rpartition(":")[2]): s.share for s in spots})), exact


def _py_spy(secs: float) -> tuple[Any, Any]:
    with tempfile.TemporaryDirectory() as directory:
        with tools.py_spy(Path(directory)):
            exact = _exact_shares(_loader(2), secs, [])
        by_line: Counter[int] = Counter()
        stacks = Path(directory, "stacks.txt").read_text()
        for line, count in re.findall(r"__getitem__ \(\S*lines.py:(\d+)\).* (\d+)\n", stacks):
            by_line[int(line)] += int(count)
    return _shares(by_line), exact


def _cost(costs: list[Any]) -> float:
    """The samplers' share of the CPU time of the processes that fetch, after their first batch."""
    spent = np.zeros(2)
    for pid in {each[1] for each in costs}:
        own = [each[2:] for each in costs if each[1] == pid]
        spent += np.subtract(own[-1], own[0])
    return float(spent[0] / spent[1])


def run(secs: float = 20, tries: int = 5) -> Iterator[Row]:
    spy_error = 100 * abs(np.subtract(*_py_spy(secs))).max()
    for workers in 0, 2:
        error = 100 * abs(np.subtract(*_ours(workers, secs, costs := []))).max()
        result = f"{error:.1f} points" + f"; py-spy, {spy_error:.1f}" * bool(workers)
        what = f"Worst error in a line's share after {secs} s, {workers} workers"
        yield Row(what, result, "at most 5", error <= 5)
        result = f"{(cost := _cost(costs)):.2%} of CPU time"
        yield Row("Sampling and health readings in that run", result, "at most 0.5%", cost <= 0.005)
    runs = (_ours(2, 3, []) for _ in range(tries))
    right = sum(found.argmax() == exact.argmax() for found, exact in runs)
    result = f"right in {right} runs of {tries}"
    yield Row("The top line after 3 s", result, "always", right == tries)
