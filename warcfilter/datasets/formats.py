"""Tells an input's format from its first bytes, and starts reading a dataset in it."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal

from warcfilter.datasets.derived import DerivedReading
from warcfilter.datasets.documents import DatasetOptions, DocumentReading
from warcfilter.datasets.jsonl import JsonlReading
from warcfilter.errors import DamageError, WarcfilterError
from warcfilter.storage.locations import Source, scheme
from warcfilter.storage.opening import open_file, open_source
from warcfilter.storage.streams import Progress, Sink, Stream
from warcfilter.warc.codecs import sniff_codec
from warcfilter.warc.members import Members
from warcfilter.warc.reader import refuse_other_formats

Format = Literal["warc", "wat", "wet", "jsonl", "parquet"]
_SNIFFED_BYTES = 1 << 18  # A zstd block gives nothing until all of it is there.
_FIRST_CAPTURE_OR_DERIVED = re.compile(
    rb'\nWARC-Type: *(?:(re\w+)|conversion)|\n\{"(?:Container|Envelope)"', re.IGNORECASE
)


def sniff_format(stream: Stream, name: str) -> Format:
    if stream.peek(1) == b"{":  # A slow pipe must not have to fill the buffer first.
        return "jsonl"
    start = stream.peek(_SNIFFED_BYTES)
    if start.startswith(b"PAR1"):
        return "parquet"
    text = _inflated(start) if sniff_codec(start[:4]) else start
    if text.lstrip().startswith(b"WARC/"):
        first = _FIRST_CAPTURE_OR_DERIVED.search(text)
        # A WET or WAT file shows itself at once, unless it has nothing but its warcinfo.
        return (
            "warc"
            if (first[1] if first else len(text) >= _SNIFFED_BYTES)
            else "wat"
            if first and b"{" in first[0]
            else "wet"
        )
    if text or not (start or name.lower().endswith(("jsonl", "json"))):  # An empty JSONL shard is no damage.
        refuse_other_formats(text[:512])
    return "jsonl"


def _inflated(start: bytes) -> bytes:
    text = b""
    with suppress(DamageError):  # Damage is reported when the file is read in earnest.
        for piece in Members(io.BytesIO(start).read, salvage=True).pieces():
            if len(text := text + piece.data) > _SNIFFED_BYTES:
                break
    return text


@contextmanager
def open_any(source: Source, progress: Progress | None) -> Iterator[tuple[Format, Stream | None]]:
    """A remote Parquet file gets no stream, which would download it beside the ranges that are needed."""
    if scheme(source.location) and source.name.lower().endswith(".parquet"):
        yield "parquet", None
        return
    with open_source(source, progress) as stream:
        yield sniff_format(stream, source.name), stream


@contextmanager
def read_dataset(
    source: Source, kind: Format, stream: Any, options: DatasetOptions, sink: Sink | None, _ledger: object = None
) -> Iterator[tuple[DocumentReading, Stream | None]]:
    with ExitStack() as stack:
        if kind == "jsonl":
            yield JsonlReading(stream, options, sink, stack), stream
        elif kind in ("wat", "wet"):
            yield DerivedReading(stream, options, sink), stream
        elif source.is_pipe:
            raise WarcfilterError("Parquet cannot be read from a pipe")
        else:
            from warcfilter.datasets.parquet import ParquetReading

            file, is_remote = stack.enter_context(open_file(source)), bool(scheme(source.location))
            yield ParquetReading(file, is_remote, options, sink, stack), stream if sink and not is_remote else None
