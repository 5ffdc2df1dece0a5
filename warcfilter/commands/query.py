"""Chooses rows of an index, by filters or by SQL.

Knows the index's columns. `reports/selection.py` does the filtering, and DuckDB is loaded only for SQL.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Unpack

import pyarrow as pa

from warcfilter.errors import UsageError
from warcfilter.index.parts import BATCH_ROWS
from warcfilter.index.rejudged import CHANGE_COLUMNS
from warcfilter.index.schema import SCHEMA
from warcfilter.reports.selection import RELEASED_ROW, Selection, known_names
from warcfilter.rules.loading import Rules
from warcfilter.storage.locations import Locations
from warcfilter.version import REVISION

USER_COLUMNS = [name for name in SCHEMA.names if not name.endswith(("_key", "_reversed")) and "_group_" not in name]
_BRIEF_COLUMNS = {
    "capture": ["url", "dropped", "reason", "signals", "warc_filename", "warc_record_offset", "warc_record_length"],
    "document": ["url", "dropped", "reason", "signals", "warc_filename", "capture_number"],
}


def query(
    index: Locations,
    *,
    domains: Iterable[str] = (),
    signals: Iterable[str] = (),
    dropped: bool | None = None,
    outcome: str | None = None,
    changed: bool = False,
    columns: Iterable[str] = (),
    brief: bool = False,
    sql: str | None = None,
    **rules: Unpack[Rules],
) -> pa.RecordBatchReader:
    """Stream the rows that pass all the filters, or the result of `sql` over those rows as the view `captures`.

    `changed` keeps the rows whose verdict under the given rules is not the stored one.
    Without `columns` it gives all that are of use to people or, with `brief`, the few that fit a terminal.
    """
    selection = Selection(index, rules, domains, signals, dropped, changed, outcome=outcome)
    schema = selection.schema
    if sql is not None:
        results = _run_sql(selection, sql)
        first = next(results)  # Wrong SQL fails here, and not when the rows are read.
        return pa.RecordBatchReader.from_batches(first.schema, chain([first], results))
    default_names = _brief_columns(selection) if brief else [*USER_COLUMNS, *schema.names[len(SCHEMA) :]]
    names = known_names(columns, schema.names, "column") or default_names
    result_schema = pa.schema(map(schema.field, names))
    return pa.RecordBatchReader.from_batches(result_schema, selection.rows(result_schema))


def _brief_columns(selection: Selection) -> list[str]:
    """Choose the few columns that fit a terminal."""
    names = _BRIEF_COLUMNS[selection.noun]
    if selection.changed:
        return [*names[:3], *CHANGE_COLUMNS]
    if selection.is_takedown:
        return [name for name in (*names[:5], RELEASED_ROW.name) if name in selection.schema.names]
    if selection.dropped:
        return names
    return [*names, "outcome", "unchecked_cause"]


def _run_sql(selection: Selection, sql: str) -> Iterator[pa.RecordBatch]:
    """Give an empty batch that has the result's schema, and then the result."""
    import duckdb
    import pyarrow.dataset as ds

    from warcfilter.index.engine import Rows, connect
    from warcfilter.reports.counting import DOMAIN, add_domain_function

    views = selection.views
    schema = selection.schema
    parts = [part for view in views for part in view.index.parts]
    with connect(Rows(schema, lambda: selection.rows(schema)), view="stored") as database:
        is_as_stored = not views[0].judge and all(view.settings.revision == REVISION for view in views)
        if selection.is_everything and is_as_stored and all(part.folder.is_local for part in parts):
            # This way, DuckDB reads only the columns that it needs.
            options = ds.ParquetFragmentScanOptions(page_checksum_verification=True)
            paths = [part.folder.path(part.name) for part in parts]
            file_format = ds.ParquetFileFormat(default_fragment_scan_options=options)
            database.register("stored", ds.dataset(paths, schema, file_format))
        add_domain_function(database)
        domain = "" if DOMAIN in map(str.lower, schema.names) else f", domain_of(url_host_name) AS {DOMAIN}"
        database.execute(f"CREATE TEMP VIEW captures AS SELECT *{domain} FROM stored")
        database.execute("CREATE TEMP VIEW documents AS FROM captures")
        try:
            relation = database.sql(sql)
            reader = relation.to_arrow_reader(BATCH_ROWS) if relation is not None else pa.table({}).to_reader()
            yield pa.RecordBatch.from_pylist([], reader.schema)
            yield from reader
        except (duckdb.Error, OSError) as error:
            if "IOError" in str(error) or "reading the stream" in str(error):
                deque(selection.rows(schema), 0)  # Our own reader names the part at fault.
            if isinstance(error, duckdb.ProgrammingError):
                raise UsageError(f"bad SQL (the index is the view `captures`): {error}") from None
            raise
