"""Blocks of header lines, which WARC and HTTP write alike."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fastwarc.warc import HeaderMap, WarcRecord

MAX_HEAD_SIZE = 1 << 20
find_blank_line = re.compile(rb"\n\r{0,2}\n").search


class Headers(Mapping[str, tuple[str, ...]]):
    """Every line of each header, under its name in lower case. Values are only decoded when asked for."""

    __slots__ = ("_headers", "names")

    def __init__(self, headers: HeaderMap) -> None:
        self._headers = headers
        self.names = "\n".join(headers.keys()).lower().split("\n") if len(headers) else []

    def __getitem__(self, name: str) -> tuple[str, ...]:
        if lines := self.get(name):
            return lines
        raise KeyError(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self._headers.get_multiple(name) if name.lower() in self.names else default

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(self.names))

    def __len__(self) -> int:
        return len(set(self.names))

    def __repr__(self) -> str:
        return repr(dict(self))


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
