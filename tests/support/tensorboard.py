"""The real TensorBoard, serving a logdir on loopback."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(check, timeout_secs=60):
    """Return the first true result of `check()`. An HTTP error means "not loaded yet"."""
    deadline = time.monotonic() + timeout_secs
    while True:
        try:
            if outcome := check():
                return outcome
        except urllib.error.HTTPError as error:
            outcome = f"{error} {error.read()!r}"
        assert time.monotonic() < deadline, f"gave up waiting; the last outcome was {outcome!r}"
        time.sleep(0.1)


class TensorBoard:
    wait_until = staticmethod(wait_until)

    def __init__(self, url):
        self.url = url  # With no final slash.

    def get_json(self, route, **query):
        url = f"{self.url}/{route.lstrip('/')}"
        if query:
            url += "?" + urllib.parse.urlencode(query)
        with _NO_PROXY.open(url, timeout=60) as response:
            return json.load(response)

    def tags(self, plugin):
        """Run -> tag -> description and display name."""
        return self.get_json(f"data/plugin/{plugin}/tags")

    def scalars(self, run, tag):
        """The (step, value) points of a chart."""
        points = self.get_json("data/plugin/scalars/scalars", run=run, tag=tag)
        return [(step, value) for _, step, value in points]

    def histograms(self, run, tag):
        """The (step, rows of left edge, right edge and count) points of a chart."""
        points = self.get_json("data/plugin/histograms/histograms", run=run, tag=tag)
        return [(step, rows) for _, step, rows in points]


@contextlib.contextmanager
def serve(logdir, *, load_fast, flags=()):
    """Run TensorBoard with the Rust loader (`load_fast=True`) or the Python one."""
    command = [
        *(sys.executable, "-m", "tensorboard.main", f"--logdir={logdir}"),
        *("--host=127.0.0.1", "--port=0", "--reload_interval=1"),
        f"--load_fast={str(load_fast).lower()}",
        *flags,
    ]
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                stdout=output,
                stderr=output,
                env={**os.environ, "TMPDIR": scratch},
                start_new_session=True,  # The Rust loader is a child, and must end with it.
            )

        def announced_url():
            assert process.poll() is None, f"TensorBoard stopped:\n{log.read_text()}"
            return re.search(r" at (http://127\.0\.0\.1:\d+)/", log.read_text())

        try:
            yield TensorBoard(wait_until(announced_url, timeout_secs=120)[1])
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
