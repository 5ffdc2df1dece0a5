"""The site files that came with the inputs, which count when no store is named.

Common Crawl keeps those of a segment in a `robotstxt` folder beside its pages. Other crawlers put them among the
pages, where a reading finds them. Each combination of a segment and such finds becomes one store in the user's cache.
"""

import os
import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from warcfilter.errors import BlockedError, DamageError, MissingFileError, OtherFormatError, UsageError, WarcfilterError
from warcfilter.index.layout import FINDS, Layout
from warcfilter.jobs.inputs import CRAWL, WARC_NAME, Work, crawl_base, crawl_listing, crawls_of
from warcfilter.jobs.running import Summary
from warcfilter.jobs.site_inputs import add_inputs
from warcfilter.rules.judge import Judge
from warcfilter.runners.task import Blocked
from warcfilter.signals import SITE_PATHS
from warcfilter.sites.builder import Additions, building, input_stamp
from warcfilter.sites.collecting import SITES_ADVICE, Watcher
from warcfilter.sites.store import SiteStore
from warcfilter.storage.folder import Folder, locked, walk
from warcfilter.storage.inputs import sources_below
from warcfilter.storage.locations import Source, local_source, scheme
from warcfilter.storage.opening import open_folder, open_source
from warcfilter.storage.scratch import cache
from warcfilter.version import REVISION
from warcfilter.warc.captures import is_capture, read_capture
from warcfilter.warc.reader import Reader


