"""Writes one index part, a row group at a time. Every kind of input gets its rows here."""

import shutil
import tempfile
from collections.abc import Mapping
from itertools import chain
from typing import IO, Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from warcfilter.index.receipts import Footer
from warcfilter.index.schema import (
    FOOTER_KEY,
    OTHER_URLS,
    REPETITIVE_COLUMNS,
    SCHEMA,
    SORT_COLUMN,
    as_type,
    conformed,
    record_id_key,
    url_key,
    verdict_columns,
    widest_schema,
)
from warcfilter.model import Batch
from warcfilter.patches import abandon_parquet_writer
from warcfilter.urls import reverse_host

# Rows take several times less room as Arrow batches than as Python objects.
_ROWS_PER_BATCH = 2048
_ROWS_PER_GROUP = 32768
_TEXT_PER_BATCH = 2 << 20  # Hostile URLs and tags must not fill the memory.
_FEW_ROWS = 15


class PartWriter:
    def __init__(self, file: IO[bytes], input_name: str = "", schema: pa.Schema = SCHEMA) -> None:
        self._file, self._input_name, self._schema = file, input_name, schema
        self._writer: pq.ParquetWriter | None = None
        self._pending: dict[str, list[Any]] = {}
        self._extra: list[tuple[str, pa.DataType]] = []
        self._batches: list[pa.RecordBatch] = []
        self._text_size = self._pending_rows = self._count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        if self._writer:
            abandon_parquet_writer(self._writer)

    def add(self, batch: Batch, columns: Mapping[str, Any]) -> None:
        """`columns` are those that depend on the format. Any that the schema lacks come as Arrow arrays."""
        rows = {"ids": batch.ids, "urls": batch.urls, "fetch_time": batch.times, "verdicts": batch.verdicts}
        extra = [(name, values.type) for name, values in columns.items() if name not in SCHEMA.names]
        if extra != self._extra:
            self._convert()
            self._widen(pa.schema(extra))
            self._extra = extra
        for name, values in {"record_id": batch.ids, **rows, **columns}.items():
            self._pending.setdefault(name, []).append(values)
        self._pending_rows += len(batch.ids)
        if self._pending_rows < _ROWS_PER_BATCH:
            self._text_size += sum(map(len, filter(None, chain(columns["url"], batch.ids))))
            self._text_size += 300 * sum([len(verdict.statements) for verdict in batch.verdicts])
        if self._pending_rows >= _ROWS_PER_BATCH or self._text_size > _TEXT_PER_BATCH:
            self._convert()
            # Pages of all sizes leave holes in the C heap, which would grow with the file. This trims it.
            pa.system_memory_pool().release_unused()

    def _widen(self, extra: pa.Schema) -> None:
        """A dataset's column may start late, or get its first fraction late. The rows so far are then written again."""
        if (schema := widest_schema([self._schema, extra])) == self._schema:
            return
        self._schema, self._batches = schema, [conformed(batch, schema) for batch in self._batches]
        if writer := self._writer:
            writer.close()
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
        self._convert()
        self._write_batches()
        writer = self._opened(0)
        writer.add_key_value_metadata({FOOTER_KEY: footer.encode()})
        writer.close()

    def _opened(self, rows: int) -> pq.ParquetWriter:
        """For a few rows, starting zstd on each column would take longer than filtering their file."""
        self._writer = self._writer or pq.ParquetWriter(
            self._file,
            self._schema,
            compression="zstd" if rows > _FEW_ROWS else "none",
            use_dictionary=[*REPETITIVE_COLUMNS, *sorted(set(self._schema.names) - {*SCHEMA.names, OTHER_URLS.name})],
            write_statistics=[SORT_COLUMN, "fetch_time", "dropped", f"{OTHER_URLS.name}.list.element"],
            write_page_checksum=True,
            store_schema=False,
        )
        return self._writer

    def _convert(self) -> None:
        if not (size := self._pending_rows):
            return
        given = {name: _joined(pieces) for name, pieces in self._pending.items()}
        self._pending, self._pending_rows, self._text_size = {}, 0, 0
        ids, urls, verdicts = map(given.pop, ("ids", "urls", "verdicts"))
        hosts = [url.host or None if url else None for url in urls]
        columns = {
            "url_host_name": hosts,
            "warc_filename": pa.repeat(self._input_name, size),
            "capture_number": range(self._count, self._count + size),
            SORT_COLUMN: [reverse_host(host) if host else "" for host in hosts],
            "record_id_key": [record_id_key(each) if each else None for each in ids],
            "url_key": [url_key(url) if url else None for url in urls],
            **verdict_columns(verdicts),
            **given,
        }
        arrays = [_array(columns.get(field.name), field.type, size) for field in self._schema]
        self._batches.append(pa.record_batch(arrays, schema=self._schema))
        self._count += size
        if sum(map(len, self._batches)) >= _ROWS_PER_GROUP or len(self._batches) >= _ROWS_PER_GROUP // _ROWS_PER_BATCH:
            self._write_batches()

    def _write_batches(self) -> None:
        if self._batches:
            self.write(pa.Table.from_batches(self._batches))
        self._batches = []


def _joined(pieces: list[Any]) -> Any:
    return pa.concat_arrays(pieces) if isinstance(pieces[0], pa.Array) else list(chain.from_iterable(pieces))


def _array(values: Any, kind: pa.DataType, size: int) -> pa.Array:
    if values is None:
        return pa.nulls(size, kind)
    return as_type(values, kind) if isinstance(values, pa.Array) else pa.array(values, kind)
