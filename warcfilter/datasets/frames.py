"""Reads a table that is in memory, such as a frame of Polars or a batch of Spark."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from warcfilter.datasets.keys import Columns
from warcfilter.datasets.table import Table, is_needed
from warcfilter.errors import UsageError

_BATCH_ROWS = 65536


def tables_of(given: Any, columns: Columns) -> Iterator[Table]:
    """Cut an Arrow table, a frame or a dict of columns into batches of rows."""
    try:
        whole = pa.table(_needed_of(given, columns))
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise UsageError(
            f"this {type(given).__name__} cannot be made an Arrow table ({error}); "
            "give an Arrow table, a frame that is in memory, or a dict of columns"
        ) from None
    for start in range(0, len(whole), _BATCH_ROWS):
        table = Table.of_arrow(whole.slice(start, _BATCH_ROWS))
        for path in columns.named:
            if not table.has(path):
                raise UsageError(f"the table has no column {path!r}")
        yield table


def _needed_of(given: Any, columns: Columns) -> Any:
    """Select a frame's columns that may hold keys or pictures. Texts are large, and Arrow cannot hold all values."""
    if hasattr(given, "column_names"):
        return given
    names = given if isinstance(given, Mapping) else getattr(given, "columns", ())
    text_names = [name for name in names if isinstance(name, str)]
    with suppress(TypeError):  # DuckDB's relations have no such selection.
        wanted = [name for name in text_names if is_needed(name.strip(), columns.paths) or _holds_bytes(given[name])]
        if wanted and isinstance(given, Mapping):
            return {name: given[name] for name in wanted}
        if wanted:
            return given[wanted]
    return given


def _holds_bytes(values: Iterable[Any]) -> bool | None:
    """Whether some values may hold pictures, going by the first that is not empty. If all are, give None."""
    for value in values:
        if isinstance(value, bytes | bytearray) or (isinstance(value, Mapping) and "bytes" in value):
            return True
        if isinstance(value, Mapping):
            return any(_holds_bytes([inner]) for inner in value.values())
        if isinstance(value, Collection) and not isinstance(value, str):
            answer = _holds_bytes(value)
            if answer is not None:
                return answer
        elif value is not None and not (isinstance(value, float) and math.isnan(value)):
            return False
    return None
