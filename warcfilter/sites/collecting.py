"""Collects the site files in one input, as the rows that they add to a store.

Knows WARC records and what to keep of each. It writes to no database.
"""

import re
from compression import zstd

from fastwarc.warc import WarcHeader
from msgspec.structs import replace

from warcfilter.dates import milliseconds, parse_date, plausible
from warcfilter.model import Capture
from warcfilter.signals import SITE_PATHS
from warcfilter.signals.parsers.site_file import MAX_SITE_FILE_SIZE, SiteContent, parse_site_file
from warcfilter.sites.additions import Additions, Body, CaptureRow, hash_of, input_stamp
from warcfilter.sites.format import (
    FAILED,
    FETCH_ERROR,
    MISLABELLED,
    NO_RULES,
    NO_TEXT,
    NOT_A_SITE_FILE,
    UNASKED,
    UNASKED_MARK,
    UNVERIFIED,
    UNVERIFIED_FIELD,
    Key,
    Revisit,
    pack,
    pack_outline,
)
from warcfilter.sites.outcomes import status_to_store
from warcfilter.storage.locations import Source
from warcfilter.storage.opening import open_source
from warcfilter.storage.streams import Progress
from warcfilter.urls import copy_prefix, parse_url, resolve
from warcfilter.warc.captures import is_capture, read_capture
from warcfilter.warc.derived import refuse_derived
from warcfilter.warc.reader import Loss, Reader
from warcfilter.warc.records import MAX_HEAD_SIZE, Record, clean_url, find_blank_line

_MAX_URL_LENGTH = 4096
_FOUND = 302
_PROSE_LINE = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?+[ \t]*+(?!#|\r?$|[\w -]{1,40}[:=])")


def collect_site_files(
    max_record_size: int, salvage: bool, source: Source, progress: Progress
) -> tuple[Additions, dict[str, list[Loss]]]:
    """Read one input, and give its rows and what salvaging lost of it.

    Every capture gets a row, since any may be the end of a site file's redirects.
    """
    additions = Additions(input_stamp(source))
    has_captures = False
    with open_source(source, progress) as stream:
        reader = Reader(stream.read, max_record_size, salvage)
        for record in reader:
            if is_capture(record):
                has_captures = True
                record.block_end = min(record.block_end, record.block_start + 4 * MAX_SITE_FILE_SIZE)
                add_record(additions, record, read_capture(record))
            elif record.type == "metadata" and record.block[: len(FETCH_ERROR)] == FETCH_ERROR:
                add_capture(additions, read_capture(record), FAILED)
            elif record.type == "metadata" and record.block[: len(UNASKED_MARK)] == UNASKED_MARK:
                add_capture(additions, read_capture(record), UNASKED)
            else:
                refuse_derived(record, has_captures)
        additions.checksum = stream.content().xxh128
    if not source.version:
        additions.stamp += additions.checksum  # Without a version, it must be read again to be recognised.
    losses = {source.shown: reader.losses} if reader.losses else {}
    return additions, losses


def add_record(additions: Additions, record: Record, capture: Capture) -> None:
    """Add the row for a record, which may be a redirect, a revisit or a plain reply."""
    status = capture.status or 200
    if record.type == "response" and not _has_whole_head(record, capture):
        capture = replace(capture, is_truncated=True)
    is_verified = UNVERIFIED_FIELD not in record.headers
    target = redirect_target(capture) if 300 <= status < 400 else ""
    if target:
        add_capture(additions, capture, status, target, is_verified)
    elif record.type == "revisit" and status < 400:
        # It repeats another capture, which is like a redirect to that one's URL and time.
        original = record.headers.get_bytes(WarcHeader.WARC_REFERS_TO_TARGET_URI) or b""
        time = milliseconds(parse_date(record.headers.get(WarcHeader.WARC_REFERS_TO_DATE)))
        names = (record.headers.get(WarcHeader.WARC_REFERS_TO), capture.digest)
        keys = tuple(hash_of(name.encode()) for name in names if name)
        revisit = Revisit(_target(capture, original), (time or 0) // 1000, keys)
        add_capture(additions, capture, _FOUND, str(revisit))
    else:
        add_capture(additions, capture, status, is_verified=is_verified)


def add_capture(
    additions: Additions, capture: Capture, status: int, target: str = "", is_verified: bool = True
) -> None:
    if (
        capture.address.scheme not in ("http", "https")
        or len(capture.url) > _MAX_URL_LENGTH
        or copy_prefix(capture.url)
    ):
        return
    key = Key.of(capture.address, SITE_PATHS)
    status = status_to_store(capture, status, is_verified)
    body = NO_RULES
    if (200 <= status < 300 or status in (MISLABELLED, UNVERIFIED)) and capture.content is not None and not target:
        body = _add_body(additions, capture.content, is_site_file=bool(key.path))
        if body:
            names = filter(None, (capture.record_id, capture.digest))
            additions.originals |= {hash_of(name.encode()): (status, body) for name in names}
        elif status != UNVERIFIED:
            status = NOT_A_SITE_FILE
    seconds = (plausible(milliseconds(capture.fetch_time)) or 0) // 1000
    additions.captures.append(CaptureRow(*key, seconds, status, target, body))


def _has_whole_head(record: Record, capture: Capture) -> bool:
    """Whether a reply's headers came to their end. Only a whole reply can say that a site's file is now empty."""
    if capture.status is None:
        return bool(capture.content)
    return bool(capture.content) or find_blank_line(record.block, 0, MAX_HEAD_SIZE) is not None


def _add_body(additions: Additions, body: memoryview, is_site_file: bool) -> int:
    """Parse each distinct body once, and give its id.

    A capture at any other URL may be a page that is to be dropped, so nothing of it is kept but rules.
    """
    body = body[: MAX_SITE_FILE_SIZE + 1]
    key = hash_of(body)
    if key in additions.bodies:
        return key
    content = parse_site_file(body)
    if is_site_file:
        keeps_text = content.has_rules or not content.is_web_page
    else:
        keeps_text = _holds_only_rules(body, content)
        if not (keeps_text or content.robots or content.mended_robots):
            return NO_RULES
    text = zstd.compress(body) if keeps_text else NO_TEXT
    additions.bodies[key] = Body(pack(content), pack_outline(content), text)
    return key


def _holds_only_rules(body: memoryview, content: SiteContent) -> bool:
    if content.syntax == ("tdmrep",):
        return not content.tdmrep or any(entry.reservation for entry in content.tdmrep)
    return content.licence is not None or (bool(content.syntax or content.has_rules) and not _PROSE_LINE.search(body))


def redirect_target(capture: Capture) -> str:
    location = capture.headers.get("location", [""])[0]
    if not location:
        return ""
    return _target(capture, location.encode("latin-1", "replace"))


def _target(capture: Capture, location: bytes) -> str:
    return str(parse_url(resolve(capture.url, clean_url(location[:_MAX_URL_LENGTH]))))
