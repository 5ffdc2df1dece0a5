"""Reads JSONL, and copies the kept lines byte for byte into a file that is compressed as the input was.

A batch whose lines have no other keys than its first is decoded by a decoder made for those keys. Any other batch is
split line by line, and a line that msgspec refuses goes to Python's more lenient `json`.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import lru_cache
from itertools import filterfalse, islice, repeat
from operator import attrgetter
from typing import Any

import msgspec

from warcfilter.datasets.compressed import open_both, whole_lines
from warcfilter.datasets.documents import ANNOTATIONS, DatasetOptions, DocumentBatch, DocumentReading
from warcfilter.datasets.keys import as_ids, as_text
from warcfilter.datasets.table import Column, Table, is_needed
from warcfilter.errors import WarcfilterError
from warcfilter.storage.streams import Sink, Stream

_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_SAMPLED_LINES = 20
_MOST_KEYS_ALIKE = 100
_JSONL_NAME = re.compile(r"(?i)\.(?:jsonl|ndjson)(?:\.\w+)?$")
_OWN_TEXTS = frozenset({"text", "texts", "text_list", "content", "raw_content"})
_CONTAINER = re.compile(rb"[\[{]")
_URL_START = re.compile(rb":\\?/\\?/")
_SEVERAL_OBJECTS = re.compile(rb'(?s)\[\s*\{.*?\}\s*,\s*\{|\{\s*"\d+"\s*:\s*\{.*?\}\s*,\s*"\d+"')
_ONE_OBJECT = (
    "it is one JSON object, and not a row on each line; convert it to JSONL, as with jq -c '.{key}[]' for a list of "
    "rows, or pandas' to_json(orient='records', lines=True)"
)

_Row = dict[str, msgspec.Raw]
"""A line's values stay JSON until their column is needed, so the text is never decoded."""
_split_row = msgspec.json.Decoder(_Row).decode


class JsonlReading(DocumentReading):
    def __init__(self, stream: Stream, options: DatasetOptions, sink: Sink | None, stack: ExitStack) -> None:
        super().__init__(options, sink)
        self._file, self._target = open_both(stream, sink, stack)
        self._first_lines: list[bytes] = []

    def tables(self) -> Iterator[tuple[Table, Any]]:
        for first, lines in whole_lines(self._file, self.options.max_record_size, self.options.is_streamed):
            self._first_lines += islice(filterfalse(_is_blank, lines), _SAMPLED_LINES - len(self._first_lines))
            table = self._table_if_alike(lines)
            if table:
                yield table, (lines, range(len(lines)))
            else:
                places = [place for place, line in enumerate(lines) if not _is_blank(line)]
                yield _table_of([self._row(lines[place], first + place) for place in places]), (lines, places)
        if len(self._first_lines) == 1:
            self._refuse_a_list_of_rows(self._row(self._first_lines[0], 1))

    def _refuse_a_list_of_rows(self, row: _Row) -> None:
        """Raise an error if a file's only line is a whole table, as in COCO and RedCaps.

        Read as one row, all of it would go with a single refusal.
        """
        if _JSONL_NAME.search(self.options.name):
            return
        url_counts = {key: len(_URL_START.findall(value)) for key, value in row.items()}
        lists = []
        if all(map(_CONTAINER.match, row.values())):  # pandas writes a list or an object for each column.
            lists += [key for key in row if url_counts[key] > 1]
        keys = set(map(str.lower, row))
        if keys.isdisjoint(_OWN_TEXTS):
            candidates = row if keys.isdisjoint(("url", "id")) else row.keys() & {"images", "annotations"}
            lists += [key for key in candidates if _SEVERAL_OBJECTS.match(row[key])]
        if lists:
            key_with_most_urls = max(lists, key=url_counts.__getitem__)
            raise WarcfilterError(_ONE_OBJECT.format(key=key_with_most_urls[:60]))

    def _table_if_alike(self, lines: list[bytes]) -> Table | None:
        """Read lines that have no other keys than the first, as most have. That takes a third of the time."""
        paths = (*self.options.columns.paths, ANNOTATIONS.names[0], "id", "key")
        try:
            keys = tuple(_split_row(lines[0]))
            if len(keys) > _MOST_KEYS_ALIKE:
                return None
            decode, fields = _decoder_for(keys, paths)
            rows = list(map(decode, lines))
        except (*_ERRORS, ValueError):
            return None
        return Table(len(rows), fields, lambda key: list(map(attrgetter(fields[key]), rows)))

    def write_kept(self, batch: DocumentBatch) -> None:
        lines, places = batch.content
        if self._target and self.options.annotate:
            for place, values in zip(places, batch.annotations().to_pylist(), strict=True):
                lines[place] = _annotated(lines[place], values)
            self._target.write(b"".join(lines))
        elif self._target:
            self._target.write(batch.kept_bytes())

    def sample(self) -> Table:
        return _table_of([self._row(line, 0) for line in self._first_lines])

    def _row(self, line: bytes, number: int) -> _Row:
        try:
            return _split_row(line)
        except _ERRORS:
            return self._split_leniently(line, number)

    def _split_leniently(self, line: bytes, number: int) -> _Row:
        """Split a line with Python's own `json`, which writes, and so accepts, NaN and lone surrogates."""
        try:
            row = json.loads(line.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError) as error:
            if number == 1 and line.removeprefix(BOM_UTF8).strip() == b"{":
                raise WarcfilterError(_ONE_OBJECT.format(key="KEY")) from None
            cause = "save the file as UTF-8" if b"\0" in line else getattr(error, "msg", "nested too deeply")
            raise WarcfilterError(f"line {number} is not JSON ({cause}): {line[:60]!r}") from None
        if isinstance(row, dict):
            return {as_text(key) or "": msgspec.Raw(json.dumps(value)) for key, value in row.items()}
        if self.options.unmatched_words or self.options.annotate:
            raise WarcfilterError(f"line {number} is not a JSON object: {line[:60]!r}")
        return {}


