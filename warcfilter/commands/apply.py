"""Filtering files by an index, or by their URLs alone.

Knows only how to find the inputs and the output folder. The work is in `filtering/documents.py`.
"""

from typing import Unpack

from warcfilter.filtering.documents import judge_documents
from warcfilter.rules.loading import refuse_unknown
from warcfilter.storage.locations import Location, Locations
from warcfilter.warc.records import MAX_RECORD_SIZE
from warcfilter.work.inputs import APPLIED_NAME, DatasetKeywords, Options
from warcfilter.work.inventory import take_inventory
from warcfilter.work.running import Summary, output_folder


class _ApplyOptions(Options, DatasetKeywords, total=False):
    pass


def apply(
    inputs: Locations,
    out: Location,
    *,
    annotate: bool = False,
    overwrite: bool = False,
    max_record_size: int = MAX_RECORD_SIZE,
    **options: Unpack[_ApplyOptions],
) -> Summary:
    """Write the files of a dataset, or WARC files, into `out`, without what the index says was refused.

    Without an index, rows are judged by their URL alone, with `sites` or `deny`. With `out="-"`, one input goes
    to standard output.
    """
    refuse_unknown(options, _ApplyOptions)
    summary = Summary()
    if annotate:
        summary.notes.append("Every row was written; those counted as dropped are marked in warcfilter_dropped.")
    with output_folder(out) as (folder, destination):
        inventory = take_inventory(inputs, options, folder, APPLIED_NAME)
        summary.notes += inventory.notes()
        return judge_documents(inventory, folder, destination, options, summary, overwrite, max_record_size, annotate)
