"""Parquet: the same values, schema, order and compression, a row group at a time."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from warcfilter.arrays import Mask
from warcfilter.datasets.documents import ANNOTATIONS, DatasetOptions, DocumentBatch, DocumentReading
from warcfilter.datasets.pictures import holds_pictures
from warcfilter.datasets.table import Table, is_needed
from warcfilter.errors import WarcfilterError
from warcfilter.patches import abandon_parquet_writer
from warcfilter.storage.streams import Content, Readable, Sink

_BATCH_BYTES = 64 << 20
_BATCH_ROWS = 32768
_ROWS_PER_READ = 256  # A file tells only the encoded size of its rows, and repeated texts grow far beyond that.
_CODEC_NAMES = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4", "UNKNOWN": "LZ4"}
"""pyarrow has no name for Hadoop's framing of LZ4, and writes only the kind that has replaced it."""
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_SPARK_LIST = {"type": "array", "elementType": "string", "containsNull": True}
_SPARK_TYPES = ("boolean", "string", _SPARK_LIST, "string", "string", "timestamp")
_BYTES_IN_A_REQUEST = 64 << 20
_BYTES_WORTH_A_REQUEST = 8 << 20
_FEW_REQUESTS = 32
_MICROSECONDS_THAT_FIT = (1 << 63) // 1000


