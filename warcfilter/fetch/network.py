"""Tells a site's failure from an outage on our side, so that an outage is never recorded against sites.

A failure is believed once something that began after it has worked. In a busy run, that is the next reply. Otherwise
we look up and connect to a site that has answered before, without asking it for anything. If several of those fail
too, the network is down. The failures that were not yet believed are then forgotten, and their sites visited again.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from typing import NamedTuple

from warcfilter.fetch.addresses import literal_address
from warcfilter.fetch.client import (
    BAD_TLS,
    BROKEN,
    NO_LOOK_UP,
    NO_SUCH_NAME,
    REFUSED,
    Client,
    FetchError,
    LocalTroubleError,
    Session,
)
from warcfilter.fetch.summary import Visited
from warcfilter.urls import Url

_GOOD_SITES = 100
_SECONDS_BETWEEN_CHECKS = 1.0
_PAUSES = (0, 1, 2, 4)
"""Before each further try to reach a good site."""
_TRIED_AT_ONCE = 8
_MOST_DOUBTED = 10_000
_SHOW_A_NETWORK = (REFUSED, BAD_TLS, BROKEN)


class Proof(NamedTuple):
    """What has worked in a run."""

    has_connection: bool = False
    has_name: bool = False
    has_reply: bool = False

    def __or__(self, other: Proof) -> Proof:
        return Proof(*map(max, self, other, strict=True))

    def bears_out(self, visited: Visited) -> bool:
        """Whether a visit's failures may be the site's own. They are not if every site that used to answer fails."""
        causes = {cause for _, cause in visited.failures}
        if (visited.answered_last_time and not self.has_reply) or (NO_LOOK_UP in causes and not self.has_name):
            return False
        return self.has_connection or causes.issubset(_SHOW_A_NETWORK)


def outage_error(doubted: list[Visited]) -> LocalTroubleError:
    causes = Counter(cause for visited in doubted for _, cause in visited.failures)
    return LocalTroubleError(
        f"no site can be reached ({max(causes, key=causes.__getitem__)}), so the trouble is probably on this side: "
        "check the network, DNS and proxy variables. None of these sites was recorded as dead"
    )


class Network:
    def __init__(
        self,
        client: Client,
        believe: Callable[[Visited], None],
        forget: Callable[[Visited], None],
        recovered: Callable[[], None],
    ) -> None:
        """Each visit with failures goes to `believe` or to `forget`, unless it stays `doubted`."""
        self._client = client
        self._believe = believe
        self._forget = forget
        self._recovered = recovered
        self._named_sites: deque[Url] = deque(maxlen=_GOOD_SITES)
        self._numbered_sites: deque[Url] = deque(maxlen=_GOOD_SITES)
        """These do not show that names can be looked up, so they serve only if there are no others."""
        self._last_outage = 0.0
        self._checking = asyncio.Lock()
        self.is_up = asyncio.Event()
        self.is_up.set()
        self.doubted: deque[Visited] = deque()
        self.proof = Proof()
        self.is_first_round = True

    @property
    def needs_good_sites(self) -> bool:
        return len(self._named_sites) < _GOOD_SITES

    def add_good_site(self, url: Url) -> bool:
        """Tell whether it has a name."""
        has_name = literal_address(url.host) is None
        sites = self._named_sites if has_name else self._numbered_sites
        if not sites or sites[-1].origin != url.origin:
            sites.append(url)
        return has_name

    def note_reply(self, visit_started: float, url: Url) -> None:
        has_name = self.add_good_site(url)
        self.proof |= Proof(True, has_name, True)
        while has_name and self.is_up.is_set() and self.doubted and self.doubted[0].ended < visit_started:
            self._believe(self.doubted.popleft())

    def doubt(self, visited: Visited) -> None:
        if visited.started < self._last_outage:
            self._forget(visited)
        else:
            self.doubted.append(visited)

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
            if self.doubted and self.doubted[0].ended < time.monotonic() - _SECONDS_BETWEEN_CHECKS:
                await self.check()

    async def check(self) -> None:
        """Settle the doubted visits as far as can be done. Raise an error if the network stays down."""
        async with self._checking:
            good_sites = self._named_sites or self._numbered_sites
            started = time.monotonic()
            if self.doubted and good_sites:
                if await self._reaches_any(good_sites, 1) or await self._reaches_any(good_sites, _TRIED_AT_ONCE):
                    self.proof |= Proof(True, good_sites is self._named_sites)
                    self._believe_until(started)
                else:
                    await self._wait_out_outage(good_sites)
            if sum(visited.ended < started for visited in self.doubted) > _MOST_DOUBTED:
                self._make_room()

    def _make_room(self) -> None:
        """A list may begin with any number of dead names. Those can wait until a later site has answered."""
        causes = {cause for visited in self.doubted for _, cause in visited.failures}
        if NO_SUCH_NAME not in causes or not self.is_first_round:
            raise outage_error(list(self.doubted))
        while self.doubted:
            self._forget(self.doubted.popleft())

    def _believe_until(self, moment: float) -> None:
        for _ in range(len(self.doubted)):
            visited = self.doubted.popleft()
            if visited.ended < moment and self.proof.bears_out(visited):
                self._believe(visited)
            else:
                self.doubted.append(visited)

    async def _wait_out_outage(self, good_sites: deque[Url]) -> None:
        self.is_up.clear()
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            if await self._reaches_any(good_sites, _TRIED_AT_ONCE):
                self._last_outage = time.monotonic()
                while self.doubted:
                    self._forget(self.doubted.popleft())
                self._recovered()
                self.is_up.set()
                return
        if self.doubted:
            raise outage_error(list(self.doubted))
        self.is_up.set()

    async def _reaches_any(self, good_sites: deque[Url], count: int) -> bool:
        """Try the latest ones, and then put those last, so that no site is tried again and again."""
        chosen = list(islice(reversed(good_sites), count))
        good_sites.rotate(len(chosen))
        tries = [asyncio.create_task(self._reaches(url)) for url in chosen]
        try:
            async for finished in asyncio.as_completed(tries):
                if finished.result():
                    return True
            return False
        finally:
            for unfinished in tries:
                unfinished.cancel()
            await asyncio.wait(tries)

    async def _reaches(self, url: Url) -> bool:
        async with self._client.new_resolver() as resolver:
            try:
                for address in await self._client.addresses_of(url, resolver):
                    if await self._connects(url, address):
                        return True
            except FetchError:
                pass
        return False

    async def _connects(self, url: Url, address: str) -> bool:
        with closing(Session(self._client)) as session:
            try:
                await session.connect(url, address)
            except FetchError:
                return False
        return True
