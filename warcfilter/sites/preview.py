"""A first reading of an input, for what the other inputs must know before any page is judged."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from warcfilter.errors import DamageError, OtherFormatError, WarcfilterError
from warcfilter.model import Capture, Findings, Statement, add_up, inherited
from warcfilter.signals import SITE_PATHS, read_statements
from warcfilter.sites.builder import Additions
from warcfilter.sites.collecting import add_record
from warcfilter.sites.format import NOT_A_SITE_FILE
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
        return any(path for _, path, *_ in self.captures)


def preview_input(source: Source, max_record_size: int, salvage: bool) -> Preview:
    """Common Crawl's page files are given up after their start, and tell nothing.

    They have the same warcinfo as its robotstxt files, and either may start with a capture of the other kind, so the
    majority decides. A slice of one has no warcinfo, and must show more pages that CCBot asked for.
    """
    preview, targets = Preview(""), set[str]()
    is_common_crawl = is_by_ccbot = False
    captures = site_files = pages = size = 0
    # Damage is reported when the input is read for its pages.
    with suppress(DamageError, OtherFormatError), open_source(source) as stream:
        for record in Reader(stream.read, max_record_size, salvage):
            if not is_capture(record):
                is_common_crawl |= _is_common_crawls_warcinfo(record)
                is_by_ccbot |= record.type == "request" and bool(_CCBOT.search(record.block))
                continue
            capture = read_capture(record)
            _add(preview, targets, record, capture)
            captures, size = captures + 1, size + len(record.block)
            site_files += _is_site_file(capture)
            pages += capture.status == 200 and capture.is_page and not _is_site_file(capture)
            if is_common_crawl and captures == _CAPTURES_THAT_TELL and pages >= site_files:
                break
            if is_by_ccbot and size > _BYTES_THAT_TELL and not site_files:
                return Preview("")
    return Preview("") if is_common_crawl and pages >= site_files else preview


def _add(preview: Preview, targets: set[str], record: Record, capture: Capture) -> None:
    url = str(capture.address)
    if copy_prefix(capture.url):
        preview.copies.append(url)
        return
    preview.pages[url] = add_up(Findings(preview.pages.get(url, ())), read_statements(capture)).statements
    if _is_site_file(capture) or url in targets or _may_lead_to_rules(capture):
        add_record(preview, record, capture)
        if preview.captures and (target := preview.captures[-1][5]):
            targets.add(target.partition("\n")[0])
        elif preview.captures and preview.captures[-1][4] == NOT_A_SITE_FILE and url not in targets:
            preview.captures.pop()


def _is_site_file(capture: Capture) -> bool:
    return capture.address.path in SITE_PATHS and capture.url[:4].lower() == "http"


def _may_lead_to_rules(capture: Capture) -> bool:
    """A redirect, its end or a licence may lie in another input than the site file that leads to it."""
    if capture.status not in (None, 200) or not capture.content:
        return True
    if _MARKUP.match(capture.content):
        return b"rslstandard" in bytes(capture.content[:4096])
    return not _OTHER_CONTENT.search(capture.content_type)


def _is_common_crawls_warcinfo(record: Record) -> bool:
    return record.type == "warcinfo" and bool(_COMMON_CRAWL.search(record.block))


class OtherInputs(NamedTuple):
    """What the reading of one input must know from elsewhere."""

    pages: Mapping[str, Sequence[Statement]]
    """What pages said themselves, for their rendered copies."""
    earlier: Mapping[tuple[str | None, str], Findings] = {}
    """What an earlier run had found of this input's captures, by id and URL, so that lost files restore nothing."""

    def read(self, capture: Capture) -> Findings:
        own = read_statements(capture)
        if self.earlier and (earlier := self.earlier.get((capture.record_id, capture.url))):
            own = add_up(own, earlier)
        return self.with_its_page(own, capture.url) if self.pages else own

    def with_its_page(self, own: Findings, url: str) -> Findings:
        if copy_prefix(url) and (said := self.pages.get(str(page := parse_url(url)))):
            return add_up(own, inherited(said).about(page))
        return own


class StreamWatcher:
    """A stream has no first reading, so a site file among its pages comes too late. Common Crawl keeps them apart."""

    _is_common_crawl = False

    def __call__(self, record: Record, capture: Capture | None) -> None:
        self._is_common_crawl |= _is_common_crawls_warcinfo(record)
        if capture and not self._is_common_crawl and _is_site_file(capture):
            raise WarcfilterError(
                f"it holds {capture.url}, but can be read only once, so that cannot be honoured; {SITES_ADVICE}"
            )
