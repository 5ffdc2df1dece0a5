"""Writes one index part, a row group at a time. Every kind of input gets its rows here."""

import shutil
import tempfile
from collections.abc import Mapping
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from warcfilter.arrays import as_mask, kept, scattered
from warcfilter.batches import Batch
from warcfilter.index.receipts import Footer
from warcfilter.index.schema import (
    FOOTER_KEY,
    OTHER_URLS,
    REPETITIVE_COLUMNS,
    SCHEMA,
    SORT_COLUMN,
    as_type,
    conformed,
    record_id_keys,
    verdict_columns,
    widest_schema,
)
from warcfilter.patches import abandon_parquet_writer
from warcfilter.subjects import reversed_hosts

_ROWS_PER_GROUP = 30_000
_BYTES_PER_GROUP = 32 << 20  # Hostile URLs and tags must not fill the memory.
_MOST_BATCHES = 256  # A pipe may bring one row at a time, and each batch has a size of its own.
_FEW_ROWS = 15


class PartWriter:
    def __init__(self, file: IO[bytes], input_name: str = "", schema: pa.Schema = SCHEMA) -> None:
        self._file = file
        self._input_name = input_name
        self._schema = schema
        self._writer: pq.ParquetWriter | None = None
        self._batches: list[pa.RecordBatch] = []
        self._pending_rows = 0
        self._pending_bytes = 0
        self._count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        if self._writer:
            abandon_parquet_writer(self._writer)

    def add(self, batch: Batch, columns: Mapping[str, Any]) -> None:
        """Add a judged batch. `columns` depend on the format, and any that the schema lacks must be Arrow arrays."""
        extra = [(name, values.type) for name, values in columns.items() if name not in SCHEMA.names]
        if extra:
            self._widen(pa.schema(extra))
        size = len(batch)
        values = self._usual_columns(batch) | verdict_columns(batch) | dict(columns)
        arrays = [_array(values.get(field.name), field.type, size) for field in self._schema]
        self._batches.append(pa.record_batch(arrays, schema=self._schema))
        self._count += size
        self._pending_rows += size
        self._pending_bytes += self._batches[-1].get_total_buffer_size()
        if self._pending_rows >= _ROWS_PER_GROUP or self._pending_bytes > _BYTES_PER_GROUP:
            self._write_batches()
        elif len(self._batches) > _MOST_BATCHES:
            self._batches = [pa.concat_batches(self._batches)]

    def _usual_columns(self, batch: Batch) -> dict[str, pa.Array]:
        size = len(batch)
        subjects = batch.subjects
        hosts = subjects.of_first(subjects.hosts, size).fill_null("")
        has_id = as_mask(batch.ids.is_valid())
        id_keys = pa.array(record_id_keys(kept(batch.ids, has_id)))
        return {
            "record_id": batch.ids,
            "url_host_name": pc.if_else(pc.equal(hosts, ""), None, hosts),
            "fetch_time": pa.array(batch.times, mask=batch.times == 0),
            "warc_filename": pa.repeat(self._input_name, size),
            "capture_number": pa.array(np.arange(self._count, self._count + size)),
            SORT_COLUMN: reversed_hosts(hosts),
            "record_id_key": scattered(id_keys, np.flatnonzero(has_id), size),
            "url_key": subjects.of_first(pa.array(subjects.keys), size),
        }

    def _widen(self, extra: pa.Schema) -> None:
        """Add columns to the schema or widen their types, and write the rows so far again if it has changed.

        A dataset's column may start late, or get its first fraction late.
        """
        schema = widest_schema([self._schema, extra])
        if schema == self._schema:
            return
        self._batches = [conformed(batch, schema) for batch in self._batches]
        self._schema = schema
        if self._writer:
            self._writer.close()
            self._writer = None
            with tempfile.TemporaryFile() as old:
                self._file.seek(0)
                shutil.copyfileobj(self._file, old)
                self._file.seek(0)
                self._file.truncate()
                for batch in pq.ParquetFile(old).iter_batches(_ROWS_PER_GROUP, use_threads=False):
                    self.write(pa.Table.from_batches([conformed(batch, schema)]))

    def write(self, table: pa.Table) -> None:
        """Add one row group."""
        self._opened(len(table)).write_table(table)

    def finish(self, footer: Footer) -> None:
        self._write_batches()
        writer = self._opened(0)
        writer.add_key_value_metadata({FOOTER_KEY: footer.encode()})
        writer.close()

    def _opened(self, rows: int) -> pq.ParquetWriter:
        """Give the Parquet writer, which the first call opens. `rows` is the size of the first row group."""
        if self._writer:
            return self._writer
        carried_columns = sorted(set(self._schema.names) - {*SCHEMA.names, OTHER_URLS.name})
        self._writer = pq.ParquetWriter(
            self._file,
            self._schema,
            # For a few rows, starting zstd on each column would take longer than filtering their file.
            compression="zstd" if rows > _FEW_ROWS else "none",
            use_dictionary=[*REPETITIVE_COLUMNS, *carried_columns],
            write_statistics=[SORT_COLUMN, "fetch_time", "dropped", f"{OTHER_URLS.name}.list.element"],
            write_page_checksum=True,
            write_batch_size=8192,
            store_schema=False,
        )
        return self._writer

    def _write_batches(self) -> None:
        if self._batches:
            self.write(pa.Table.from_batches(self._batches))
        self._batches = []
        self._pending_rows = 0
        self._pending_bytes = 0


def _array(values: Any, kind: pa.DataType, size: int) -> pa.Array:
    if values is None:
        return pa.nulls(size, kind)
    if isinstance(values, pa.Array):
        return as_type(values, kind)
    return pa.array(values, kind)
