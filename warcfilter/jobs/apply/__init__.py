"""Filters one WARC, WET, WAT, JSONL or Parquet file by an index."""

from dataclasses import dataclass

from warcfilter.errors import WarcfilterError
from warcfilter.jobs.apply.derived import apply_to_derived
from warcfilter.jobs.apply.documents import Columns, Documents
from warcfilter.jobs.apply.formats import sniff_format
from warcfilter.jobs.apply.jsonl import apply_to_jsonl
from warcfilter.jobs.apply.parquet import apply_to_parquet
from warcfilter.jobs.apply.warc import Refilter
from warcfilter.jobs.draft import draft
from warcfilter.jobs.matching import Matcher
from warcfilter.jobs.output import Output
from warcfilter.receipts import Receipt
from warcfilter.settings import Settings
from warcfilter.storage.locations import scheme
from warcfilter.storage.source import Content, Progress, Source, open_source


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
            kind = sniff_format(stream, source.name)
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
