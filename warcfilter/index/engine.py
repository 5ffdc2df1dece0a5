"""Runs DuckDB over batches of rows, within a fixed memory and off the network. Knows no column's meaning."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from warcfilter.errors import WarcfilterError
from warcfilter.patches import sort_in_small_steps

_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "memory_limit": "500MB",
    "threads": 2,  # Each thread needs its share of that memory.
}


class Rows:
    """Batches that DuckDB can scan any number of times. DuckDB keeps only an error's text, so `error` holds it."""

    def __init__(self, schema: pa.Schema, batches: Callable[[], Iterable[pa.RecordBatch]]) -> None:
        self._schema = schema
        self._batches = batches
        self.error: BaseException | None = None

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._guarded()).__arrow_c_stream__()

    def _guarded(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._batches()
        except (Exception, KeyboardInterrupt) as error:
            self.error = error
            raise


@contextmanager
def connect(rows: Rows, scratch: str | None = None, view: str = "captures") -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a database in which `rows` are the view named `view`. What does not fit in memory spills into `scratch`."""
    with (
        tempfile.TemporaryDirectory(prefix="warcfilter-", dir=scratch) as spill,
        duckdb.connect(config={**_SETTINGS, "temp_directory": spill}) as database,  # type: ignore[dict-item]
    ):
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        database.register(view, rows)
        try:
            yield database
        except (duckdb.Error, pa.ArrowException, OSError, RuntimeError) as error:
            if rows.error:
                raise rows.error from None
            if isinstance(error, OSError) and error.errno:
                raise
            if "interrupted" in str(error).lower()[:40]:
                raise KeyboardInterrupt from None
            raise WarcfilterError(str(error)) from None


def sorted_batches(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], order: str, size: int, scratch: str | None = None
) -> Iterator[pa.RecordBatch]:
    """Sort any number of rows by an SQL expression, and give them in batches of about `size`."""
    with connect(Rows(schema, lambda: batches), scratch) as database:
        sort_in_small_steps(database)
        pending: list[pa.RecordBatch] = []
        for batch in database.sql(f"FROM captures ORDER BY {order}").to_arrow_reader(size):
            pending.append(batch.rename_columns(schema.names).cast(schema))
            if sum(map(len, pending)) >= size:
                yield pa.concat_batches(pending)
                pending = []
        if pending:
            yield pa.concat_batches(pending)
