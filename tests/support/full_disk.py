"""Makes real writes fail, as on a full disk, with no need for privileges."""

import contextlib
import resource


@contextlib.contextmanager
def full_disk(bytes_per_file=0):
    """No file of this process can grow past the size. That includes captured output."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (bytes_per_file, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
