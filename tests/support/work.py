"""Stages with a planted cost, which workers can import."""

import hashlib
import time


def nap(secs):
    """Even `time.sleep(0)` gives up the core, which a busy host is slow to give back."""
    if secs:
        time.sleep(secs)


class Sleep:
    def __init__(self, secs):
        self.secs = secs

    def __call__(self, element):
        nap(self.secs)
        return element


class Compute(Sleep):
    """In Python, holding the GIL."""

    def __call__(self, element):
        end = time.thread_time() + self.secs
        while time.thread_time() < end:
            sum(range(1000))
        return element


def hash_blocks(element):
    """In C, without the GIL.

    It reads no CPU clock: a busy host takes the core at such a read, while the GIL is held.
    """
    block = bytes(300_000)
    for _ in range(50):
        hashlib.sha256(block)
    return element
