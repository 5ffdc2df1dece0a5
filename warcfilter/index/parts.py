"""Reads one Parquet file of an index, and turns every way that can fail into an error that names it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from warcfilter.errors import WarcfilterError, describe
from warcfilter.index.receipts import Footer, ReceiptName
from warcfilter.index.schema import FOOTER_KEY, OTHER_URLS, conformed, url_key
from warcfilter.model import UNMATCHED
from warcfilter.storage.folder import Folder
from warcfilter.urls import parse_url

AnyFooter = TypeVar("AnyFooter", bound=Footer)
BATCH_ROWS = 65536
SORTED_PREFIX = "sorted_"


class Part(NamedTuple):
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
        """Read it with `use_threads=False`: an Arrow thread that still holds Python's bytes at exit aborts it."""
        try:
            with self._opened() as (file, metadata):
                part = pq.ParquetFile(
                    file,
                    metadata=metadata,
                    read_dictionary=[name for name in dictionaries if not metadata or name in metadata.schema.names]
                    or None,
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

    def footer(self, kind: type[AnyFooter]) -> AnyFooter:
        with self.open() as part:
            return kind.decode(_footer(part))


def read_groups(file: pq.ParquetFile, groups: Iterable[int], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Read these columns of an open part. One that it lacks is null, and those read as dictionaries stay so."""
    stored, wanted = set(file.schema_arrow.names), set(schema.names)
    has_old_keys = "url_key" in wanted and Footer.decode(_footer(file)).format_version == 1
    lacks_unmatched = "unmatched" in wanted - stored
    wanted.update(["url"] if has_old_keys else [], ["statements"] if lacks_unmatched else [])
    for group in groups:
        for batch in file.iter_batches(BATCH_ROWS, [group], list(wanted & stored), use_threads=False):
            batch = _with_current_url_keys(batch) if has_old_keys else batch
            batch = _with_unmatched(batch, _footer(file)) if lacks_unmatched else batch
            yield conformed(batch, schema)


def _with_unmatched(batch: pa.RecordBatch, footer: bytes) -> pa.RecordBatch:
    """Format 2 marked only the unmatched rows that it dropped. Where it kept some, any row may be one of those."""
    import pyarrow.compute as pc

    described = msgspec.json.decode(footer)
    unmatched = pc.match_substring(batch["statements"].cast(pa.string()), f'"signal":"{UNMATCHED}"')
    has_kept_some = described["settings"].get("options", {}).get("--unmatched") == "keep"
    if has_kept_some and described.get("counts", {}).get("unmatched", True):
        unmatched = pa.nulls(len(batch), pa.bool_())
    return batch.append_column("unmatched", unmatched)


def _with_current_url_keys(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Format 1 hashed a URL with its dot segments, a copy's prefix, or a host that IDNA 2008 forbids."""
    import pyarrow.compute as pc

    may_differ = pc.match_substring_regex(batch["url"], r"/(\.|%2[eE])|^[^/]*:[^/]*:|^[^/]*//[^/]*[^ -$&-~]")
    keys = pa.array([url_key(parse_url(url)) for url in batch["url"].filter(may_differ).to_pylist()], pa.int64())
    return batch.drop_columns("url_key").append_column(
        "url_key", pc.replace_with_mask(batch["url_key"], may_differ, keys)
    )


def column_range(file: pq.ParquetFile, group: int, column: str) -> tuple[str, str]:
    """The lowest and highest text that a column can hold in a row group."""
    statistics = file.metadata.row_group(group).column(file.reader.column_name_idx(column)).statistics
    return (statistics.min, statistics.max) if statistics and statistics.has_min_max else ("", "\U0010ffff")


def has_other_urls(file: pq.ParquetFile, group: int) -> bool:
    try:
        column = file.metadata.row_group(group).column(file.reader.column_name_idx(f"{OTHER_URLS.name}.list.element"))
    except KeyError:
        return False
    return not column.statistics or column.statistics.null_count < column.num_values


def _footer(part: pq.ParquetFile) -> bytes:
    if footer := (part.metadata.metadata or {}).get(FOOTER_KEY):
        return footer
    raise WarcfilterError("it is no index or list; a list is what `warcfilter export` writes, also with --changed")
