"""Adds inputs to a site store: WARC files in workers, and the tables of a team's own fetcher here."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path

from warcfilter.jobs.inputs import COMPRESSED, Limits, Work
from warcfilter.jobs.running import Summary, run
from warcfilter.runners.task import Failure
from warcfilter.sites.builder import Builder, building
from warcfilter.sites.collecting import collect_site_files
from warcfilter.sites.format import FETCH_STARTED
from warcfilter.storage.folder import locked
from warcfilter.storage.locations import Source
from warcfilter.storage.streams import Progress

TABLE_NAME = re.compile(rf"\.(?:jsonl|ndjson|parquet|csv|tsv){COMPRESSED}", re.IGNORECASE)


def add_inputs(builder: Builder, sources: Sequence[Source], work: Work, summary: Summary, limits: Limits) -> None:
    def add_table(source: Source, _progress: Progress) -> None:
        from warcfilter.jobs.site_tables import read_table

        builder.add_parts(read_table(source, limits.max_record_size))

    to_do = [source for source in sources if not builder.has(source)]
    tables = [source for source in to_do if TABLE_NAME.search(source.name)]
    warcs = [source for source in to_do if not TABLE_NAME.search(source.name)]
    for _, failure in run(add_table, tables, {"jobs": 1}):
        summary.failures += [failure] if failure else []
    with closing(run(partial(collect_site_files, *limits), warcs, work)) as results:
        for _, result in results:
            if isinstance(result, Failure):
                summary.failures.append(result)
            else:
                builder.add(result[0])
                summary.losses |= result[1]
    summary.skipped, summary.done = len(sources) - len(to_do), builder.inputs_added
    summary.counts.captures = builder.captures_added


def fetch_lock(store: Path) -> AbstractContextManager[bool]:
    return locked(f"{store / FETCH_STARTED}.lock", busy=f"Another fetch is writing to {store}. Waiting for it.")


def add_fetched(store: Path, work: Work) -> None:
    """Add the replies that `sites fetch` has archived, unless they are in already."""
    from warcfilter.fetch.archive import archived_files

    if files := archived_files(store):
        summary = Summary()
        with building(store, "fetched") as builder:
            add_inputs(
                builder, files, Work(jobs=work.get("jobs"), progress=work.get("progress", False)), summary, Limits()
            )
        summary.checked()
