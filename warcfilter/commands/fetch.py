"""Fetching today's site files for the hosts of a dataset."""

import asyncio
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Coroutine, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from tqdm import tqdm

from warcfilter.datasets.keys import Columns
from warcfilter.errors import UsageError, notify
from warcfilter.fetch.archive import Archive, archived_files
from warcfilter.fetch.client import Client
from warcfilter.fetch.crawl import Crawl
from warcfilter.jobs.inputs import Work
from warcfilter.jobs.origins import sites_of
from warcfilter.jobs.site_inputs import add_fetched, fetch_lock
from warcfilter.rules.judge import Judge
from warcfilter.rules.loading import local_store
from warcfilter.rules.policy import PRESETS
from warcfilter.sites.builder import make_store_folder
from warcfilter.sites.format import DATABASE, FETCH_STARTED
from warcfilter.sites.history import NEWEST
from warcfilter.sites.store import SiteStore
from warcfilter.sites.wishes import Wishes
from warcfilter.storage.locations import Location, Locations, as_list

_STATES = {"found": "answered", "absent": "answered", "blocked": "blocked"}
_BEHIND_A_PROXY = (
    "A proxy looks up the names, so only addresses that are written out can be checked for being public, and sites "
    "that share an address cannot be told. Make sure that the proxy cannot reach your own network."
)


@dataclass
class FetchSummary:
    """What the store now knows of the sites' robots.txt. A site is a scheme, a host and a port."""

    sites: Counter[str] = field(default_factory=Counter)
    """How many have `answered`, `blocked` us or `failed`. Those that `refused` training are among the first."""
    rows: Counter[str] = field(default_factory=Counter)
    """The rows of each of those kinds. One with several URLs counts for each."""
    all_rows: int = 0
    asked: int = 0
    """The sites that this run asked for anything."""
    causes: Counter[str] = field(default_factory=Counter)
    """Why sites gave this run no reply."""


def fetch_sites(
    inputs: Locations,
    store: Location,
    *,
    contact: str | None = None,
    only: Iterable[str] = (),
    top: int | None = None,
    older_than: float | None = None,
    url_column: str | Iterable[str] | None = None,
    allow_private: bool = False,
    connections: int = 500,
    timeout: float = 20,
    jobs: int | None = None,
    progress: bool = False,
) -> FetchSummary:
    """Ask the hosts of a dataset, an index or a list for their site files, and add the replies to a store.

    It leaves out what the store has, unless that is more than `older_than` days old.
    """
    if contact is not None and not re.fullmatch(r"[!-'*-~]{3,200}", contact):
        raise UsageError("--contact must be a URL or an email address")
    if connections < 1 or timeout <= 0:
        raise UsageError("the connections and the timeout must be more than 0")
    folder, work, summary = local_store(store), Work(jobs=jobs, progress=progress), FetchSummary()
    Wishes(only, older_than, None)  # Wrong kinds fail before the dataset is read.
    client = Client(contact, allow_private, timeout)
    with tempfile.TemporaryFile("w+") as plan:
        count = 0
        for site in sites_of(inputs, top, Columns(urls=tuple(as_list(url_column))), work, largest_first=True):
            plan.write(f"{site.address} {site.rows}\n")
            count, summary.all_rows = count + 1, site.all_rows
        if not count:
            raise UsageError("the inputs hold no http or https URL")
        if client.proxies:
            notify(_BEHIND_A_PROXY)
        if not contact:
            notify("Give --contact with a URL or an email address, so that publishers can reach you.")
        with _unfinished_until_done(folder, work) as started:
            known = SiteStore(folder) if (folder / DATABASE).exists() else None
            with (
                closing(Archive(folder, client.user_agent)) as archive,
                tqdm(total=count, unit="site", leave=False, disable=not (progress and sys.stderr.isatty())) as bar,
            ):
                crawl = Crawl(client, archive, Wishes(only, older_than, known, started), connections, bar.update)
                _run(crawl.run(address for address, _ in _planned(plan)))
        summary.asked, summary.causes = crawl.asked, crawl.causes
        _tally(summary, _planned(plan), SiteStore(folder))
    return summary


@contextmanager
def _unfinished_until_done(store: Path, work: Work) -> Iterator[int]:
    """Give the second at which this fetch began, which for a resumed one lies in an earlier run."""
    make_store_folder(store)
    (marker := store / FETCH_STARTED).parent.mkdir(exist_ok=True)
    with fetch_lock(store):
        add_fetched(store, work)
        is_resumed = marker.exists()
        if not is_resumed:
            marker.touch()
        started, before = int(marker.stat().st_mtime), archived_files(store)
        try:
            yield started if is_resumed else NEWEST
        except BaseException:
            if not is_resumed and archived_files(store) == before:
                marker.unlink()
            raise
        add_fetched(store, work)
        marker.unlink()


def _planned(plan: IO[str]) -> Iterator[tuple[str, int]]:
    plan.seek(0)
    return ((address, int(rows)) for address, rows in map(str.split, plan))


def _tally(summary: FetchSummary, sites: Iterator[tuple[str, int]], store: SiteStore) -> None:
    """A site has refused if the default policy now drops its home page."""
    judge = Judge(PRESETS["default"], (store,))
    for address, rows in (site for site in sites if site[1]):
        verdict = judge.url(address)
        state = _STATES.get(verdict.robots_txt, "failed")
        for kind in [state, "refused"] if verdict.dropped and state == "answered" else [state]:
            summary.sites[kind] += 1
            summary.rows[kind] += rows


def _run(crawl: Coroutine[Any, Any, None]) -> None:
    """A notebook has an event loop running already, and a thread can have only one."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        asyncio.run(crawl)
    else:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, crawl).result()
