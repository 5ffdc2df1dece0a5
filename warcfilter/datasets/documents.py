"""What the formats of datasets share: a batch of documents, its index columns, and the rows that match nothing.

A format subclasses `DocumentReading`. Its `tables` yields the rows by column, and `documents` makes a batch of each
table. Once a batch has been judged, `link` checks it, and the format's `write_kept` writes it back.
This file knows no format's syntax.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import starmap
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import field

from warcfilter.arrays import Mask
from warcfilter.batches import OUTCOME_FIELDS, SHOWN_FIELDS, Batch, Reading
from warcfilter.datasets.keys import USUAL_CARRIED, Columns, as_text, find_keys, likely_url_columns
from warcfilter.datasets.pictures import statements_of_pictures
from warcfilter.datasets.table import Column, Table
from warcfilter.errors import WarcfilterError
from warcfilter.model import NOTHING_SAID, Capture, Findings
from warcfilter.storage.streams import Sink
from warcfilter.warc.records import MAX_RECORD_SIZE

UNTYPED = pa.binary(0)
"""Stands for the type of a column in a format that writes even numbers as text."""
ANNOTATIONS = pa.schema(shown.with_name(f"warcfilter_{shown.name}") for shown in SHOWN_FIELDS)


class DatasetOptions(NamedTuple):
    columns: Columns = Columns()
    has_index: bool = False
    unmatched_words: tuple[str, str] | None = None
    """The problem and its remedy, if a row that cannot be checked fails its file."""
    annotate: bool = False
    max_record_size: int = MAX_RECORD_SIZE
    is_streamed: bool = False
    """Whether what is written cannot be taken back, so that a file must fail before an unchecked row goes out."""
    read_statements: Callable[[Capture], Findings] | None = None
    """For a format that shows what a page or an image said itself."""
    has_only_lists: bool = False
    """Whether the only rules are lists. A file that matches nothing then passes, unless it has nothing to match by."""
    name: str = ""
    """The name of the input file."""
    constants: Mapping[str, Any] = {}
    """The columns that a file's path gives, as in `language=en/`."""
    samples: Mapping[str, Findings] = {}
    """What was found of each sample in the shard that this file lists, by its key."""
    lines: Callable[[], Iterator[tuple[str | None, bool]]] | None = None
    """If this file follows another line for line, gives the id of each row there, and whether it was dropped."""


class DocumentBatch(Batch, gc=False):
    content: Any = None
    """What the format needs to write the rows back."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The values that the index takes from the dataset."""

    @property
    def is_dropped(self) -> Mask:
        return self.verdicts.where(attrgetter("dropped"))

    def kept_bytes(self) -> bytes:
        """Join the bytes of all but the dropped rows. `content` must be the pieces, and each row's place among them."""
        pieces, places = self.content
        for row in np.flatnonzero(self.is_dropped).tolist():
            pieces[places[row]] = b""
        return b"".join(pieces)

    def annotations(self) -> pa.RecordBatch:
        """Give the columns of `ANNOTATIONS`. Of an unmatched row that is kept, only the outcome is known."""
        is_known = pa.array(~self.verdicts.where(attrgetter("is_kept_unmatched")))
        arrays = []
        for shown in SHOWN_FIELDS:
            values = self.column(shown)
            arrays.append(values if shown in OUTCOME_FIELDS else pc.if_else(is_known, values, None))
        return pa.record_batch(arrays, schema=ANNOTATIONS)


