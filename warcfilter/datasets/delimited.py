"""Reads CSV and TSV, with or without a header, and copies the kept rows byte for byte.

Spreadsheets quote as RFC 4180 says, and Spark puts a backslash before a quotation mark in a cell. CC3M and its like
quote nothing, though a caption may start with a quotation mark. Only a header and a plain title go out unjudged.

`find_dialect` picks the separator and the header from the first lines. After that, a line without a quotation mark
is simply split. At a line with one, the reader looks ahead until the quotes close, and puts back what it has read.
If those lines make a record, it takes them. Otherwise the marks are either mere text or an error.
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
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 32768
_IS_URL = re.compile(r"(?i)\s*(?:https?:)?//\S").match
_IS_ADDRESS = re.compile(r"(?i)[\s<\[\"']*(?:\w+://|//\w|data:\w+/|[\w-]+(?:\.[\w-]+)+/)").match
"""Matches anything like an address, even without a scheme. No column's name looks like this."""


class Dialect(NamedTuple):
    separator: str
    names: list[str]
    """The columns' names. Without a header, they are the numbers from 1."""
    first_row: int
    """The number of lines that the header and any title above it take."""
    url_columns: tuple[str, ...] = ()
    """In a file without a header, those that hold URLs."""


@dataclass
class _Record:
    """One way of reading the lines from one that has quotation marks."""

    lines: list[bytes]
    cells: list[str] = field(default_factory=list)
    """Empty if the quotes do not close properly."""
    is_open: bool = False
    """Whether the file ends inside the quotes."""


def find_dialect(lines: Sequence[str], columns: Columns) -> Dialect | None:
    """Work out a table's layout from its first lines. Give None if they have neither a known header nor a URL."""
    return _dialect_by_header(lines, columns) or _dialect_by_urls(lines)


def _dialect_by_header(lines: Sequence[str], columns: Columns) -> Dialect | None:
    """Find the first line that names a column for ids or URLs, or one that the user named."""
    paths = (*columns.id_paths, *columns.url_paths, *columns.named)
    known_names = {path.lower().partition(".")[0] for path in paths}
    known_names.update(path.lower() for path in columns.named)
    for number, line in enumerate(lines[:_MOST_TITLE_LINES]):
        splits = {separator: _split(line, separator) for separator in _SEPARATORS}
        widest_first = sorted(splits.items(), key=lambda split: -len(split[1]))
        for separator, cells in widest_first:
            is_title = len(cells) == 1 and any(map(_ends_with_a_url_cell, lines[number + 1 : number + 6]))
            rows_above = (_split(above, separator) for above in lines[:number])
            is_a_row = any(len(above) == len(cells) and any(map(_IS_ADDRESS, above)) for above in rows_above)
            if is_title or is_a_row or any(map(_IS_URL, cells)):
                continue
            names = map(str.strip, cells)
            if any(name.lower() in known_names and not name.isdigit() for name in names):
                return Dialect(separator, cells, number + 1)
    return None


def _ends_with_a_url_cell(line: str) -> bool:
    """Whether some separator splits a line into several cells, of which the last is a URL."""
    for separator in _SEPARATORS:
        cells = _split(line, separator)
        if len(cells) > 1 and _IS_URL(cells[-1]):
            return True
    return False


def _dialect_by_urls(lines: Sequence[str]) -> Dialect | None:
    """Take the layout from the lines that hold URLs. A full line above them is a header with unknown names."""
    tables = {separator: [_split(line, separator) for line in lines] for separator in _SEPARATORS}
    separator = max(tables, key=lambda candidate: _fit(tables[candidate]))
    rows = tables[separator]
    url_rows = {number: cells for number, cells in enumerate(rows) if any(map(_IS_URL, cells))}
    if not url_rows:
        return None
    first_row = min(url_rows)
    width, _ = Counter(map(len, url_rows.values())).most_common(1)[0]

    # The table starts at the first line of that width, even if it has no URL.
    for number, cells in enumerate(rows[:first_row]):
        if len(cells) == width and any(cells):
            if all(cells[1:]) and not any(map(_IS_ADDRESS, cells)):
                return Dialect(separator, cells, number + 1)
            first_row = number
            break

    url_counts = Counter[int]()
    for cells in url_rows.values():
        url_counts.update(column for column, cell in enumerate(cells[:width], 1) if _IS_URL(cell))
    url_columns = tuple(str(column) for column, count in sorted(url_counts.items()) if count > len(url_rows) / 10)
    names = [str(column) for column in range(1, width + 1)]
    return Dialect(separator, names, first_row, url_columns)


def _fit(rows: list[list[str]]) -> tuple[float, bool]:
    """Score a separator by the rows that it gives. Of two equal scores, the one with several columns wins.

    The score is the share of the rows that have the usual number of cells, one of them a URL that hides no tab.
    """
    widths = Counter(len(cells) for cells in rows if any(_IS_URL(cell) and "\t" not in cell for cell in cells))
    if not widths:
        return 0.0, False
    width, count = widths.most_common(1)[0]
    share = count / len(rows)
    if width == 1:  # A separator that splits nothing fits too easily.
        share -= 0.15
    return round(share, 1), width > 1


