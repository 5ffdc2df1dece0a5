"""Filtering WARC files."""

import os
import tempfile
from contextlib import ExitStack
from typing import Unpack

from warcfilter.errors import UsageError
from warcfilter.jobs.captures import index_captures
from warcfilter.jobs.inputs import WARC_NAME, CrawlOptions, gather
from warcfilter.jobs.running import Summary
from warcfilter.rules.loading import refuse_unknown
from warcfilter.storage.locations import Location, Locations
from warcfilter.storage.opening import open_folder
from warcfilter.warc.records import MAX_RECORD_SIZE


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
    is_piped, summary = os.fspath(out) == "-", Summary()
    if index is not None and not is_piped:
        raise UsageError("--index is for `-o -`; otherwise the index goes into OUT/index")
    with ExitStack() as stack:
        folder = open_folder((index or stack.enter_context(tempfile.TemporaryDirectory())) if is_piped else out)
        sources = gather(inputs, options, WARC_NAME, folder, summary.notes)
        return index_captures(
            sources, folder, "pipe" if is_piped else "files", options, summary, overwrite, salvage, max_record_size
        )
