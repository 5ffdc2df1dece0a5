"""The rows that one input adds to a store, on their way from a worker to the build.

Knows the rows' shapes and how an input is recognised. It opens no input and no database.
"""

from compression import zstd
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from warcfilter.signals.parsers.site_file import parse_site_file
from warcfilter.sites.format import NO_TEXT, pack, pack_outline, unpack
from warcfilter.storage.locations import Source

PLACE_LENGTH = 16
"""So many characters of an input's stamp tell where it lies, and the rest its version."""


class CaptureRow(NamedTuple):
    """A `Key` and its `Reply`."""

    site: str
    path: str
    twin: int
    time: int
    status: int
    target: str
    body: int


class Body(NamedTuple):
    content: bytes
    outline: bytes | None
    text: bytes | None
    """Compressed. It is `NO_TEXT` or None if it was not kept."""

    def parsed_again(self) -> Body:
        """Give what today's parsers make of the text, or without one, today's outline of the stored rules."""
        if self.text in (NO_TEXT, None):
            return self._replace(outline=pack_outline(unpack(self.content)))
        content = parse_site_file(memoryview(zstd.decompress(self.text or b"")))
        return Body(pack(content), pack_outline(content), self.text)


class Additions(msgspec.Struct):
    stamp: str
    checksum: str = ""
    """Tells the input's content. A large input comes in several parts, and only the last has one."""
    captures: list[CaptureRow] = []
    bodies: dict[int, Body] = {}
    originals: dict[int, tuple[int, int]] = {}
    """The status and body of each capture, under hashes of the id and the digest by which a revisit may name it."""
    undated: list[CaptureRow] = []
    """The rows of a table that gave no date. Each has the present time, unless the store has dated it before."""


def input_stamp(source: Source) -> str:
    """Recognise an input without telling where it lay. If its version is unknown, this is only a stamp's start."""
    version = xxh3_64_hexdigest(f"{source.size} {source.version}".encode()) if source.version else ""
    return f"{xxh3_64_hexdigest(source.shown.encode())}-{version}"


def hash_of(data: bytes | memoryview) -> int:
    """Make an id that no publisher can choose to collide with another's."""
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)
