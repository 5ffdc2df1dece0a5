"""What the formats of datasets share: a batch of documents, its index columns, and the rows that match nothing."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import starmap
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec import field

from warcfilter.datasets.columns import USUAL_CARRIED, Columns, Table, as_texts, find_keys, likely_url_columns
from warcfilter.errors import WarcfilterError
from warcfilter.model import Batch, Capture, Findings, Reading
from warcfilter.storage.streams import Sink
from warcfilter.warc.records import MAX_RECORD_SIZE

ANNOTATIONS = ("warcfilter_dropped", "warcfilter_reason", "warcfilter_signals")
_USUAL_TYPES = {"token_count": pa.int64()}
_ROWS_WITHOUT_A_COLUMN = 10_000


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
    """For a format that shows what a page said itself."""


class DocumentBatch(Batch, gc=False):
    content: Any = None
    """What the format needs to write the rows back."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The values that the index takes from the dataset."""

    def annotations(self) -> list[tuple[object, ...]]:
        """Each row's values of `ANNOTATIONS`. A row that nothing could check has none."""
        return [
            (None, None, None)
            if each.is_kept_unchecked and each.robots_txt == "unchecked"
            else (each.dropped, each.reason, each.signals)
            for each in self.verdicts
        ]


class DocumentReading(Reading[DocumentBatch]):
    def __init__(self, options: DatasetOptions, sink: Sink | None) -> None:
        self.options, self.sink = options, sink
        self._seen: set[str] = set()
        self._rows = self._unmatched = 0
        self._example = ""
        self._types: dict[str, pa.DataType] | None = None

    def tables(self) -> Iterator[tuple[Table, Any]]:
        """The rows in batches, each with what the format needs to write them back."""
        raise NotImplementedError

    def batches(self) -> Iterator[DocumentBatch]:
        return starmap(self.documents, self.tables())

    def sample(self) -> Table:
        """All the columns of a few rows, for an error message."""
        return Table.of_rows([])

    def documents(self, table: Table, content: Any) -> DocumentBatch:
        columns, batch = self.options.columns, DocumentBatch(content=content)
        if self.options.annotate and table.values(ANNOTATIONS[0]):
            # New values could erase a refusal that these rules know nothing of.
            raise WarcfilterError("it is annotated already; annotate the original, with all the rules at once")
        batch.columns = find_keys(table, columns, batch)
        others = [list(map(str, batch.other_urls[n])) if n in batch.other_urls else None for n in range(table.size)]
        batch.columns["other_urls"] = pa.array(others, pa.list_(pa.string()))
        batch.columns |= self._carried(table) if table.size else {}
        for path in [*columns.id_paths, *columns.url_paths, *columns.named]:
            if path not in self._seen and table.values(path):
                self._seen.add(path)
        if any(batch.urls):
            self._seen.add(columns.url_paths[0])
        return batch

    def _carried(self, table: Table) -> dict[str, pa.Array]:
        """The columns that come along into the index. Which they are, and their types, follow from the first rows."""
        values = {name: next(filter(None, map(table.values, paths)), None) for name, paths in USUAL_CARRIED.items()}
        values |= {name: table.values(name) or values.get(name) for name in self.options.columns.keep}
        if self._types is None:
            usual = {name: _USUAL_TYPES.get(name, pa.string()) for name in USUAL_CARRIED if values[name]}
            named = (name for name in self.options.columns.keep if name not in usual)
            self._types = usual | {name: _plain_type(table.types.get(name), values[name] or []) for name in named}
        self._seen.update(name for name, found in values.items() if found)
        return {name: _as_column(name, values[name] or [None] * table.size, kind) for name, kind in self._types.items()}

    def link(self, judged: Iterable[DocumentBatch]) -> Iterator[DocumentBatch]:
        """Documents stand alone. All that is left is to fail a file with rows that were not checked."""
        for batch in judged:
            unmatched = [n for n, verdict in enumerate(batch.verdicts) if verdict.unmatched]
            unchecked = [n for n in unmatched if not batch.verdicts[n].dropped]
            if unchecked and not self._example:
                n = unchecked[0]
                keys = f"id {str(batch.columns['record_id'][n])[:200]}, URL {str(batch.columns['url'][n])[:200]}"
                self._example = f"row {self._rows + n + 1} ({keys})"
            self._rows, self._unmatched = self._rows + len(batch.ids), self._unmatched + len(unmatched)
            if self.options.is_streamed or self._rows >= _ROWS_WITHOUT_A_COLUMN:
                self._refuse_missing_columns()
            if self.options.is_streamed:
                self._refuse_unmatched()
            yield batch
        self._refuse_missing_columns()
        self._refuse_unmatched()

    def index_columns(self, batch: DocumentBatch) -> dict[str, Any]:
        return batch.columns

    def _refuse_missing_columns(self) -> None:
        columns, seen = self.options.columns, self._seen
        if missing := [path for path in columns.named if path not in seen and self._rows]:
            raise self._no_column(f"no column {missing[0]!r}")
        if self._rows and self._unmatched == self._rows and seen.isdisjoint(columns.url_paths):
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
        likely = f"; these seem to hold URLs: {', '.join(found)}" if (found := likely_url_columns(sample)) else ""
        return WarcfilterError(
            f"it has {problem}{likely[:500]}; its columns are {', '.join(sample.paths())[:1000] or 'none'}"
        )


def _plain_type(declared: pa.DataType | None, values: list[Any]) -> pa.DataType:
    """Numbers, times and truth values stay what they are, and all else becomes text."""
    if declared is not None and pa.types.is_timestamp(declared):
        return pa.timestamp("ms", "UTC")
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool}:
        return pa.bool_()
    if declared is not None and (pa.types.is_integer(declared) or pa.types.is_floating(declared)):
        return pa.int64() if pa.types.is_integer(declared) else pa.float64()
    return pa.string() if not kinds or kinds - {int, float} else pa.float64() if float in kinds else pa.int64()


def _as_column(name: str, values: list[Any], kind: pa.DataType) -> pa.Array:
    try:
        with suppress(pa.ArrowException, UnicodeError, OverflowError):
            return pa.array(values, kind) if kind != pa.int64() else pa.array(values).cast(kind)
        # Of a list, such as HPLT's likeliest languages, the first counts.
        firsts = (value[0] if isinstance(value, list) and value and name == "language" else value for value in values)
        return pa.array(as_texts([None if value is None else str(value) for value in firsts]), pa.string()).cast(kind)
    except (pa.ArrowException, OverflowError) as error:
        if name in USUAL_CARRIED:  # Nobody asked for it, so an odd value only goes uncounted.
            return pa.array(list(map(_whole_number, values)), kind)
        raise WarcfilterError(
            f"the column {name!r} starts with values of the type {kind}, but has others: {error}"
        ) from None


def _whole_number(value: Any) -> int | None:
    with suppress(TypeError, ValueError, OverflowError):
        return number if abs(number := int(float(value))) < 1 << 62 else None
    return None
