"""Turns a response, resource or revisit record into a capture. Knows HTTP, and only one record at a time."""

import base64
import re
from collections.abc import Mapping

from fastwarc.warc import HeaderMap, WarcHeader

from warcfilter.dates import parse_date
from warcfilter.model import Capture
from warcfilter.urls import parse_url
from warcfilter.warc.bodies import MAX_BODY_SIZE, decode_body, decode_unlabelled
from warcfilter.warc.records import MAX_HEAD_SIZE, Headers, Record, find_blank_line, make_headers, parse_head

_CAPTURE_TYPES = frozenset({"response", "resource", "revisit"})
_OTHER_TYPES = frozenset({"", "warcinfo", "request", "metadata", "conversion", "continuation"})
# Old servers leave out the version or even the protocol, and radio streams say ICY.
_STATUS_LINE = re.compile(
    rb"\s{0,64}(HTTP/(?:\d(?:\.\d)?)?|(?:HTTP|ICY)(?=[ \t]+\d{3}\b)|(?=\d{3} [a-z ]*\r?\n[\w-]+:))[ \t]*(\d{3}\b)?",
    re.IGNORECASE,
)
_HEADER_LINE = re.compile(rb"[\w-]+:")
_MAX_INTERIM_RESPONSES = 16
_CODING_HEADERS = frozenset({"content-encoding", "transfer-encoding"})

_DATE = WarcHeader.WARC_DATE
_DIGEST = WarcHeader.WARC_PAYLOAD_DIGEST
_TYPE = WarcHeader.CONTENT_TYPE
_IDENTIFIED_TYPE = WarcHeader.WARC_IDENTIFIED_PAYLOAD_TYPE
_TRUNCATED = WarcHeader.WARC_TRUNCATED


def is_capture(record: Record) -> bool:
    """Whether a record is a capture. One of an unknown type is if it holds a response, so that none goes unjudged."""
    kind = record.type
    return kind in _CAPTURE_TYPES or (kind not in _OTHER_TYPES and bool(_STATUS_LINE.match(record.block)))


def read_capture(record: Record) -> Capture:
    """Return the capture that a record holds, with its body decoded."""
    status, headers, body = _split_response(record)
    warc_headers = record.headers
    capture = make_capture(record.url, Headers(headers), body, status, warc_headers.get(_IDENTIFIED_TYPE))
    capture.record_id = record.id or None
    capture.fetch_time = parse_date(warc_headers.get(_DATE))
    capture.digest = bare_base32(warc_headers.get(_DIGEST))
    capture.is_truncated |= _TRUNCATED in warc_headers
    return capture


def make_capture(
    url: str,
    headers: Mapping[str, tuple[str, ...]],
    body: memoryview | None,
    status: int | None = None,
    identified_type: str | None = None,
) -> Capture:
    """Build a capture from the parts of an HTTP response, and undo the codings of its body."""
    is_whole = True
    if body is not None and (not _CODING_HEADERS.isdisjoint(headers) or len(body) > MAX_BODY_SIZE):
        lines = headers.get("content-encoding", ()) + headers.get("transfer-encoding", ())
        codings = ",".join(lines).lower().replace(",", " ").split()
        body, is_whole = decode_body(body, codings)
    content_type = ", ".join(headers.get("content-type", ())).lower()
    capture = Capture(url, parse_url(url), headers, body, status, content_type, (identified_type or "").lower())
    capture.is_truncated = not is_whole
    if body and body[0] != 0x3C and (capture.is_page or "svg" in content_type):  # Most start with `<`.
        capture.content = decode_unlabelled(body)
    return capture


def _split_response(record: Record) -> tuple[int | None, HeaderMap, memoryview | None]:
    """Return a record's HTTP status, headers and body, past any interim responses such as 100 Continue.

    A block that is no HTTP response is all body. The body is None if no end of the headers is in reach.
    """
    block = record.block
    line = _STATUS_LINE.match(block)
    if line is None or record.type == "resource":
        declared = record.headers.get(_TYPE) or ""
        if not declared.lower().startswith("application/http"):
            return None, make_headers([("Content-Type", declared)]), block
        if line is None and not _HEADER_LINE.match(block):
            return None, make_headers([]), block
    for _ in range(_MAX_INTERIM_RESPONSES):
        status = int(line[2]) if line and line[2] else None
        start = line.start(1) if line else 0
        blank = find_blank_line(block, start, MAX_HEAD_SIZE)
        if blank is None and len(block) > MAX_HEAD_SIZE:
            break
        end = blank.end() if blank else len(block)
        head = bytes(block[start:end])
        block = block[end:]
        if status is not None and status < 200:
            line = _STATUS_LINE.match(block)
            if line:
                continue
        return status, parse_head(head if status else b"HTTP/1.1\n" + head), block
    return None, make_headers([]), None


def bare_base32(digest: str | None) -> str | None:
    """Return a digest without its algorithm's name, and in base 32 if it was written in hexadecimal."""
    algorithm, _, value = (digest or "").rpartition(":")
    if len(value) in (40, 64) or algorithm == "md5":
        try:
            return base64.b32encode(bytes.fromhex(value)).decode().rstrip("=")
        except ValueError:
            pass
    return value or None
