"""Building a site store, and listing the site files that an index calls for."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Unpack

from warcfilter.api.inputs import WARC_NAME, gather, own_share
from warcfilter.api.options import Location, Locations, Work, as_list, refuse_unknown
from warcfilter.api.rules import local_store, make_judge
from warcfilter.api.running import run
from warcfilter.api.summary import Summary
from warcfilter.index.reader import Index
from warcfilter.jobs.sites import SitesJob, input_stamp
from warcfilter.runners.task import Failure
from warcfilter.sites.builder import building
from warcfilter.sites.format import DATABASE, open_finished, stored_facts
from warcfilter.warc.records import MAX_RECORD_SIZE


def build_sites(
    inputs: Locations,
    store: Location,
    *,
    salvage: bool = False,
    max_record_size: int = MAX_RECORD_SIZE,
    **work: Unpack[Work],
) -> Summary:
    """Add the site files in WARC files to a store. Inputs that it already holds are skipped."""
    refuse_unknown(work, Work)
    summary = Summary()
    sources = own_share(gather(inputs, work, WARC_NAME, None, summary, named=False), work)
    with building(local_store(store), "{}-of-{}".format(*work.get("shard") or (0, 1))) as builder:
        to_do = [source for source in sources if input_stamp(source) not in builder.stamps]
        summary.skipped = len(sources) - len(to_do)
        with closing(run(SitesJob(max_record_size, salvage), to_do, work)) as results:
            for result in results:
                if isinstance(result, Failure):
                    summary.add(result)
                    continue
                batch, losses = result
                builder.add(batch)
                summary.done += 1
                summary.counts.captures += len(batch.captures)
                summary.losses |= losses
    summary.notes.append(_contents(local_store(store)))
    return summary.checked()


def _contents(store: Path) -> str:
    if (store / DATABASE).exists():
        with closing(open_finished(store)) as database:
            if captures := stored_facts(database).captures:
                return "The store holds " + ", ".join(f"{count:,} of {path}" for path, count in captures.items())
    return "The store holds no robots.txt or other site file. Common Crawl keeps those in its robotstxt folders."


def site_urls(index: Locations, *, sites: Location | None = None) -> Iterator[str]:
    """The URL of each site file of each indexed origin, and of each linked licence, once.

    With `sites`, only those that this store lacks, the licences that its robots.txt files name included.
    """
    from warcfilter.answers.site_urls import list_site_urls

    return list_site_urls(Index(as_list(index)), make_judge({"sites": sites}))
