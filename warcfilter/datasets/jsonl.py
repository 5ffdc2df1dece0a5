"""JSONL: kept lines stay as they are, in a file compressed as the input was."""

import io
import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any, TypedDict

import msgspec
from isal import igzip

from warcfilter.datasets.columns import Table
from warcfilter.datasets.documents import ANNOTATIONS, DatasetOptions, DocumentBatch, DocumentReading
from warcfilter.errors import WarcfilterError
from warcfilter.storage.streams import Sink, Stream
from warcfilter.warc.codecs import DECODING_ERRORS, open_compressed, sniff_codec

_BATCH_BYTES = 4 << 20
_BATCH_LINES = 32768


class JsonlReading(DocumentReading):
    def __init__(self, stream: Stream, options: DatasetOptions, sink: Sink | None, stack: ExitStack) -> None:
        super().__init__(options, sink)
        codec = sniff_codec(stream.peek(4))
        self._file = stack.enter_context(open_compressed(io.BufferedReader(stream, _BATCH_BYTES), "rb", codec))
        self._read = self._file.read1 if options.is_streamed and not codec else self._file.read
        self._target = sink and stack.enter_context(open_compressed(sink, "wb", codec))
        # Only the keys that may matter are decoded, and the text is skipped.
        keys = {key: Any for path in (*options.columns.paths, ANNOTATIONS[0]) for key in (path, path.partition(".")[0])}
        self._decode = msgspec.json.Decoder(TypedDict("Keys", keys, total=False)).decode  # type: ignore[operator]
        self._first_lines: list[bytes] = []

    def tables(self) -> Iterator[tuple[Table, Any]]:
        for first, lines in self._lines():
            places = [n for n, line in enumerate(lines) if not line.removeprefix(BOM_UTF8).isspace()]
            self._first_lines = self._first_lines or [lines[n] for n in places[:20]]
            yield Table.of_rows([self._row(lines[n], first + n) for n in places]), (lines, places)

    def write_kept(self, batch: DocumentBatch) -> None:
        if not self._target:
            return
        lines, places = batch.content
        if self.options.annotate:
            for n, values in zip(places, batch.annotations(), strict=True):
                lines[n] = _annotated(lines[n], values)
        else:
            for n, verdict in zip(places, batch.verdicts, strict=True):
                if verdict.dropped:
                    lines[n] = b""
        self._target.write(b"".join(lines))

    def sample(self) -> Table:
        return Table.of_rows([self._decode_leniently(line, 0) for line in self._first_lines])

    def _lines(self) -> Iterator[tuple[int, list[bytes]]]:
        """Whole lines, with the number of the first."""
        number, limit = 1, self.options.max_record_size
        try:
            while block := self._read(_BATCH_BYTES):
                pending = io.BytesIO(block if block.endswith(b"\n") else block + self._file.readline(limit + 1))
                while lines := list(islice(pending, _BATCH_LINES)):
                    if len(lines[-1]) > limit:
                        raise WarcfilterError(
                            f"line {number + len(lines) - 1} is over the limit (see --max-record-size)"
                        )
                    yield number, lines
                    number += len(lines)
        except (EOFError, igzip.BadGzipFile, *DECODING_ERRORS) as error:
            raise WarcfilterError(f"it is cut short or corrupt after line {number - 1} ({error})") from None

    def _row(self, line: bytes, number: int) -> dict[str, Any]:
        try:
            return self._decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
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


def _annotated(line: bytes, values: tuple[object, ...]) -> bytes:
    added, text = msgspec.json.encode(dict(zip(ANNOTATIONS, values, strict=True))), line.rstrip()
    comma = b"" if text[:-1].rstrip().endswith(b"{") else b","
    return text[:-1] + comma + added[1:] + line[len(text) :]
