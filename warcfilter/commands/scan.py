"""Writing an index alone: of WARC files, of WAT files, or of a dataset.

Knows how to tell which kind the inputs are. The work is in `filtering/`.
"""

import os
from typing import Unpack

from warcfilter.errors import UsageError
from warcfilter.rules.loading import refuse_unknown
from warcfilter.rules.settings import Kind
from warcfilter.storage.locations import Location, Locations
from warcfilter.storage.opening import open_folder
from warcfilter.warc.records import MAX_RECORD_SIZE
from warcfilter.work.inputs import CrawlOptions, DatasetKeywords, Limits
from warcfilter.work.inventory import Inventory, gather_one_kind, names_again
from warcfilter.work.running import Summary


class _ScanOptions(CrawlOptions, DatasetKeywords, total=False):
    pass


def scan(
    inputs: Locations,
    out: Location,
    *,
    wat: bool = False,
    overwrite: bool = False,
    salvage: bool = False,
    max_record_size: int = MAX_RECORD_SIZE,
    **options: Unpack[_ScanOptions],
) -> Summary:
    """Write the index alone into `out`. With `wat`, a crawl or a folder is read from its WAT files.

    For a dataset, this is a dry run of `apply`.
    """
    refuse_unknown(options, _ScanOptions)
    if os.fspath(out) == "-":
        raise UsageError("an index is a folder, and cannot go to standard output")
    folder = open_folder(out)
    summary = Summary()
    is_for_rows = any(options.get(name) not in (None, (), [], "fail") for name in DatasetKeywords.__optional_keys__)
    kinds: list[Kind]
    if wat:
        kinds = ["wat"]
    elif is_for_rows:
        kinds = ["documents"]
    else:
        kinds = ["warc", "wat", "documents"]
    kind, sources = gather_one_kind(inputs, options, kinds, folder, summary.notes)
    if kind == "documents":
        from warcfilter.filtering.documents import judge_documents

        inventory = Inventory(sources, [], names=names_again(inputs))
        return judge_documents(inventory, folder, "nowhere", options, summary, overwrite, max_record_size)
    if is_for_rows:
        raise UsageError("--index, --unmatched and the options for columns are for datasets")
    from warcfilter.filtering.captures import index_captures

    return index_captures(
        sources, folder, "nowhere", options, summary, overwrite, Limits(max_record_size, salvage), kind
    )
