"""Tries again where a remote failure may pass, and as politely as Common Crawl's host asks.

That is at most one retry a second and ten connections from a machine, long patience with 503, and none with 403.
"""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

import tenacity
from xxhash import xxh3_64_hexdigest

from warcfilter.errors import BlockedError, WarcfilterError, describe, redact
from warcfilter.storage.folder import locked

FIRST_WAIT = 1.0
_LONGEST_WAIT = 120.0
_TRIES, _TRIES_WHEN_BUSY, _TRIES_WHEN_FORBIDDEN = 8, 20, 7
_SECONDS_WHEN_FORBIDDEN = 60
_connected: set[str] = set()


class TransientError(Exception):
    def __init__(self, cause: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.status, self.retry_after = status, retry_after


def with_retries[Result](action: Callable[[], Result], host: str | None = None) -> Result:
    """Call `action` until it raises no `TransientError`.

    Without a `host` it is an operation of fsspec, whose file systems have tried many times before they raise.
    """
    chosen = os.environ.get("WARCFILTER_TRIES", "")
    backoff = tenacity.wait_exponential(FIRST_WAIT, 60 * FIRST_WAIT) + tenacity.wait_random(0, FIRST_WAIT)
    forbidden: list[float] = []

    def stop(state: tenacity.RetryCallState) -> bool:
        error = _error_of(state)
        forbidden[:] = [*forbidden, time.monotonic()] if error.status == 403 else []
        if forbidden:
            is_lasting = forbidden[-1] - forbidden[0] >= _SECONDS_WHEN_FORBIDDEN
            return is_lasting or len(forbidden) >= (int(chosen) if chosen.isdecimal() else _TRIES_WHEN_FORBIDDEN)
        tries = int(chosen) if chosen.isdecimal() else _TRIES_WHEN_BUSY if error.status in (429, 503) else _TRIES
        return state.attempt_number >= (tries if host else tries // 3)

    def sleep(seconds: float) -> None:
        time.sleep(max(0, seconds - FIRST_WAIT))
        with locked(_lock_of(host or "", "retry")):  # All processes on this machine take turns for the last second.
            time.sleep(FIRST_WAIT)

    def give_up(state: tenacity.RetryCallState) -> None:
        problem = f"gave up after {state.attempt_number} tries: {_error_of(state)}"
        if forbidden:
            raise BlockedError(
                f"{problem}; {host} has probably blocked this machine's address, so the run was stopped; "
                "wait for a day, and then resume with fewer connections (-j)"
            )
        raise WarcfilterError(problem)

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TransientError),
        stop=stop,
        wait=lambda state: backoff(state) + min(_error_of(state).retry_after, _LONGEST_WAIT),
        sleep=sleep,
        retry_error_callback=give_up,
    )(action)


@contextmanager
def connection_to(host: str | None, most: int) -> Iterator[None]:
    """Wait until fewer than `most` other processes on this machine are downloading from a host."""
    if host is None or host in _connected:
        yield
        return
    for attempt in count(1):
        with locked(_lock_of(host, attempt % most), wait=False) as is_ours:
            if is_ours:
                _connected.add(host)
                try:
                    yield
                finally:
                    _connected.discard(host)
                return
        time.sleep(0 if attempt % most else 0.2)


def _lock_of(host: str, purpose: object) -> str:
    return f"{tempfile.gettempdir()}/warcfilter-{os.getuid()}-{xxh3_64_hexdigest(host.encode())}-{purpose}.lock"


def _error_of(state: tenacity.RetryCallState) -> TransientError:
    return state.outcome.exception()  # type: ignore[return-value, union-attr]


def classified(error: Exception) -> Exception:
    """What an fsspec file system's error means for us. Its libraries are optional, so some are known by name."""
    if type(error).__name__ == "FileExpired":
        return WarcfilterError("it changed while it was being read")
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(2, "not found")
    if isinstance(error, WarcfilterError | TransientError):
        return error
    lasting = isinstance(error, PermissionError | IsADirectoryError | ValueError | NotImplementedError)
    if lasting or "Credential" in type(error).__name__ or "Validation" in type(error).__name__:
        return WarcfilterError(describe(error))
    return TransientError(describe(error))


@contextmanager
def naming(location: str) -> Iterator[None]:
    """Put the location into the message of any failure."""
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(2, "not found", redact(location)) from None
    except WarcfilterError as error:
        raise type(error)(f"{redact(location)}: {error}") from None


def call_fsspec[Result](location: str, action: Callable[[], Result]) -> Result:
    """Run one fsspec operation, with retries. A missing file raises `FileNotFoundError`."""

    def attempt() -> Result:
        try:
            return action()
        except Exception as error:
            raise classified(error) from None

    with naming(location):
        return with_retries(attempt)
