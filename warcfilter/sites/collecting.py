"""Collects the site files in one input, as the rows that they add to a store."""

import re
from hashlib import blake2b

import msgspec
from fastwarc.warc import WarcHeader

from warcfilter.errors import WarcfilterError
from warcfilter.model import Capture, milliseconds, parse_date
from warcfilter.signals import SITE_PATHS
from warcfilter.signals.parsers.site_file import MAX_SITE_FILE_SIZE, parse_site_file
from warcfilter.sites.builder import Additions, input_stamp
from warcfilter.sites.format import CUT, FORMAT_VERSION, NO_RULES, NOT_A_SITE_FILE, UNDECODABLE, Key, pack, pack_screen
from warcfilter.storage.locations import Source
from warcfilter.storage.opening import open_source
from warcfilter.storage.streams import Progress
from warcfilter.urls import copy_prefix, parse_url, resolve
from warcfilter.warc.captures import is_capture, read_capture
from warcfilter.warc.codecs import zstd
from warcfilter.warc.derived import refuse_derived
from warcfilter.warc.reader import Loss, Reader
from warcfilter.warc.records import Record, clean_url

_MAX_URL_LENGTH = 4096
SITES_ADVICE = "give a store of the site files with --sites STORE, or go without them with --no-sites (sites=False)"
_FOUND = 302
_COMMON_CRAWL = re.compile(rb"(?i)isPartOf: *CC-MAIN-")
_RULE_WORDS = (b"user-agent", b"rslstandard", b"tdm-reservation", b"training")
_OTHER_CONTENT = re.compile(r"html|css|script|^(?:image|video|audio|font)/|pdf|zip")


def collect_site_files(
    max_record_size: int, salvage: bool, source: Source, progress: Progress
) -> tuple[Additions, dict[str, list[Loss]]]:
    """Every capture gets a row, since any may be the end of a site file's redirects."""
    additions, has_captures = Additions(input_stamp(source)), False
    with open_source(source, progress) as stream:
        reader = Reader(stream.read, max_record_size, salvage)
        for record in reader:
            if is_capture(record):
                has_captures = True
                record.block_end = min(record.block_end, record.block_start + 4 * MAX_SITE_FILE_SIZE)
                _add_record(additions, record, read_capture(record))
            else:
                refuse_derived(record, has_captures)
        additions.checksum = f"{stream.content().xxh128} format {FORMAT_VERSION}"
    if not source.version:
        additions.stamp += additions.checksum  # Without a version, it must be read again to be recognised.
    return additions, {source.shown: reader.losses} if reader.losses else {}


class Watcher:
    """Picks out the site files, and what they lead to, while an input is read for its pages.

    Common Crawl keeps its site files in WARC files of their own, which start with one. Its other files are not watched.
    """

    def __init__(self, is_stream: bool = False) -> None:
        self._additions, self._is_stream = Additions(""), is_stream
        self._targets: set[str] = set()
        self._is_common_crawl = self._has_site_files = self.is_over = False

    def __call__(self, record: Record, capture: Capture | None) -> None:
        if capture is None:
            self._is_common_crawl |= record.type == "warcinfo" and bool(_COMMON_CRAWL.search(record.block))
        elif self.is_over:
            return
        elif capture.address.path in SITE_PATHS and capture.url[:4].lower() == "http":
            if self._is_stream:
                raise WarcfilterError(
                    f"it holds {capture.url}, but can be read only once, so that cannot be honoured; {SITES_ADVICE}"
                )
            self._has_site_files = True
            self._add(record, capture)
        elif self._is_common_crawl and not self._has_site_files:
            self.is_over = True
        elif (self._targets and str(capture.address) in self._targets) or _may_hold_rules(capture):
            self._add(record, capture)

    def _add(self, record: Record, capture: Capture) -> None:
        _add_record(self._additions, record, capture)
        if self._additions.captures and (target := self._additions.captures[-1][5]):
            self._targets.add(target.partition("\n")[0])

    def found(self) -> bytes:
        """The site files as encoded additions to a store, or nothing if there were none."""
        return msgspec.msgpack.encode(self._additions) if self._has_site_files else b""


def _may_hold_rules(capture: Capture) -> bool:
    """A licence, or the end of a redirect, may come before the site file that leads to it."""
    if "html" in capture.content_type or not capture.content:
        return False
    return any(map(bytes(capture.content[:4096]).lower().__contains__, _RULE_WORDS))


def _add_record(additions: Additions, record: Record, capture: Capture) -> None:
    status, location = capture.status or 200, capture.headers.get("location", [""])[0]
    if 300 <= status < 400 and location:
        add_capture(additions, capture, status, _target(capture, location.encode("latin-1", "replace")))
    elif record.type == "revisit" and status < 400:
        # It repeats another capture, which is like a redirect to that one's URL and time.
        original = record.headers.get_bytes(WarcHeader.WARC_REFERS_TO_TARGET_URI) or b""
        time = milliseconds(parse_date(record.headers.get(WarcHeader.WARC_REFERS_TO_DATE)))
        names = (record.headers.get(WarcHeader.WARC_REFERS_TO), capture.digest)
        keys = " ".join(str(_key(name.encode())) for name in names if name)
        add_capture(additions, capture, _FOUND, f"{_target(capture, original)}\n{time // 1000 if time else ''}\n{keys}")
    else:
        add_capture(additions, capture, status)


def add_capture(additions: Additions, capture: Capture, status: int, target: str = "") -> None:
    if (
        capture.address.scheme not in ("http", "https")
        or len(capture.url) > _MAX_URL_LENGTH
        or copy_prefix(capture.url)
    ):
        return
    key, body = Key.of(capture.address, SITE_PATHS), NO_RULES
    if 200 <= status < 300:
        is_wanted = bool(key.path) or not _OTHER_CONTENT.search(capture.content_type)
        if capture.content is None:
            status = UNDECODABLE
        elif not (body := _add_body(additions, capture.content, is_wanted)):
            status = NOT_A_SITE_FILE
        else:
            status = CUT if _is_cut(capture) else status
            additions.originals |= {
                _key(name.encode()): (status, body) for name in (capture.record_id, capture.digest) if name
            }
    seconds = max(0, (milliseconds(capture.fetch_time) or 0) // 1000)
    additions.captures.append((*key, seconds, status, target, body))


def _is_cut(capture: Capture) -> bool:
    promised = "" if "content-encoding" in capture.headers else capture.headers.get("content-length", [""])[0]
    return capture.is_truncated or (promised.isdecimal() and int(promised[:20]) > len(capture.content or b""))


def _key(data: bytes | memoryview) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def _add_body(additions: Additions, text: memoryview, is_wanted: bool) -> int:
    """Parse each distinct body once, and give its id. One that is not wanted is kept only if it holds rules."""
    text = text[: MAX_SITE_FILE_SIZE + 1]
    if (key := _key(text)) not in additions.bodies:
        content = parse_site_file(text)
        if not is_wanted and not content.has_rules:
            return NO_RULES
        additions.bodies[key] = pack(content), pack_screen(content), zstd.compress(text)
    return key


def _target(capture: Capture, location: bytes) -> str:
    return str(parse_url(resolve(capture.url, clean_url(location[:_MAX_URL_LENGTH]))))
