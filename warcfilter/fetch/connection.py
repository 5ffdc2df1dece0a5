"""A visit's connection, which waits its turn and then tries hard to get a reply. Knows nothing of site files.

It talks to one origin at a time. Since it never waits for a host or an address while it holds another, no two can
deadlock.
"""

import asyncio
import time
from collections.abc import Callable

from warcfilter.dates import seconds_to_wait
from warcfilter.fetch.client import (
    GIVEN_UP,
    NO_CONNECTION,
    REFUSED,
    TIMED_OUT,
    BadCertificateError,
    Client,
    FetchError,
    Reply,
    Session,
)
from warcfilter.fetch.queues import LONGEST_PAUSE, AddressQueue, Queues
from warcfilter.sites.outcomes import is_challenge
from warcfilter.urls import Url
from warcfilter.warc.records import Headers, parse_head

_THROTTLING = (429, 503)
_TRIES_AFTER_A_PAUSE = 2
_SILENCE = (TIMED_OUT, NO_CONNECTION)


class CrowdedError(Exception):
    """Too many visits are waiting for this address, so this one should be made later."""


class Connection:
    def __init__(self, client: Client, queues: Queues, may_be_put_off: bool, heard: Callable[[Url], None]) -> None:
        """`heard` is called for each reply."""
        self._client = client
        self._queues = queues
        self._may_be_put_off = may_be_put_off
        self._heard = heard
        self._session: Session | None = None
        self._silent: dict[tuple[str, str], str] = {}
        """The addresses and ports that this visit has waited for in vain, each with the cause."""
        self.origin = ""
        self._host_lock: asyncio.Semaphore | None = None
        self._verifies = True
        self._address = ""
        self._queue: AddressQueue | None = None

    def close(self) -> None:
        self._leave_origin()
        if self._session:
            self._session.close()

    async def wait_for_host(self, url: Url) -> None:
        if url.origin == self.origin:
            return
        self._leave_origin()
        lock = self._queues.of_host(url.host)
        if lock.locked():
            await self._queues.without_a_slot(lock.acquire())
        else:
            await lock.acquire()
        self._host_lock = lock
        self.origin = url.origin

    async def get(self, url: Url) -> Reply:
        """Raise `FetchError` if none of the host's addresses replies."""
        await self.wait_for_host(url)
        if self._queue:
            return await self._get_patiently(url, self._queue)
        errors = []
        for address in await self._client.addresses_of(url):
            try:
                return await self._get_patiently(url, await self._wait_for_address(address))
            except FetchError as error:
                self._leave_address()
                errors.append(error.cause)
                if error.cause not in (*_SILENCE, REFUSED, GIVEN_UP):
                    break
        raise FetchError(errors[0])

    async def _wait_for_address(self, address: str) -> AddressQueue:
        queue = self._queues.of_address(address)
        if not queue.try_to_enter():
            if self._may_be_put_off and self._queues.is_crowded(queue):
                raise CrowdedError
            await self._queues.without_a_slot(queue.enter())
        self._may_be_put_off = False
        self._address = address
        self._queue = queue
        return queue

    async def _get_patiently(self, url: Url, queue: AddressQueue) -> Reply:
        """Ask again if the site names a short time to wait."""
        port = url.port or url.scheme
        for _ in range(1 + _TRIES_AFTER_A_PAUSE):
            await self._wait_to_start(queue, port)
            started = time.monotonic()
            reply = await self._get_once(url, queue, port)
            self._heard(url)
            if not is_throttling(reply):
                queue.note_reply(port, started)
                break
            pause = short_pause(reply)
            queue.slow_down(port, started, pause or 0)
            self._queues.remember(queue)
            if pause is None:
                break
        return reply

    async def _wait_to_start(self, queue: AddressQueue, port: str) -> None:
        if cause := self._silent.get((self._address, port)):
            raise FetchError(cause)
        while not queue.is_given_up(port):
            seconds = queue.start_request()
            if not seconds:
                return
            await self._queues.without_a_slot(asyncio.sleep(seconds))
        self._queues.remember(queue)
        raise FetchError(GIVEN_UP)

    async def _get_once(self, url: Url, queue: AddressQueue, port: str) -> Reply:
        self._session = self._session or Session(self._client)
        try:
            try:
                return await self._session.get(url, self._address, self._verifies)
            except BadCertificateError:
                self._verifies = False
                return await self._session.get(url, self._address, self._verifies)
        except FetchError as error:
            if error.cause in _SILENCE:
                self._silent[self._address, port] = error.cause
                queue.note_silence(port)
                self._queues.remember(queue)
            raise

    def _leave_address(self) -> None:
        if self._session:
            self._session.hang_up()
        if self._queue:
            self._queue.leave()
        self._queue = None

    def _leave_origin(self) -> None:
        self._leave_address()
        if self._host_lock:
            self._host_lock.release()
        self._host_lock = None
        self.origin = ""
        self._verifies = True


def headers_of(reply: Reply) -> Headers:
    return Headers(parse_head(reply.head + b"\r\n"))


def is_throttling(reply: Reply) -> bool:
    return reply.status in _THROTTLING and not is_challenge(headers_of(reply))


def short_pause(reply: Reply) -> float | None:
    """Give the seconds of a `Retry-After` that we would wait for."""
    seconds = _retry_after(reply)
    return None if seconds is None or seconds > LONGEST_PAUSE else seconds


def asks_for_a_long_pause(reply: Reply) -> bool:
    return (_retry_after(reply) or 0) > LONGEST_PAUSE


def _retry_after(reply: Reply) -> float | None:
    return seconds_to_wait(headers_of(reply).get("retry-after", [""])[0])
