"""Blocks of header lines, which WARC and HTTP write alike."""

import re
from collections.abc import Iterable

from fastwarc.warc import HeaderMap, WarcRecord

MAX_HEAD_SIZE = 1 << 20
find_blank_line = re.compile(rb"\n\r{0,2}\n").search


def parse_head(head: bytes) -> HeaderMap:
    """Parse a first line and its header lines, as Latin-1, with any line ends.

    FastWARC's quirks mode for HTTP is its one parser that takes LF and mixed line ends.
    """
    record = WarcRecord()
    record.set_bytes_content(head)
    record.is_http = True
    record.parse_http("none", 2 * MAX_HEAD_SIZE, True)
    return record.http_headers


def make_headers(pairs: Iterable[tuple[str, str]]) -> HeaderMap:
    headers = HeaderMap()
    for name, value in pairs:
        headers.append(name.strip(), " ".join(value.split()))
    return headers
