"""JSONL: kept lines stay as they are, in a file compressed as the input was."""

import io
import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, Any, TypedDict

import msgspec
from isal import igzip

from warcfilter.errors import WarcfilterError
from warcfilter.jobs.apply.documents import ANNOTATIONS, MISSING, Documents, annotation, first_text, value_at
from warcfilter.jobs.draft import Sink
from warcfilter.model import Verdict
from warcfilter.storage.source import Stream
from warcfilter.warc.codecs import DECODING_ERRORS, open_compressed, sniff_codec

_BATCH_BYTES = 1 << 20


def apply_to_jsonl(stream: Stream, sink: Sink, documents: Documents, max_line_size: int) -> None:
    codec, keys = sniff_codec(stream.peek(4)), _KeyReader(documents)
    file = io.BufferedReader(stream, _BATCH_BYTES)
    with open_compressed(file, "rb", codec) as source, open_compressed(sink, "wb", codec) as target:
        for first, lines in _batches(source, max_line_size):
            rows = [n for n, line in enumerate(lines) if not (line.isspace() or line.removeprefix(BOM_UTF8).isspace())]
            found = [keys.read(lines[n], first + n) for n in rows]
            ids, urls = [record_id for record_id, _ in found], [url for _, url in found]
            verdicts = documents.judge(ids, urls, lambda position: f"line {first + rows[position]}")  # noqa: B023
            for n, verdict in zip(rows, verdicts, strict=True):
                if documents.annotate:
                    lines[n] = _annotated(lines[n], verdict)
                elif verdict.dropped:
                    lines[n] = b""
            target.write(b"".join(lines))


def _batches(file: IO[bytes], max_line_size: int) -> Iterator[tuple[int, list[bytes]]]:
    """Whole lines, with the number of the first."""
    number = 1
    try:
        while block := file.read(_BATCH_BYTES):
            lines = io.BytesIO(block).readlines()
            if not block.endswith(b"\n"):
                lines[-1] += file.readline(max_line_size + 1)
            if len(lines[-1]) > max_line_size:
                raise WarcfilterError(f"line {number + len(lines) - 1} is over the limit (see --max-record-size)")
            yield number, lines
            number += len(lines)
    except (EOFError, igzip.BadGzipFile, *DECODING_ERRORS) as error:
        raise WarcfilterError(f"it is cut short or corrupt after line {number - 1} ({error})") from None


class _KeyReader:
    """Decodes only the keys that may hold the id and the URL, and skips the text."""

    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        paths = [*documents.columns.ids, *documents.columns.urls, ANNOTATIONS[0]]
        keys = {key: Any for path in paths for key in (path, path.partition(".")[0])}
        self._decode = msgspec.json.Decoder(TypedDict("Keys", keys, total=False)).decode  # type: ignore[operator]
        self._paths_in = lru_cache(maxsize=64)(self._choose_paths)

    def read(self, line: bytes, number: int) -> tuple[str | None, str | None]:
        try:
            document = self._decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            document = _decode_leniently(line, number)
        if ANNOTATIONS[0] in document:
            self._documents.refuse_second_annotation()
        ids, urls = self._paths_in(tuple(document))
        record_id = first_text([value_at(document, path) for path in ids])
        url = first_text([value_at(document, path) for path in urls])
        if record_id is not MISSING and url is not MISSING:
            return record_id, url
        record_id, url = (record_id, record_id) if url is MISSING and "://" in str(record_id) else (record_id, url)
        if problem := self._documents.missing_column(record_id is not MISSING, url is not MISSING):
            raise WarcfilterError(
                f"line {number} has {problem}; its columns are {_names(_decode_leniently(line, number))}"
            )
        return (None if record_id is MISSING else record_id), (None if url is MISSING else url)

    def _choose_paths(self, keys: tuple[str, ...]) -> list[list[str]]:
        columns = self._documents.columns
        return [
            [path for path in paths if path in keys or path.partition(".")[0] in keys]
            for paths in (columns.ids, columns.urls)
        ]


def _decode_leniently(line: bytes, number: int) -> dict[str, Any]:
    """Python's own `json` writes, and so takes, NaN and lone surrogates."""
    try:
        document = json.loads(line.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError) as error:
        cause = "save the file as UTF-8" if b"\0" in line else getattr(error, "msg", "nested too deeply")
        raise WarcfilterError(f"line {number} is not JSON ({cause}): {line[:60]!r}") from None
    if not isinstance(document, dict):
        raise WarcfilterError(f"line {number} is not a JSON object: {line[:60]!r}")
    return document


def _names(document: dict[str, Any]) -> str:
    nested = (
        [f"{key}.{inner}" for inner in value] if isinstance(value, dict) else [key] for key, value in document.items()
    )
    return ", ".join(name for names in nested for name in names)[:1000] or "none"


def _annotated(line: bytes, verdict: Verdict) -> bytes:
    added, text = dict(zip(ANNOTATIONS, annotation(verdict), strict=True)), line.rstrip()
    return text[:-1] + b"," + msgspec.json.encode(added)[1:] + line[len(text) :]
