"""JSONL: kept lines stay as they are, in a file compressed as the input was."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import filterfalse, islice
from typing import Any, TypedDict

import msgspec

from warcfilter.datasets.compressed import open_both, whole_lines
from warcfilter.datasets.documents import ANNOTATIONS, DatasetOptions, DocumentBatch, DocumentReading
from warcfilter.datasets.keys import as_ids
from warcfilter.datasets.table import Column, Table, is_needed
from warcfilter.errors import WarcfilterError
from warcfilter.storage.streams import Sink, Stream

_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_SAMPLED_LINES = 20
_MOST_EXPECTED_KEYS = 100


class JsonlReading(DocumentReading):
    def __init__(self, stream: Stream, options: DatasetOptions, sink: Sink | None, stack: ExitStack) -> None:
        super().__init__(options, sink)
        self._file, self._target = open_both(stream, sink, stack)
        self._first_lines: list[bytes] = []

    def tables(self) -> Iterator[tuple[Table, Any]]:
        for first, lines in whole_lines(self._file, self.options.max_record_size, self.options.is_streamed):
            self._first_lines = self._first_lines or list(islice(filterfalse(_is_blank, lines), _SAMPLED_LINES))
            places: Sequence[int] = range(len(lines))
            try:
                rows = list(map(self._decode, lines))
            except _ERRORS:
                places = [n for n, line in enumerate(lines) if not _is_blank(line)]
                rows = [self._row(lines[n], first + n) for n in places]
            yield Table.of_rows(rows), (lines, places)

    @cached_property
    def _decode(self) -> Callable[[bytes], dict[str, Any]]:
        """Decodes only the keys that may matter, and skips the text.

        msgspec looks for each key from the last one on, so it is told those of the first line first, in their order.
        """
        paths = [*self.options.columns.paths, ANNOTATIONS.names[0], "id", "key"]
        keys: dict[str, Any] = {}
        with suppress(*_ERRORS):
            first_row = msgspec.json.decode(b"".join(self._first_lines[:1]), type=dict[str, msgspec.Raw])
            for key in islice(first_row, _MOST_EXPECTED_KEYS):
                keys[key] = Any if is_needed(key.strip(), paths) else msgspec.Raw
        names = {name for path in paths for name in (path, path.partition(".")[0])}
        keys |= {spell(name): Any for name in sorted(names) for spell in (str, str.lower, str.upper, str.title)}
        return msgspec.json.Decoder(TypedDict("Keys", keys, total=False)).decode  # type: ignore[operator]

    def write_kept(self, batch: DocumentBatch) -> None:
        lines, places = batch.content
        if self._target and self.options.annotate:
            for n, values in zip(places, batch.annotations().to_pylist(), strict=True):
                lines[n] = _annotated(lines[n], values)
            self._target.write(b"".join(lines))
        elif self._target:
            self._target.write(batch.kept_bytes())

    def sample(self) -> Table:
        return Table.of_rows([self._decode_leniently(line, 0) for line in self._first_lines])

    def _row(self, line: bytes, number: int) -> dict[str, Any]:
        try:
            return self._decode(line)
        except _ERRORS:
            return self._decode_leniently(line, number)

    def _decode_leniently(self, line: bytes, number: int) -> dict[str, Any]:
        """Python's own `json` writes, and so takes, NaN and lone surrogates."""
        try:
            row = json.loads(line.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError) as error:
            cause = "save the file as UTF-8" if b"\0" in line else getattr(error, "msg", "nested too deeply")
            raise WarcfilterError(f"line {number} is not JSON ({cause}): {line[:60]!r}") from None
        if not isinstance(row, dict) and (self.options.unmatched_words or self.options.annotate):
            raise WarcfilterError(f"line {number} is not a JSON object: {line[:60]!r}")
        return row if isinstance(row, dict) else {}


class FollowingReading(JsonlReading):
    """A file that matches another line for line loses the same lines, and has no rows of its own in the index."""

    def batches(self) -> Iterator[DocumentBatch]:
        assert self.options.lines is not None
        leader, self._count, self._dropped = self.options.lines(), 0, 0
        for table, (lines, places) in self.tables():
            ids = as_ids(Column("id", table.values("id") or [None] * table.size))
            for n, own_id in zip(places, ids.to_pylist(), strict=True):
                self._count += 1
                if (row := next(leader, None)) is None or (own_id and row[0] and own_id != row[0]):
                    raise WarcfilterError(f"its line {self._count:,} does not match that line of its documents")
                if row[1] and not self.options.annotate:
                    lines[n], self._dropped = b"", self._dropped + 1
            if self._target:
                self._target.write(b"".join(lines))
        if next(leader, None):
            raise WarcfilterError("it has fewer lines than its documents, so they do not match line for line")
        return iter(())

    def finish(self, receipt: Any) -> None:
        receipt.counts.count_records(self._count, self._dropped)


def _is_blank(line: bytes) -> bool:
    return line.removeprefix(BOM_UTF8).isspace()


def _annotated(line: bytes, values: dict[str, object]) -> bytes:
    added = msgspec.json.encode(values)
    text = line.rstrip()
    comma = b"" if text[:-1].rstrip().endswith(b"{") else b","
    return text[:-1] + comma + added[1:] + line[len(text) :]
