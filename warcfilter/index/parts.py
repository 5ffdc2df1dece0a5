"""Reads one Parquet file of an index, and turns every way that can fail into an error that names it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from warcfilter import upgrades
from warcfilter.errors import WarcfilterError, describe
from warcfilter.index.receipts import Footer, ReceiptName
from warcfilter.index.schema import FOOTER_KEY, OTHER_URLS, conformed
from warcfilter.storage.folder import Folder

BATCH_ROWS = 65536
SORTED_PREFIX = "sorted_"


class Part(NamedTuple):
    """One Parquet file of an index: either the rows of one input, or a sorted share of a compacted index."""

    folder: Folder
    name: str

    @property
    def filename(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def is_sorted(self) -> bool:
        return self.filename.startswith(SORTED_PREFIX) and ReceiptName.parse(self.filename) is None

    @contextmanager
    def open(self, dictionaries: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
        """Open the file, and check its footer. The columns in `dictionaries` will come dictionary-encoded.

        Read it with `use_threads=False`: an Arrow thread that still holds Python's bytes at exit aborts the process.
        """
        try:
            with self._opened() as (file, metadata):
                metadata = metadata or pq.read_metadata(file)
                encoded_columns = [name for name in dictionaries if name in metadata.schema.names]
                part = pq.ParquetFile(
                    file,
                    metadata=metadata,
                    read_dictionary=encoded_columns or None,
                    page_checksum_verification=True,
                    pre_buffer=not self.folder.is_local,
                )
                Footer.decode(_footer(part))
                yield part
        except (OSError, pa.ArrowException, WarcfilterError) as error:
            raise WarcfilterError(f"cannot read {self}: {describe(error)}") from None

    @contextmanager
    def _opened(self) -> Iterator[tuple[IO[bytes], pq.FileMetaData | None]]:
        with self.folder.open(self.name) as file:
            yield file, None

    def __str__(self) -> str:
        return f"the index part {self.folder}/{self.name}"

    def footer[AnyFooter: Footer](self, kind: type[AnyFooter]) -> AnyFooter:
        with self.open() as part:
            return kind.decode(_footer(part))


def read_groups(file: pq.ParquetFile, groups: Iterable[int], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Read these columns of an open part. One that it lacks is null, and those read as dictionaries stay so."""
    upgrade = upgrades.RowUpgrade(_footer(file), schema.names)
    columns = [name for name in file.schema_arrow.names if name in upgrade.needs]
    for group in groups:
        for batch in file.iter_batches(BATCH_ROWS, [group], columns, use_threads=False):
            yield conformed(upgrade(batch), schema)


def column_range(file: pq.ParquetFile, group: int, column: str) -> tuple[str, str]:
    """The lowest and highest text that a column can hold in a row group."""
    statistics = file.metadata.row_group(group).column(file.reader.column_name_idx(column)).statistics
    if statistics and statistics.has_min_max:
        return statistics.min, statistics.max
    return "", "\U0010ffff"


def has_other_urls(file: pq.ParquetFile, group: int) -> bool:
    """Whether some row of a row group may have further URLs, going by its statistics."""
    try:
        column = file.metadata.row_group(group).column(file.reader.column_name_idx(f"{OTHER_URLS.name}.list.element"))
    except KeyError:
        return False
    return not column.statistics or column.statistics.null_count < column.num_values


def _footer(part: pq.ParquetFile) -> bytes:
    footer = (part.metadata.metadata or {}).get(FOOTER_KEY)
    if footer:
        return footer
    raise WarcfilterError("it is no index or list; a list is what `warcfilter export` writes, also with --changed")
