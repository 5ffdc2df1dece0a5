"""A first reading of an input, for what the other inputs must know before any page is judged.

Knows WARC records and how Common Crawl lays out its files. It collects site files and what pages say, and applies no
policy.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from warcfilter.errors import DamageError, OtherFormatError, WarcfilterError
from warcfilter.model import Capture, Findings, Statement, add_up, inherited
from warcfilter.signals import SITE_PATHS, read_statements
from warcfilter.sites.additions import Additions
from warcfilter.sites.collecting import add_record
from warcfilter.sites.format import NOT_A_SITE_FILE, Revisit
from warcfilter.storage.locations import Source
from warcfilter.storage.opening import open_source
from warcfilter.urls import copy_prefix, parse_url
from warcfilter.warc.captures import is_capture, read_capture
from warcfilter.warc.reader import Reader
from warcfilter.warc.records import Record

SITES_ADVICE = "give a store of the site files with --sites STORE, or go without them with --no-sites (sites=False)"
_COMMON_CRAWL = re.compile(rb"(?i)isPartOf: *CC-MAIN-")
_CCBOT = re.compile(rb"(?i)\nUser-Agent: *CCBot/")
_CAPTURES_THAT_TELL = 32
_BYTES_THAT_TELL = 32 << 20
_OTHER_CONTENT = re.compile(r"css|script|^(?:image|video|audio|font)/|pdf|zip")
_MARKUP = re.compile(rb"(?:\xef\xbb\xbf)?\s*<")


class Preview(Additions):
    """The site files of one input and what they may lead to, with its pages and the rendered copies of pages."""

    copies: list[str] = msgspec.field(default_factory=list)
    """The pages whose text or screenshot it holds."""
    pages: dict[str, tuple[Statement, ...]] = msgspec.field(default_factory=dict)
    """What each page says itself."""

    @property
    def has_site_files(self) -> bool:
        return any(row.path for row in self.captures)


class _JoinedFiles:
    """Tells whether an input holds Common Crawl's page files, its robotstxt files, or both.

    Each starts with a warcinfo, which is the same for both kinds. Either may hold a capture of the other kind, so the
    majority of its first captures decides.
    """

    def __init__(self) -> None:
        self.is_common_crawl = False
        self.has_pages = False
        self.has_site_files = False
        self._captures = 0
        self._lead_of_site_files = 0

    def see(self, record: Record, capture: Capture | None) -> None:
        if record.type == "warcinfo":
            self.end_file()
            self.is_common_crawl |= bool(_COMMON_CRAWL.search(record.block))
        elif capture and self._captures < _CAPTURES_THAT_TELL:
            self._captures += 1
            if _is_site_file(capture):
                self._lead_of_site_files += 1
            elif capture.status == 200 and capture.is_page:
                self._lead_of_site_files -= 1
            if self.is_decided:
                self._decide()

    def end_file(self) -> None:
        if self._captures:
            self._decide()
        self._captures = 0
        self._lead_of_site_files = 0

    @property
    def is_decided(self) -> bool:
        """Whether enough has been seen of the present file."""
        return self._captures == _CAPTURES_THAT_TELL

    @property
    def seems_to_be_in_pages(self) -> bool:
        return self._lead_of_site_files < 0

    def _decide(self) -> None:
        if self._lead_of_site_files > 0:
            self.has_site_files = True
        else:
            self.has_pages = True


def preview_input(source: Source, max_record_size: int, salvage: bool) -> Preview:
    """Read an input for its site files, its pages' statements and its rendered copies.

    Common Crawl's page files are given up after their start, and give an empty preview. A slice of one has no
    warcinfo, so it is given up later: after `_BYTES_THAT_TELL` without a site file, if CCBot asked for its pages.
    """
    preview = Preview("")
    targets: set[str] = set()
    files = _JoinedFiles()
    is_by_ccbot = False
    size = 0
    # Damage is reported when the input is read for its pages.
    with suppress(DamageError, OtherFormatError), open_source(source) as stream:
        for record in Reader(stream.read, max_record_size, salvage):
            capture = read_capture(record) if is_capture(record) else None
            files.see(record, capture)
            if capture is None:
                is_by_ccbot |= record.type == "request" and bool(_CCBOT.search(record.block))
                continue
            _add(preview, targets, record, capture)
            if files.is_common_crawl and files.is_decided and not files.has_site_files:
                return Preview("")
            if size <= _BYTES_THAT_TELL < size + len(record.block) and is_by_ccbot and not preview.has_site_files:
                return Preview("")
            size += len(record.block)
        preview.checksum = stream.content().xxh128
    files.end_file()
    if files.is_common_crawl and not files.has_site_files:
        return Preview("")
    return preview


def _add(preview: Preview, targets: set[str], record: Record, capture: Capture) -> None:
    """Add a capture to the preview. `targets` gathers the URLs that the redirects and revisits so far lead to."""
    url = str(capture.address)
    if copy_prefix(capture.url):
        preview.copies.append(url)
        return
    preview.pages[url] = add_up(Findings(preview.pages.get(url, ())), read_statements(capture)).statements
    if _is_site_file(capture) or url in targets or _may_lead_to_rules(capture):
        add_record(preview, record, capture)
        last = preview.captures[-1] if preview.captures else None
        if last and last.target:
            targets.add(Revisit.parse(last.target).url)
        elif last and last.status == NOT_A_SITE_FILE and url not in targets:
            preview.captures.pop()


def _is_site_file(capture: Capture) -> bool:
    return capture.address.path in SITE_PATHS and capture.url[:4].lower() == "http"


def _may_lead_to_rules(capture: Capture) -> bool:
    """Whether a capture may be a redirect, the end of one or a licence, which another input's site file may need."""
    if capture.status not in (None, 200) or not capture.content:
        return True
    if _MARKUP.match(capture.content):
        return b"rslstandard" in bytes(capture.content[:4096])
    return not _OTHER_CONTENT.search(capture.content_type)


