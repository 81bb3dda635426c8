"""Times a report in a fresh process, on an input and on a tenth of it."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import Row

Simulate = Callable[[Path, float], None]
"""Writes the given share of the input to a path."""

# `ru_maxrss` would start at the parent's peak.
_REPORT = """
import json, re, sys, time
start = time.perf_counter()
import statsagg
imported = time.perf_counter()
report = statsagg.diagnose(sys.argv[1])
end = time.perf_counter()
peak = 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps([end - start, end - imported, peak, report.bottleneck.name]))
"""


def report_rows(what: str, file_name: str, simulate: Simulate, planted: str) -> Iterator[Row]:
    def measure(share: float) -> tuple[float, float, int]:
        with tempfile.TemporaryDirectory() as directory:
            simulate(path := Path(directory, file_name), share)
            command = [sys.executable, "-c", _REPORT, path]
            runs = [json.loads(subprocess.check_output(command)) for _ in range(3)]
        total_secs, secs, peak, bottleneck = min(runs)
        if bottleneck != planted:
            raise AssertionError(f"the report blames {bottleneck}, not {planted}")
        return total_secs, secs, peak

    _, tenth_secs, _ = measure(0.1)
    total_secs, secs, peak = measure(1.0)
    what, growth = f"Report on {what}", secs / tenth_secs
    yield Row(f"{what}: time", f"{total_secs:.1f} s", "under 10 s", total_secs < 10)
    yield Row(f"{what}: memory", f"{peak / 1e6:.0f} MB", "under 1 GB", peak < 1e9)
    yield Row(f"{what}: time against a tenth", f"{growth:.1f}x", "10x, up to 12x", growth <= 12)
