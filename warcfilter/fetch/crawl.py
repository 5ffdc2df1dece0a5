"""Visits many sites at once, on one core.

The sites wait on the disk, so that memory does not grow with their number. Those that were never asked go first, and
then those that were asked longest ago, so a run that is restarted goes on where it was. A site that must wait for a
crowded address, or that fails in a way that may pass, goes into a further round.
"""

import asyncio
import resource
import sqlite3
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import json

from warcfilter.errors import WarcfilterError
from warcfilter.fetch.archive import Archive
from warcfilter.fetch.client import OUR_CHOICE, Client, ClientSettings
from warcfilter.fetch.connection import Connection, CrowdedError
from warcfilter.fetch.network import Network, Proof
from warcfilter.fetch.queues import Queues
from warcfilter.fetch.summary import FetchSummary, Turn, Visited
from warcfilter.fetch.visit import ResultCache, Visit, twins_of
from warcfilter.signals.convention import ROBOTS_TXT
from warcfilter.sites.history import NEWEST
from warcfilter.sites.outcomes import ANSWERED, FINAL
from warcfilter.sites.wanted import WantedFiles
from warcfilter.storage.streams import Progress
from warcfilter.urls import Url, parse_typed_url, parse_url

_MOST_WAITING = 5000
_SECONDS_BETWEEN_ROUNDS = 1.0
_SPARE_FILES = 200
_FILES_FOR_A_CONNECTION = 4  # libcurl copies each socket, and closes its copy a little later.


class CrawlSettings(NamedTuple):
    store: Path
    client: ClientSettings
    connections: int
    processes: int
    """How many crawls run side by side, and so share each platform's patience."""


class Crawled(NamedTuple):
    summary: FetchSummary
    doubted: list[Visited]
    """The visits whose failures nothing in this crawl has borne out. They are neither recorded nor counted."""
    proof: Proof


def crawl(
    settings: CrawlSettings, wanted: WantedFiles, sites: Iterable[tuple[str, int]], progress: Progress
) -> Crawled:
    """Visit some sites, each given with its rows, and archive the replies."""

    async def run() -> Crawled:
        async with aclosing(Client(settings.client)) as client:
            with closing(Archive(settings.store, settings.client.user_agent)) as archive, closing(_Rounds()) as rounds:
                return await _Crawl(settings, client, archive, wanted, rounds, progress).run(sites)

    return _run_in_a_thread(run)


