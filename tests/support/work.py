"""Stages with a planted cost, which workers can import."""

import hashlib
import time


class Sleep:
    def __init__(self, secs):
        self.secs = secs

    def __call__(self, element):
        time.sleep(self.secs)
        return element


class Compute(Sleep):
    """In Python, holding the GIL."""

    def __call__(self, element):
        end = time.thread_time() + self.secs
        while time.thread_time() < end:
            sum(range(1000))
        return element


class Hash(Sleep):
    """In C, without the GIL."""

    def __call__(self, element):
        end, block = time.thread_time() + self.secs, bytes(300_000)
        while time.thread_time() < end:
            hashlib.sha256(block)
        return element