class OwnSites:
    def __init__(
        self, sources: Sequence[Source], work: Work, max_record_size: int, salvage: bool = False, watches: bool = True
    ) -> None:
        """Inputs that hold no bodies need no watching."""
        self._watches = watches
        self._limits = max_record_size, salvage
        self._is_listed = bool(crawls_of(work))
        self._segments: dict[str, list[Source]] = _listed_segments(sources, work) if self._is_listed else {}
        for folder in {_folder_of(source) for source in sources if not source.is_pipe} - self._segments.keys():
            self._segments[folder] = [] if scheme(folder) else _files_beside(folder)
        self._finds: dict[str, tuple[Folder, str]] = {}
        """Where each input's site files are kept, under a hash of their content."""
        self._keys: dict[str, str] = {}

    def segment(self, source: Source) -> list[Source]:
        return [] if source.is_pipe else self._segments.get(_folder_of(source), [])

    def judge_for(self, source: Source, judge: Judge) -> Judge:
        """A judge with the same rules, and with this input's site files."""
        store = self.build(source, {"jobs": 1})
        return Judge(judge.policy, _opened(store), judge.deny) if store else judge

    def context(self, source: Source, work: Work) -> str:
        """A hash that changes with the site files that speak for an input. A crawl's are known by their names."""
        if self._is_listed and self.segment(source):
            return xxh3_64_hexdigest(f"{[each.name for each in self.segment(source)]} {sorted(self._finds)}".encode())[
                :8
            ]
        store = self.build(source, work)
        return _opened(store).facts.digest[:8] if store else ""

    def is_built(self, source: Source) -> bool:
        return (Path(cache(None, "sites").path, self._key(source))).exists()

    def build(self, source: Source, work: Work) -> Path | None:
        """The store for an input. Whichever process first needs it builds it, and an interrupted build resumes."""
        if not (self.segment(source) or self._finds):
            return None
        store = Path(cache(None, "sites").path, self._key(source))
        if not store.exists():
            with locked(f"{store}.lock"):
                if not store.exists():
                    self._build(self.segment(source), store.with_suffix(".partial"), work).rename(store)
        return store

    def _build(self, segment: list[Source], folder: Path, work: Work) -> Path:
        with building(folder, "0-of-1") as builder:
            for name, (where, path) in self._finds.items():
                additions = msgspec.msgpack.decode(where.read(path), type=Additions)
                builder.add(msgspec.structs.replace(additions, stamp=name, checksum=name))
            summary, chosen = Summary(), Work(jobs=work.get("jobs"), progress=work.get("progress", False))
            add_inputs(builder, segment, chosen, summary, *self._limits)
        if blocked := [failure for failure in summary.failures if isinstance(failure, Blocked)]:
            raise BlockedError(str(blocked[0]))
        if summary.failures:
            raise WarcfilterError(
                f"cannot read the site files in {min(summary.failures)}; mend that, or {SITES_ADVICE}"
            )
        return folder

    def _key(self, source: Source) -> str:
        folder = "" if source.is_pipe else _folder_of(source)
        if folder not in self._keys:
            files = [each.name if self._is_listed else input_stamp(each) for each in self.segment(source)]
            base = folder if self._is_listed else ""
            self._keys[folder] = xxh3_64_hexdigest(
                f"{REVISION} {base} {files} {sorted(self._finds)} {self._limits}".encode()
            )
        return self._keys[folder]

    def watcher(self, source: Source, is_stream: bool) -> Watcher | None:
        """None for an input that is itself one of a segment's site files."""
        is_in_segment = self.segment(source) and posixpath.basename(_folder_of(source)) == "robotstxt"
        return None if is_in_segment or not self._watches else Watcher(is_stream)

    def load_finds(self, output: Folder) -> bool:
        """Take up the site files that were found in an output's inputs, and tell whether those have changed."""
        names = [name for name in output.names(FINDS) if name.startswith(f"{REVISION}-")]
        return self._take({name.rpartition("-")[2]: (output, f"{FINDS}/{name}") for name in names})

    def save_finds(self, source: Source, found: bytes, output: Folder) -> bool:
        """Keep what a reading found, and tell whether that is news, so that the input was judged without it."""
        if not (found or self._finds):
            return False
        prefix = f"{FINDS}/{REVISION}-{source.key}-"
        path, content = prefix + xxh3_64_hexdigest(found), xxh3_64_hexdigest(found)
        stale = [old for _, old in self._finds.values() if old.startswith(prefix) and old != path]
        if found and not output.exists(path):
            output.write(path, found, source.key)
        output.remove(stale)
        return bool(stale or (found and content not in self._finds))

    def look_ahead(self, sources: Iterable[Source]) -> None:
        """Find the site files among the pages first, for a reader that cannot take back what it has given out."""
        found = filter(None, map(self._look_into, sources))
        self._take({xxh3_64_hexdigest(folder.read(name)): (folder, name) for folder, name in found})

    def complete_finds(self, sources: Iterable[Source], output: Folder) -> None:
        """Look into the inputs of all shards, so that no shard's results depend on how far the others are."""
        known = {name.split("-")[1] for name in output.names(FINDS)}
        for source in sources:
            if source.key not in known and not self.segment(source) and (found := self._look_into(source)):
                self.save_finds(source, found[0].read(found[1]), output)

    def _look_into(self, source: Source) -> tuple[Folder, str] | None:
        """Where in the cache an input's site files are, if it has any. Each version of it is read once."""
        if source.is_pipe or not (watcher := self.watcher(source, is_stream=False)):
            return None
        folder = open_folder(cache(None, "finds").path)
        name = f"{REVISION}-{input_stamp(source)}{xxh3_64_hexdigest(str(self._limits).encode())}"
        with folder.locked(f"{name}.lock"):
            if not (source.version and folder.exists(name)):
                _watch_whole(source, watcher, *self._limits)
                folder.write(name, watcher.found(), "finds")
        return (folder, name) if os.path.getsize(folder.path(name)) else None

    def _take(self, finds: dict[str, tuple[Folder, str]]) -> bool:
        has_changed = finds.keys() != self._finds.keys()
        self._finds, self._keys = finds, {}
        return has_changed

    def warnings(self, sources: Sequence[Source]) -> Iterator[str]:
        """What the user should hear before the work starts."""
        if not self._finds and (
            without := [source for source in sources if not (source.is_pipe or self.segment(source))]
        ):
            crawl = next(filter(None, (CRAWL.search(source.location) for source in without)), ["CC-MAIN-YYYY-WW"])[0]
            which = "the inputs" if len(without) == len(sources) else f"{len(without):,} of the inputs"
            yield (
                f"Found no robotstxt folder beside {which}, so robots.txt counts only if they hold it themselves. "
                f"To get Common Crawl's, run `warcfilter sites build --crawl {crawl} -o sites` and give --sites sites; "
                "for other crawls, `warcfilter sites urls OUT` lists what to fetch."
            )


