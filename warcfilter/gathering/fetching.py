"""Deals sites out to processes that ask them for their files, and adds the replies to the store. Knows no HTTP.

A shard writes its sites into a plan, and splits that into a part for each process. The processes write their replies
into the store's archive, which is added to the store before and after they run. So a fetch that was interrupted
loses nothing, and the next asks only for what the store lacks. A marker file keeps readers out meanwhile.
"""

import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import batched
from pathlib import Path

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from warcfilter.fetch.archive import Archive, archived_files
from warcfilter.fetch.client import ClientSettings
from warcfilter.fetch.crawl import Crawled, CrawlSettings, crawl
from warcfilter.fetch.network import Proof, outage_error
from warcfilter.fetch.summary import FetchSummary, Visited
from warcfilter.gathering.origins import Site
from warcfilter.gathering.site_inputs import add_fetched, clear_fetch_markers, fetch_lock
from warcfilter.rules.judge import Judge
from warcfilter.rules.policy import PRESETS
from warcfilter.runners.local import usable_cores
from warcfilter.runners.task import Failure
from warcfilter.sites.builder import make_store_folder
from warcfilter.sites.format import DATABASE, FETCH_STARTED, FETCHED, open_finished
from warcfilter.sites.history import SiteHistory
from warcfilter.sites.store import SiteStore
from warcfilter.sites.wanted import WantedFiles
from warcfilter.storage.folder import locked
from warcfilter.storage.locations import Source
from warcfilter.storage.streams import Progress
from warcfilter.work.inputs import Work, shard_of
from warcfilter.work.running import run

_CONNECTIONS_OF_A_PROCESS = 500
_SITES_WORTH_A_PROCESS = 5000
_SITES_OF_A_RAY_TASK = 100_000
_MOST_PARTS = 500


