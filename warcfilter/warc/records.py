"""One WARC record, its header lines, and how to tell where it ends (ISO 28500, section 4).

Knows inflated bytes, and nothing of compression or of other records.
"""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from fastwarc.warc import HeaderMap, WarcHeader, WarcRecord
from msgspec import Struct

from warcfilter.errors import DamageError
from warcfilter.warc.codecs import Bytes

MAX_HEAD_SIZE = 1 << 20
find_blank_line = re.compile(rb"\n\r{0,2}\n").search


class Headers(Mapping[str, tuple[str, ...]]):
    """Every line of each header, under its name in lower case. Values are only decoded when asked for."""

    __slots__ = ("_headers", "_names")

    def __init__(self, headers: HeaderMap) -> None:
        self._headers = headers
        names = headers.keys()
        # This runs for each page, and one call to `lower` is faster than one for each name.
        self._names = dict.fromkeys("\n".join(names).lower().split("\n") if names else ())

    def __getitem__(self, name: str) -> tuple[str, ...]:
        lines = self.get(name)
        if lines:
            return lines
        raise KeyError(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self._headers.get_multiple(name) if name.lower() in self._names else default

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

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


MAX_RECORD_SIZE = 256 << 20

RECORD_MAGIC = b"WARC/"
VERSION_LINE = re.compile(rb"WARC/\d\.\d{1,2}[ \r]{0,3}\n")
_NO_HEADERS = HeaderMap()
_NOT_UTF8 = re.compile("[\udc80-\udcff]")

# An enum look-up is several times faster than one by name, and a global is faster than an attribute.
_TYPE = WarcHeader.WARC_TYPE
_ID = WarcHeader.WARC_RECORD_ID
_LENGTH = WarcHeader.CONTENT_LENGTH
_URL = WarcHeader.WARC_TARGET_URI
_CONCURRENT = WarcHeader.WARC_CONCURRENT_TO
_REFERS = WarcHeader.WARC_REFERS_TO


class Record(Struct, gc=False):
    """A record's parsed head, and its place in a buffer: `start`, head, block, line ends, `end`."""

    type: str
    """The type in lower case, or nothing for a member that holds no record, such as a zstd dictionary."""
    id: str
    links: tuple[str, ...]
    """The ids of the records that it names as concurrent or as its source."""
    target: bytes
    """`WARC-Target-URI` as it is written."""
    headers: HeaderMap
    data: Bytes
    """A buffer that holds the record from `start` to `end`."""
    start: int
    block_start: int
    block_end: int
    end: int
    offset: int | None = None
    """Where `stored` lies in the input. None when the record has no member of its own."""
    stored: Bytes | None = None
    """Its bytes as the input has them, which are copied to the output."""
    description: Any = None
    """If this is a WAT record, what it says of the WARC record."""

    @property
    def url(self) -> str:
        return clean_url(self.target)

    @property
    def block(self) -> memoryview:
        return memoryview(self.data)[self.block_start : self.block_end]

    @property
    def inflated(self) -> memoryview:
        return memoryview(self.data)[self.start : self.end]


def keep_only_stored(records: list[Record]) -> None:
    """Free all that writing these records does not need, so that the next ones reuse memory that is still cached."""
    for record in records:
        if record.stored is not None:
            record.data = b""
            record.headers = _NO_HEADERS


def size_of(records: list[Record]) -> int:
    """The bytes that these records occupy in memory."""
    size = 0
    for record in records:
        size += record.end - record.start if record.data else len(record.stored or b"")
    return size


def filler(offset: int, stored: Bytes) -> Record:
    """Return a stand-in for a member that holds no record, so that its bytes are copied too."""
    return Record("", "", (), b"", _NO_HEADERS, b"", 0, 0, 0, 0, offset, stored)


def clean_url(raw: bytes) -> str:
    """Decode a header's URL, with any bytes that are not UTF-8 percent-encoded, and without angle brackets."""
    try:
        url = raw.decode()
    except UnicodeDecodeError:
        url = _NOT_UTF8.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", raw.decode(errors="surrogateescape"))
    return url[1:-1].strip() if url[:1] == "<" and url[-1] == ">" else url


def read_head(data: Bytes, start: int, offset: int, max_size: int) -> Record | None:
    """Parse the record that starts at `start`, whose block may run past `data`. None if its head does."""
    if not VERSION_LINE.match(data, start):
        seen = bytes(data[start : start + 24])
        if len(seen) < 13 and b"\n" not in seen and RECORD_MAGIC.startswith(seen[:5]):
            return None
        raise DamageError(offset, f"expected a WARC record, but found {seen!r}")
    blank = find_blank_line(data, start, start + MAX_HEAD_SIZE)
    if blank is None:
        if len(data) - start < MAX_HEAD_SIZE:
            return None
        raise DamageError(offset, "a record's headers are longer than 1 MiB")
    block_start = blank.end()
    headers = parse_head(bytes(data[start:block_start]))
    lengths = headers.get_bytes_multiple(_LENGTH)
    kinds = headers.get_multiple(_TYPE)
    if not lengths or not lengths[0].isdigit() or len(lengths[0]) > 30 or lengths.count(lengths[0]) < len(lengths):
        raise DamageError(offset, "a record has no single valid Content-Length")
    if len(kinds) != 1 or not kinds[0]:  # Two mean that a cut head ran into the next record.
        raise DamageError(offset, "a record has no single WARC-Type")
    size = int(lengths[0])
    if size > max_size:
        raise DamageError(
            offset, f"a record of {size:,} bytes is over the limit of {max_size:,} (see --max-record-size)"
        )
    links = headers.get_multiple(_CONCURRENT) + headers.get_multiple(_REFERS)
    end = block_start + size
    record_id = headers.get(_ID) or ""
    target = headers.get_bytes(_URL) or b""
    return Record(kinds[0].lower(), record_id, links, target, headers, data, start, block_start, end, end)


def digest_matches(record: Record) -> bool | None:
    """Whether the block has its stated digest. None if it states none that we can check."""
    algorithm, _, stated = (record.headers.get(WarcHeader.WARC_BLOCK_DIGEST) or "").partition(":")
    algorithm = algorithm.lower().replace("-", "")
    if algorithm not in ("md5", "sha1", "sha256", "sha512"):
        return None
    digest = hashlib.new(algorithm, record.block).digest()
    spellings = (base64.b32encode(digest), base64.b16encode(digest), base64.b64encode(digest))
    return stated.rstrip("=").upper() in (text.decode().rstrip("=").upper() for text in spellings)


def header_lines(pairs: Iterable[tuple[str, str | Sequence[str]]]) -> dict[str, tuple[str, ...]]:
    """Gather headers that come as names with a line or a list of lines, in the form that a capture has them."""
    headers: dict[str, tuple[str, ...]] = {}
    for name, value in pairs:
        name = name.strip().lower()
        lines = (value,) if isinstance(value, str) else tuple(value)
        headers[name] = headers[name] + lines if name in headers else lines
    return headers
