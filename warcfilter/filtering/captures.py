"""The job of filtering or indexing WARC and WAT files."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from itertools import chain

from msgspec.structs import replace

from warcfilter.errors import UsageError, notify
from warcfilter.filtering.stale import STALE, StoredRows, stale_outputs
from warcfilter.gathering.bundled import BundledSiteFiles, statement_reader
from warcfilter.index.layout import Layout
from warcfilter.index.receipts import Receipt
from warcfilter.output.folder import Destination, Output
from warcfilter.output.resume import plan, refuse_to_replace
from warcfilter.pipeline import write_output
from warcfilter.rules.loading import make_judge
from warcfilter.rules.settings import Kind
from warcfilter.runners.task import Blocked, Failure
from warcfilter.sites.format import StoreFacts
from warcfilter.sites.preview import OtherInputs
from warcfilter.storage.folder import Folder
from warcfilter.storage.locations import STDIN, Source, scheme
from warcfilter.storage.opening import open_source, with_version
from warcfilter.storage.scratch import scratch
from warcfilter.storage.streams import Progress, Sink, Stream
from warcfilter.warc.codecs import sniff_codec
from warcfilter.warc.ledger import Ledger
from warcfilter.warc.reader import Reader
from warcfilter.warc.reading import WarcReading
from warcfilter.warc.wat import WatReading
from warcfilter.work.inputs import CrawlOptions, Limits, Work, crawls_of
from warcfilter.work.running import Summary, name_unused_entries, run_into, share_for


def index_captures(
    sources: list[Source],
    folder: Folder,
    destination: Destination,
    options: CrawlOptions,
    summary: Summary,
    overwrite: bool,
    limits: Limits,
    kind: Kind = "warc",
) -> Summary:
    """Settle the site files, find the outputs that they have made stale, and then judge each page once."""
    judge = make_judge(options)
    sources = list(map(_name_stdin, sources))
    share = share_for(destination, sources, options)
    bundled = BundledSiteFiles(judge, options, limits, folder)
    given = judge.stores[0].facts.digest if judge.stores else None
    gaps = ("wat",) if kind == "wat" else ()
    settings = replace(judge.settings, has_own_sites=bundled.is_used, given_sites=given, source=kind, gaps=gaps)
    output = Output(Layout(folder), settings, share, destination)
    if destination == "pipe" and folder.exists(output.layout.files):
        raise UsageError(f"{folder} holds filtered files; give --index a folder of its own")
    summary.notes += settings.caveats()
    summary.policy = judge.policy.name
    with output.claimed(overwrite), scratch() as shared:
        survey, to_do = plan(output, share, sources, overwrite)
        current = {
            key: found for key, (*_, found) in survey.receipts.items() if found.name.fingerprint == output.fingerprint
        }
        finished = current.keys() - {source.key for source in to_do}
        # A finished input is previewed again unless that costs a download.
        known = {each.key for each in sources if each.key in finished and scheme(each.location)}
        unread = dict(bundled.settle(sources if kind == "warc" else [], known))
        if any(isinstance(failure, Blocked) for failure in unread.values()):
            summary.failures += unread.values()
            return summary.checked()
        summary.failures += (unread[source] for source in to_do if source in unread)
        to_do = [source for source in to_do if source not in unread]
        bundled.warn_of_missing(to_do)
        # Other shards look after their own inputs, and may be replacing their parts at this moment.
        elsewhere = {source.key for source in sources} - {source.key for source in share}
        stale = list(stale_outputs(survey, bundled, sources, elsewhere | (survey.receipts.keys() - finished), options))
        redone = set(stale).intersection(share)
        refuse_to_replace(output, survey, list(redone), overwrite)
        summary.failures += (Failure(source.shown, STALE) for source in stale if source not in redone)
        summary.skipped = sum(source.key in finished for source in share) - len(redone)
        to_do += (source for source in share if source in redone)
        if crawls_of(options) and to_do:
            notify(_download_in_words(kind, to_do, bundled))
        for source in [] if options.get("ray") else to_do:
            bundled.judge_for(source, Work(jobs=options.get("jobs"), progress=options.get("progress", False)))
        summary.losses |= bundled.losses
        # Site files may be gone by now, so what they said stands under any new rules, until it is forgotten.
        replaced = {each: survey.receipts[each.key][-1] for each in to_do if each.key in survey.receipts}
        earlier = StoredRows(survey.layout, replaced if bundled.is_used else {}, shared)
        if overwrite and any(map(earlier.site_facts, replaced)):
            summary.notes.append("What site files had refused before still stands; --forget sites leaves that out.")
        run_into(output, survey, partial(_filter_one, output, bundled, earlier, limits), to_do, options, summary)
        name_unused_entries(judge, output.layout, options, summary)
    return summary.checked()


def _filter_one(
    output: Output, bundled: BundledSiteFiles, earlier: StoredRows, limits: Limits, source: Source, progress: Progress
) -> Receipt:
    judge = bundled.judge_for(source)
    others = OtherInputs(bundled.pages, earlier.from_elsewhere(source))
    kind = partial(WatReading, source.name) if output.settings.source == "wat" else WarcReading

    @contextmanager
    def start(sink: Sink | None, ledger: Ledger) -> Iterator[tuple[WarcReading, Stream]]:
        can_repeat = not source.is_pipe and output.destination != "pipe"
        watcher = bundled.watcher(source) if kind is WarcReading else None
        with open_source(source, progress) as stream:
            reader = Reader(stream.read, *limits)
            yield (
                kind(
                    reader,
                    statement_reader(judge, others),
                    judge.decide,
                    ledger,
                    sink,
                    can_repeat=can_repeat,
                    watcher=watcher,
                    pages=others.pages,
                ),
                stream,
            )

    stores = list(filter(None, (judge.settings.sites, earlier.site_facts(source))))
    settings = output.settings
    if stores:
        agents = tuple(sorted(judge.sources.agents))
        settings = replace(settings, sites=reduce(StoreFacts.union, stores), agents_looked_up=agents)
    return write_output(source, start, judge, output, settings=settings, site_files_digest=bundled.digest(source))


def _download_in_words(kind: Kind, pages: list[Source], bundled: BundledSiteFiles) -> str:
    from warcfilter.reports.wording import size

    def amount(files: list[Source], name: str, usual_size: int) -> str:
        each = with_version(files[0]).size or usual_size
        return f"{len(files):,} {name} file(s), about {size(sum(file.size or each for file in files))}"

    words = f"This will {'download' if scheme(pages[0].location) else 'read'} "
    words += amount(pages, kind.upper(), 10**9 // (5 if kind == "wat" else 1))
    segments = {id(files): files for files in map(bundled.segment, pages)}
    if site_files := list(chain.from_iterable(segments.values())):
        words += f", and {amount(site_files, 'robotstxt', 2 * 10**6)}, unless they are in the cache"
    return f"{words}."


def _name_stdin(source: Source) -> Source:
    if source.location != STDIN:
        return source
    codec = sniff_codec(sys.stdin.buffer.peek(4)[:4])  # type: ignore[union-attr]
    return replace(source, name=f"stdin.warc{codec.suffix if codec else ''}")
