"""CSV and TSV, with or without a header: kept rows stay as they are.

Spreadsheets quote as RFC 4180 says, and Spark puts a backslash before a quotation mark in a cell. CC3M and its like
quote nothing, though a caption may start with a quotation mark. Only a header and a plain title go out unjudged.
"""

import csv
import math
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

from warcfilter.datasets.compressed import open_both, whole_lines
from warcfilter.datasets.documents import UNTYPED, DatasetOptions, DocumentBatch, DocumentReading
from warcfilter.datasets.keys import Columns, web_urls_in
from warcfilter.datasets.table import Table
from warcfilter.errors import WarcfilterError
from warcfilter.storage.streams import Sink, Stream

_SEPARATORS = "\t,;|"
_SAMPLED_LINES = 200
_MOST_TITLE_LINES = 20
_IS_URL = re.compile(r"(?i)\s*(?:https?:)?//\S").match
_IS_ADDRESS = re.compile(r"(?i)[\s<\[\"']*(?:\w+://|//\w|data:\w+/|[\w-]+(?:\.[\w-]+)+/)").match
"""No heading looks like this."""


class Dialect(NamedTuple):
    separator: str
    names: list[str]
    """The header's, or the numbers from 1."""
    first_row: int
    """The number of lines that the header and any title above it take."""
    url_columns: tuple[str, ...] = ()
    """In a file without a header, those that hold URLs."""


@dataclass
class _Record:
    """One way of reading the lines from one that has quotation marks."""

    lines: list[bytes]
    cells: list[str] = field(default_factory=list)
    """There are none if the quotes do not close properly."""
    is_open: bool = False
    """Whether the file ends inside the quotes."""


def find_dialect(lines: Sequence[str], columns: Columns) -> Dialect | None:
    """A header is known by the name of a column. Failing that, the rows are known by their URLs."""
    known = {path.lower().partition(".")[0] for path in (*columns.id_paths, *columns.url_paths, *columns.named)}
    known.update(path.lower() for path in columns.named)
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        rows = ((separator, _split(line, separator)) for separator in _SEPARATORS)
        for separator, cells in sorted(rows, key=lambda row: -len(row[1])):
            is_title = len(cells) == 1 and any(
                len(_split(each, s)) > 1 and _IS_URL(_split(each, s)[-1])
                for each in lines[number + 1 :][:5]
                for s in _SEPARATORS
            )
            rows_above = (_split(above, separator) for above in lines[:number])
            is_a_row = any(len(above) == len(cells) and any(map(_IS_ADDRESS, above)) for above in rows_above)
            if not (is_title or is_a_row or any(map(_IS_URL, cells))) and any(
                cell.strip().lower() in known and not cell.strip().isdigit() for cell in cells
            ):
                return Dialect(separator, cells, number + 1)
    tables = {separator: [_split(line, separator) for line in lines] for separator in _SEPARATORS}
    separator = max(tables, key=lambda each: _fit(tables[each]))
    rows_with_urls = [(n, cells) for n, cells in enumerate(tables[separator]) if any(map(_IS_URL, cells))]
    if not rows_with_urls:
        return None
    first, width = rows_with_urls[0][0], Counter(len(cells) for _, cells in rows_with_urls).most_common(1)[0][0]
    above = [(n, cells) for n, cells in enumerate(tables[separator][:first]) if len(cells) == width and any(cells)]
    if above and all(above[0][1][1:]) and not any(map(_IS_ADDRESS, above[0][1])):
        return Dialect(separator, above[0][1], above[0][0] + 1)
    counts = Counter(n for _, cells in rows_with_urls for n, cell in enumerate(cells[:width], 1) if _IS_URL(cell))
    urls = tuple(str(n) for n, count in sorted(counts.items()) if count > len(rows_with_urls) / 10)
    return Dialect(separator, list(map(str, range(1, width + 1))), above[0][0] if above else first, urls)


def _fit(rows: list[list[str]]) -> tuple[float, bool]:
    """The share of the lines that have the usual number of cells, one of them a URL that hides no further cell."""
    widths = Counter(len(cells) for cells in rows if any(_IS_URL(cell) and "\t" not in cell for cell in cells))
    width, count = (widths.most_common(1) or [(0, 0)])[0]
    return round(count / max(1, len(rows)) - 0.15 * (width == 1), 1), width > 1


