"""Filters or indexes WARC and WAT files into a folder. Knows the order of a run's steps, and leaves records to `warc/`.

Each input that a run names is in one `_State`. The output folder gives it its first, and two steps may change that:

    TO_DO       → UNREADABLE   when the first reading, which looks for site files, fails
    FINISHED    → STALE        when site files that came later refuse some of its pages
    OTHER_SHARD                never changes

The run then judges the inputs that are to do, and after them the stale ones. The folder may also hold inputs that the
run does not name. It cannot do those again, so a stale one is reported as a failure.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import partial, reduce
from itertools import chain

from msgspec.structs import replace

from warcfilter.errors import UsageError, notify
from warcfilter.filtering.stale import STALE, StoredRows, stale_outputs
from warcfilter.gathering.bundled import BundledSiteFiles, statement_reader
from warcfilter.index.layout import Layout
from warcfilter.index.receipts import Receipt
from warcfilter.output.folder import Destination, Output
from warcfilter.output.resume import Survey, plan, refuse_to_replace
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


class _State(Enum):
    """Where one input stands in this run."""

    TO_DO = auto()
    FINISHED = auto()
    STALE = auto()
    UNREADABLE = auto()
    OTHER_SHARD = auto()


type _States = dict[Source, _State]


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
    given_sites = judge.stores[0].facts.digest if judge.stores else None
    gaps = ("wat",) if kind == "wat" else ()
    settings = replace(judge.settings, has_own_sites=bundled.is_used, given_sites=given_sites, source=kind, gaps=gaps)
    output = Output(Layout(folder), settings, share, destination)
    if destination == "pipe" and folder.exists(output.layout.files):
        raise UsageError(f"{folder} holds filtered files; give --index a folder of its own")
    summary.notes += settings.caveats()
    summary.policy = judge.policy.name
    with output.claimed(overwrite), scratch() as shared:
        survey, unfinished = plan(output, share, sources, overwrite)
        states = _first_states(sources, share, unfinished)

        not_previewed = _finished_downloads(states, survey, output.fingerprint)
        preview_failures = dict(bundled.settle(sources if kind == "warc" else [], not_previewed))
        if any(isinstance(failure, Blocked) for failure in preview_failures.values()):
            summary.failures += preview_failures.values()
            return summary.checked()
        for source in _inputs_in(states, _State.TO_DO):
            if source in preview_failures:
                states[source] = _State.UNREADABLE
                summary.failures.append(preview_failures[source])
        bundled.warn_of_missing(_inputs_in(states, _State.TO_DO))

        # Other shards look after their own inputs, and may be replacing their parts at this moment.
        not_examined = {source.key for source, state in states.items() if state is not _State.FINISHED}
        for source in stale_outputs(survey, bundled, sources, not_examined, options):
            if source in states:
                states[source] = _State.STALE
            else:
                summary.failures.append(Failure(source.shown, STALE))
        stale = _inputs_in(states, _State.STALE)
        refuse_to_replace(output, survey, stale, overwrite)
        summary.skipped = len(_inputs_in(states, _State.FINISHED))

        to_do = _inputs_in(states, _State.TO_DO) + stale
        if crawls_of(options) and to_do:
            notify(_download_in_words(kind, to_do, bundled))
        if not options.get("ray"):
            # Build the stores now, with all the cores, so that the workers find them in the cache.
            for source in to_do:
                bundled.judge_for(source, Work(jobs=options.get("jobs"), progress=options.get("progress", False)))
        summary.losses |= bundled.losses

        # Site files may be gone by now, so what they said stands under any new rules, until it is forgotten.
        replaced = {source: survey.receipts[source.key][-1] for source in to_do if source.key in survey.receipts}
        earlier = StoredRows(survey.layout, replaced if bundled.is_used else {}, shared)
        if overwrite and any(map(earlier.site_facts, replaced)):
            summary.notes.append("What site files had refused before still stands; --forget sites leaves that out.")
        run_into(output, survey, partial(_filter_one, output, bundled, earlier, limits), to_do, options, summary)
        name_unused_entries(judge, output.layout, options, summary)
    return summary.checked()


def _first_states(sources: list[Source], share: list[Source], unfinished: list[Source]) -> _States:
    """Give each input the state that the output folder shows. This shard's inputs come first, in their order."""
    states = dict.fromkeys(share, _State.FINISHED)
    for source in unfinished:
        states[source] = _State.TO_DO
    for source in sources:
        states.setdefault(source, _State.OTHER_SHARD)
    return states


