"""Gathers, before the first verdict, what came with the inputs: site files, and the pages of rendered copies.

Common Crawl keeps a segment's site files in a `robotstxt` folder beside its pages, and they speak for that segment.
Other crawlers put them among the pages, where a first reading finds them, and those speak for all inputs. Each kind
becomes an ordinary store in the user's cache.

The result of that first reading is a preview. The output folder keeps the previews that tell something, so that they
also speak for the inputs of later runs. This file hands out judges with those stores, and decides no verdict.
"""

import os
import posixpath
import re
import shutil
import tempfile
import weakref
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from warcfilter.errors import BlockedError, MissingFileError, UsageError, WarcfilterError, notify, redact
from warcfilter.gathering.site_inputs import add_inputs
from warcfilter.index.layout import FOUND_SITE_FILES
from warcfilter.index.receipts import crawls_in
from warcfilter.model import Statement
from warcfilter.pipeline import run_pipeline
from warcfilter.rules.judge import Judge
from warcfilter.rules.loading import Rules
from warcfilter.runners.task import Blocked, Failure
from warcfilter.sites.additions import input_stamp
from warcfilter.sites.builder import building
from warcfilter.sites.format import FORMAT_VERSION
from warcfilter.sites.preview import SITES_ADVICE, OtherInputs, Preview, SiteFileWatcher, preview_input
from warcfilter.sites.store import SiteStore
from warcfilter.storage.folder import Folder, LocalFolder, walk
from warcfilter.storage.inputs import sources_below
from warcfilter.storage.locations import Source, local_source, name_key, scheme
from warcfilter.storage.opening import with_version
from warcfilter.storage.scratch import Cache
from warcfilter.storage.streams import Progress
from warcfilter.version import REVISION
from warcfilter.warc.ledger import Ledger
from warcfilter.warc.reader import Loss, Reader
from warcfilter.warc.reading import StatementReader, WarcBatch, WarcReading
from warcfilter.work.inputs import COMMON_CRAWL, WARC_NAME, Limits, Work, crawl_base, crawl_listing, crawls_of
from warcfilter.work.running import Summary, run

_COMMON_CRAWLS_PAGES = re.compile(r"CC-MAIN-.*/warc/[^/]+$|/warc/CC-MAIN-[^/]+$|CC-NEWS-\d{14}-\d+\.warc")
_LOSSES = "losses.json"
_MADE_BY = f"{REVISION} {FORMAT_VERSION}"
"""Starts the name of each entry in the cache."""


type _Places = tuple[str, ...]
"""Where an input's `robotstxt` folder may be. The inputs of one segment have the same."""


