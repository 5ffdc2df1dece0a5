"""Judges a table that is in memory, such as a frame of Polars or a batch of Spark."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from warcfilter.columns import Columns, Table, find_keys, is_needed
from warcfilter.errors import UsageError
from warcfilter.model import Batch, Verdict

_BATCH_ROWS = 16384
_SCHEMA = pa.schema({"dropped": pa.bool_(), "reason": pa.string(), "signals": pa.list_(pa.string())})


def judge_table(
    given: Any,
    named: tuple[str | None, tuple[str, ...], str | None],
    judge_batch: Callable[[Batch], Batch],
    refuse_unchecked: Callable[[Verdict, object, object], None],
) -> pa.Table:
    columns, results = Columns(*named), []
    table = _as_arrow(given, columns)
    for start in range(0, len(table), _BATCH_ROWS):
        rows, batch = Table.of_arrow(table.slice(start, _BATCH_ROWS)), Batch()
        if missing := [path for path in columns.named if not rows.has(path)]:
            raise UsageError(f"the table has no column {missing[0]!r}")
        keys = find_keys(rows, columns, batch)
        verdicts = judge_batch(batch).verdicts
        for n in [n for n, verdict in enumerate(verdicts) if verdict.unmatched]:
            refuse_unchecked(verdicts[n], keys.ids[n], keys.urls[n])
        reasons = [each.reason if each.dropped else None for each in verdicts]
        signals = [each.signals if each.statements else () for each in verdicts]
        results.append(pa.record_batch([[each.dropped for each in verdicts], reasons, signals], schema=_SCHEMA))
    return pa.Table.from_batches(results, _SCHEMA)


def _as_arrow(given: Any, columns: Columns) -> pa.Table:
    try:
        table = pa.table(_needed_of(given, columns))
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise UsageError(
            f"this {type(given).__name__} cannot be made an Arrow table ({error}); "
            "give an Arrow table, a frame that is in memory, or a dict of columns"
        ) from None
    for n, field in enumerate(table.schema):
        # Arrow cannot decode the categories of Polars as they are.
        if pa.types.is_dictionary(field.type) and field.type.value_type == pa.string_view():
            table = table.set_column(n, field.name, table[n].cast(pa.dictionary(pa.int64(), pa.large_string())))
    return table


def _needed_of(given: Any, columns: Columns) -> Any:
    """A frame's other columns are not converted: texts are large, and pandas may hold what Arrow cannot."""
    if hasattr(given, "column_names"):
        return given
    names = given if isinstance(given, Mapping) else getattr(given, "columns", ())
    if wanted := [name for name in names if isinstance(name, str) and is_needed(name.strip(), columns.paths)]:
        with suppress(TypeError):  # DuckDB's relations have no such selection.
            return {name: given[name] for name in wanted} if isinstance(given, Mapping) else given[wanted]
    return given
