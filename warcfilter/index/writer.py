"""Writes one index part, a row group at a time."""

from contextlib import suppress
from typing import IO, Self

import pyarrow as pa
import pyarrow.parquet as pq

from warcfilter.index.schema import (
    FOOTER_KEY,
    REPETITIVE_COLUMNS,
    SCHEMA,
    record_id_key,
    url_key,
    verdict_values,
)
from warcfilter.model import Capture, Verdict
from warcfilter.receipts import Footer
from warcfilter.urls import reverse_host
from warcfilter.warc.groups import Group

# Rows take several times less room as Arrow batches than as Python objects.
_ROWS_PER_BATCH = 2048
_TEXT_PER_BATCH = 2 << 20  # Hostile URLs and tags must not fill the memory.
_BATCHES_PER_GROUP = 16
_FEW_ROWS = 15


class PartWriter:
    def __init__(self, file: IO[bytes], input_name: str | None = None) -> None:
        self._input_name = input_name
        self._file = file
        self._writer: pq.ParquetWriter | None = None
        self._rows: list[tuple[object, ...]] = []
        self._batches: list[pa.RecordBatch] = []
        self._text_size = 0
        self._count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        if self._writer:
            with suppress(OSError, ValueError):
                self._writer.close()
            self._writer.is_open = False  # Or it tries again, loudly, when it is collected.

    def add(self, group: Group, capture: Capture, verdict: Verdict, output: tuple[int, int] | None) -> None:
        """`output` is the offset and length of the capture's record in the filtered file."""
        main, first, last = group.main, group.records[0], group.records[-1]
        assert main is not None
        group_length = None
        if first.offset is not None and last.offset is not None and last.stored is not None:
            group_length = last.offset + len(last.stored) - first.offset
        host, judged = capture.address.host, verdict_values(verdict)
        self._rows.append(
            (
                capture.record_id,
                capture.url,
                host or None,
                capture.fetch_time,
                capture.status,
                capture.content_type.partition(";")[0].rstrip()[:200] or None,
                capture.digest,
                self._input_name,
                main.offset,
                None if main.stored is None else len(main.stored),
                *judged,
                self._count,
                first.offset,
                group_length,
                len(group.records),
                *(output or (None, None)),
                reverse_host(host),
                record_id_key(capture.record_id) if capture.record_id else None,
                url_key(capture.address),
            )
        )
        self._count += 1
        self._text_size += main.block_start - main.start + 2 * len(judged[-2])  # type: ignore[arg-type]
        if len(self._rows) >= _ROWS_PER_BATCH or self._text_size > _TEXT_PER_BATCH:
            self._convert_rows()
            if len(self._batches) == _BATCHES_PER_GROUP:
                self._write_batches()
            # Pages of all sizes leave holes in the C heap, which would grow with the file. This trims it.
            pa.system_memory_pool().release_unused()

    def write(self, table: pa.Table) -> None:
        """Add one row group."""
        self._opened(len(table)).write_table(table)

    def finish(self, footer: Footer) -> None:
        self._convert_rows()
        self._write_batches()
        writer = self._opened(0)
        writer.add_key_value_metadata({FOOTER_KEY: footer.encode()})
        writer.close()

    def _opened(self, rows: int) -> pq.ParquetWriter:
        """For a few rows, starting zstd on each column would take longer than filtering their file."""
        self._writer = self._writer or pq.ParquetWriter(
            self._file,
            SCHEMA,
            compression="zstd" if rows > _FEW_ROWS else "none",
            use_dictionary=REPETITIVE_COLUMNS,
            write_statistics=["url_host_name_reversed", "fetch_time", "dropped"],
            write_page_checksum=True,
            store_schema=False,
        )
        return self._writer

    def _convert_rows(self) -> None:
        if self._rows:
            columns = zip(zip(*self._rows, strict=True), SCHEMA.types, strict=True)
            self._batches.append(pa.record_batch([pa.array(values, kind) for values, kind in columns], schema=SCHEMA))
        self._rows, self._text_size = [], 0

    def _write_batches(self) -> None:
        if self._batches:
            self.write(pa.Table.from_batches(self._batches))
        self._batches = []
