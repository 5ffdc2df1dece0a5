"""The exported list: the dropped rows of some indexes as one sorted file, which serves as an index itself."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from math import isqrt
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from warcfilter.errors import UsageError, redact
from warcfilter.index.parts import Part
from warcfilter.index.reader import Index
from warcfilter.index.receipts import Examined, Footer
from warcfilter.index.schema import OTHER_URLS, SCHEMA, SORT_COLUMN, SORT_ORDER, VERDICT_COLUMNS
from warcfilter.index.writer import PartWriter
from warcfilter.storage.locations import Source, is_http, normalise, scheme
from warcfilter.storage.opening import open_file, split_file

LIST_VERSION = 1
_COLUMNS = ["record_id", "url", "url_host_name", "fetch_time", "fetch_status", *VERDICT_COLUMNS]
_COLUMNS += ["warc_filename", "warc_record_offset", "warc_record_length", "capture_number"]
LIST_SCHEMA = pa.schema([*map(SCHEMA.field, [*_COLUMNS, SORT_COLUMN, "record_id_key", "url_key"]), OTHER_URLS])
_FEWEST_ROWS_PER_GROUP = 4096


class ListFooter(Footer, kw_only=True):
    list_version: int = 0
    """Zero in a part of an index, which is no list."""
    digest: str = ""
    """Tells this list from any with other rows."""
    scanned: Examined | None = None


def write_list(
    file: IO[bytes], schema: pa.Schema, batches: Iterable[pa.RecordBatch], footer: ListFooter, keeps_empty_columns: bool
) -> int:
    """Sort and write any number of rows, and give their number."""
    from warcfilter.index.engine import sorted_batches

    rows = 0
    filled_columns = {SORT_COLUMN, "url"}

    def counted() -> Iterator[pa.RecordBatch]:
        nonlocal rows
        for batch in batches:
            rows += len(batch)
            filled_columns.update(name for name in schema.names if _has_values(batch[name]))
            yield batch

    order = ", ".join(name for name in [*SORT_ORDER.split(", "), "released_row"] if name in schema.names)
    in_order = sorted_batches(schema, counted(), order, _FEWEST_ROWS_PER_GROUP)
    start = list(islice(in_order, 1))  # By now every row has been seen.
    names = [name for name in schema.names if name in filled_columns or keeps_empty_columns or not rows]
    with PartWriter(file, schema=pa.schema(map(schema.field, names))) as writer:
        for first in chain(start, in_order):
            # A look-up reads the footer and one row group. At this size, the two are about equally large.
            more = min(isqrt(16 * rows) // _FEWEST_ROWS_PER_GROUP, 16)
            writer.write(pa.Table.from_batches([first, *islice(in_order, more)]).select(names))
        writer.finish(footer)
    return rows


def _has_values(column: pa.Array) -> bool:
    if pa.types.is_list(column.type):
        return len(column.flatten()) > 0
    return column.null_count < len(column)


def is_list(location: str) -> bool:
    """Whether a location names a list, and not a folder. For a remote one, only its ending can tell."""
    location = normalise(location)
    if not scheme(location):
        return os.path.isfile(location)
    if is_http(location):
        location = location.partition("?")[0]
    return location.lower().endswith((".parquet", ".pq"))


class _ListFile(Part):
    """A list's file, read as a part. Its Parquet footer is fetched once, however often it is opened."""

    location: str
    _metadata: pq.FileMetaData | None = None

    @property
    def is_sorted(self) -> bool:
        return True

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], pq.FileMetaData | None]]:
        raw: Any = open_file(Source(self.name, self.location))
        with raw, io.BufferedReader(raw, 1 << 12) as file:
            self._metadata = self._metadata or pq.read_metadata(file)
            yield file, self._metadata

    def __str__(self) -> str:
        return f"the list {redact(self.location)}"


class ExportedList(Index):
    """An index that consists of one exported file. It has no folder, and so no `layout`."""

    is_list = True

    def __init__(self, location: str) -> None:
        file = _ListFile(*split_file(location))
        self._location = normalise(location)
        file.location = self._location
        self.parts = [file]
        self._footer = file.footer(ListFooter)
        if not self._footer.list_version:
            raise UsageError(f"{self} is one part of an index; name the output folder, or a list that `export` wrote")
        if self._footer.list_version > LIST_VERSION:
            raise UsageError(f"{file} has list version {self._footer.list_version}, which needs a newer warcfilter")

    def __str__(self) -> str:
        return redact(self._location)

    def examined(self) -> Examined:
        return self._footer.scanned or Examined()

    def digest(self) -> str:
        return self._footer.digest
