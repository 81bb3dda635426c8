"""Runs a script in a fresh Python, with every warning shown."""

import subprocess
import sys

_PRELUDE = """
import atexit, multiprocessing, os, signal, sys, threading, time, warnings
from statsagg_writers import SummaryWriter
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
logdir = sys.argv[1]
"""


def start(script, logdir):
    command = [sys.executable, "-W", "always", "-c", _PRELUDE + script, str(logdir)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def run(script, logdir):
    """The exit status, stdout and stderr."""
    with start(script, logdir) as process:
        try:
            stdout, stderr = process.communicate(timeout=120)
        finally:
            process.kill()
    return process.returncode, stdout, stderr
