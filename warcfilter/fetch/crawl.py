"""Visits many sites at once, and tells their failures from our own."""

import asyncio
import resource
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, aclosing, suppress
from itertools import islice
from typing import IO

from msgspec.structs import replace

from warcfilter.fetch.addresses import literal_address
from warcfilter.fetch.archive import Archive
from warcfilter.fetch.client import (
    NO_CONNECTION,
    NO_SUCH_NAME,
    NOT_PUBLIC,
    Client,
    Connection,
    FetchError,
    LocalTroubleError,
)
from warcfilter.fetch.visit import Memory, Visit
from warcfilter.signals.convention import ROBOTS_TXT
from warcfilter.sites.wishes import Wishes
from warcfilter.urls import Url, parse_typed_url

_LOOK_UPS_AT_ONCE = (64, 8, 2, 1, 1, 1)
"""For the first pass, and for each further pass over the names that were not found."""
_SAMPLED_NAMES = 20
_FAILURES_IN_A_ROW = 100
_PAUSES = (0, 1, 4)
_DOUBTFUL = (NO_SUCH_NAME, NO_CONNECTION)
_SPARE_FILES = 200


class Crawl:
    def __init__(
        self, client: Client, archive: Archive, wishes: Wishes, connections: int, advance: Callable[[], object]
    ) -> None:
        self._client, self._archive, self._wishes, self._advance = client, archive, wishes, advance
        self._connections, self._memory = _with_enough_files(connections), Memory()
        self._pending: list[tuple[Url, str]] = []
        """Failures are archived only once the network is known to have been working."""
        self._witnesses: deque[Url] = deque(maxlen=3)
        """Sites that have answered, now or before."""
        self._in_a_row, self._has_answer = 0, False
        self._checking = asyncio.Lock()
        self.asked, self.causes = 0, Counter[str]()

    async def run(self, sites: Iterable[str]) -> None:
        """An overwhelmed resolver says that names do not exist, so those are tried again, ever more slowly."""
        with ExitStack() as stack:
            for number, look_ups in enumerate(_LOOK_UPS_AT_ONCE):
                self._client.limit_look_ups(look_ups, is_slow=number > 0)
                not_found = stack.enter_context(tempfile.TemporaryFile("w+"))
                await self._pass(iter(sites), not_found, is_first=not number)
                left = sum(1 for _ in _lines(not_found))
                await asyncio.sleep(_PAUSES[1] if left else 0)
                sample = islice(_lines(not_found), 0, None, 1 + left // _SAMPLED_NAMES)
                is_worth_a_pass = left and (not number or await self._finds_any(sample))
                sites = _lines(not_found)
                if not is_worth_a_pass:
                    break
            await self._check_what_is_left(left)
            for site in sites:
                self._pending.append((_robots_txt(parse_typed_url(site)[0]), NO_SUCH_NAME))
                self._archive_failures()
                self._advance()
            self._archive_failures()

    async def _finds_any(self, sites: Iterable[str]) -> bool:
        """Ask for a few names one by one, while nothing else burdens the resolver."""
        for site in sites:
            with suppress(FetchError):
                return bool(await self._client.addresses_of(parse_typed_url(site)[0].host, is_proxied=False))
        return False

    async def _check_what_is_left(self, names_not_found: int) -> None:
        causes = {cause for _, cause in self._pending} | ({NO_SUCH_NAME} if names_not_found else set())
        if not self._has_answer and causes.intersection(_DOUBTFUL) and causes <= {*_DOUBTFUL, "timed out"}:
            await self._check_the_network()
        if names_not_found >= _FAILURES_IN_A_ROW and all(literal_address(each.host) for each in self._witnesses):
            raise LocalTroubleError(f"none of {names_not_found:,} names was found; does this machine have DNS?")

    async def _pass(self, sites: Iterator[str], not_found: IO[str], is_first: bool) -> None:
        async def work() -> None:
            for site in sites:
                if await self._visit(site, is_first):
                    self._advance()
                else:
                    not_found.write(f"{site}\n")

        workers = [asyncio.create_task(work()) for _ in range(self._connections)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.wait(workers)

    async def _visit(self, site: str, is_first: bool) -> bool:
        """Give False if the site's name was not found. A bare host is asked by https and, failing that, by http."""
        origins = parse_typed_url(site)
        if not all(wanted := [self._wishes.missing(origin) for origin in origins]):
            self._note_witness(origins[0], is_stored=True)
            await asyncio.sleep(0)
            return True
        async with self._checking:
            if self._in_a_row >= _FAILURES_IN_A_ROW:
                await self._check_the_network()
        for origin, urls in zip(origins, wanted, strict=True):
            connection = Connection(self._client)
            visit = Visit(connection, self._archive, self._memory, self._wishes.store)
            try:
                await visit.run(origin, urls, self._wishes.wants_licence)
                cause = ""
                break
            except FetchError as error:
                if (cause := str(error)) in (NO_SUCH_NAME, NOT_PUBLIC) or visit.has_answer:
                    break
            finally:
                await connection.aclose()
        self.asked += is_first and bool(cause or visit.has_answer)
        if cause and cause != NO_SUCH_NAME:
            self._pending.append((_robots_txt(origins[0]), cause))
        if visit.has_answer:
            self._has_answer = True
            self._note_witness(origin)
            self._archive_failures()
        elif cause and cause != NOT_PUBLIC:
            self._in_a_row += is_first or cause != NO_SUCH_NAME
        return cause != NO_SUCH_NAME

    def _note_witness(self, origin: Url, is_stored: bool = False) -> None:
        if is_stored:
            store = self._wishes.store
            latest = store and len(self._witnesses) < 3 and store.latest_reply(str(_robots_txt(origin)))
            if not (latest and latest.is_real):
                return
        if len(self._witnesses) < 3 or literal_address(origin.host) is None:  # A name vouches for DNS too.
            self._witnesses.append(origin)

    async def _check_the_network(self) -> None:
        """Many failures in a row may be dead sites, or our own network. A site that has answered before tells which."""
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            if not self._in_a_row or await self._reaches_a_witness():
                self._archive_failures()
                return
        [(commonest, _)] = Counter([cause for _, cause in self._pending] or [NO_SUCH_NAME]).most_common(1)
        raise LocalTroubleError(
            f"no site can be reached ({commonest}), so the trouble is probably on this side: check the network, "
            "DNS, proxy variables and certificates. None of these sites was recorded as dead"
        )

    async def _reaches_a_witness(self) -> bool:
        for origin in list(self._witnesses):
            with suppress(FetchError):
                async with aclosing(Connection(self._client)) as connection:
                    return bool(await connection.get(_robots_txt(origin)))
        return False

    def _archive_failures(self) -> None:
        for url, cause in self._pending:
            self._archive.add_failure(url, cause)
            self.causes[cause] += 1
        self._pending, self._in_a_row = [], 0


def _robots_txt(origin: Url) -> Url:
    return replace(origin, path=ROBOTS_TXT)


def _lines(file: IO[str]) -> Iterator[str]:
    file.seek(0)
    return map(str.strip, file)


def _with_enough_files(connections: int) -> int:
    """Raise the limit on open files as far as is needed and allowed, and give the connections that fit under it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * connections + _SPARE_FILES
    if soft < wanted:
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return max(1, min(connections, (soft - _SPARE_FILES) // 2))
