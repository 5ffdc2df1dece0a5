"""The job of filtering or indexing WARC and WAT files."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from warcfilter.errors import UsageError, notify
from warcfilter.index.layout import ReceiptLocation
from warcfilter.index.receipts import Receipt
from warcfilter.jobs.bundled import OwnSites, overtaken
from warcfilter.jobs.inputs import CrawlOptions, Work, crawls_of, own_share
from warcfilter.jobs.running import Destination, FolderJob, Summary, run_into
from warcfilter.output.folder import Output
from warcfilter.pipeline import write_output
from warcfilter.rules.judge import Judge
from warcfilter.rules.loading import make_judge
from warcfilter.rules.settings import Kind
from warcfilter.runners.task import Failure
from warcfilter.signals import read_statements
from warcfilter.storage.folder import Folder
from warcfilter.storage.locations import STDIN, Source, is_http, scheme
from warcfilter.storage.opening import open_source
from warcfilter.storage.streams import Progress, Sink, Stream
from warcfilter.warc.codecs import sniff_codec
from warcfilter.warc.ledger import Ledger
from warcfilter.warc.reader import Reader
from warcfilter.warc.reading import WarcReading
from warcfilter.warc.wat import WatReading


def index_captures(
    sources: list[Source],
    folder: Folder,
    destination: Destination,
    options: CrawlOptions,
    summary: Summary,
    overwrite: bool,
    salvage: bool,
    max_record_size: int,
    kind: Kind = "warc",
) -> Summary:
    judge, sources = make_judge(options), list(map(_name_stdin, sources))
    has_own_sites, is_piped = options.get("sites") is None, destination == "pipe"
    settings = replace(judge.settings, has_own_sites=has_own_sites, source=kind, gaps=("wat",) * (kind == "wat"))
    output = Output(folder, settings, has_files=destination == "files")
    if is_piped and folder.exists(output.layout.files):
        raise UsageError(f"{folder} holds filtered files; give --index a folder of its own")
    summary.notes += settings.caveats()
    own = OwnSites(sources, options, max_record_size, salvage, watches=kind == "warc") if has_own_sites else None
    all_shards = sources if options.get("shard") else ()
    job = _FilterJob(judge, output, own, options, max_record_size, salvage, is_piped, all_shards)
    run_into(job, sources, options, summary, overwrite)
    if own and (job.has_found or not all_shards):  # Other shards may still be at work, and catch up by themselves.
        ours = {source.key for source in own_share(sources, options)}
        cause = "site files that refuse some of its pages were found after it was finished; run it, or its shard, again"
        stale = overtaken(output.layout.listed_again(), ours, max_record_size, salvage)
        summary.failures += (Failure(source.shown, cause) for source in stale)
    return summary.checked()


class _FoundSiteFiles(Exception):
    """The input holds site files that its pages were judged without."""


@dataclass
class _FilterJob(FolderJob):
    judge: Judge
    output: Output
    own: OwnSites | None
    work: Work
    max_record_size: int
    salvage: bool
    is_piped: bool = False
    all_shards: Sequence[Source] = ()
    """The inputs of all shards, if there are several."""
    has_looked_ahead: bool = False
    has_found: bool = False

    def __call__(self, source: Source, progress: Progress) -> Receipt | None:
        own, pipe = self.own, sys.stdout.buffer if self.is_piped else None
        judge = own.judge_for(source, self.judge) if own else self.judge
        watcher = own.watcher(source, source.is_pipe) if own and (source.is_pipe or not self.has_looked_ahead) else None

        @contextmanager
        def start(sink: Sink | None, ledger: Ledger) -> Iterator[tuple[WarcReading, Stream]]:
            with open_source(source, progress) as stream:
                reader, watch = (
                    Reader(stream.read, self.max_record_size, self.salvage),
                    None if ledger.is_settled else watcher,
                )
                can_repeat = not (source.is_pipe or pipe)
                kind = partial(WatReading, source.name) if self.output.settings.source == "wat" else WarcReading
                try:
                    yield (
                        kind(reader, read_statements, judge.decide, ledger, sink, can_repeat=can_repeat, watch=watch),
                        stream,
                    )
                finally:
                    if (
                        own
                        and watch
                        and ledger.is_settled
                        and own.save_finds(source, watch.found(), self.output.folder)
                    ):
                        raise _FoundSiteFiles

        settings = self.output.settings.under(judge.settings)
        settings = replace(settings, has_own_sites=own is not None)
        try:
            return write_output(source, start, judge, settings, self.output, pipe)
        except _FoundSiteFiles:
            return None

    def rounds(self, sources: list[Source]) -> Iterator[list[Source]]:
        """Inputs are filtered in the hope that they hold no site files. If some do, there is a second round."""
        if not self.own:
            yield sources
            return
        if self.is_piped or any(source.is_pipe for source in sources):
            self.own.look_ahead(sources)
            self.has_looked_ahead = True
        else:
            self._load_finds(self.own)
        for warning in self.own.warnings(sources):
            notify(warning)
        yield self._with_contexts(sources, self.own)
        while not self.has_looked_ahead and self._load_finds(self.own):
            yield self._with_contexts(sources, self.own)

    def _load_finds(self, own: OwnSites) -> bool:
        if (has_changed := own.load_finds(self.output.folder)) and self.all_shards:
            own.complete_finds(self.all_shards, self.output.folder)
            own.load_finds(self.output.folder)
            self.has_found = True
        return has_changed

    def before(self, to_do: list[Source]) -> None:
        if crawls_of(self.work) and to_do:
            segments = {
                id(files): files
                for each in to_do
                if self.own and not self.own.is_built(each) and (files := self.own.segment(each))
            }
            notify(
                _download_in_words(
                    self.output.settings.source, to_do, [file for files in segments.values() for file in files]
                )
            )
        for source in to_do if self.own and not self.work.get("ray") else ():
            self.own.build(source, self.work)  # type: ignore[union-attr]

    def is_unaffected(self, source: Source, receipt: ReceiptLocation) -> bool:
        from warcfilter.index.reader import Index
        from warcfilter.index.rejudged import RejudgedIndex

        if not (self.own and receipt.file):
            return False
        index, columns = Index(self.output.layout, [receipt.file]), ["statements", "robots_txt"]
        judged = RejudgedIndex(index, self.own.judge_for(source, self.judge)).batches(columns)
        return all(old.equals(new) for old, new in zip(index.batches(columns), judged, strict=True))

    def _with_contexts(self, sources: list[Source], own: OwnSites) -> list[Source]:
        return [replace(source, context=own.context(source, self.work)) for source in sources]


def _download_in_words(kind: Kind, pages: list[Source], site_files: list[Source]) -> str:
    from warcfilter.reports.wording import size
    from warcfilter.storage.http import HttpObject

    def amount(files: list[Source], name: str, usual_size: int) -> str:
        first = files[0]
        each = first.size or (is_http(first.location) and HttpObject(first.location).advertised_size()) or usual_size
        return f"{len(files):,} {name} file(s), about {size(sum(file.size or each for file in files))}"

    amounts = [
        amount(pages, kind.upper(), 10**9 // (5 if kind == "wat" else 1)),
        *([amount(site_files, "robotstxt", 2 * 10**6)] if site_files else []),
    ]
    return f"This will {'download' if scheme(pages[0].location) else 'read'} {', and '.join(amounts)}."


def _name_stdin(source: Source) -> Source:
    if source.location != STDIN:
        return source
    codec = sniff_codec(sys.stdin.buffer.peek(4)[:4])  # type: ignore[union-attr]
    return replace(source, name=f"stdin.warc{codec.suffix if codec else ''}")