def fetch_into(
    store: Path, sites: Iterable[Site], wanted: WantedFiles, client: ClientSettings, connections: int | None, work: Work
) -> FetchSummary:
    """Ask this shard's sites for the wanted files that the store lacks, and add the replies to it."""
    summary = FetchSummary()
    shard, shards = shard_of(work)
    marker = store / (f"{FETCH_STARTED}-{shard}-of-{shards}" if shards > 1 else FETCH_STARTED)
    with _plan_folder(store, marker) as folder:
        plan = folder / "sites"
        count = _write_plan(plan, sites, shard, shards, summary)
        parts = _split(plan, _number_of_parts(count, work), shards)
        connections_of_a_part = max(1, connections // len(parts)) if connections else _CONNECTIONS_OF_A_PROCESS
        settings = CrawlSettings(store, client, connections_of_a_part, len(parts) * shards)
        _with_replies_added(store, work)
        with _unfinished_meanwhile(store, marker, summary):
            _crawl_parts(parts, settings, wanted, work, summary)
            finished_store = None if summary.error else _with_replies_added(store, work)
        if finished_store:
            _count_refusals(plan, finished_store, summary)
    return summary.checked()


@contextmanager
def _plan_folder(store: Path, marker: Path) -> Iterator[Path]:
    """Take the store for this shard. The plan lies in it, where there is room and every node can see it."""
    make_store_folder(store)
    marker.parent.mkdir(exist_ok=True)
    folder = marker.with_name(f"{marker.name}.plan")
    with fetch_lock(marker):
        folder.mkdir(exist_ok=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _write_plan(plan: Path, sites: Iterable[Site], shard: int, shards: int, summary: FetchSummary) -> int:
    """Write a line for each of this shard's sites, and give their number."""
    count = 0
    with plan.open("w") as file:
        for site in sites:
            if _hash_of_site(site.address) % shards == shard:
                file.write(f"{site.address} {site.rows}\n")
                count += 1
                summary.all_sites += site.rows > 0
                summary.all_rows = site.all_rows
    return count


def _hash_of_site(address: str) -> int:
    """Hash a site's host without its `www.`, so that one process asks all its spellings, one at a time."""
    host = address.split("/")[2].removeprefix("www.")
    return xxh3_64_intdigest(host.encode())


def _number_of_parts(sites: int, work: Work) -> int:
    if jobs := work.get("jobs"):
        parts = jobs
    elif work.get("ray"):
        parts = 1 + sites // _SITES_OF_A_RAY_TASK
    else:
        parts = min(usable_cores(), 1 + sites // _SITES_WORTH_A_PROCESS)
    return max(1, min(parts, sites, _MOST_PARTS))


def _split(plan: Path, count: int, shards: int) -> list[Source]:
    """Deal out the sites by their hash. The size of a part is its number of sites."""
    paths = [plan.with_name(f"part-{number}") for number in range(count)]
    sizes = [0] * count
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("w")) for path in paths]
        for address, rows in _read_plan(plan):
            number = _hash_of_site(address) // shards % count
            files[number].write(f"{address} {rows}\n")
            sizes[number] += 1
    return [Source(path.name, str(path), size) for path, size in zip(paths, sizes, strict=True)]


def _read_plan(path: Path) -> Iterator[tuple[str, int]]:
    with path.open() as file:
        for line in file:
            address, rows = line.split()
            yield address, int(rows)


def _with_replies_added(store: Path, work: Work) -> SiteStore | None:
    """Give the store, if there is one yet. Shards take turns, since it cannot be opened while another adds to it."""
    with locked(str(store / FETCHED / "adding.lock")):
        add_fetched(store, work)
        return SiteStore(store) if (store / DATABASE).exists() else None


@contextmanager
def _unfinished_meanwhile(store: Path, marker: Path, summary: FetchSummary) -> Iterator[None]:
    """Readers refuse the store from now until a fetch gets to its end, unless this one stops before any reply."""
    was_unfinished = marker.exists()
    files_before = archived_files(store)
    marker.touch()
    is_finished = False
    try:
        yield
        is_finished = not summary.error
    finally:
        if is_finished:
            marker.unlink()
            clear_fetch_markers(store, but_for=marker.name.partition("-of-")[2])
        elif not was_unfinished and archived_files(store) == files_before:
            marker.unlink()


def _crawl_parts(
    parts: list[Source], settings: CrawlSettings, wanted: WantedFiles, work: Work, summary: FetchSummary
) -> None:
    """Crawl each part in a process. Failures that may be our own network's are recorded only if it is shown to work."""
    doubted: list[Visited] = []
    proof = Proof()
    job = partial(_crawl_part, settings, wanted)
    for _, result in run(job, parts, work | {"jobs": len(parts)}, unit=" sites"):
        if isinstance(result, Failure):
            summary.error = summary.error or result.cause
            continue
        summary.add(result.summary)
        doubted += result.doubted
        proof |= result.proof
    # A part in which no site answered may be borne out by another.
    if not summary.error and not all(map(proof.bears_out, doubted)):
        summary.error = str(outage_error(doubted))
    for visited in doubted:
        if visited.is_over:
            summary.count(visited)
    if not summary.error:
        with closing(Archive(settings.store, settings.client.user_agent)) as archive:
            for visited in doubted:
                visited.record_failures(archive)


def _crawl_part(settings: CrawlSettings, wanted: WantedFiles, part: Source, progress: Progress) -> Crawled:
    with ExitStack() as stack:
        if (settings.store / DATABASE).exists():
            database = stack.enter_context(closing(open_finished(settings.store)))
            wanted = wanted.beyond(SiteHistory(database, str(settings.store)))
        return crawl(settings, wanted, _read_plan(Path(part.location)), progress)


def _count_refusals(plan: Path, store: SiteStore, summary: FetchSummary) -> None:
    """Count the sites that refuse, which are those whose home page the default policy now drops."""
    judge = Judge(PRESETS["default"], (store,), unmatched="keep", unchecked="keep")
    now = int(1000 * time.time()) + 1000
    sites_with_rows = ((address, rows) for address, rows in _read_plan(plan) if rows)
    for sites in batched(sites_with_rows, 16_384, strict=False):
        home_pages = [f"{address.removeprefix('//')}/" for address, _ in sites]
        dates = pa.repeat(now, len(sites)).cast("timestamp[ms]")
        verdicts = judge.documents(pa.table({"url": home_pages, "date": dates}))
        for (_, rows), is_dropped in zip(sites, verdicts["dropped"].to_pylist(), strict=True):
            if is_dropped:
                summary.count_site("refused", rows)