def overtaken(layout: Layout, current: Collection[str], max_record_size: int, salvage: bool) -> Iterator[Source]:
    """The finished inputs that kept a page which site files, found since among other inputs, refuse.

    Those whose keys are in `current` are known to be up to date.
    """
    if not layout.folder.exists(FINDS):
        return
    from warcfilter.index.reader import Index
    from warcfilter.index.rejudged import RejudgedIndex

    finished = [(found, found.read()) for found in layout.receipts() if found.name.key not in current]
    sources = [Source(receipt.name, receipt.location) for _, receipt in finished]
    own, older = OwnSites(sources, {}, max_record_size, salvage), dict[str, dict[str, Any]]()
    own.load_finds(layout.folder)
    for source, (found, receipt) in zip(sources, finished, strict=True):
        if receipt.settings.has_own_sites and (context := own.context(source, {})) not in ("", found.name.context):
            older.setdefault(context, {})[source.name] = source, found.file, receipt.settings.policy
    for inputs in older.values():
        (source, _, policy), files = next(iter(inputs.values())), [file for _, file, _ in inputs.values()]
        parts = [part for part in layout.parts if part.is_sorted and not all(files)] + list(filter(None, files))
        view = RejudgedIndex(Index(layout, parts), own.judge_for(source, Judge(policy)))
        rows = (row for batch in view.batches(["warc_filename", "change"]) for row in batch.drop_null().to_pylist())
        refused = {row["warc_filename"] for row in rows if row["change"] == "opted out"}
        yield from (inputs[name][0] for name in sorted(refused & inputs.keys()))


@lru_cache(maxsize=4)
def _opened(store: Path) -> SiteStore:
    return SiteStore(store, SITE_PATHS)


def _folder_of(source: Source) -> str:
    return posixpath.dirname(source.location)


def _files_beside(folder: str) -> list[Source]:
    if not os.path.isdir(root := os.path.join(os.path.dirname(folder), "robotstxt")):
        return []
    return [
        local_source(name, f"{root}/{name}", status) for name, status in sorted(walk(root)) if WARC_NAME.search(name)
    ]


def _listed_segments(sources: Sequence[Source], work: Work) -> dict[str, list[Source]]:
    [crawl], names = crawls_of(work), dict[str, list[str]]()
    with suppress(MissingFileError):
        for name in crawl_listing(crawl, "robotstxt", work):
            names.setdefault(name.rsplit("/", 2)[0], []).append(name)
    segments = {}
    for folder, source in {_folder_of(each): each for each in sources if each.name.startswith("crawl-data/")}.items():
        if (segment := source.name.rsplit("/", 2)[0]) not in names:
            raise UsageError(f"{crawl} lists no robots.txt files for {segment}; {SITES_ADVICE}")
        segments[folder] = list(sources_below(crawl_base(work), names[segment]))
    return segments


def _watch_whole(source: Source, watcher: Watcher, max_record_size: int, salvage: bool) -> None:
    """Damage is reported when the input is read for its pages."""
    with suppress(DamageError, OtherFormatError, FileNotFoundError), open_source(source) as stream:
        for record in Reader(stream.read, max_record_size, salvage):
            watcher(record, read_capture(record) if is_capture(record) else None)
            if watcher.is_over:
                return
