"""Reads the rows of one or more indexes."""

import copy
import os
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, takewhile

import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_hexdigest

from warcfilter.errors import UsageError
from warcfilter.index.holders import Compacted, Holder, list_receipts
from warcfilter.index.layout import APPLY_RECEIPTS, output_folder, read_layout
from warcfilter.index.parts import Part
from warcfilter.index.schema import SCHEMA
from warcfilter.receipts import Footer, ReceiptName
from warcfilter.settings import Settings, distinct_settings

BATCH_ROWS = 65536
SORT_COLUMN = "url_host_name_reversed"
HostRange = tuple[str, str]
"""The lowest and highest reversed host name."""


class Index:
    def __init__(self, locations: Iterable[str | os.PathLike[str]]) -> None:
        folders = {folder.identity: folder for folder in map(output_folder, locations)}
        if not folders:
            raise UsageError("name at least one index")
        self._layouts = [(folder, read_layout(folder)) for folder in folders.values()]
        for folder, layout in self._layouts:
            if not layout.parts and folder.exists(APPLY_RECEIPTS):
                raise UsageError(f"{folder} is an output of `apply`; name the index and the rules that it was given")
            if not layout.parts:
                raise UsageError(f"{folder} holds no index; name the output folder of `filter` or `scan`")
        self.parts = [Part(folder, name) for folder, layout in self._layouts for name in layout.parts]

    @cached_property
    def parts_by_settings(self) -> list[tuple[Settings, list[Part]]]:
        """The parts' names tell which share their settings, so few are opened."""
        alike: dict[object, list[Part]] = {}
        for part in self.parts:
            name = ReceiptName.parse(part.filename)
            alike.setdefault((part.folder, name.fingerprint if name else part.is_sorted or part), []).append(part)
        return [(parts[0].footer(Footer).settings, parts) for parts in alike.values()]

    @property
    def settings(self) -> list[Settings]:
        return distinct_settings(found for found, _ in self.parts_by_settings)

    def only(self, parts: list[Part]) -> "Index":
        subset = copy.copy(self)
        subset.parts = parts
        vars(subset).pop("parts_by_settings", None)  # Cached for all the parts.
        return subset

    def digest(self) -> str:
        """Of the inputs that it covers and their settings. Compacting does not change it."""
        return xxh3_64_hexdigest(" ".join(sorted(str(name) for name, _ in self.receipts())).encode())

    def receipts(self) -> list[tuple[ReceiptName, Holder]]:
        wanted = set(self.parts)
        found = (named for folder, layout in self._layouts for named in list_receipts(folder, layout))
        return [(name, holder) for name, holder in found if isinstance(holder, Compacted) or holder in wanted]

    def batches(self, columns: Sequence[str], dictionaries: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        for part in self.parts:
            with part.open(dictionaries) as file:
                for group in range(file.num_row_groups):
                    yield from file.iter_batches(BATCH_ROWS, [group], list(columns), use_threads=False)

    def matching(
        self, columns: Sequence[str], by: str, test: Callable[[pa.Array], pa.Array], hosts: Sequence[HostRange] = ()
    ) -> Iterator[pa.RecordBatch]:
        """The rows whose column `by` passes the test. The rest of a row group is read only if some do.

        With `hosts`, parts and row groups that can hold none of them are not read at all.
        """
        for part in self._parts_with(hosts) if hosts else self.parts:
            with part.open() as file:
                for group in range(file.num_row_groups):
                    if hosts and not _overlaps(_host_range(file, group), hosts):
                        continue
                    mask = test(file.read_row_group(group, [by], use_threads=False)[by].combine_chunks())
                    if mask.true_count:
                        yield from file.read_row_group(group, columns, use_threads=False).filter(mask).to_batches()

    def dataset(self) -> object | None:
        """The parts as a pyarrow dataset, if all are local."""
        import pyarrow.dataset as ds

        if not self.settings or not all(part.folder.is_local for part in self.parts):
            return None
        checked = ds.ParquetFragmentScanOptions(page_checksum_verification=True)
        paths = [part.folder.path(part.name) for part in self.parts]
        return ds.dataset(paths, SCHEMA, ds.ParquetFileFormat(default_fragment_scan_options=checked))

    def _parts_with(self, hosts: Sequence[HostRange]) -> Iterator[Part]:
        yield from (part for part in self.parts if not part.is_sorted)
        for folder, _ in self._layouts:
            in_order = [part for part in self.parts if part.is_sorted and part.folder is folder]
            yield from dict.fromkeys(chain.from_iterable(_sorted_parts_with(in_order, *some) for some in hosts))


def _sorted_parts_with(parts: list[Part], low: str, high: str) -> Iterable[Part]:
    def bounds(part: Part) -> HostRange:
        with part.open() as file:
            last = file.num_row_groups - 1
            return (_host_range(file, 0)[0], _host_range(file, last)[1]) if last >= 0 else ("", "")

    return takewhile(lambda part: bounds(part)[0] <= high, parts[bisect_left(parts, low, key=lambda p: bounds(p)[1]) :])


def _host_range(file: pq.ParquetFile, group: int) -> HostRange:
    return column_range(file, group, SORT_COLUMN)


def column_range(file: pq.ParquetFile, group: int, column: str) -> tuple[str, str]:
    """Of a text column in a row group."""
    statistics = file.metadata.row_group(group).column(file.reader.column_name_idx(column)).statistics
    return (statistics.min, statistics.max) if statistics and statistics.has_min_max else ("", "\U0010ffff")


def _overlaps(found: HostRange, wanted: Sequence[HostRange]) -> bool:
    return any(low <= found[1] and found[0] <= high for low, high in wanted)