class DocumentReading(Reading[DocumentBatch]):
    holds_documents = True
    declares_columns = False
    """Whether the first rows tell all the columns."""

    def __init__(self, options: DatasetOptions, sink: Sink | None) -> None:
        self.options = options
        self.sink = sink
        self._seen: set[str] = set()
        """The paths of ids, URLs and named columns that some batch has had."""
        self._could_match = False
        """Whether any row so far has a URL, or an id by which an index may know it."""
        self._used: dict[str, dict[str, None]] = {}
        """For `id`, `URL` and `date`, the columns that gave one, as an ordered set."""
        self._rows = 0
        self._unmatched = 0
        self._example = ""
        """Describes the first unmatched row that was kept."""
        self._unread_dates = 0
        self._unread_date = ""
        """The first date that could not be read."""

    def tables(self) -> Iterator[tuple[Table, Any]]:
        """The rows in batches, each with what the format needs to write them back."""
        raise NotImplementedError

    def batches(self) -> Iterator[DocumentBatch]:
        return starmap(self.documents, self.tables())

    def sample(self) -> Table:
        """All the columns of a few rows, for an error message."""
        return Table.of_rows([])

    def documents(self, table: Table, content: Any) -> DocumentBatch:
        """Make the batch that the judge takes from some rows."""
        columns = self.options.columns
        batch = DocumentBatch(content=content)
        if self.options.annotate and table.has(ANNOTATIONS.names[0]):
            # New values could erase a refusal that these rules know nothing of.
            raise WarcfilterError("it is annotated already; annotate the original, with all the rules at once")
        table.add_constants(self.options.constants)
        keys = find_keys(table, columns, batch, needs_match=self.options.has_index)
        other_urls = batch.subjects.further_urls(table.size)
        batch.columns = {"record_id": keys.ids, "url": keys.urls, "other_urls": other_urls} | self._carried(table)
        if self.options.read_statements and table.arrow is not None:
            batch.add(statements_of_pictures(table.arrow, self.options.read_statements))
        samples = self.options.samples
        if samples:
            sample_keys = table.values("key") or ()
            batch.add({row: samples.get(str(key), NOTHING_SAID).statements for row, key in enumerate(sample_keys)})
        for kind, names in keys.columns.items():
            self._used.setdefault(kind, {}).update(dict.fromkeys(names))
        self._unread_dates += len(keys.unread_dates)
        if keys.unread_dates and not self._unread_date:
            self._unread_date = f"{keys.unread_dates[0]!r:.60}"
        unseen = {*columns.id_paths, *columns.url_paths, *columns.named} - self._seen
        self._seen.update(filter(table.has, unseen))
        if len(batch.subjects):
            self._seen.add(columns.url_paths[0])
        self._could_match |= bool(len(batch.subjects)) or batch.ids.null_count < len(batch)
        return batch

    def _carried(self, table: Table) -> dict[str, pa.Array]:
        """The columns that come along into the index, each in the type that these rows need."""
        paths = {name: (name,) for name in self.options.columns.keep if name.lower() not in USUAL_CARRIED}
        carried = {}
        for name, candidates in (paths | USUAL_CARRIED).items():
            first = next(table.columns(candidates), None)
            array = first and _ready_to_carry(name, first, table.types.get(first.name))
            if array is not None:
                carried[name] = array
                continue
            values = table.values(*candidates)
            if values:
                carried[name] = _as_column(name, values, table.types.get(name))
        return carried

    def link(self, judged: Iterable[DocumentBatch]) -> Iterator[DocumentBatch]:
        """Pass on the judged batches. Fail the file if it lacks a column, or has unmatched rows and must not.

        Unlike the records of a WARC file, documents have no links to follow.
        """
        for batch in judged:
            unchecked = np.flatnonzero(batch.verdicts.where(attrgetter("is_kept_unmatched")))
            if len(unchecked) and not self._example:
                self._example = self._describe(batch, int(unchecked[0]))
            self._rows += len(batch)
            self._unmatched += int(batch.verdicts.where(attrgetter("unmatched")).sum())
            if self.declares_columns or (self.options.is_streamed and self.options.unmatched_words):
                self._refuse_missing_columns()
            if self.options.is_streamed:
                self._refuse_unmatched()
            yield batch
        self._refuse_missing_columns()
        if self.options.has_only_lists and self._rows and not self._could_match:
            raise self._no_column("no id or URL that a list could know; name one with --id-column or --url-column")
        self._refuse_unmatched()

    def _describe(self, batch: DocumentBatch, row: int) -> str:
        row_id = str(batch.columns["record_id"][row].as_py())[:200]
        url = str(batch.columns["url"][row].as_py())[:200]
        problem = f"; cannot read {batch.unreadable[row]}" if row in batch.unreadable else ""
        return f"row {self._rows + row + 1} (id {row_id}, URL {url}{problem})"

    def index_columns(self, batch: DocumentBatch) -> dict[str, Any]:
        return batch.columns

    def finish(self, receipt: Any) -> None:
        receipt.columns = {kind: list(names) for kind, names in self._used.items() if self._rows}
        receipt.counts.unread_dates = self._unread_dates
        receipt.unread_date = self._unread_date

    def _refuse_missing_columns(self) -> None:
        if not self._rows:
            return
        columns = self.options.columns
        seen = self._seen
        missing = [path for path in columns.named if path not in seen]
        if missing:
            raise self._no_column(f"no column {missing[0]!r}")
        if self._unmatched == self._rows and seen.isdisjoint(columns.url_paths):
            if not self.options.has_index:
                raise self._no_column("no URL column, which site files and deny lists need; name it with --url-column")
            if seen.isdisjoint(columns.id_paths):
                raise self._no_column("no id or URL column; name one with --id-column or --url-column")

    def _refuse_unmatched(self) -> None:
        if not (self._example and self.options.unmatched_words):
            return
        if self._unmatched == self._rows and self._seen.isdisjoint(self.options.columns.url_paths):
            raise self._no_column("no URL column, and no id that the index knows; use --url-column or --id-column")
        problem, remedy = self.options.unmatched_words
        raise WarcfilterError(
            f"{self._unmatched:,} of {self._rows:,} rows are unmatched ({problem}), such as {self._example}; "
            f"{remedy}, or use --unmatched keep|drop"
        )

    def _no_column(self, problem: str) -> WarcfilterError:
        sample = self.sample()
        likely_columns = likely_url_columns(sample)
        hint = ""
        if likely_columns:
            hint = f"; these seem to hold URLs: {', '.join(likely_columns)}"
        all_columns = ", ".join(sample.paths())[:1000] or "none"
        return WarcfilterError(f"it has {problem}{hint[:500]}; its columns are {all_columns}")