class OtherInputs(NamedTuple):
    """What the reading of one input must know from elsewhere."""

    pages: Mapping[str, Sequence[Statement]]
    """What pages said themselves, for their rendered copies."""
    earlier: Mapping[tuple[str | None, str], Findings] = {}
    """What an earlier run had found of this input's captures, by id and URL, so that lost files restore nothing."""

    def read(self, capture: Capture) -> Findings:
        """Give what a capture says itself, with what an earlier run found of it and, for a copy, what its page says."""
        findings = read_statements(capture)
        if self.earlier:
            earlier = self.earlier.get((capture.record_id, capture.url))
            if earlier:
                findings = add_up(findings, earlier)
        if self.pages:
            return self.with_its_page(findings, capture.url)
        return findings

    def with_its_page(self, findings: Findings, url: str) -> Findings:
        """Add to the findings on a rendered copy what its page said. Those on any other capture stay as they are."""
        if not copy_prefix(url):
            return findings
        page = parse_url(url)
        statements = self.pages.get(str(page))
        if not statements:
            return findings
        return add_up(findings, inherited(statements).about(page))


class SiteFileWatcher:
    """Stops the reading of an input whose site files were not gathered, as soon as it turns out to hold some."""

    def __init__(self, is_pipe: bool) -> None:
        """A pipe has no first reading. A file had one, unless it looked like one of Common Crawl's page files."""
        self._is_pipe = is_pipe
        self._files = _JoinedFiles()

    def see(self, record: Record, capture: Capture | None) -> None:
        self._files.see(record, capture)
        if self._is_pipe and capture and not self._files.is_common_crawl and _is_site_file(capture):
            raise WarcfilterError(
                f"it holds {capture.url}, but can be read only once, so that cannot be honoured; {SITES_ADVICE}"
            )
        self._refuse_joined_files()

    def end(self) -> None:
        self._files.end_file()
        self._refuse_joined_files()

    def _refuse_joined_files(self) -> None:
        files = self._files
        if files.has_site_files and (files.has_pages or files.seems_to_be_in_pages):
            raise WarcfilterError(
                "it joins files of pages and of robots.txt, and the latter cannot be gathered in time; name them "
                "apart, or run `warcfilter sites build` on it and give --sites STORE --forget sites"
            )
