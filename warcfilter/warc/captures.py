"""Turns a response, resource or revisit record into a capture."""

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

_DATE, _DIGEST, _TYPE = WarcHeader.WARC_DATE, WarcHeader.WARC_PAYLOAD_DIGEST, WarcHeader.CONTENT_TYPE
_IDENTIFIED_TYPE, _TRUNCATED = WarcHeader.WARC_IDENTIFIED_PAYLOAD_TYPE, WarcHeader.WARC_TRUNCATED


def is_capture(record: Record) -> bool:
    """A record of an unknown type counts too if it holds a response, so that none passes unjudged."""
    kind = record.type
    return kind in _CAPTURE_TYPES or (kind not in _OTHER_TYPES and bool(_STATUS_LINE.match(record.block)))


def read_capture(record: Record) -> Capture:
    (status, headers, body), warc = _split_response(record), record.headers
    capture = make_capture(record.url, Headers(headers), body, status, warc.get(_IDENTIFIED_TYPE))
    capture.record_id = record.id or None
    capture.fetch_time, capture.digest = parse_date(warc.get(_DATE)), bare_base32(warc.get(_DIGEST))
    capture.is_truncated |= _TRUNCATED in warc
    return capture


def make_capture(
    url: str,
    headers: Mapping[str, tuple[str, ...]],
    body: memoryview | None,
    status: int | None = None,
    identified_type: str | None = None,
) -> Capture:
    is_whole = True
    if body is not None and (not _CODING_HEADERS.isdisjoint(headers) or len(body) > MAX_BODY_SIZE):
        lines = headers.get("content-encoding", ()) + headers.get("transfer-encoding", ())
        body, is_whole = decode_body(body, ",".join(lines).lower().replace(",", " ").split())
    content_type = ", ".join(headers.get("content-type", ())).lower()
    capture = Capture(url, parse_url(url), headers, body, status, content_type, (identified_type or "").lower())
    capture.is_truncated = not is_whole
    if body and body[0] != 0x3C and (capture.is_page or "svg" in content_type):  # Most start with `<`.
        capture.content = decode_unlabelled(body)
    return capture


def _split_response(record: Record) -> tuple[int | None, HeaderMap, memoryview | None]:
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
        head, block = bytes(block[start:end]), block[end:]
        if status is None or status >= 200 or not (line := _STATUS_LINE.match(block)):
            return status, parse_head(head if status else b"HTTP/1.1\n" + head), block
    return None, make_headers([]), None


def bare_base32(digest: str | None) -> str | None:
    algorithm, _, value = (digest or "").rpartition(":")
    if len(value) in (40, 64) or algorithm == "md5":
        try:
            return base64.b32encode(bytes.fromhex(value)).decode().rstrip("=")
        except ValueError:
            pass
    return value or None
