"""Tries again, a bounded number of times, where a remote failure may pass."""

import os
import random
import time
from collections.abc import Callable
from typing import TypeVar

from warcfilter.errors import WarcfilterError, describe, redact

Result = TypeVar("Result")
FIRST_WAIT = 0.25
_LONGEST_WAIT = 120.0
_TRIES_IN_ALL = 50  # Times the tries in a row, for a server that gives a few bytes each time.


class PassingError(Exception):
    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Patience:
    def __init__(self, has_own_retries: bool = False) -> None:
        """fsspec's file systems have tried many times before they raise."""
        tries = os.environ.get("WARCFILTER_TRIES", "")
        tries_in_a_row = int(tries) if tries.isdecimal() else 8
        self._limit = max(1, tries_in_a_row // 3 if has_own_retries else tries_in_a_row)
        self._in_a_row = self._in_all = 0

    def progressed(self) -> None:
        self._in_a_row = 0

    def wait(self, error: PassingError) -> None:
        """Or give up."""
        self._in_a_row += 1
        self._in_all += 1
        if self._in_a_row >= self._limit or self._in_all >= _TRIES_IN_ALL * self._limit:
            raise WarcfilterError(f"gave up after {self._in_all} tries: {error}") from None
        backoff = min(FIRST_WAIT * 2 ** min(self._in_a_row - 1, 20), _LONGEST_WAIT / 2) * random.uniform(0.5, 1)
        time.sleep(min(error.retry_after, _LONGEST_WAIT) + backoff)


def classified(error: Exception) -> Exception:
    """What an fsspec file system's error means for us. Its libraries are optional, so some are known by name."""
    if type(error).__name__ == "FileExpired":
        return WarcfilterError("it changed while it was being read")
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(2, "not found")
    if isinstance(error, WarcfilterError | PassingError):
        return error
    lasting = isinstance(error, PermissionError | IsADirectoryError | ValueError | NotImplementedError)
    if lasting or "Credential" in type(error).__name__ or "Validation" in type(error).__name__:
        return WarcfilterError(describe(error))
    return PassingError(describe(error))


def patiently(location: str, action: Callable[[], Result]) -> Result:
    """Run one fsspec operation. A missing file raises `FileNotFoundError`, and all else names the location."""
    patience = Patience(has_own_retries=True)
    try:
        while True:
            try:
                return action()
            except Exception as error:
                if not isinstance(meaning := classified(error), PassingError):
                    raise meaning from None
                patience.wait(meaning)
    except FileNotFoundError:
        raise FileNotFoundError(2, "not found", redact(location)) from None
    except WarcfilterError as error:
        raise WarcfilterError(f"{redact(location)}: {error}") from None
