"""Lets processes take turns in a local folder."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def locked(folder: str | os.PathLike[str]) -> Iterator[None]:
    """The lock is on the folder itself, so a killed process leaves neither a lock nor a file."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
