"""Parquet: the same schema, order and compression, a row group at a time."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from warcfilter.errors import WarcfilterError
from warcfilter.jobs.apply.documents import ANNOTATIONS, MISSING, Documents, annotation, first_text, value_at
from warcfilter.jobs.draft import Sink
from warcfilter.model import Verdict
from warcfilter.storage.locations import scheme
from warcfilter.storage.source import Source, open_file

_BATCH_BYTES = 64 << 20
_MAX_BATCH_ROWS = 131072
_ANNOTATION_TYPES = (pa.bool_(), pa.string(), pa.list_(pa.string()))
_CODEC_NAMES = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}


def apply_to_parquet(source: Source, sink: Sink, documents: Documents) -> None:
    if source.is_pipe:
        raise WarcfilterError("Parquet cannot be read from a pipe")
    try:
        with open_file(source) as file:
            # Spark's INT96 times can lie outside what nanoseconds hold.
            _filter_rows(
                pq.ParquetFile(
                    file,
                    buffer_size=4 << 20,
                    coerce_int96_timestamp_unit="us",
                    pre_buffer=bool(scheme(source.location)),
                ),
                sink,
                documents,
            )
    except pa.ArrowException as error:
        raise WarcfilterError(f"it cannot be read as Parquet: {error}") from None


def _filter_rows(file: pq.ParquetFile, sink: Sink, documents: Documents) -> None:
    schema, done = file.schema_arrow, 0
    if ANNOTATIONS[0] in schema.names:
        documents.refuse_second_annotation()
    if documents.annotate:
        schema = pa.schema([*schema, *map(pa.field, ANNOTATIONS, _ANNOTATION_TYPES)], schema.metadata)
    codec = file.metadata.row_group(0).column(0).compression if file.num_row_groups else "ZSTD"
    has_int96 = any(column.physical_type == "INT96" for column in file.schema)
    with pq.ParquetWriter(
        sink, schema, compression=_CODEC_NAMES.get(codec, codec), use_deprecated_int96_timestamps=has_int96
    ) as writer:
        for batch in _batches(file):
            ids, urls = _texts(batch, documents.columns.ids), _texts(batch, documents.columns.urls)
            if urls is None and ids and "://" in str(ids[0]):  # As in Dolma.
                urls = ids
            if problem := documents.missing_column(ids is not None, urls is not None):
                raise WarcfilterError(f"it has {problem}; its columns are {', '.join(c.path for c in file.schema)}")
            nothing = [None] * len(batch)
            verdicts = documents.judge(ids or nothing, urls or nothing, lambda n: f"row {done + n + 1}")  # noqa: B023
            done += len(batch)
            if documents.annotate:
                added = map(pa.array, zip(*map(annotation, verdicts), strict=True), _ANNOTATION_TYPES)
                writer.write_batch(pa.record_batch([*batch.columns, *added], schema=schema))
            elif kept := list(_kept_runs(batch, verdicts)):
                writer.write_batch(pa.concat_batches(kept))


def _kept_runs(batch: pa.RecordBatch, verdicts: list[Verdict]) -> Iterator[pa.RecordBatch]:
    """Slicing works for every type, which `filter` does not."""
    dropped = [n for n, verdict in enumerate(verdicts) if verdict.dropped]
    return (batch[before + 1 : end] for before, end in pairwise([-1, *dropped, len(batch)]) if end > before + 1)


def _batches(file: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        rows = min(_MAX_BATCH_ROWS, 1 + _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1))
        yield from filter(len, file.iter_batches(rows, [number], use_threads=False))


def _texts(batch: pa.RecordBatch, paths: Sequence[str]) -> list[str | None] | None:
    """Each row's first text in the columns at these paths. None if there is no such column."""
    columns = [values for path in paths if (values := _values(batch, path)) is not None]
    if not columns:
        return None
    return [None if (text := first_text(values)) is MISSING else text for values in zip(*columns, strict=True)]


def _values(batch: pa.RecordBatch, path: str) -> list[Any] | None:
    if path in batch.schema.names:
        return batch[path].to_pylist()
    outer, _, inner = path.partition(".")
    if outer not in batch.schema.names:
        return None
    column = batch[outer]
    if pa.types.is_struct(column.type):
        fields = [field.name for field in column.type]
        return _values(pa.record_batch([pc.struct_field(column, n) for n in range(len(fields))], fields), inner)
    values = [value_at(value, inner) for value in column.to_pylist(maps_as_pydicts="lossy")]
    return values if any(value is not MISSING for value in values) else None