def _split(text: str, separator: str) -> list[str]:
    if '"' not in text:
        return text.rstrip("\r\n").split(separator)
    try:
        return next(csv.reader([text], delimiter=separator, strict=True, skipinitialspace=separator != "\t"))
    except csv.Error:
        return text.rstrip("\r\n").split(separator)


def lines_as_text(lines: Iterable[bytes]) -> list[str]:
    return [line.removeprefix(BOM_UTF8).decode(errors="replace") for line in lines]


class DelimitedReading(DocumentReading):
    declares_columns = True

    def __init__(self, stream: Stream, options: DatasetOptions, sink: Sink | None, stack: ExitStack) -> None:
        file, self._target = open_both(stream, sink, stack)
        stack.callback(csv.field_size_limit, csv.field_size_limit(options.max_record_size))
        lines = chain.from_iterable(lines for _, lines in whole_lines(file, options.max_record_size))
        start = list(islice(lines, _SAMPLED_LINES))
        if len(start) == 1:  # Old spreadsheets end their lines with a bare carriage return.
            start = start[0].splitlines(keepends=True)
        if b"\0" in b"".join(start[:1])[:4]:
            raise WarcfilterError("it is not UTF-8 text; save it as UTF-8")
        texts = lines_as_text(start[:_SAMPLED_LINES])
        widest = max(
            (Dialect(each, _split((texts or [""])[0], each), 1) for each in _SEPARATORS), key=lambda d: len(d.names)
        )
        known = find_dialect(texts, options.columns)
        self._dialect = dialect = known or widest
        if not known and len(list(filter(str.strip, texts))) == 1:
            raise WarcfilterError(
                f"its only line is no known header, and has no URL; is it cut short? {start[0][:60]!r}"
            )
        for number, text in enumerate(texts[: dialect.first_row] if known else (), 1):
            if any(map(_IS_ADDRESS, _split(text, dialect.separator))):
                raise WarcfilterError(
                    f"line {number} has a URL, but stands above the table and does not fit its columns; "
                    f"mend or delete it: {text[:60]!r}"
                )
        columns = options.columns._replace(urls=options.columns.urls or dialect.url_columns)
        super().__init__(options._replace(columns=columns), sink)
        if self._target:
            self._target.write(b"".join(start[: dialect.first_row]))
        self._lines, self._number = chain(start[dialect.first_row :], lines), dialect.first_row
        self._first_rows: list[list[str]] = []
        self._put_back: list[bytes] = []
        self._escape: str | None = None
        self._escape_holds_until: float = 0
        self._url_places = [place for place, name in enumerate(dialect.names) if columns.may_hold_urls(name.strip())]

    def tables(self) -> Iterator[tuple[Table, Any]]:
        while records := self._next_records():
            places = [n for n, (_, cells) in enumerate(records) if cells is None or "".join(cells).strip()]
            rows = [records[n][1] or [""] * len(self._dialect.names) for n in places]
            self._first_rows = self._first_rows or rows[:20]
            yield self._table(rows), ([raw for raw, _ in records], places)

    def _table(self, rows: list[list[str]]) -> Table:
        numbers: dict[str, list[int]] = {}
        for n, name in enumerate(self._dialect.names):
            numbers.setdefault(name.strip(), []).append(n)

        def read(name: str) -> list[Any]:
            first, *repeats = numbers[name]
            if repeats and self.options.columns.may_hold_urls(name):  # A join leaves two columns of one name.
                return [[[row[n]] for n in numbers[name]] for row in rows]
            return [row[first] or None for row in rows]

        return Table(len(rows), numbers, read, dict.fromkeys(numbers, UNTYPED))

    def _next_records(self) -> list[tuple[bytes, list[str] | None]]:
        """Each record's bytes and cells. One that does not fit the columns has no cells, and so no URL."""
        records: list[tuple[bytes, list[str] | None]] = []
        separator, width, size = self._dialect.separator, len(self._dialect.names), 0
        while size < 4 << 20 and len(records) < 32768 and (raw := self._next_line()):
            self._number += 1
            cells: Any = (
                raw.decode("utf-8-sig" if self._number == 1 else "utf-8", "replace").rstrip("\r\n").split(separator)
            )
            if b'"' in raw:
                raw, cells = self._quoted(raw, cells)
            if len(cells) != width:
                cells = self._fitted(cells, raw)
            records.append((raw, cells))
            size += len(raw)
        return records

    def _next_line(self) -> bytes:
        return self._put_back.pop() if self._put_back else next(self._lines, b"")

    def _quoted(self, line: bytes, plain: list[str]) -> tuple[bytes, list[str]]:
        """Give the bytes and cells of the record that starts with a line which has quotation marks."""
        width = len(self._dialect.names)
        fits_unquoted = len(plain) == width
        record = self._read_ahead(line, fits_unquoted)
        if self._number >= self._escape_holds_until and any(b'\\"' in text for text in record.lines):
            self._choose_escape(line)
            record = self._read_ahead(line, fits_unquoted)
        if len(record.cells) == width or (record.cells and not fits_unquoted):
            for _ in record.lines[1:]:
                self._next_line()
            self._number += len(record.lines) - 1
            return b"".join(record.lines), record.cells
        if not (fits_unquoted and self._may_be_unquoted(record)):
            raise WarcfilterError(f"the quotation marks that start in line {self._number} do not close: {line[:60]!r}")
        return line, plain

    def _choose_escape(self, line: bytes) -> None:
        """Take the convention under which more of the next records fit the columns. If one wins, it holds for good."""
        ahead = list(islice(iter(self._next_line, b""), _SAMPLED_LINES))
        self._put_back += reversed(ahead)
        texts = lines_as_text([line, *ahead])
        fitting_lines: dict[str | None, int] = {}
        for escape in (None, "\\"):
            reader = self._reader(texts, escape)
            fitting_lines[escape] = 0
            with suppress(csv.Error):
                for _ in takewhile(lambda cells: len(cells) in (0, len(self._dialect.names)), reader):
                    fitting_lines[escape] = reader.line_num
        self._escape = max(fitting_lines, key=fitting_lines.__getitem__)
        is_a_tie = len(set(fitting_lines.values())) == 1
        self._escape_holds_until = self._number + _SAMPLED_LINES // 10 if is_a_tie else math.inf

    def _reader(self, texts: Iterable[str], escape: str | None) -> Any:
        separator = self._dialect.separator
        return csv.reader(
            texts, delimiter=separator, escapechar=escape, strict=True, skipinitialspace=separator != "\t"
        )

    def _may_be_unquoted(self, reading: _Record) -> bool:
        """Whether the quotation marks of a line may be mere text, though they fail as marks."""
        if self._dialect.separator != "\t":
            return len(reading.lines) == 1 and not reading.is_open
        width = len(self._dialect.names)
        last_cell = reading.lines[-1].rpartition(b"\t")[2]
        is_cut = reading.is_open and last_cell.startswith(b'"') and not last_cell.endswith(b"\n")
        return not is_cut and all(line.count(b"\t") == width - 1 or line.isspace() for line in reading.lines)

    def _read_ahead(self, line: bytes, fits_unquoted: bool) -> _Record:
        """Read on until the quotes close, and put the further lines back. A TSV file's whole rows stay apart."""
        record = _Record([line])

        def texts() -> Iterator[str]:
            yield lines_as_text([line])[0]
            size = 0
            while more := self._next_line():
                record.lines.append(more)
                size += len(more)
                if size > self.options.max_record_size or (fits_unquoted and self._is_a_tsv_row(more)):
                    return
                yield more.decode(errors="replace")
            record.is_open = True

        with suppress(csv.Error):
            record.cells = next(self._reader(texts(), self._escape))
        self._put_back += reversed(record.lines[1:])
        return record

    def _is_a_tsv_row(self, line: bytes) -> bool:
        cells = line.decode(errors="replace").split("\t")
        if self._dialect.separator != "\t" or len(cells) != len(self._dialect.names):
            return False
        return not self._url_places or any(web_urls_in(cells[place])[0] for place in self._url_places)

    def _fitted(self, cells: list[str], raw: bytes) -> list[str] | None:
        """Spreadsheets leave out or add empty cells at the end. Any other surplus may have moved the URL."""
        width = len(self._dialect.names)
        if not "".join(cells[width:]).strip():
            return (cells + [""] * width)[:width]
        if self.options.unmatched_words:
            raise WarcfilterError(f"line {self._number} has {len(cells)} cells, and not {width}: {raw[:60]!r}")
        return None

    def write_kept(self, batch: DocumentBatch) -> None:
        if self._target:
            self._target.write(batch.kept_bytes())

    def sample(self) -> Table:
        return self._table(self._first_rows)