class BundledSiteFiles:
    """The site files and pages that came with the inputs of one run."""

    def __init__(self, judge: Judge, options: Any, limits: Limits, output: Folder) -> None:
        """What is found among the pages is kept in `output`, for the inputs that are added later."""
        self._judge = judge
        self._work = options
        self._limits = limits
        self._output = output
        self.is_used = options.get("sites") is not False and "sites" not in judge.forget
        self.pages: dict[str, tuple[Statement, ...]] = {}
        """The statements of each page of which some input holds a rendered copy, by its URL."""
        self.losses: dict[str, list[Loss]] = {}
        self._preview_names: list[str] = []
        """The previews that the output folder has kept."""
        self._copies: set[str] = set()
        """The URLs of which some input holds a rendered copy."""
        self._has_site_files = False
        """Whether any kept preview has site files."""
        self._segments: dict[_Places, list[Source]] = {}
        self._digests: dict[_Places, str] = {}
        self._judges: dict[_Places, Judge] = {}
        """Holds only the judge that was last asked for."""
        crawls = crawls_of(options) if self.is_used else []
        self._listing = _listed_segments(crawls[0], options) if crawls else None

    def segment(self, source: Source) -> list[Source]:
        """Give the site files of the input's segment."""
        places = self._places(source)
        if places not in self._segments:
            is_listed = places and self._listing is not None and source.name.startswith("crawl-data/CC-MAIN")
            if is_listed:
                self._segments[places] = self._listed_for(source)
            else:
                self._segments[places] = [file for place in places for file in _files_in(place)]
        return self._segments[places]

    def _places(self, source: Source) -> _Places:
        """Give where an input's `robotstxt` folder would be. A link has one beside itself, and one by its target."""
        if source.is_pipe or not self.is_used:
            return ()
        paths = [source.location]
        if not scheme(source.location):
            paths.append(os.path.realpath(source.location))
        places = (posixpath.join(posixpath.dirname(posixpath.dirname(path)), "robotstxt") for path in paths)
        return tuple(dict.fromkeys(place if scheme(place) else os.path.realpath(place) for place in places))

    def _listed_for(self, source: Source) -> list[Source]:
        segment = source.name.rsplit("/", 2)[0]
        names = (self._listing or {}).get(segment, [])
        if not (names or self._judge.stores):
            raise UsageError(f"the crawl lists no robots.txt files for {segment}; {SITES_ADVICE}")
        return list(sources_below(crawl_base(self._work), names))

    def settle(self, sources: Sequence[Source], finished: Container[str] = ()) -> list[tuple[Source, Failure]]:
        """Preview the inputs that may tell something, and give those that could not be read.

        `finished` has the keys of inputs that need no preview, since the output folder has kept what they told.
        """
        sources = self._worth_a_preview(sources)
        to_preview = []
        if self.is_used or len(sources) > 1:  # Even without site files, one input may hold a copy of another's page.
            to_preview = [source for source in sources if source.key not in finished]
        results = list(run(partial(_without_pages, self._limits), to_preview, self._work))
        previews = [(source.key, result) for source, result in results if isinstance(result, Preview)]
        self._load_kept_previews()
        if self._preview_names or any(
            preview.bodies or preview.copies or preview.has_site_files for _, preview in previews
        ):
            self._keep(previews)
        # Only now is it known which pages have copies, and so which pages' statements are needed.
        if self._copies:
            pages = run(partial(_pages_among, self._limits, self._copies), sources, self._work)
            self._keep([(source.key, result) for source, result in pages if isinstance(result, Preview)])
        if to_preview:
            Cache().tidy()
        return [(source, result) for source, result in results if isinstance(result, Failure)]

    def _worth_a_preview(self, sources: Sequence[Source]) -> list[Source]:
        """Leave out pipes, Common Crawl's pages, and the site files that are read anyway for their segment."""
        if crawls_of(self._work):
            return []
        files = [source for source in sources if not source.is_pipe]
        segments = {place for source in files if not _is_in_robotstxt(source) for place in self._places(source)}
        return [
            source
            for source in files
            if not _COMMON_CRAWLS_PAGES.search(source.location)
            and not (_is_in_robotstxt(source) and not segments.isdisjoint(self._places(source)))
        ]

    def _keep(self, previews: list[tuple[str, Preview]]) -> None:
        """Write the previews that tell something into the output folder. Each comes with its input's key."""
        for key, preview in previews:
            data = msgspec.msgpack.encode(preview)
            name = f"{REVISION}-{key}-{xxh3_64_hexdigest(data)}"
            if (preview.captures or preview.copies or preview.pages) and name not in self._preview_names:
                self._output.write(f"{FOUND_SITE_FILES}/{name}", data, key)
        self._load_kept_previews()

    def _load_kept_previews(self) -> None:
        """Take in the output folder's previews that are new to us, whichever run or shard wrote them."""
        names = self._output.names(FOUND_SITE_FILES)
        for preview in map(self._kept_preview, sorted(set(names).difference(self._preview_names))):
            self._copies.update(preview.copies)
            self._has_site_files |= preview.has_site_files and self.is_used
            for url, statements in preview.pages.items():
                self.pages[url] = tuple(dict.fromkeys(self.pages.get(url, ()) + statements))
        self._preview_names = names

    def _kept_preview(self, name: str) -> Preview:
        data = self._output.read(f"{FOUND_SITE_FILES}/{name}")
        path = self._output.path(f"{FOUND_SITE_FILES}/{name}")
        checksum = xxh3_64_hexdigest(data)
        if not name.endswith(checksum):
            raise WarcfilterError(f"{redact(path)} is damaged; delete it, and name the input that it came from again")
        preview = msgspec.msgpack.decode(data, type=Preview)
        preview.stamp = checksum
        preview.checksum = preview.checksum or checksum
        return preview

    def has_any(self, source: Source) -> bool:
        """Tell whether anything that came with the inputs may speak for this one."""
        return bool(self.segment(source) or self._has_site_files or self.pages)

    def digest(self, source: Source) -> str:
        """Give a digest that changes when the files that speak for an input may have. None of them is read.

        Its first 8 characters stand for where the segment lies, and the other 8 for the files.
        """
        places = self._places(source)
        if places not in self._digests:
            files = sorted((posixpath.basename(file.name), file.size, file.version) for file in self.segment(source))
            self._digests[places] = name_key(str(places))[:8] + name_key(f"{files} {self._preview_names}")[:8]
        return self._digests[places]

    def judge_for(self, source: Source, work: Work | None = None) -> Judge:
        """Give a judge that also has this input's site files. Whichever process first needs a store builds it."""
        places = self._places(source)
        if places not in self._judges:
            folders = []
            files = self.segment(source)
            if files:
                folders.append(self._segment_store(files, str(places), work or {"jobs": 1}))
            if self._has_site_files:
                name = f"{_MADE_BY} {self._preview_names}"
                folders.append(Path(Cache().built(name, self._build_from_previews, self._output.identity)))
            stores = (*self._judge.stores, *map(SiteStore, folders))
            self._judges = {places: replace(self._judge, stores=stores)}
        return self._judges[places]

    def _segment_store(self, files: list[Source], place: str, work: Work) -> Path:
        def build(folder: str) -> None:
            summary = Summary()
            with building(Path(folder), "0-of-1") as builder:
                add_inputs(builder, files, work, summary, self._limits)
            for failure in summary.failures:
                if isinstance(failure, Blocked):
                    raise BlockedError(str(failure))
            if summary.failures:
                raise WarcfilterError(
                    f"cannot read the site files in {min(summary.failures)}; mend that, or {SITES_ADVICE}"
                )
            Path(folder, _LOSSES).write_bytes(msgspec.json.encode(summary.losses))

        # Common Crawl never changes a file, but a mirror may.
        stamps = [input_stamp(file if file.location.startswith(COMMON_CRAWL) else with_version(file)) for file in files]
        store = Path(Cache().built(f"{_MADE_BY} {stamps} {self._limits}", build, place))
        self.losses |= msgspec.json.decode((store / _LOSSES).read_bytes(), type=dict[str, list[Loss]])
        return store

    def _build_from_previews(self, folder: str) -> None:
        with building(Path(folder), "0-of-1") as builder:
            for name in self._preview_names:
                preview = self._kept_preview(name)
                # Another release may have kept it.
                preview.bodies = {key: body.parsed_again() for key, body in preview.bodies.items()}
                builder.add(preview)

    def warn_of_missing(self, sources: Sequence[Source]) -> None:
        """Warn if some of these inputs will be judged without any site files."""
        without = [source for source in sources if not (source.is_pipe or self.segment(source))]
        if without and self.is_used and not (self._has_site_files or self._judge.stores):
            crawl = next((name for source in without for name in crawls_in(source.location)), "CC-MAIN-YYYY-WW")
            which = "the inputs" if len(without) == len(sources) else f"{len(without):,} of the inputs"
            notify(
                f"Found no robots.txt in {which}, and no robotstxt folder beside them. "
                f"To get Common Crawl's, run `warcfilter sites build --crawl {crawl} -o sites` and give --sites sites; "
                "for other crawls, `warcfilter sites urls OUT` lists what to fetch."
            )

    def watcher(self, source: Source) -> SiteFileWatcher | None:
        """Give a watcher, which stops the reading of an input that turns out to hold site files.

        None is needed if its site files were gathered, or if the user has given a store for those of a pipe.
        """
        if source.is_pipe:
            is_covered = bool(self._judge.stores)
        else:
            is_covered = any(f"-{source.key}-" in name for name in self._preview_names)
        return SiteFileWatcher(source.is_pipe) if self.is_used and not is_covered else None

    def stream(self, source: Source, reader: Reader) -> Iterator[WarcBatch]:
        """Judge a WARC file for a caller who wants the captures themselves, and no output."""
        judge = self.judge_for(source)
        read = statement_reader(judge, OtherInputs(self.pages))
        with Ledger(judge.drops) as ledger:
            reading = WarcReading(
                reader, read, judge.decide, ledger, yields_captures=True, watcher=self.watcher(source), pages=self.pages
            )
            yield from run_pipeline(reading, judge)


