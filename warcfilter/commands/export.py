"""Publishing the opt-outs of some indexes, so that others need not scan."""

from collections.abc import Iterator
from typing import Unpack

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from warcfilter.errors import notify
from warcfilter.index.exported import LIST_SCHEMA, LIST_VERSION, ListFooter, write_list
from warcfilter.index.rejudged import tell_caveats
from warcfilter.model import DENY_LIST, UNCHECKED, UNMATCHED
from warcfilter.reports.selection import RELEASED_ROW, Selection
from warcfilter.rules.loading import Rules, one_policy
from warcfilter.rules.settings import combined
from warcfilter.storage.locations import Location, Locations
from warcfilter.storage.opening import new_file

_NOT_OF_THE_RELEASE = ("capture_number", "warc_record_offset", "warc_record_length")


def export(index: Locations, out: Location, *, changed: bool = False, **rules: Unpack[Rules]) -> int:
    """Write the dropped rows to the Parquet file `out`, and give their number.

    With `changed`, it is a takedown list: the rows that were kept, and that the given rules drop.
    """
    selection = Selection(index, rules, dropped=True, changed=changed)
    views = selection.views
    one_policy(view.settings for view in views)
    tell_caveats(views)
    settings = combined([view.settings for view in views])
    gaps = tuple(dict.fromkeys([*settings.gaps, "list", *(["takedown"] if changed else [])]))
    settings = replace(
        settings, gaps=gaps, options={}, has_own_sites=False, given_sites=None, unchecked=None, max_age=None
    )
    sources = sorted(view.index.digest() + view.settings.fingerprint() for view in views)
    digest = xxh3_64_hexdigest(f"{sources} {changed}".encode())
    footer = ListFooter(settings=settings, list_version=LIST_VERSION, digest=digest, scanned=selection.examined())
    schema = LIST_SCHEMA
    if is_takedown := changed or selection.is_takedown:
        places = [RELEASED_ROW] if RELEASED_ROW.name in selection.schema.names else []
        schema = pa.schema([*(field for field in schema if field.name not in _NOT_OF_THE_RELEASE), *places])
    with new_file(out) as file:
        return write_list(file, schema, _opt_outs(selection, schema), footer, keeps_empty_columns=not is_takedown)


def _opt_outs(selection: Selection, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """A row that was dropped only because it could not be checked did not opt out."""
    denied = 0
    for batch in selection.rows(schema):
        # Whatever reason was stored, being unchecked is the last.
        reasons = selection.views[0].reasons(batch["statements"])
        denied += pc.match_substring_regex(
            batch["statements"], f'"{DENY_LIST}","use":"any"(,"inherited":true)?}}'
        ).true_count
        is_unchecked = pc.is_in(reasons, pa.array([UNMATCHED, UNCHECKED]))
        yield batch.set_column(schema.names.index("reason"), "reason", reasons).filter(pc.invert(is_unchecked))
    if denied:
        notify(f"{denied:,} row(s) come from a deny list, and show its entries. `--forget deny` leaves those out.")
