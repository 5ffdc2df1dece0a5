"""Chooses rows of an index, by filters or by SQL."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.errors import UsageError
from warcfilter.index.reader import BATCH_ROWS, SORT_COLUMN
from warcfilter.index.schema import SCHEMA
from warcfilter.jobs.view import View, schema_of
from warcfilter.urls import reverse_host

USER_COLUMNS = [name for name in SCHEMA.names if not name.endswith(("_key", "_reversed")) and "_group_" not in name]


class Selection(NamedTuple):
    """A row must have any of the domains, any of the signals, and the verdict."""

    domains: Sequence[str] = ()
    signals: Sequence[str] = ()
    dropped: bool | None = None


def select(view: View, selection: Selection, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    needed = list(dict.fromkeys([*columns, "signals", "dropped", "reason"]))
    if selection.domains:
        names = [reverse_host(domain) for domain in selection.domains]

        def is_within(hosts: pa.Array) -> pa.Array:
            return reduce(
                pc.or_, (pc.starts_with(hosts, f"{name}.") for name in names), pc.is_in(hosts, pa.array(names))
            )

        stored = view.index.matching(view.needs(needed), SORT_COLUMN, is_within, [(name, f"{name}/") for name in names])
        batches: Iterator[pa.RecordBatch] = (view.judged(batch, needed) for batch in stored)
    else:
        batches = view.batches(needed)
    for batch in batches:
        keep = np.ones(len(batch), bool)
        if selection.signals:
            wanted, signals = pa.array(selection.signals), batch["signals"]
            keep = np.array(pc.is_in(batch["reason"], wanted))  # The deny list is a reason, but no signal.
            keep[pc.list_parent_indices(signals).filter(pc.is_in(signals.flatten(), wanted))] = True
        if selection.dropped is not None:
            keep &= np.asarray(batch["dropped"]) == selection.dropped
        if keep.any():
            yield batch.select(columns).filter(keep).cast(schema_of(columns))


def run_sql(view: View, selection: Selection, sql: str) -> pa.RecordBatchReader:
    results = _results(view, selection, sql)
    first = next(results)  # Wrong SQL fails here, and not when the rows are read.
    return pa.RecordBatchReader.from_batches(first.schema, chain([first], results))


def _results(view: View, selection: Selection, sql: str) -> Iterator[pa.RecordBatch]:
    import duckdb

    from warcfilter.index.engine import Rows, connect

    with connect(Rows(SCHEMA, lambda: select(view, selection, SCHEMA.names))) as database:
        if view.judge is None and selection == Selection() and (dataset := view.index.dataset()):
            database.register("captures", dataset)  # This way, DuckDB reads only the columns that it needs.
        try:
            relation = database.sql(sql)
            reader = relation.to_arrow_reader(BATCH_ROWS) if relation is not None else pa.table({}).to_reader()
            yield pa.RecordBatch.from_pylist([], reader.schema)
            yield from reader
        except (duckdb.Error, OSError) as error:
            if "IOError" in str(error) or "reading the stream" in str(error):
                deque(view.batches(SCHEMA.names), 0)  # Our own reader names the part at fault.
            if isinstance(error, duckdb.ProgrammingError):
                raise UsageError(f"bad SQL (the index is the view `captures`): {error}") from None
            raise