def _ready_to_carry(name: str, column: Column, declared: pa.DataType | None) -> pa.Array | None:
    """Give a column as it is, if every row has a value of the type that the index wants."""
    array = column.array
    if array is None or array.null_count or declared == UNTYPED:
        return None
    if name == "token_count":
        return array.cast(pa.int64(), safe=False) if pa.types.is_signed_integer(array.type) else None
    return None if column.texts.null_count else column.texts


def _as_column(name: str, values: list[Any], declared: pa.DataType | None) -> pa.Array:
    """Make an index column of some values. Numbers, times and truth values keep their type, and all else is text."""
    with suppress(pa.ArrowException, UnicodeError, OverflowError):
        column = pa.array(values)
        if name == "token_count":
            return column.cast(pa.int64())
        if declared is not None and (pa.types.is_timestamp(declared) or pa.types.is_date(declared)):
            return column.cast(pa.timestamp("ms", "UTC"))
        if declared == UNTYPED:
            return _typed(column)
        if column.type in (pa.string(), pa.null()):
            return column
        if name not in USUAL_CARRIED and pa.types.is_primitive(column.type):
            return column
    if name == "token_count":  # Nobody asked for it, so an odd value only goes uncounted.
        return pa.array(list(map(_whole_number, values)), pa.int64())
    if declared is not None and pa.types.is_decimal(declared):
        return pa.array([value and float(value) for value in values], pa.float64())
    # Of a list, such as HPLT's likeliest languages, the first counts.
    firsts = (value[0] if isinstance(value, list) and value and name == "language" else value for value in values)
    return pa.array([None if value is None else as_text(str(value)) for value in firsts], pa.string())


def _typed(texts: pa.Array) -> pa.Array:
    """Convert a column of texts to numbers, if all of them are numbers."""
    for kind in (pa.null(), pa.int64(), pa.float64()):
        with suppress(pa.ArrowException):
            return texts.cast(kind)
    return texts


def _whole_number(value: Any) -> int | None:
    with suppress(TypeError, ValueError, OverflowError):
        number = int(float(value))
        if abs(number) < 1 << 62:
            return number
    return None
