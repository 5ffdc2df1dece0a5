"""Reads the rows of an index: all of them, those of some hosts, or those of one input.

It gives them as they are stored. `rejudged.py` shows them under other rules.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from warcfilter import upgrades
from warcfilter.arrays import Mask, as_mask
from warcfilter.copies import SERVICES, originals_of
from warcfilter.errors import UsageError
from warcfilter.index.layout import EVIDENCE, FOUND_SITE_FILES, Layout, ReceiptLocation
from warcfilter.index.parts import BATCH_ROWS, Part, column_range, has_other_urls, read_groups
from warcfilter.index.receipts import Examined, Footer, Receipt, ReceiptName
from warcfilter.index.schema import OTHER_URLS, SAMPLE_KEY, SCHEMA, SORT_COLUMN, widest_schema
from warcfilter.rules.policy import Policy, firmest_policy
from warcfilter.rules.settings import Settings, all_gaps, combined
from warcfilter.storage.locations import Location
from warcfilter.storage.scratch import Scratch
from warcfilter.urls import Url, parse_typed_url

HostRange = tuple[str, str]
"""The lowest and highest reversed host name."""


class Wanted(NamedTuple):
    """The rows of some pages or domains."""

    hosts: Sequence[HostRange]
    by: str
    test: Callable[[pa.Array], pa.Array]
    """Tells which values of the column `by` are wanted."""
    is_url: Callable[[Url], bool]
    """Tells whether one of a document's further URLs, or the original of a copy, is wanted."""

    def covers(self, text: str) -> bool:
        """Whether a URL, as an index has it, or its original is wanted."""
        for url in parse_typed_url(text):
            for candidate in (url, *originals_of(url)):
                if self.is_url(candidate):
                    return True
        return False


_ROWS_PER_SLICE = 16384
_SERVICE_NAMES = [".".join(reversed(domain.split("."))) for domain in SERVICES]
_SERVICE_HOSTS = [(name, f"{name}/") for name in _SERVICE_NAMES]
_IS_A_SERVICE = rf"^(?:{'|'.join(map(re.escape, _SERVICE_NAMES))})(?:\.|$)"


