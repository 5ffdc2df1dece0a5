"""Filtering WARC files.

Knows only how to find the inputs and the output folder. The work is in `filtering/captures.py`.
"""

import os
from typing import Unpack

from warcfilter.errors import UsageError
from warcfilter.filtering.captures import index_captures
from warcfilter.rules.loading import refuse_unknown
from warcfilter.storage.locations import Location, Locations
from warcfilter.warc.records import MAX_RECORD_SIZE
from warcfilter.work.inputs import WARC_NAME, CrawlOptions, Limits, gather
from warcfilter.work.running import Summary, output_folder


def filter(
    inputs: Locations,
    out: Location,
    *,
    index: Location | None = None,
    overwrite: bool = False,
    salvage: bool = False,
    max_record_size: int = MAX_RECORD_SIZE,
    **options: Unpack[CrawlOptions],
) -> Summary:
    """Write the filtered WARC files and the index into `out`.

    With `out="-"`, one input goes to standard output, and its index into the folder `index`.
    Raises `FilesFailedError` if any input fails, once the others are done.
    """
    refuse_unknown(options, CrawlOptions)
    if index is not None and os.fspath(out) != "-":
        raise UsageError("--index is for `-o -`; otherwise the index goes into OUT/index")
    summary = Summary()
    with output_folder(out, index) as (folder, destination):
        sources = gather(inputs, options, WARC_NAME, folder, summary.notes)
        return index_captures(
            sources, folder, destination, options, summary, overwrite, Limits(max_record_size, salvage)
        )
