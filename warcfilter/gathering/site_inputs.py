"""Adds inputs to a site store: WARC files in workers, and the tables of a team's own fetcher in this process.

It also has the locks and markers by which fetches share a store. It knows nothing of what a site file says.
"""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path

from warcfilter.runners.task import Failure
from warcfilter.sites.builder import Builder, building
from warcfilter.sites.collecting import collect_site_files
from warcfilter.sites.format import fetch_markers
from warcfilter.storage.folder import locked
from warcfilter.storage.locations import Source
from warcfilter.storage.streams import Progress
from warcfilter.work.inputs import COMPRESSED, Limits, Work
from warcfilter.work.running import Summary, run

TABLE_NAME = re.compile(rf"\.(?:jsonl|ndjson|parquet|csv|tsv){COMPRESSED}", re.IGNORECASE)


def add_inputs(builder: Builder, sources: Sequence[Source], work: Work, summary: Summary, limits: Limits) -> None:
    """Add the inputs that the store does not have yet, and count them in `summary`."""

    def add_table(source: Source, _progress: Progress) -> None:
        from warcfilter.gathering.site_tables import read_table

        builder.add_parts(read_table(source, limits.max_record_size))

    to_do = [source for source in sources if not builder.has(source)]
    tables = [source for source in to_do if TABLE_NAME.search(source.name)]
    warcs = [source for source in to_do if not TABLE_NAME.search(source.name)]
    for _, failure in run(add_table, tables, {"jobs": 1}):
        if failure:
            summary.failures.append(failure)
    with closing(run(partial(collect_site_files, *limits), warcs, work)) as results:
        for _, result in results:
            if isinstance(result, Failure):
                summary.failures.append(result)
            else:
                additions, losses = result
                builder.add(additions)
                summary.losses |= losses
    summary.skipped = len(sources) - len(to_do)
    summary.done = builder.inputs_added
    summary.counts.captures = builder.captures_added


def fetch_lock(marker: Path) -> AbstractContextManager[bool]:
    return locked(f"{marker}.lock", busy=f"Another fetch is writing to {marker.parent.parent}. Waiting for it.")


def clear_fetch_markers(store: Path, but_for: str) -> None:
    """Remove the markers of interrupted fetches, except those of a fetch with `but_for` shards.

    `but_for` is that number as a marker's name spells it, and is empty for a fetch without shards.
    """
    for marker in fetch_markers(store):
        if marker.name.partition("-of-")[2] != but_for:
            with locked(f"{marker}.lock", wait=False) as is_over:
                if is_over:
                    marker.unlink(missing_ok=True)


def add_fetched(store: Path, work: Work) -> None:
    """Add the replies that `sites fetch` has archived, unless they are in already."""
    from warcfilter.fetch.archive import archived_files

    files = archived_files(store)
    if files:
        summary = Summary()
        local_work = Work(jobs=None if work.get("ray") else work.get("jobs"), progress=work.get("progress", False))
        with building(store, "fetched") as builder:
            builder.mark_as_fetched()
            # Whatever a damaged file has lost is lacking, and so is asked for again.
            add_inputs(builder, files, local_work, summary, Limits(salvage=True))
        summary.checked()