class _Rounds:
    """The turns that are still to come, in a temporary file."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE coming (last_tried, turn)")
        self.has_next = False

    def close(self) -> None:
        self._database.close()

    def add(self, turn: Turn, last_tried: int = 0) -> None:
        self._database.execute("INSERT INTO coming VALUES (?, ?)", (last_tried, json.encode(turn)))
        self.has_next = True

    def next_round(self) -> Iterator[Turn]:
        """Give the turns that have been added so far. Those that are added meanwhile make up the round after."""
        self._database.executescript("""
            DROP TABLE IF EXISTS present;
            CREATE TABLE present AS SELECT turn FROM coming ORDER BY last_tried, rowid;
            DELETE FROM coming;
        """)
        self.has_next = False
        return (_decode_turn(turn) for (turn,) in self._database.execute("SELECT turn FROM present"))


_decode_turn = json.Decoder(Turn).decode


class _Crawl:
    def __init__(
        self,
        settings: CrawlSettings,
        client: Client,
        archive: Archive,
        wanted: WantedFiles,
        rounds: _Rounds,
        progress: Progress,
    ) -> None:
        self._client = client
        self._archive = archive
        self._wanted = wanted
        self._rounds = rounds
        self._progress = progress
        connections = _with_enough_files(settings.connections)
        self._queues = Queues(connections, settings.processes)
        self._room = asyncio.Semaphore(connections + _MOST_WAITING)
        self._network = Network(client, self._believe, self._forget, partial(self._queues.forgive, silent_too=True))
        self._cache = ResultCache()
        self._summary = FetchSummary()
        self._finished = 0

    async def run(self, sites: Iterable[tuple[str, int]]) -> Crawled:
        try:
            await self._plan(sites)
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(self._network.watch())
                await self._visit_all()
                watching.cancel()
        except* WarcfilterError as errors:
            self._summary.error = str(_first_of(errors))
        return Crawled(self._summary, list(self._network.doubted), self._network.proof)

    async def _plan(self, sites: Iterable[tuple[str, int]]) -> None:
        store = self._wanted.store
        for number, (address, rows) in enumerate(sites):
            last_tried = 0
            if store:
                robots_txt = parse_typed_url(address)[0].origin + ROBOTS_TXT
                last_tried = store.last_tried(robots_txt)
                answer = store.last_answer(robots_txt) if self._network.needs_good_sites else None
                if answer and answer.is_real:
                    self._network.add_good_site(parse_url(robots_txt))
            self._rounds.add(Turn(address, rows, {}, is_last=False), last_tried)
            if not number % 1000:
                await asyncio.sleep(0)  # An interruption is heard only here.

    async def _visit_all(self) -> None:
        await self._visit_round(may_put_off=True)
        self._network.is_first_round = False
        while self._rounds.has_next:
            await asyncio.sleep(_SECONDS_BETWEEN_ROUNDS)
            self._queues.forgive(silent_too=False)
            await self._visit_round(may_put_off=False)

    async def _visit_round(self, may_put_off: bool) -> None:
        async with asyncio.TaskGroup() as visits:
            for turn in self._rounds.next_round():
                await self._network.is_up.wait()
                await self._room.acquire()
                await self._queues.slots.acquire()
                visits.create_task(self._take_turn(turn, may_put_off))
                await asyncio.sleep(0)  # If the core is busy, this keeps new visits from starving those under way.
        await self._network.check()

    async def _take_turn(self, turn: Turn, may_put_off: bool) -> None:
        try:
            visited = await self._visit(turn, may_put_off)
        except CrowdedError:
            self._rounds.add(turn)
        else:
            if not visited.is_over:
                done = {name: outcome for name, outcome in visited.outcomes.items() if outcome in FINAL}
                self._rounds.add(turn._replace(done=done, is_last=True))
            if all(cause in OUR_CHOICE for _, cause in visited.failures):
                self._believe(visited)
            else:
                self._network.doubt(visited)
        self._queues.slots.release()
        self._room.release()

    async def _visit(self, turn: Turn, may_put_off: bool) -> Visited:
        spellings = parse_typed_url(turn.address)
        started = time.monotonic()
        heard = partial(self._network.note_reply, started)
        with closing(Connection(self._client, self._queues, may_put_off, heard)) as connection:
            visit = Visit(connection, self._archive, self._cache, self._wanted, turn.done)
            await visit.run(spellings)
        answered_last_time, has_older_answer = self._past_of(spellings[0])
        return Visited(
            turn,
            visit.outcomes,
            visit.failures,
            visit.stored_outcome,
            visit.has_asked or turn.is_last,
            answered_last_time,
            has_older_answer,
            is_over=turn.is_last or not visit.deserves_another_turn,
            started=started,
            ended=time.monotonic(),
        )

    def _past_of(self, origin: Url) -> tuple[bool, bool]:
        """Tell whether a site answered the last request for its robots.txt, and whether it ever answered one."""
        store = self._wanted.store
        if not store:
            return False, False
        urls = [twin.origin + ROBOTS_TXT for twin in twins_of(origin)]
        last_tried = store.last_tried(urls[0])
        last_answers = (answer for answer in map(store.last_answer, urls) if answer and last_tried)
        last_answer = next((answer for answer in last_answers if answer.time > last_tried - 86400), None)
        if last_answer and last_answer.outcome in ANSWERED:
            return True, True
        return False, any(answer.outcome in ANSWERED for url in urls for answer in store.fetch(url, NEWEST))

    def _believe(self, visited: Visited) -> None:
        visited.record_failures(self._archive)
        if visited.is_over:
            self._summary.count(visited)
            self._finished += 1
            self._progress(self._finished)

    def _forget(self, visited: Visited) -> None:
        if visited.is_over:
            self._rounds.add(visited.turn)


def _first_of(error: BaseException) -> BaseException:
    return _first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _run_in_a_thread[Result](start: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
    """A signal must not raise its error inside one of libcurl's callbacks. A notebook has a loop already, too."""
    is_interrupted = threading.Event()

    async def run() -> Result:
        task = asyncio.create_task(start())
        while not task.done():
            await asyncio.wait([task], timeout=0.1)
            if is_interrupted.is_set() and not task.cancelling():
                task.cancel()
        return task.result()

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(lambda: asyncio.run(run())).result()
        finally:
            is_interrupted.set()


def _with_enough_files(connections: int) -> int:
    """Raise the limit on open files as far as is allowed, and give the connections that fit under it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _FILES_FOR_A_CONNECTION * (connections + _MOST_WAITING) + _SPARE_FILES
    if soft != resource.RLIM_INFINITY and soft < wanted:
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return max(1, min(connections, (soft - _SPARE_FILES) // _FILES_FOR_A_CONNECTION))
    return connections