class Index:
    """The rows of one folder, which one set of rules decided."""

    is_list = False

    def __init__(self, layout: Layout, parts: list[Part] | None = None) -> None:
        self.layout = layout
        self.parts = layout.parts if parts is None else parts

    @cached_property
    def settings(self) -> Settings:
        """The rules of all its rows. Where inputs had site files of their own, `sites` describes them all."""
        settings = self.parts[0].footer(Footer).settings
        if settings.source == "wat":  # Their extractors may differ.
            settings = replace(settings, gaps=all_gaps(part.footer(Footer).settings for part in self.parts))
        if not settings.has_own_sites:
            return settings
        # One part speaks for all with the same site files, and a sorted part for all that were compacted.
        part_by_digest: dict[str | None, Part] = {}
        for part in self.parts:
            name = ReceiptName.parse(part.filename)
            digest = name.site_files_digest if name else None
            part_by_digest[digest] = part
        by_folder: dict[str, list[Settings]] = {}
        for digest, part in part_by_digest.items():
            folder_hash = (digest or "")[:8]
            by_folder.setdefault(folder_hash, []).append(part.footer(Footer).settings)
        # Each segment has site files of its own, but a named store and those among the pages count for all.
        are_disjoint = not (settings.given_sites or self.layout.folder.exists(FOUND_SITE_FILES))
        together = combined(list(map(combined, by_folder.values())), are_disjoint)
        return replace(together, gaps=all_gaps([settings, together]))

    @cached_property
    def schema(self) -> pa.Schema:
        """The usual columns and, in an index of documents, those that any input carried over."""

        def stored() -> Iterator[pa.Schema]:
            for part in self.parts:
                with part.open() as file:
                    yield file.schema_arrow

        if self.settings.source != "documents":
            return SCHEMA
        return widest_schema(chain([SCHEMA.append(OTHER_URLS)], stored()))

    def schema_of(self, columns: Iterable[str]) -> pa.Schema:
        usual = {field.name: field for field in (*SCHEMA, OTHER_URLS, SAMPLE_KEY)}
        return pa.schema(usual.get(name) or self.schema.field(name) for name in columns)

    def __str__(self) -> str:
        return str(self.layout.data)

    @property
    def label(self) -> str:
        """Its name without its path, for output that strangers may see."""
        return str(self).rpartition("/")[2]

    def can_tell(self, policy: Policy) -> bool:
        """Whether it has every row that this policy would drop."""
        stored_policy = self.settings.policy.as_today
        return not self.is_list or firmest_policy([stored_policy, policy.as_today]) == stored_policy

    def examined(self) -> Examined:
        """Sum up the receipts of all its inputs."""
        total = Examined()
        for location in self.layout.receipts():
            total.add(Examined.of(location.read()))
        return total

    def group_sizes(self) -> Iterator[tuple[Part, int, int]]:
        """The part, the number and the rows of each row group."""
        for part in self.parts:
            with part.open() as file:
                sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            yield from ((part, group, size) for group, size in enumerate(sizes))

    def digest(self) -> str:
        """Tells this index from any with other rows. Copying, compacting or making it again does not change it."""
        results = []
        for location in self.layout.receipts():
            name = location.name
            content = name.content or location.read().digest()
            results.append(name.key + name.fingerprint + content)
        return xxh3_64_hexdigest(" ".join(sorted(results)).encode())

    def batches(self, columns: Sequence[str], dictionaries: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Read some columns of all rows. Those in `dictionaries` come dictionary-encoded."""
        schema = self.schema_of(columns)
        for part in self.parts:
            with part.open(dictionaries) as file:
                yield from read_groups(file, range(file.num_row_groups), schema)

    def matching(self, columns: Sequence[str], wanted: Wanted) -> Iterator[pa.RecordBatch]:
        """Read the wanted rows. Other hosts' row groups are skipped, and `columns` are read only where needed."""
        schema = self.schema_of(columns)
        unsorted_parts = [part for part in self.parts if not part.is_sorted]
        sorted_parts = [part for part in self.parts if part.is_sorted]
        if self.settings.source != "documents":  # A document's further URLs may be in any part.
            sorted_parts = _sorted_parts_with(sorted_parts, [*wanted.hosts, *_SERVICE_HOSTS])
        for part in chain(unsorted_parts, sorted_parts):
            with part.open() as file:
                for group in range(file.num_row_groups):
                    mask = self._mask(file, group, wanted)
                    if mask.any():
                        yield from pa.Table.from_batches(read_groups(file, [group], schema)).filter(mask).to_batches()

    def _mask(self, file: pq.ParquetFile, group: int, wanted: Wanted) -> Mask:
        """Tell which rows of a row group are wanted: by their own URL, as a copy of one, or by a further URL."""

        def column(name: str) -> pa.Array:
            return pa.concat_arrays([batch[name] for batch in read_groups(file, [group], self.schema_of([name]))])

        def may_hold(ranges: Iterable[HostRange]) -> bool:
            return any(low <= last and first <= high for low, high in ranges)

        first, last = column_range(file, group, SORT_COLUMN)
        mask = np.zeros(file.metadata.row_group(group).num_rows, bool)
        if may_hold(wanted.hosts):
            mask |= as_mask(wanted.test(column(wanted.by)))
        if may_hold(_SERVICE_HOSTS):
            rows = np.flatnonzero(as_mask(pc.match_substring_regex(column(SORT_COLUMN), _IS_A_SERVICE)))
            if len(rows):
                mask[rows] |= np.array(list(map(wanted.covers, column("url").take(rows).to_pylist())))
        if has_other_urls(file, group):
            mask |= np.array([any(map(wanted.covers, urls or ())) for urls in column(OTHER_URLS.name).to_pylist()])
        return mask


def open_index(location: Location) -> Index:
    """Open a folder's index. Raise an error if there is none, or if it is incomplete or mixes several runs."""
    layout = Layout.at(location)
    if not layout.parts:
        upgrades.refuse_bare_receipts(layout.folder, layout.data)
    problem = layout.missing_files() or layout.mixture()
    if problem:
        raise UsageError(f"{layout.folder} {problem}")
    if not layout.parts:
        raise UsageError(
            f"{layout.data} holds no index; name the output folder of `filter`, `scan` or `apply`. "
            f"If `apply` wrote it, its evidence has been left behind: put that beside it as {layout.data}{EVIDENCE}"
        )
    return Index(layout)


def _sorted_parts_with(parts: list[Part], ranges: Iterable[HostRange]) -> list[Part]:
    """Give those of some sorted parts that may hold these hosts, and open few of the others."""

    @cache
    def bounds(part: Part) -> HostRange:
        with part.open() as file:
            if not file.num_row_groups:
                return "", ""
            lowest, _ = column_range(file, 0, SORT_COLUMN)
            _, highest = column_range(file, file.num_row_groups - 1, SORT_COLUMN)
            return lowest, highest

    numbers = set()
    for low, high in ranges:
        number = bisect_left(parts, low, key=lambda part: bounds(part)[1])
        while number < len(parts) and bounds(parts[number])[0] <= high:
            numbers.add(number)
            number += 1
    return [parts[number] for number in sorted(numbers)]


class RowsByInput:
    """Reads an index one input at a time.

    Compaction scatters an input's rows, so one pass gathers those of all wanted inputs into a scratch file.
    """

    def __init__(self, index: Index, names: Callable[[], list[str]], columns: Sequence[str], scratch: Scratch) -> None:
        self._index = index
        self._names = names
        self._scratch = scratch
        self._columns = list(dict.fromkeys([*columns, "warc_filename", "capture_number"]))

    def batches(self, receipt: Receipt, location: ReceiptLocation) -> Iterator[pa.RecordBatch]:
        """The rows of one input, in the order of its file."""
        if location.file:
            for batch in Index(self._index.layout, [location.file]).batches(self._columns):
                for start in range(0, len(batch), _ROWS_PER_SLICE):
                    yield batch[start : start + _ROWS_PER_SLICE]
            return
        gathered = f"rows-{xxh3_64_hexdigest(self._index.layout.folder.location.encode())}"
        with pq.ParquetFile(self._scratch.built(gathered, self._gather)) as file:
            for name, group in product(receipt.row_names, range(file.num_row_groups)):
                low, high = column_range(file, group, "warc_filename")
                if not low <= name <= high:
                    continue
                for batch in file.iter_batches(4096, [group], use_threads=False):
                    yield batch.filter(pc.equal(batch["warc_filename"], name))

    def _gather(self, path: str) -> None:
        from warcfilter.index.engine import sorted_batches

        names = pa.array(self._names(), pa.string())
        schema = self._index.schema_of(self._columns)
        compacted = Index(self._index.layout, [part for part in self._index.parts if part.is_sorted])
        rows = (batch.filter(pc.is_in(batch["warc_filename"], names)) for batch in compacted.batches(self._columns))
        with pq.ParquetWriter(path, schema) as writer:
            for batch in sorted_batches(schema, rows, "warc_filename, capture_number", BATCH_ROWS, self._scratch.path):
                writer.write_batch(batch)