def _inputs_in(states: _States, wanted: _State) -> list[Source]:
    return [source for source, state in states.items() if state is wanted]


def _finished_downloads(states: _States, survey: Survey, fingerprint: str) -> set[str]:
    """Give the keys of the remote inputs that any shard has finished under these rules.

    A finished input is previewed again, unless that costs a download.
    """
    keys = set()
    for source, state in states.items():
        if state is _State.TO_DO or not scheme(source.location):
            continue
        receipts = survey.receipts.get(source.key)
        if receipts and receipts[-1].name.fingerprint == fingerprint:
            keys.add(source.key)
    return keys


def _filter_one(
    output: Output, bundled: BundledSiteFiles, earlier: StoredRows, limits: Limits, source: Source, progress: Progress
) -> Receipt:
    """Judge one input, and publish its output. This runs in a worker."""
    judge = bundled.judge_for(source)
    others = OtherInputs(bundled.pages, earlier.from_elsewhere(source))
    is_wat = output.settings.source == "wat"
    make_reading = partial(WatReading, source.name) if is_wat else WarcReading

    @contextmanager
    def start(sink: Sink | None, ledger: Ledger) -> Iterator[tuple[WarcReading, Stream]]:
        can_repeat = not source.is_pipe and output.destination != "pipe"
        watcher = None if is_wat else bundled.watcher(source)
        with open_source(source, progress) as stream:
            reading = make_reading(
                Reader(stream.read, *limits),
                statement_reader(judge, others),
                judge.decide,
                ledger,
                sink,
                can_repeat=can_repeat,
                watcher=watcher,
                pages=others.pages,
            )
            yield reading, stream

    stores = list(filter(None, (judge.settings.sites, earlier.site_facts(source))))
    settings = output.settings
    if stores:
        agents = tuple(sorted(judge.sources.agents))
        settings = replace(settings, sites=reduce(StoreFacts.union, stores), agents_looked_up=agents)
    digest = bundled.digest(source)
    if settings.sites and not judge.settings.sites:
        # Readers take one part for all that share a digest, and this one alone may tell of the earlier site files.
        digest += f"_{settings.sites.digest[:8]}"
    return write_output(source, start, judge, output, settings=settings, site_files_digest=digest)


def _download_in_words(kind: Kind, inputs: list[Source], bundled: BundledSiteFiles) -> str:
    """Say how much of a crawl this run will read. A listed file is taken to be as large as the first."""
    from warcfilter.reports.wording import size

    def amount(files: list[Source], name: str, usual_size: int) -> str:
        assumed_size = with_version(files[0]).size or usual_size
        total = sum(file.size or assumed_size for file in files)
        return f"{len(files):,} {name} file(s), about {size(total)}"

    verb = "download" if scheme(inputs[0].location) else "read"
    input_size = 200 * 10**6 if kind == "wat" else 10**9
    words = f"This will {verb} {amount(inputs, kind.upper(), input_size)}"
    # The inputs of one segment share one list of site files.
    segments = {id(files): files for files in map(bundled.segment, inputs)}
    site_files = list(chain.from_iterable(segments.values()))
    if site_files:
        words += f", and {amount(site_files, 'robotstxt', 2 * 10**6)}, unless they are in the cache"
    return f"{words}."


def _name_stdin(source: Source) -> Source:
    """Name standard input after its compression, since its output needs a name. Return any other input as it is."""
    if source.location != STDIN:
        return source
    codec = sniff_codec(sys.stdin.buffer.peek(4)[:4])  # type: ignore[union-attr]
    return replace(source, name=f"stdin.warc{codec.suffix if codec else ''}")
