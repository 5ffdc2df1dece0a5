"""The rows of one input, in the order of its file, whether or not the index has been compacted."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from warcfilter.index.holders import Holder
from warcfilter.index.parts import Part
from warcfilter.index.reader import BATCH_ROWS, Index, column_range
from warcfilter.index.schema import SCHEMA
from warcfilter.storage.scratch import Scratch


class RowsByInput:
    """Compaction scatters an input's rows, so one pass gathers those of all wanted inputs into a scratch file."""

    def __init__(self, index: Index, names: Callable[[], list[str]], columns: Sequence[str], scratch: Scratch) -> None:
        self._sorted_parts = [part for part in index.parts if part.is_sorted]
        self._names = names
        self._columns = list(columns)
        self._scratch = scratch

    def rows(self, name: str, holder: Holder) -> Iterator[dict[str, Any]]:
        if isinstance(holder, Part):
            with holder.open() as file:
                for batch in file.iter_batches(4096, columns=self._columns, use_threads=False):
                    yield from batch.to_pylist()
            return
        key = f"{holder.folder.location} {name}"
        with pq.ParquetFile(self._scratch.built("rows.parquet", self._gather)) as file:
            for group in range(file.num_row_groups):
                low, high = column_range(file, group, "input")
                for batch in file.iter_batches(4096, [group], use_threads=False) if low <= key <= high else ():
                    yield from batch.filter(batch["input"].to_numpy(zero_copy_only=False) == key).to_pylist()

    def _gather(self, path: str) -> None:
        import pyarrow.compute as pc

        from warcfilter.index.engine import Rows, connect

        columns = list(dict.fromkeys([*self._columns, "warc_filename", "capture_number"]))
        schema = pa.schema([*map(SCHEMA.field, columns), ("input", pa.string())])
        names = pa.array(self._names(), pa.string())

        def batches() -> Iterator[pa.RecordBatch]:
            for part in self._sorted_parts:
                with part.open() as file:
                    for batch in file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False):
                        batch = batch.filter(pc.is_in(batch["warc_filename"], names))
                        keys = pc.binary_join_element_wise(part.folder.location, batch["warc_filename"], " ")
                        yield batch.append_column("input", keys)

        with connect(Rows(schema, batches), self._scratch.path) as database, pq.ParquetWriter(path, schema) as writer:
            for batch in database.sql("FROM captures ORDER BY input, capture_number").to_arrow_reader(BATCH_ROWS):
                writer.write_batch(batch.cast(schema))
