"""Adds inputs to a site store: WARC files in workers, and the tables of a team's own fetcher here."""

import re
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from warcfilter.jobs.inputs import COMPRESSED, Work
from warcfilter.jobs.running import Summary, run
from warcfilter.runners.task import Failure, attempt
from warcfilter.sites.builder import Builder
from warcfilter.sites.collecting import collect_site_files
from warcfilter.storage.locations import Source

TABLE_NAME = re.compile(rf"\.(?:jsonl|ndjson|parquet){COMPRESSED}", re.IGNORECASE)


def add_inputs(
    builder: Builder, sources: Sequence[Source], work: Work, summary: Summary, max_record_size: int, salvage: bool
) -> None:
    to_do = [source for source in sources if not builder.has(source)]
    summary.skipped = len(sources) - len(to_do)
    for table in (source for source in to_do if TABLE_NAME.search(source.name)):  # One may outgrow a worker's memory.
        from warcfilter.jobs.site_tables import add_table

        if isinstance(count := attempt(partial(add_table, builder, max_record_size), table, lambda _: None), Failure):
            summary.add(count)
        else:
            summary.done, summary.counts.captures = summary.done + 1, summary.counts.captures + count
    to_do = [source for source in to_do if not TABLE_NAME.search(source.name)]
    with closing(run(partial(collect_site_files, max_record_size, salvage), to_do, work)) as results:
        for _, result in results:
            if isinstance(result, Failure):
                summary.add(result)
                continue
            additions, losses = result
            builder.add(additions)
            summary.done += 1
            summary.counts.captures += len(additions.captures)
            summary.losses |= losses
