"""Publishing the opt-outs of some indexes, so that others need not scan."""

from collections.abc import Iterator
from typing import Unpack

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from warcfilter.index.exported import LIST_SCHEMA, LIST_VERSION, ListFooter, write_list
from warcfilter.model import UNMATCHED
from warcfilter.reports.selection import Selection
from warcfilter.rules.loading import Rules, one_policy
from warcfilter.rules.settings import combined
from warcfilter.storage.locations import Location, Locations
from warcfilter.storage.opening import new_file


def export(index: Locations, out: Location, **rules: Unpack[Rules]) -> int:
    """Write the dropped rows to the Parquet file `out`, and give their number."""
    selection = Selection(index, rules, dropped=True)
    views = selection.views
    one_policy(view.settings for view in views)
    settings = combined([view.settings for view in views])
    settings = replace(
        settings, gaps=tuple(dict.fromkeys([*settings.gaps, "list"])), options={}, has_own_sites=False, given_sites=None
    )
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
        # In format 2, being unmatched could be the reason beside a real one.
        reasons = selection.views[0].reasons(batch["statements"])
        batch = batch.set_column(LIST_SCHEMA.names.index("reason"), "reason", reasons)
        yield batch.filter(pc.not_equal(reasons, UNMATCHED))
