"""Tries again where a remote failure may pass, and as politely as Common Crawl's host asks.

That is at most one retry a second and ten connections from a machine, long patience with 503, and none with 403.
Knows errors and hosts, and never what is being read. Processes share those limits through lock files.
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
_TRIES = 8
_TRIES_WHEN_BUSY = 20
_TRIES_WHEN_FORBIDDEN = 7
_SECONDS_WHEN_FORBIDDEN = 60
_connected: set[str] = set()
"""The hosts for which this process holds a connection's lock."""


class TransientError(Exception):
    """A failure that another try may not meet."""

    def __init__(self, cause: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.status = status
        self.retry_after = retry_after


def with_retries[Result](action: Callable[[], Result], host: str | None = None) -> Result:
    """Call `action` until it raises no `TransientError`.

    Without a `host` it is an operation of fsspec, whose file systems have tried many times before they raise.
    """
    chosen_tries = os.environ.get("WARCFILTER_TRIES", "")
    backoff = tenacity.wait_exponential(FIRST_WAIT, 60 * FIRST_WAIT) + tenacity.wait_random(0, FIRST_WAIT)
    forbidden_times: list[float] = []  # Of each 403 since the last failure of another kind.

    def most_tries(status: int) -> int:
        if chosen_tries.isdecimal():
            return int(chosen_tries)
        if status == 403:
            return _TRIES_WHEN_FORBIDDEN
        if status in (429, 503):
            return _TRIES_WHEN_BUSY
        return _TRIES

    def stop(state: tenacity.RetryCallState) -> bool:
        status = _error_of(state).status
        tries = most_tries(status)
        if status == 403:
            forbidden_times.append(time.monotonic())
            is_lasting = forbidden_times[-1] - forbidden_times[0] >= _SECONDS_WHEN_FORBIDDEN
            return is_lasting or len(forbidden_times) >= tries
        forbidden_times.clear()
        if not host:
            tries //= 3
        return state.attempt_number >= tries

    def sleep(seconds: float) -> None:
        time.sleep(max(0, seconds - FIRST_WAIT))
        with locked(_lock_of(host or "", "retry")):  # All processes on this machine take turns for the last second.
            time.sleep(FIRST_WAIT)

    def give_up(state: tenacity.RetryCallState) -> None:
        problem = f"gave up after {state.attempt_number} tries: {_error_of(state)}"
        if forbidden_times:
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
        slot = attempt % most
        with locked(_lock_of(host, slot), wait=False) as is_ours:
            if is_ours:
                _connected.add(host)
                try:
                    yield
                finally:
                    _connected.discard(host)
                return
        time.sleep(0.2 if slot == 0 else 0)  # Pause after each round of the slots.


def _lock_of(host: str, purpose: object) -> str:
    return f"{tempfile.gettempdir()}/warcfilter-{os.getuid()}-{xxh3_64_hexdigest(host.encode())}-{purpose}.lock"


def _error_of(state: tenacity.RetryCallState) -> TransientError:
    return state.outcome.exception()  # type: ignore[return-value, union-attr]


def classified(error: Exception) -> Exception:
    """Turn an fsspec file system's error into ours. Its libraries are optional, so some errors are known by name."""
    if type(error).__name__ == "FileExpired":
        return WarcfilterError("it changed while it was being read")
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(2, "not found")
    if isinstance(error, WarcfilterError | TransientError):
        return error
    is_lasting = isinstance(error, PermissionError | IsADirectoryError | ValueError | NotImplementedError)
    if is_lasting or "Credential" in type(error).__name__ or "Validation" in type(error).__name__:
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
