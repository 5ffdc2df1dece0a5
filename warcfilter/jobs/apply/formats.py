"""Tells an input's format from its first bytes."""

import io
import re
from contextlib import suppress
from typing import Literal

from warcfilter.errors import DamageError
from warcfilter.storage.source import Stream
from warcfilter.warc.codecs import sniff_codec
from warcfilter.warc.members import Members
from warcfilter.warc.other_formats import refuse_other_formats

_SNIFFED_BYTES = 1 << 18  # A zstd block gives nothing until all of it is there.
_FIRST_CAPTURE_OR_DERIVED = re.compile(
    rb'\nWARC-Type: *(?:(re\w+)|conversion)|\n\{"(?:Container|Envelope)"', re.IGNORECASE
)


def sniff_format(stream: Stream, name: str) -> Literal["warc", "derived", "jsonl", "parquet"]:
    start = stream.peek(_SNIFFED_BYTES)
    if start.startswith(b"PAR1"):
        return "parquet"
    text = _inflated(start) if sniff_codec(start[:4]) else start
    if text.lstrip().startswith(b"WARC/"):
        first = _FIRST_CAPTURE_OR_DERIVED.search(text)
        # A WET or WAT file shows itself at once, unless it has nothing but its warcinfo.
        return "warc" if (first[1] if first else len(text) >= _SNIFFED_BYTES) else "derived"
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
