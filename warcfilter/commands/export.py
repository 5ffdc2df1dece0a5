"""Publishing the opt-outs of some indexes, so that others need not scan.

Knows which rows, columns and settings go into a list. The file's format is in `index/exported.py`.
"""

from collections.abc import Iterator
from typing import IO, Unpack

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from warcfilter.checking.integrity import refuse_incomplete_evidence
from warcfilter.errors import notify
from warcfilter.index.exported import LIST_SCHEMA, LIST_VERSION, ListFooter, write_list
from warcfilter.index.rejudged import reasons_under, tell_caveats
from warcfilter.index.schema import FOOTER_KEY
from warcfilter.model import DENY_LIST, UNCHECKED, UNMATCHED
from warcfilter.reports.selection import RELEASED_ROW, Selection
from warcfilter.rules.loading import Rules, one_policy
from warcfilter.rules.policy import Policy
from warcfilter.rules.settings import combined
from warcfilter.storage.locations import Location, Locations
from warcfilter.storage.opening import new_file, refuse_another_kind

_NOT_OF_THE_RELEASE = ("capture_number", "warc_record_offset", "warc_record_length")


def export(index: Locations, out: Location, *, changed: bool = False, **rules: Unpack[Rules]) -> int:
    """Write the dropped rows to the Parquet file `out`, with those of any earlier release, and give their number.

    With `changed`, it is a takedown list: the rows that were kept, and that the given rules drop.
    """
    refuse_another_kind(out, "list that `export` wrote", _is_a_list)
    selection = Selection(index, rules, dropped=True, changed=changed, with_history=not changed)
    views = selection.views
    for view in views:
        refuse_incomplete_evidence(view.index)
    one_policy(view.settings for view in selection.named)
    tell_caveats(selection.named)
    newest = combined([view.settings for view in selection.named])
    gaps = [*newest.gaps, "list"]
    if changed:
        gaps.append("takedown")
    settings = replace(
        combined([view.settings for view in views]),
        revision=newest.revision,
        gaps=tuple(dict.fromkeys(gaps)),
        options={},
        has_own_sites=False,
        given_sites=None,
        unchecked=None,
        max_age=None,
    )
    sources = sorted(view.index.digest() + view.settings.fingerprint() for view in views)
    digest = xxh3_64_hexdigest(f"{sources} {changed}".encode())
    footer = ListFooter(settings=settings, list_version=LIST_VERSION, digest=digest, scanned=selection.examined())
    schema = LIST_SCHEMA
    is_takedown = changed or selection.is_takedown
    if is_takedown:
        places = [RELEASED_ROW] if RELEASED_ROW.name in selection.schema.names else []
        schema = pa.schema([*(field for field in schema if field.name not in _NOT_OF_THE_RELEASE), *places])
    with new_file(out) as file:
        rows = _opt_outs(selection, schema, settings.policy)
        return write_list(file, schema, rows, footer, keeps_empty_columns=not is_takedown)


def _is_a_list(file: IO[bytes]) -> bool:
    try:
        return b'"list_version"' in (pq.read_metadata(file).metadata or {}).get(FOOTER_KEY, b"")
    except pa.ArrowException, OSError:
        return False


def _opt_outs(selection: Selection, schema: pa.Schema, policy: Policy) -> Iterator[pa.RecordBatch]:
    """Give the list's rows, with their reasons under `policy`, and then tell the user of any that did not opt out.

    An unmatched row is left out, since nothing is known by which another could be told from it.
    """
    denied = 0
    unchecked = 0
    for batch in selection.rows(schema):
        # Whatever reason was stored, being unchecked or unmatched is the last.
        reasons = reasons_under(policy, batch["statements"])
        denied += pc.match_substring_regex(
            batch["statements"], f'"{DENY_LIST}","use":"any"(,"inherited":true)?}}'
        ).true_count
        unchecked += pc.equal(reasons, UNCHECKED).true_count
        rows = batch.set_column(schema.names.index("reason"), "reason", reasons)
        yield rows.filter(pc.not_equal(reasons, UNMATCHED))
    if denied:
        notify(f"{denied:,} row(s) come from a deny list, and show its entries. `--forget deny` leaves those out.")
    if unchecked:
        notify(f"{unchecked:,} row(s) did not opt out, but were unchecked. `--unchecked keep` leaves those out.")