class ParquetReading(DocumentReading):
    """Without a sink, it reads only the columns that it needs."""

    declares_columns = True

    def __init__(
        self, file: IO[bytes], is_remote: bool, options: DatasetOptions, sink: Sink | None, stack: ExitStack
    ) -> None:
        super().__init__(options, sink)
        stack.enter_context(_parquet_errors())
        self._size = file.seek(0, io.SEEK_END)
        self._window = _Window(file) if is_remote else file
        reopen = partial(pq.ParquetFile, self._window, buffer_size=4 << 20, page_checksum_verification=True)
        self._file = reopen(coerce_int96_timestamp_unit="us", pre_buffer=False)
        self._pictures = [field.name for field in self._file.schema_arrow if holds_pictures(field)]
        if not options.read_statements:
            self._pictures = []
        groups = self._file.num_row_groups
        # The few columns of many small row groups would take more requests than their bytes are worth.
        has_small_groups = groups > _FEW_REQUESTS and self._size < groups * _BYTES_WORTH_A_REQUEST
        self._reads_whole = bool(sink or self._pictures) or has_small_groups
        reopen = partial(reopen, metadata=self._file.metadata, pre_buffer=is_remote and not self._reads_whole)
        self._file = reopen(coerce_int96_timestamp_unit="us")
        int96 = [column.path for column in self._file.schema if column.physical_type == "INT96"]
        times = [column.path for column in self._file.schema if column.logical_type.type == "TIMESTAMP"]
        if sink and int96 and _needs_nanoseconds(self._file, reopen(), int96, stays_int96=not times):
            self._file = reopen()
        self._writer = sink and stack.enter_context(self._writing(sink, len(int96)))

    def tables(self) -> Iterator[tuple[Table, Any]]:
        """Small row groups are judged together, and written back apart."""
        file = self._file
        paths = [*self.options.columns.paths, "key"]
        wanted = {path for column in file.schema for path in _outer_paths(column.path, paths)}
        if self.sink or self._pictures:
            columns = None if self.sink else sorted(wanted.union(self._pictures))
            tables = (table for n in range(file.num_row_groups) for table in self._read([n], columns, _ROWS_PER_READ))
        else:
            step = 1 if self._reads_whole and isinstance(self._window, _Window) else 32
            groups = [range(n, min(n + step, file.num_row_groups)) for n in range(0, file.num_row_groups, step)]
            tables = (table for some in groups for table in self._read(some, sorted(wanted), _BATCH_ROWS // 4))
        return (
            (Table.of_arrow(pa.concat_tables(some)), some)
            for some in _gathered(tables, _BATCH_BYTES // 4, _BATCH_ROWS // 2)
        )

    def write_kept(self, batch: DocumentBatch) -> None:
        if not self._writer:
            return
        is_kept = ~batch.is_dropped
        annotations = batch.annotations() if self.options.annotate else None
        start = 0
        for table in batch.content:
            if annotations is not None:
                added = annotations.slice(start, len(table)).columns
                self._writer.write_table(pa.table([*table.columns, *added], schema=self._writer.schema))
            elif len(kept := _rows_where(table, is_kept[start : start + len(table)])):
                self._writer.write_table(kept)
            start += len(table)

    def finish(self, receipt: Any) -> None:
        super().finish(receipt)
        receipt.input = Content(self._size, receipt.input.xxh128)

    def sample(self) -> Table:
        return Table.of_arrow(pa.Table.from_batches([next(self._file.iter_batches(20, use_threads=False))]))

    def _read(self, groups: Any, columns: list[str] | None, rows: int) -> Iterator[pa.Table]:
        group = self._file.metadata.row_group(groups[0])
        if self._reads_whole and isinstance(self._window, _Window):
            self._window.hold(*_extent(group))
        if self.sink or self._pictures:
            rows = min(rows, 1 + _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1))
        batches = filter(len, self._file.iter_batches(rows, list(groups), columns, use_threads=False))
        return map(pa.Table.from_batches, _gathered(batches, _BATCH_BYTES, _BATCH_ROWS))

    @contextmanager
    def _writing(self, sink: Sink, int96_columns: int) -> Iterator[pq.ParquetWriter]:
        file, schema = self._file, self._file.schema_arrow
        if self.options.annotate:
            schema = pa.schema([*schema, *ANNOTATIONS], _annotated_footer(schema))
        # pyarrow may spell the paths of nested columns otherwise than the input does, but keeps their order.
        pq.write_table(schema.empty_table(), empty := io.BytesIO())
        leaves = list(pq.read_metadata(empty).schema)
        chunks = [file.metadata.row_group(0).column(n) for n in range(len(file.schema)) if file.num_row_groups]
        codecs = [chunk.compression for chunk in chunks]
        codecs += [max(codecs or ["ZSTD"], key=codecs.count)] * len(leaves)
        times = sum(leaf.logical_type.type == "TIMESTAMP" for leaf in leaves)
        writer = pq.ParquetWriter(
            sink,
            schema,
            compression={
                leaf.path: _CODEC_NAMES.get(codec, codec) for leaf, codec in zip(leaves, codecs, strict=False)
            },
            use_deprecated_int96_timestamps=0 < int96_columns == times,  # The option is for all columns or none.
            write_page_checksum=True,
            write_page_index=any(chunk.has_offset_index for chunk in chunks),
            sorting_columns=file.metadata.row_group(0).sorting_columns or None if chunks else None,
            data_page_version="1.0",  # Every reader knows these.
        )
        try:
            yield writer
            writer.close()
        finally:
            abandon_parquet_writer(writer)


class _Window(Readable):
    """A remote file of which one large range is held, so that many row groups take one request."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._start, self._held = file, 0, b""

    def hold(self, start: int, end: int) -> None:
        if not self._start <= start <= end <= self._start + len(self._held):
            self._start, self._held = self._file.seek(start), b""
            self._held = self._file.read(max(end - start, _BYTES_IN_A_REQUEST))

    def read(self, size: int = -1, /) -> bytes:
        if size >= 0 and 0 <= (at := self.tell() - self._start) <= len(self._held) - size:
            self._file.seek(size, io.SEEK_CUR)
            return self._held[at : at + size]
        return self._file.read(size)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return self._file.seek(offset, whence)

    def seekable(self) -> bool:
        return True


def _extent(group: pq.RowGroupMetaData) -> tuple[int, int]:
    chunks = list(map(group.column, range(group.num_columns)))
    starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    return min(starts), max(start + chunk.total_compressed_size for start, chunk in zip(starts, chunks, strict=True))


def _annotated_footer(schema: pa.Schema) -> dict[bytes, bytes]:
    """Spark takes a file's columns from its own key in the footer."""
    footer = dict(schema.metadata or {})
    if _SPARK_SCHEMA in footer:
        spark = json.loads(footer[_SPARK_SCHEMA])
        for name, kind in zip(ANNOTATIONS.names, _SPARK_TYPES, strict=True):
            spark["fields"].append({"name": name, "type": kind, "nullable": True, "metadata": {}})
        footer[_SPARK_SCHEMA] = json.dumps(spark).encode()
    return footer


def _gathered(pieces: Iterator[Any], most_bytes: int, most_rows: int) -> Iterator[list[Any]]:
    pending, size, rows = [], 0, 0
    for piece in pieces:
        pending.append(piece)
        size, rows = size + piece.get_total_buffer_size(), rows + len(piece)
        if size > most_bytes or rows >= most_rows:
            yield pending
            pending, size, rows = [], 0, 0
    if pending:
        yield pending


def _rows_where(table: pa.Table, mask: Mask) -> pa.Table:
    try:
        return table.filter(mask)
    except pa.ArrowNotImplementedError:  # Slicing is slower, but works for every type.
        ends = [-1, *(n for n, is_kept in enumerate(mask) if not is_kept), len(table)]
        return pa.concat_tables(table[before + 1 : end] for before, end in pairwise(ends))


@contextmanager
def _parquet_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # It is the disk's, and not the format's.
            raise
        raise WarcfilterError(f"it cannot be read as Parquet: {error}") from None


def _needs_nanoseconds(coarse: pq.ParquetFile, fine: pq.ParquetFile, columns: list[str], stays_int96: bool) -> bool:
    """Spark's INT96 times have nanoseconds and can lie in any year, but Arrow's can have only one of the two.

    Beside other times they are written as plain timestamps, which Spark reads only in microseconds.
    """

    def numbers(file: pq.ParquetFile) -> Iterator[pa.Array]:
        for path in columns:
            for batch in file.iter_batches(columns=[path], use_threads=False):
                values = batch.column(0)
                while pa.types.is_nested(values.type):
                    values = values.flatten()[-1] if pa.types.is_struct(values.type) else values.values
                yield values.cast(pa.int64())

    are_near = all((pc.max(pc.abs(values)).as_py() or 0) < _MICROSECONDS_THAT_FIT for values in numbers(coarse))
    if are_near and stays_int96:
        return True
    if all(pc.multiply(a, 1000).equals(b) for a, b in zip(numbers(coarse), numbers(fine), strict=True)):
        return False
    if not are_near:
        raise WarcfilterError("its INT96 times have both nanoseconds and far-off years, so a copy would change them")
    return True


def _outer_paths(leaf: str, wanted: list[str]) -> list[str]:
    """How to ask for a leaf column if it is wanted. The leaves of lists and maps are asked for by their parent."""
    parent = re.sub(r"\.(?:list|key_value|array|bag|map)(?:\..*)?$", "", leaf)
    return [parent] if is_needed(parent, wanted) else []
