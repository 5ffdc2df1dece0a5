"""Parquet: the same values, schema, order and compression, a row group at a time."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice, pairwise
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from warcfilter.datasets.columns import Table, is_needed
from warcfilter.datasets.documents import ANNOTATIONS, DatasetOptions, DocumentBatch, DocumentReading
from warcfilter.errors import WarcfilterError
from warcfilter.patches import abandon_parquet_writer
from warcfilter.storage.streams import Content, Sink

_BATCH_BYTES = 64 << 20
_BATCH_ROWS = 32768
_ROWS_PER_READ = 256  # A file tells only the encoded size of its rows, and repeated texts grow far beyond that.
_ANNOTATION_TYPES = (pa.bool_(), pa.string(), pa.list_(pa.string()))
_CODEC_NAMES = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}
_MICROSECONDS_THAT_FIT = (1 << 63) // 1000


class ParquetReading(DocumentReading):
    """Without a sink, it reads only the columns that it needs."""

    def __init__(
        self, file: IO[bytes], is_remote: bool, options: DatasetOptions, sink: Sink | None, stack: ExitStack
    ) -> None:
        super().__init__(options, sink)
        stack.enter_context(_parquet_errors())
        self._size = file.seek(0, io.SEEK_END)
        reopen = partial(
            pq.ParquetFile, file, buffer_size=4 << 20, pre_buffer=is_remote, page_checksum_verification=True
        )
        self._file = reopen(coerce_int96_timestamp_unit="us")
        int96 = [column.path for column in self._file.schema if column.physical_type == "INT96"]
        if sink and int96 and _fits_nanoseconds(self._file, reopen(), int96):
            self._file = reopen()
        self._writer = sink and stack.enter_context(self._writing(sink, len(int96)))

    def tables(self) -> Iterator[tuple[Table, Any]]:
        """Small row groups are judged together, and written back apart."""
        file = self._file
        if self.sink:
            tables = (table for n in range(file.num_row_groups) for table in self._read([n], None, _ROWS_PER_READ))
        else:
            wanted = {path for column in file.schema for path in _outer_paths(column.path, self.options.columns.paths)}
            groups = [range(n, min(n + 32, file.num_row_groups)) for n in range(0, file.num_row_groups, 32)]
            tables = (table for some in groups for table in self._read(some, sorted(wanted), _BATCH_ROWS // 4))
        return (
            (_as_table(pa.concat_tables(some)), some) for some in _gathered(tables, _BATCH_BYTES // 4, _BATCH_ROWS // 2)
        )

    def write_kept(self, batch: DocumentBatch) -> None:
        if not self._writer:
            return
        verdicts, annotations = iter(batch.verdicts), iter(batch.annotations() if self.options.annotate else ())
        for table in batch.content:
            if self.options.annotate:
                added = map(pa.array, zip(*islice(annotations, len(table)), strict=True), _ANNOTATION_TYPES)
                self._writer.write_table(pa.table([*table.columns, *added], schema=self._writer.schema))
            elif len(kept := _rows_where(table, [not verdict.dropped for verdict in islice(verdicts, len(table))])):
                self._writer.write_table(kept)

    def finish(self, receipt: Any) -> None:
        receipt.input = Content(self._size, receipt.input.xxh128)

    def sample(self) -> Table:
        return _as_table(pa.Table.from_batches([next(self._file.iter_batches(20, use_threads=False))]))

    def _read(self, groups: Any, columns: list[str] | None, rows: int) -> Iterator[pa.Table]:
        group = self._file.metadata.row_group(groups[0])
        rows = min(rows, 1 + _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)) if self.sink else rows
        batches = filter(len, self._file.iter_batches(rows, list(groups), columns, use_threads=False))
        return map(pa.Table.from_batches, _gathered(batches, _BATCH_BYTES, _BATCH_ROWS))

    @contextmanager
    def _writing(self, sink: Sink, int96_columns: int) -> Iterator[pq.ParquetWriter]:
        file, schema = self._file, self._file.schema_arrow
        if self.options.annotate:
            schema = pa.schema([*schema, *map(pa.field, ANNOTATIONS, _ANNOTATION_TYPES)], schema.metadata)
        # pyarrow may spell the paths of nested columns otherwise than the input does, but keeps their order.
        pq.write_table(schema.empty_table(), empty := io.BytesIO())
        leaves = list(pq.read_metadata(empty).schema)
        codecs = [
            file.metadata.row_group(0).column(n).compression for n in range(len(file.schema)) if file.num_row_groups
        ]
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
        )
        try:
            yield writer
            writer.close()
        finally:
            abandon_parquet_writer(writer)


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


def _rows_where(table: pa.Table, mask: list[bool]) -> pa.Table:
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


def _fits_nanoseconds(coarse: pq.ParquetFile, fine: pq.ParquetFile, columns: list[str]) -> bool:
    """Spark's INT96 times have nanoseconds and can lie in any year, but Arrow's can have only one of the two."""

    def numbers(file: pq.ParquetFile) -> Iterator[pa.Array]:
        for path in columns:
            for batch in file.iter_batches(columns=[path], use_threads=False):
                values = batch.column(0)
                while pa.types.is_nested(values.type):
                    values = values.flatten()[-1] if pa.types.is_struct(values.type) else values.values
                yield values.cast(pa.int64())

    if all((pc.max(pc.abs(values)).as_py() or 0) < _MICROSECONDS_THAT_FIT for values in numbers(coarse)):
        return True
    if not all(pc.multiply(a, 1000).equals(b) for a, b in zip(numbers(coarse), numbers(fine), strict=True)):
        raise WarcfilterError("its INT96 times have both nanoseconds and far-off years, so a copy would change them")
    return False


def _outer_paths(leaf: str, wanted: list[str]) -> list[str]:
    """How to ask for a leaf column if it is wanted. The leaves of lists and maps are asked for by their parent."""
    parent = re.sub(r"\.(?:list|key_value|array|bag|map)(?:\..*)?$", "", leaf)
    return [parent] if is_needed(parent, wanted) else []


def _as_table(rows: pa.Table) -> Table:
    while any(pa.types.is_struct(kind) for kind in rows.schema.types):
        rows = rows.flatten()
    places = {name: n for n, name in enumerate(rows.schema.names)}
    return Table(
        len(rows),
        places,
        lambda name: _values(rows.column(places[name])),
        dict(zip(rows.schema.names, rows.schema.types, strict=True)),
    )


def _values(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("ms", column.type.tz), safe=False).cast(pa.int64()).to_pylist()
    try:
        return column.to_pylist(maps_as_pydicts="lossy" if pa.types.is_map(column.type) else None)
    except UnicodeDecodeError:
        return column.cast(pa.large_binary()).to_pylist()
