"""Filters one WARC, WET, WAT, JSONL or Parquet file by an index."""

import io
import re
from contextlib import suppress
from dataclasses import dataclass

from warcfilter.errors import DamageError, WarcfilterError
from warcfilter.jobs.apply.derived import apply_to_derived
from warcfilter.jobs.apply.documents import Columns, Documents
from warcfilter.jobs.apply.jsonl import apply_to_jsonl
from warcfilter.jobs.apply.parquet import apply_to_parquet
from warcfilter.jobs.apply.warc import Refilter
from warcfilter.jobs.matching import Matcher
from warcfilter.jobs.output import Output, draft
from warcfilter.receipts import Receipt
from warcfilter.settings import Settings
from warcfilter.storage.locations import scheme
from warcfilter.storage.source import Content, Progress, Source, open_source
from warcfilter.warc.codecs import sniff_codec
from warcfilter.warc.members import Members
from warcfilter.warc.other_formats import refuse_other_formats

_SNIFFED_BYTES = 1 << 18  # A zstd block gives nothing until all of it is there.
_FIRST_CAPTURE_OR_DERIVED = re.compile(
    rb'\nWARC-Type: *(?:(re\w+)|conversion)|\n\{"(?:Container|Envelope)"', re.IGNORECASE
)


@dataclass
class ApplyJob:
    output: Output
    settings: Settings
    matcher: Matcher
    refilter: Refilter
    columns: Columns
    annotate: bool

    def __call__(self, source: Source, progress: Progress) -> Receipt:
        with open_source(source, progress) as stream:
            start = stream.peek(_SNIFFED_BYTES)
            kind = _sniff(start, source.name)
            if self.annotate and kind in ("warc", "derived"):
                raise WarcfilterError("--annotate is for JSONL and Parquet files")
            if kind == "warc":
                return self.refilter(source, stream, progress)
            documents = Documents(self.matcher, self.columns, self.annotate)
            with draft(self.output, source) as new:
                assert new.sink is not None
                unread = None
                if kind == "parquet":
                    apply_to_parquet(source, new.sink, documents)
                    if scheme(source.location):  # A checksum would download it twice. Its version must do.
                        unread = Content(source.size or 0, "")
                elif kind == "derived":
                    apply_to_derived(stream, new.sink, documents, self.refilter.max_record_size)
                else:
                    apply_to_jsonl(stream, new.sink, documents, self.refilter.max_record_size)
                documents.refuse_unmatched()
                return new.publish_json(new.receipt(self.settings, stream, documents.counts, unread))


def _sniff(start: bytes, name: str) -> str:
    if start.startswith(b"PAR1"):
        return "parquet"
    members, text = Members(io.BytesIO(start).read, salvage=True), start
    if sniff_codec(start[:4]):
        text = b""
        with suppress(DamageError):  # Damage is reported when the file is read in earnest.
            for piece in members.pieces():
                if len(text := text + piece.data) > _SNIFFED_BYTES:
                    break
    if text.lstrip().startswith(b"WARC/"):
        first = _FIRST_CAPTURE_OR_DERIVED.search(text)
        # A WET or WAT file shows itself at once, unless it has nothing but its warcinfo.
        return "warc" if (first[1] if first else len(text) >= _SNIFFED_BYTES) else "derived"
    if text or not (start or name.lower().endswith(("jsonl", "json"))):  # An empty JSONL shard is no damage.
        refuse_other_formats(text[:512])
    return "jsonl"
