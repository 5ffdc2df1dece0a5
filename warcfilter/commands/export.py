"""Publishing the opt-outs of some indexes, so that others need not scan."""

from collections.abc import Iterator
from typing import Unpack

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from warcfilter.errors import UsageError
from warcfilter.index.exported import LIST_SCHEMA, LIST_VERSION, ListFooter, write_list
from warcfilter.reports.selection import Selection
from warcfilter.rules.loading import Rules
from warcfilter.rules.settings import combined
from warcfilter.storage.locations import Location, Locations
from warcfilter.storage.opening import new_file


def export(index: Locations, out: Location, **rules: Unpack[Rules]) -> int:
    """Write the dropped rows to the Parquet file `out`, and give their number."""
    selection = Selection(index, rules, dropped=True)
    views = selection.views
    if len({view.policy for view in views}) > 1:
        raise UsageError("these indexes were written under different policies; choose one with --policy")
    settings = combined([view.settings for view in views])
    settings = replace(settings, gaps=tuple(dict.fromkeys([*settings.gaps, "list"])), options={})
    footer = ListFooter(
        settings=settings,
        list_version=LIST_VERSION,
        digest=xxh3_64_hexdigest(
            str(sorted(view.index.digest() + view.settings.fingerprint() for view in views)).encode()
        ),
        scanned=selection.examined(),
    )
    with new_file(out) as file:
        return write_list(file, _opt_outs(selection), footer)


def _opt_outs(selection: Selection) -> Iterator[pa.RecordBatch]:
    """A row that was dropped only because it could not be checked did not opt out."""
    for batch in selection.rows(LIST_SCHEMA):
        said_something = pc.greater(pc.list_value_length(batch["signals"]), 0)
        yield batch.filter(pc.or_(said_something, pc.not_equal(batch["reason"], "unmatched")))