def statement_reader(judge: Judge, others: OtherInputs) -> StatementReader:
    """Give the function that reads a capture's statements, with what other inputs have said of it."""
    return lambda capture: judge.sources.with_unread_licences(others.read(capture))


def _is_in_robotstxt(source: Source) -> bool:
    return posixpath.basename(posixpath.dirname(source.location)) == "robotstxt"


def _files_in(place: str) -> list[Source]:
    """List the WARC files of a `robotstxt` folder, if it is a local one."""
    if scheme(place) or not os.path.isdir(place):
        return []
    files = sorted(walk(place))
    others = [name for name, _ in files if not WARC_NAME.search(name)]
    if others:
        notify(f"Skipped {len(others):,} file(s) with other endings in {place}, such as {others[0]}.")
    return [local_source(name, f"{place}/{name}", status) for name, status in files if WARC_NAME.search(name)]


def _listed_segments(crawl: str, work: Work) -> dict[str, list[str]]:
    """Give the paths of a crawl's site files, by the folder of their segment."""
    segments: dict[str, list[str]] = {}
    with suppress(MissingFileError):
        for name in crawl_listing(crawl, "robotstxt", work):
            segments.setdefault(name.rsplit("/", 2)[0], []).append(name)
    return segments


def _preview(limits: Limits, source: Source) -> Preview:
    """Give an input's preview, from the cache if it can. Shards and tasks all need every input's."""

    def build(folder: str) -> None:
        preview = msgspec.msgpack.encode(preview_input(source, *limits))
        os.makedirs(folder)
        Path(folder, "preview").write_bytes(preview)

    versioned = with_version(source)
    if not versioned.version:
        return preview_input(source, *limits)
    entry = Cache().built(f"{_MADE_BY} {input_stamp(versioned)} {limits}", build, source.shown, is_small=True)
    return msgspec.msgpack.decode(Path(entry, "preview").read_bytes(), type=Preview)


def _without_pages(limits: Limits, source: Source, _progress: Progress) -> Preview:
    return msgspec.structs.replace(_preview(limits, source), pages={})


def _pages_among(limits: Limits, urls: set[str], source: Source, _progress: Progress) -> Preview:
    pages = _preview(limits, source).pages
    return Preview("", pages={url: statements for url, statements in pages.items() if url in urls})


def settled(sources: Sequence[Source], judge: Judge, rules: Rules, limits: Limits) -> BundledSiteFiles:
    """Gather what came with some inputs, for a reader that has no output folder. A temporary one stands in."""
    folder = LocalFolder(tempfile.mkdtemp(prefix="warcfilter-"))
    weakref.finalize(folder, shutil.rmtree, folder.location, ignore_errors=True)
    folder.identity = sources[0].shown if sources else ""  # Its store in the cache replaces the last of these inputs.
    bundled = BundledSiteFiles(judge, {**rules, "jobs": 1}, limits, folder)
    failures = bundled.settle(sources)
    if failures:
        _, first_failure = failures[0]
        raise WarcfilterError(str(first_failure))
    bundled.warn_of_missing(sources)
    return bundled