class FollowingReading(JsonlReading):
    """A file that matches another line for line loses the same lines, and has no rows of its own in the index."""

    def batches(self) -> Iterator[DocumentBatch]:
        assert self.options.lines is not None
        leader = self.options.lines()
        self._count = 0
        self._dropped = 0
        for table, (lines, places) in self.tables():
            ids = as_ids(Column("id", table.values("id") or [None] * table.size))
            for place, line_id in zip(places, ids.to_pylist(), strict=True):
                self._count += 1
                leading_row = next(leader, None)
                if leading_row is None:
                    raise self._mismatch()
                leading_id, is_dropped = leading_row
                if line_id and leading_id and line_id != leading_id:
                    raise self._mismatch()
                if is_dropped and not self.options.annotate:
                    lines[place] = b""
                    self._dropped += 1
            if self._target:
                self._target.write(b"".join(lines))
        if next(leader, None):
            raise WarcfilterError("it has fewer lines than its documents, so they do not match line for line")
        return iter(())

    def _mismatch(self) -> WarcfilterError:
        return WarcfilterError(f"its line {self._count:,} does not match that line of its documents")

    def finish(self, receipt: Any) -> None:
        receipt.counts.count_records(self._count, self._dropped)


@lru_cache(maxsize=16)
def _decoder_for(keys: tuple[str, ...], paths: tuple[str, ...]) -> tuple[Callable[[bytes], Any], dict[str, str]]:
    """Make a decoder that refuses any other key, and give the field of each key that is at one of the paths."""
    key_of = {f"field_{number}": key for number, key in enumerate(keys)}
    needed = {key: field for field, key in key_of.items() if is_needed(key.strip(), paths)}
    fields: Any = [(field, Any if key in needed else msgspec.Raw, None) for field, key in key_of.items()]
    row = msgspec.defstruct("Row", fields, rename=key_of, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(row).decode, needed


def _table_of(rows: list[_Row]) -> Table:
    def read(key: str) -> list[Any]:
        texts: list[Any] = list(map(dict.get, rows, repeat(key), repeat(b"null")))
        try:
            return msgspec.json.decode(b"[%b]" % b",".join(texts))
        except _ERRORS:
            return list(map(_decode_leniently, texts))

    return Table(len(rows), set().union(*rows), read)


def _decode_leniently(encoded: bytes) -> Any:
    """Decode one value with Python's own `json`. A value that even that cannot read stays a text."""
    text = str(encoded, errors="replace")
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text


def _is_blank(line: bytes) -> bool:
    return line.removeprefix(BOM_UTF8).isspace()


def _annotated(line: bytes, values: dict[str, object]) -> bytes:
    """Add fields at the end of a line's object, and leave all its other bytes as they are."""
    added = msgspec.json.encode(values)
    text = line.rstrip()
    comma = b"" if text[:-1].rstrip().endswith(b"{") else b","
    return text[:-1] + comma + added[1:] + line[len(text) :]
