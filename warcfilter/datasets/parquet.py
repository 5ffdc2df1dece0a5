"""Reads Parquet, and writes the kept rows with the same values, schema, order and compression, a row group at a time.

Without an output, only the columns that hold keys or pictures are read. A remote file is read in one of two ways:
pyarrow asks for the ranges of the few columns that are needed, or a `_Window` fetches whole row groups at once.
"""

import io
import json
import re
from collections.abc import Iterator, Sequence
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
        """The columns whose pictures are read."""
        if not options.read_statements:
            self._pictures = []
        groups = self._file.num_row_groups
        # The few columns of many small row groups would take more requests than their bytes are worth.
        has_small_groups = groups > _FEW_REQUESTS and self._size < groups * _BYTES_WORTH_A_REQUEST
        self._reads_whole = bool(sink or self._pictures) or has_small_groups

        # Now that the footer has told how to read the file, open it again in that way.
        reopen = partial(reopen, metadata=self._file.metadata, pre_buffer=is_remote and not self._reads_whole)
        self._file = reopen(coerce_int96_timestamp_unit="us")
        int96 = [column.path for column in self._file.schema if column.physical_type == "INT96"]
        times = [column.path for column in self._file.schema if column.logical_type.type == "TIMESTAMP"]
        if sink and int96 and _needs_nanoseconds(self._file, reopen(), int96, stays_int96=not times):
            self._file = reopen()
        self._writer = sink and stack.enter_context(self._writing(sink, len(int96)))

    def tables(self) -> Iterator[tuple[Table, Any]]:
        """Yield the rows in batches. Small row groups are judged together, and written back apart."""
        paths = [*self.options.columns.paths, "key"]
        wanted = {path for column in self._file.schema for path in _outer_paths(column.path, paths)}
        batches = _gathered(self._pieces(wanted), _BATCH_BYTES // 4, _BATCH_ROWS // 2)
        return ((Table.of_arrow(pa.concat_tables(pieces)), pieces) for pieces in batches)

    def _pieces(self, wanted: set[str]) -> Iterator[pa.Table]:
        """Read the file in pieces. If there is an output, each piece lies within one row group."""
        count = self._file.num_row_groups
        if self.sink or self._pictures:
            columns = None if self.sink else sorted(wanted.union(self._pictures))
            for number in range(count):
                yield from self._read([number], columns, _ROWS_PER_READ)
            return
        step = 1 if self._reads_whole and isinstance(self._window, _Window) else 32
        for first in range(0, count, step):
            groups = range(first, min(first + step, count))
            yield from self._read(groups, sorted(wanted), _BATCH_ROWS // 4)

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
            else:
                kept = _rows_where(table, is_kept[start : start + len(table)])
                if len(kept):
                    self._writer.write_table(kept)
            start += len(table)

    def finish(self, receipt: Any) -> None:
        super().finish(receipt)
        receipt.input = Content(self._size, receipt.input.xxh128)

    def sample(self) -> Table:
        return Table.of_arrow(pa.Table.from_batches([next(self._file.iter_batches(20, use_threads=False))]))

    def _read(self, groups: Sequence[int], columns: list[str] | None, rows: int) -> Iterator[pa.Table]:
        group = self._file.metadata.row_group(groups[0])
        if self._reads_whole and isinstance(self._window, _Window):
            self._window.hold(*_extent(group))
        if self.sink or self._pictures:
            rows = min(rows, 1 + _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1))
        batches = filter(len, self._file.iter_batches(rows, list(groups), columns, use_threads=False))
        return map(pa.Table.from_batches, _gathered(batches, _BATCH_BYTES, _BATCH_ROWS))

    @contextmanager
    def _writing(self, sink: Sink, int96_columns: int) -> Iterator[pq.ParquetWriter]:
        """Open a writer whose settings follow those of the input."""
        file = self._file
        schema = file.schema_arrow
        if self.options.annotate:
            schema = pa.schema([*schema, *ANNOTATIONS], _annotated_footer(schema))
        # pyarrow may spell the paths of nested columns otherwise than the input does, but keeps their order.
        empty = io.BytesIO()
        pq.write_table(schema.empty_table(), empty)
        leaves = list(pq.read_metadata(empty).schema)
        chunks = []
        if file.num_row_groups:
            chunks = [file.metadata.row_group(0).column(number) for number in range(len(file.schema))]
        sorting_columns = None
        if chunks:
            sorting_columns = file.metadata.row_group(0).sorting_columns or None
        codecs = [chunk.compression for chunk in chunks]
        usual_codec = max(codecs, key=codecs.count, default="ZSTD")
        codecs += [usual_codec] * len(leaves)  # For the columns that the input does not tell of.
        compression = {leaf.path: _CODEC_NAMES.get(codec, codec) for leaf, codec in zip(leaves, codecs, strict=False)}
        times = sum(leaf.logical_type.type == "TIMESTAMP" for leaf in leaves)
        writer = pq.ParquetWriter(
            sink,
            schema,
            compression=compression,
            use_deprecated_int96_timestamps=0 < int96_columns == times,  # The option is for all columns or none.
            write_page_checksum=True,
            write_page_index=any(chunk.has_offset_index for chunk in chunks),
            sorting_columns=sorting_columns,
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
        self._file = file
        self._start = 0
        self._held = b""

    def hold(self, start: int, end: int) -> None:
        if not self._start <= start <= end <= self._start + len(self._held):
            self._start = self._file.seek(start)
            self._held = b""  # Free the old range before the next one arrives.
            self._held = self._file.read(max(end - start, _BYTES_IN_A_REQUEST))

    def read(self, size: int = -1, /) -> bytes:
        if size >= 0:
            offset = self.tell() - self._start
            if 0 <= offset <= len(self._held) - size:
                self._file.seek(size, io.SEEK_CUR)
                return self._held[offset : offset + size]
        return self._file.read(size)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return self._file.seek(offset, whence)

    def seekable(self) -> bool:
        return True


def _extent(group: pq.RowGroupMetaData) -> tuple[int, int]:
    """Give the offsets at which a row group starts and ends."""
    chunks = list(map(group.column, range(group.num_columns)))
    starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
    ends = [start + chunk.total_compressed_size for start, chunk in zip(starts, chunks, strict=True)]
    return min(starts), max(ends)


def _annotated_footer(schema: pa.Schema) -> dict[bytes, bytes]:
    """Give the footer with the annotations added to Spark's own key, from which Spark takes a file's columns."""
    footer = dict(schema.metadata or {})
    if _SPARK_SCHEMA in footer:
        spark = json.loads(footer[_SPARK_SCHEMA])
        for name, kind in zip(ANNOTATIONS.names, _SPARK_TYPES, strict=True):
            spark["fields"].append({"name": name, "type": kind, "nullable": True, "metadata": {}})
        footer[_SPARK_SCHEMA] = json.dumps(spark).encode()
    return footer


def _gathered(pieces: Iterator[Any], most_bytes: int, most_rows: int) -> Iterator[list[Any]]:
    """Gather Arrow tables or batches into lists, each of which ends as soon as it reaches a limit."""
    pending = []
    size = 0
    rows = 0
    for piece in pieces:
        pending.append(piece)
        size += piece.get_total_buffer_size()
        rows += len(piece)
        if size > most_bytes or rows >= most_rows:
            yield pending
            pending = []
            size = 0
            rows = 0
    if pending:
        yield pending


def _rows_where(table: pa.Table, mask: Mask) -> pa.Table:
    try:
        return table.filter(mask)
    except pa.ArrowNotImplementedError:  # Slicing is slower, but works for every type.
        dropped_rows = [row for row, is_kept in enumerate(mask) if not is_kept]
        gaps = [-1, *dropped_rows, len(table)]
        return pa.concat_tables(table[before + 1 : after] for before, after in pairwise(gaps))


@contextmanager
def _parquet_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # It is the disk's, and not the format's.
            raise
        raise WarcfilterError(f"it cannot be read as Parquet: {error}") from None


def _needs_nanoseconds(coarse: pq.ParquetFile, fine: pq.ParquetFile, columns: list[str], stays_int96: bool) -> bool:
    """Whether a copy must read the INT96 columns in nanoseconds (`fine`), and not in microseconds (`coarse`).

    Spark's INT96 times have nanoseconds and can lie in any year, but Arrow's can have only one of the two.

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
    pairs = zip(numbers(coarse), numbers(fine), strict=True)
    if all(pc.multiply(microseconds, 1000).equals(nanoseconds) for microseconds, nanoseconds in pairs):
        return False
    if not are_near:
        raise WarcfilterError("its INT96 times have both nanoseconds and far-off years, so a copy would change them")
    return True


def _outer_paths(leaf: str, wanted: list[str]) -> list[str]:
    """Give the path by which to ask for a leaf column, if it is wanted. In a list or a map, that is its parent's."""
    parent = re.sub(r"\.(?:list|key_value|array|bag|map)(?:\..*)?$", "", leaf)
    return [parent] if is_needed(parent, wanted) else []
