"""Writes Arrow rows for a person, a spreadsheet or a program. Crawled text stays text in each.

Knows Arrow's types and the output formats. It knows an index's columns only to recognise an earlier result.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain, islice
from typing import IO
from unicodedata import category, east_asian_width

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from warcfilter.cli.terminal import STEERING, printable
from warcfilter.index.rejudged import CHANGE_COLUMNS
from warcfilter.index.schema import FOOTER_KEY, SCHEMA

_MEASURED_ROWS = 1000
_MAX_PADDING = 160
"""A longer cell pushes the rest of its own row aside, so that one freak URL does not widen every row."""
_IS_NUMBER = re.compile(r"[<-]?[\d,]+(\.\d+)?(e[+-]\d+)?(%| \w?B| \(.*%\))?").fullmatch
_WORD = re.compile(r"\w+")
_STEERS = re.compile(f"[{STEERING}]")
_encoder = msgspec.json.Encoder(enc_hook=str, decimal_format="number")


def escaped_json(text: bytes) -> bytes:
    """Escape the characters that could steer a terminal. JSON already escapes the ASCII control characters."""
    if text.isascii() and b"\x7f" not in text:
        return text
    return _STEERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text.decode()).encode()


def pretty_json(value: object) -> str:
    return escaped_json(msgspec.json.format(_encoder.encode(value))).decode()


def is_a_result(names: list[str], file: IO[bytes]) -> bool:
    """Whether a file, in any of our formats, has the columns of this result or only an index's, with a verdict."""
    first_line = file.readline(1 << 20).decode(errors="replace")
    try:
        if first_line.startswith("PAR1"):
            metadata = pq.read_metadata(file)
            is_an_index = FOOTER_KEY in (metadata.metadata or {})
            columns = [] if is_an_index else metadata.schema.to_arrow_schema().names
        elif first_line.startswith("{"):
            columns = list(msgspec.json.decode(first_line, type=dict))
        else:
            columns = [first_line]
    except pa.ArrowException, msgspec.DecodeError:
        return False
    words = _WORD.findall(" ".join(columns))
    result_words = _WORD.findall(" ".join(names))
    allowed_words = {*SCHEMA.names, *CHANGE_COLUMNS, *result_words}
    has_verdicts = {"dropped", "reason"} <= set(words) <= allowed_words
    return has_verdicts or words in (result_words, ["no", "rows"])


def table_lines(names: list[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Lay rows out as lines of aligned columns. The first rows set the widths, so that the rest can stream."""
    cells = ([_cell(value) for value in row] for row in rows)
    first_rows = list(islice(cells, _MEASURED_ROWS))
    if not first_rows:
        yield "(no rows)"
        return
    headings = list(map(printable, names))
    columns = list(zip(*first_rows, strict=True))
    widths = [
        max((width for width in map(_width, (heading, *column)) if width <= _MAX_PADDING), default=0)
        for heading, column in zip(headings, columns, strict=True)
    ]
    pads = [
        str.rjust if any(column) and all(map(_IS_NUMBER, filter(None, column))) else str.ljust for column in columns
    ]
    for row in chain([headings], first_rows, cells):
        padded = (
            pad(cell, width + len(cell) - _width(cell)) for pad, cell, width in zip(pads, row, widths, strict=True)
        )
        yield "  ".join(padded).rstrip()


def _width(text: str) -> int:
    """Count the places that a text takes in a terminal: two for a Chinese character, none for a combining accent."""
    if text.isascii():
        return len(text)
    width = 0
    for character in text:
        if category(character) not in ("Mn", "Me"):
            width += 2 if east_asian_width(character) in "WF" else 1
    return width


def _cell(value: object) -> str:
    if isinstance(value, list):
        value = " ".join(map(str, value))
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return "" if value is None else printable(str(value))


def write_table(reader: pa.RecordBatchReader, file: IO[bytes]) -> None:
    rows = (row for batch in reader for row in zip(*(column.to_pylist() for column in batch.columns), strict=True))
    file.writelines(f"{line}\n".encode() for line in table_lines(reader.schema.names, rows))


def write_jsonl(reader: pa.RecordBatchReader, file: IO[bytes]) -> None:
    for batch in reader:
        file.write(escaped_json(_encoder.encode_lines(batch.to_pylist())))


def write_csv(reader: pa.RecordBatchReader, file: IO[bytes]) -> None:
    def for_spreadsheets(batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.record_batch([_csv_column(column) for column in batch.columns], batch.schema.names)

    schema = for_spreadsheets(pa.RecordBatch.from_pylist([], reader.schema)).schema
    with pyarrow.csv.CSVWriter(file, schema) as writer:
        for batch in reader:
            writer.write_batch(for_spreadsheets(batch))


def _csv_column(column: pa.Array) -> pa.Array:
    """Make a column fit for a spreadsheet. Numbers and times stay as they are, and the rest becomes harmless text."""
    kind = column.type
    if pa.types.is_list(kind) and pa.types.is_string(kind.value_type):
        column = pc.binary_join(column, " ")
    elif (pa.types.is_primitive(kind) and not pa.types.is_interval(kind)) or pa.types.is_decimal(kind):
        return column
    elif not pa.types.is_string(kind):
        values = column.to_pylist()
        texts = [value if value is None or isinstance(value, str) else _encoder.encode(value) for value in values]
        column = pa.array(texts, pa.string())
    column = pc.replace_substring_regex(column, rf"[\x00-\x08\x0b-\x1f{STEERING}]", "\ufffd")
    return pc.replace_substring_regex(column, r"^\s*[=+@-]|^\t", r"'\0")  # Or a spreadsheet would run it as a formula.


def write_parquet(reader: pa.RecordBatchReader, file: IO[bytes]) -> None:
    with pq.ParquetWriter(file, reader.schema, compression="zstd") as writer:
        for batch in filter(len, reader):
            writer.write_batch(batch)


WRITERS = {"table": write_table, "csv": write_csv, "jsonl": write_jsonl, "parquet": write_parquet}