def _split(text: str, separator: str) -> list[str]:
    """Split one line into cells. Quotation marks that do not close within the line are mere text."""
    if '"' not in text:
        return text.rstrip("\r\n").split(separator)
    try:
        return next(csv.reader([text], delimiter=separator, strict=True, skipinitialspace=separator != "\t"))
    except csv.Error:
        return text.rstrip("\r\n").split(separator)


def lines_as_text(lines: Iterable[bytes]) -> list[str]:
    return [line.removeprefix(BOM_UTF8).decode(errors="replace") for line in lines]


def _refuse_urls_above_the_table(lines: list[str], dialect: Dialect) -> None:
    """Raise an error if the title or the header holds a URL, since those lines go out unjudged."""
    for number, text in enumerate(lines[: dialect.first_row], 1):
        if any(map(_IS_ADDRESS, _split(text, dialect.separator))):
            raise WarcfilterError(
                f"line {number} has a URL, but stands above the table and does not fit its columns; "
                f"mend or delete it: {text[:60]!r}"
            )


class DelimitedReading(DocumentReading):
    declares_columns = True

    def __init__(self, stream: Stream, options: DatasetOptions, sink: Sink | None, stack: ExitStack) -> None:
        file, self._target = open_both(stream, sink, stack)
        previous_limit = csv.field_size_limit(options.max_record_size)
        stack.callback(csv.field_size_limit, previous_limit)
        lines = chain.from_iterable(lines for _, lines in whole_lines(file, options.max_record_size))
        start = list(islice(lines, _SAMPLED_LINES))
        if len(start) == 1:  # Old spreadsheets end their lines with a bare carriage return.
            start = start[0].splitlines(keepends=True)
        if b"\0" in b"".join(start[:1])[:4]:
            raise WarcfilterError("it is not UTF-8 text; save it as UTF-8")
        texts = lines_as_text(start[:_SAMPLED_LINES])
        first_line = texts[0] if texts else ""
        guesses = [Dialect(separator, _split(first_line, separator), 1) for separator in _SEPARATORS]
        widest = max(guesses, key=lambda guess: len(guess.names))
        detected = find_dialect(texts, options.columns)
        dialect = detected or widest
        self._dialect = dialect
        if not detected and len(list(filter(str.strip, texts))) == 1:
            raise WarcfilterError(
                f"its only line is no known header, and has no URL; is it cut short? {start[0][:60]!r}"
            )
        if detected:
            _refuse_urls_above_the_table(texts, dialect)
        columns = options.columns._replace(urls=options.columns.urls or dialect.url_columns)
        super().__init__(options._replace(columns=columns), sink)
        if self._target:
            self._target.write(b"".join(start[: dialect.first_row]))
        self._lines = chain(start[dialect.first_row :], lines)
        self._number = dialect.first_row
        """The number of the last line that was taken."""
        self._first_rows: list[list[str]] = []
        self._put_back: list[bytes] = []
        """The lines that were read ahead, with the next one last."""
        self._escape: str | None = None
        self._escape_holds_until: float = 0
        """The number of the line from which the escape character may be chosen again."""
        self._url_places = [place for place, name in enumerate(dialect.names) if columns.may_hold_urls(name.strip())]

    def tables(self) -> Iterator[tuple[Table, Any]]:
        while records := self._next_records():
            # Blank lines are copied, but are no rows. A record without cells becomes an empty row.
            places = [place for place, (_, cells) in enumerate(records) if cells is None or "".join(cells).strip()]
            rows = [records[place][1] or [""] * len(self._dialect.names) for place in places]
            self._first_rows = self._first_rows or rows[:20]
            yield self._table(rows), ([raw for raw, _ in records], places)

    def _table(self, rows: list[list[str]]) -> Table:
        places_by_name: dict[str, list[int]] = {}
        for place, name in enumerate(self._dialect.names):
            places_by_name.setdefault(name.strip(), []).append(place)

        def read(name: str) -> list[Any]:
            first, *repeats = places_by_name[name]
            if repeats and self.options.columns.may_hold_urls(name):  # A join leaves two columns of one name.
                return [[[row[place]] for place in places_by_name[name]] for row in rows]
            return [row[first] or None for row in rows]

        return Table(len(rows), places_by_name, read, dict.fromkeys(places_by_name, UNTYPED))

    def _next_records(self) -> list[tuple[bytes, list[str] | None]]:
        """Read a batch of records, as bytes and cells. One that does not fit the columns has no cells, so no URL."""
        records: list[tuple[bytes, list[str] | None]] = []
        separator = self._dialect.separator
        width = len(self._dialect.names)
        size = 0
        while size < _BATCH_BYTES and len(records) < _BATCH_ROWS and (raw := self._next_line()):
            self._number += 1
            encoding = "utf-8-sig" if self._number == 1 else "utf-8"
            cells: Any = raw.decode(encoding, "replace").rstrip("\r\n").split(separator)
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
        """Decide whether a backslash escapes, by which way more of the next records fit. Only a tie is tried again."""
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
        if is_a_tie:
            self._escape_holds_until = self._number + _SAMPLED_LINES // 10
        else:
            self._escape_holds_until = math.inf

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
        """Pad or trim a row to the table's width, or give None if it has further cells that are not empty.

        Spreadsheets leave out or add empty cells at the end. Any other surplus may have moved the URL.
        """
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
