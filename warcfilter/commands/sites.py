"""Building a site store.

Knows which inputs are files and which are other stores. `gathering/` reads them, and `sites/` stores them.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Unpack

from warcfilter.errors import NothingFoundError
from warcfilter.gathering.site_inputs import TABLE_NAME, add_fetched, add_inputs, fetch_lock
from warcfilter.rules.loading import local_store, open_store, refuse_unknown
from warcfilter.sites.builder import building
from warcfilter.sites.format import DATABASE, FETCHED, fetch_markers, open_finished, pending_inputs, stored_facts
from warcfilter.storage.locations import Location, Locations, Source, as_list
from warcfilter.warc.records import MAX_RECORD_SIZE
from warcfilter.work.inputs import WARC_NAME, Limits, Work, gather, names_inputs, own_share
from warcfilter.work.running import Summary

_INPUT_NAME = re.compile(f"{WARC_NAME.pattern}|{TABLE_NAME.pattern}", re.IGNORECASE)


class _BuildOptions(Work, total=False):
    crawl: str | Iterable[str] | None


def build_sites(
    inputs: Locations,
    store: Location,
    *,
    give_up: bool = False,
    salvage: bool = False,
    max_record_size: int = MAX_RECORD_SIZE,
    **work: Unpack[_BuildOptions],
) -> Summary:
    """Add the site files in WARC files, tables or other stores to a store, and parse again any that older rules read.

    Inputs that it already holds are skipped. With `give_up`, it does without those that its builds still owe.
    """
    refuse_unknown(work, _BuildOptions)
    folder = local_store(store)
    summary = Summary()
    stores = [path for name in as_list(inputs) if (path := _store_at(name))]
    others = [open_store(path) for path in stores]
    inputs = [name for name in as_list(inputs) if not _store_at(name)]
    is_upkeep = not names_inputs(inputs, work) and (
        others or any(folder.glob("*.sqlite")) or (folder / FETCHED).exists()
    )
    everything = [] if is_upkeep else _gather(inputs, work, summary.notes)
    if give_up:
        for marker in fetch_markers(folder):
            with fetch_lock(marker):
                add_fetched(folder, work)
                marker.unlink(missing_ok=True)
    shard_name = "{}-of-{}".format(*work.get("shard") or (0, 1))
    with building(folder, shard_name, give_up) as builder:
        builder.expect(everything)
        add_inputs(builder, own_share(everything, work), work, summary, Limits(max_record_size, salvage))
        added = sum(builder.add_store(other.folder) for other in others)
        summary.done += added
        summary.skipped += len(others) - added
    summary.notes += _contents(folder)
    return summary.checked()


def _gather(inputs: Locations, work: Work, notes: list[str]) -> list[Source]:
    """Find the input files. Tables count only if there is no WARC file, since a crawl may lie beside its text."""
    try:
        return gather(inputs, work, WARC_NAME, None, notes, named=False, crawl_part="robotstxt")
    except NothingFoundError:
        return gather(inputs, work, _INPUT_NAME, None, notes, named=False, crawl_part="robotstxt")


def _store_at(name: str) -> Path | None:
    """Give the folder of the store that `name` stands for, or None if it is no store."""
    path = Path(name).absolute()
    if path.name == DATABASE:
        return path.parent
    if (path / DATABASE).exists():
        return path
    return None


def _contents(store: Path) -> Iterator[str]:
    with closing(open_finished(store)) as database:
        facts = stored_facts(database)
        pending, _ = pending_inputs(database)
    if facts.captures:
        yield "The store holds " + ", ".join(f"{count:,} of {path}" for path, count in facts.captures.items())
    else:
        yield "The store holds no robots.txt or other site file. Common Crawl keeps those in its robotstxt folders."
    if pending:
        yield f"It cannot be used until it has {pending:,} more input(s), or --give-up does without them."
    yield from facts.caveats()
