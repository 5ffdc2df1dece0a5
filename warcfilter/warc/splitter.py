"""Finds the records in inflated bytes that arrive in arbitrary pieces.

Knows record heads and lengths, and nothing of compression. A Content-Length is not trusted by itself: the next record
must start where it points, and the block must not seem to have swallowed other records.
"""

import re
from collections.abc import Iterator
from itertools import islice

import stringzilla

from warcfilter.errors import DamageError
from warcfilter.warc.codecs import Bytes
from warcfilter.warc.records import (
    MAX_HEAD_SIZE,
    RECORD_MAGIC,
    VERSION_LINE,
    Record,
    digest_matches,
    find_blank_line,
    parse_head,
    read_head,
)

WRONG_LENGTH = "a record's Content-Length does not match its content"

_RECORD_START = re.compile(VERSION_LINE.pattern + rb"(?i:WARC-|Content-)")
_MAX_INNER_RECORDS = 1000
_LINE_ENDS = re.compile(rb"[\r\n]*")


class Splitter:
    """A buffer into which `add` puts bytes, and from which `next_record` takes records."""

    def __init__(self, max_record_size: int) -> None:
        self._max_size = max_record_size
        self._data: Bytes = b""
        self._position = 0
        self._added: list[Bytes] = []
        # The size at which the next record is whole. Joining a large record's pieces only then keeps the time linear.
        self._needed = 0
        self.size = 0
        """The bytes that are in no record yet."""
        self.consumed = 0
        """The bytes that have been handed out or skipped."""

    def add(self, data: Bytes) -> None:
        self._added.append(data)
        self.size += len(data)

    def is_blank(self) -> bool:
        """Whether it holds nothing but line ends."""
        return self._needed <= self.size + 1 and self._after_line_ends(self._join()) == len(self._data)

    def next_record(self, offset: int, last_trailer: int | None) -> Record | None:
        """Return the next record, or None if it is not complete yet. Errors name `offset`.

        Only what follows a record proves its length right. So one that reaches the end of the data counts only
        if `last_trailer` is given, and it is followed by at least that many bytes of line ends.
        """
        if self.size < self._needed:
            return None
        start = self._join()
        data = self._data
        head = self._after_line_ends(start)
        record = read_head(data, head, offset, self._max_size) if head < len(data) else None
        end = head
        trailer_size = 0
        if record and record.end <= len(data):
            end = self._after_line_ends(record.block_end)
            trailer_size = end - record.block_end
        if head - start > MAX_HEAD_SIZE or trailer_size > MAX_HEAD_SIZE:
            raise DamageError(offset, "more than 1 MiB of blank lines between records")
        if record is None or record.block_end > len(data):
            self._needed = record.block_end - start if record else 0
            return None
        following = bytes(data[end : end + 5])
        if not RECORD_MAGIC.startswith(following) and not _ends_before_junk(record, end):
            raise DamageError(offset, f"{WRONG_LENGTH}, or junk follows it: {bytes(data[end : end + 24])!r}")
        may_end = last_trailer is not None and trailer_size >= last_trailer
        if len(following) < 5 and not may_end:
            return None
        if self._swallows_records(record):
            raise DamageError(offset, f"{WRONG_LENGTH}: it takes in the records after it")
        record.start = start
        record.end = end
        self._advance(end)
        return record

    def skip_damage(self, resuming: bool, at_end: bool) -> bool:
        """Go on to where the next record starts, and return False if none does in the data so far.

        Unless this is `resuming` an earlier search, the data starts with the damaged record, which is passed over.
        """
        start = self._join()
        search_from = start if resuming else self._after_line_ends(start) + 1
        match = _RECORD_START.search(self._data, search_from)
        if match:
            self._advance(match.start())
            return True
        held_back = 0 if at_end else 24  # The last bytes may be the beginning of a record.
        self._advance(max(start, len(self._data) - held_back))
        return False

    def _join(self) -> int:
        """Make one buffer of all that is unread, and return where in it that starts."""
        if self._added:
            rest = [memoryview(self._data)[self._position :]] if self._position < len(self._data) else []
            self._data = b"".join(rest + self._added)
            self._position = 0
            self._added = []
        return self._position

    def _advance(self, position: int) -> None:
        self.size -= position - self._position
        self.consumed += position - self._position
        self._position = position
        self._needed = 0

    def _after_line_ends(self, position: int) -> int:
        return _LINE_ENDS.match(self._data, position).end()  # type: ignore[union-attr]

    def _swallows_records(self, record: Record) -> bool:
        """Whether a length that is too large happens to end where a later record ends.

        The capture of a WARC file ends in a record too, but that one is known to be whole.
        """
        starts = islice(self._versions_in(record), _MAX_INNER_RECORDS)
        return any(self._ends_with(record, start) for start in starts) and not _is_whole(record)

    def _versions_in(self, record: Record) -> Iterator[int]:
        """Where a record may start inside its block, the last first."""
        start = record.block_end
        while (start := stringzilla.rfind(self._data, RECORD_MAGIC, record.block_start, start)) >= 0:
            if VERSION_LINE.match(self._data, start):
                yield start

    def _ends_with(self, outer: Record, start: int) -> bool:
        """Whether a record starts at `start`, and ends where `outer` does."""
        try:
            inner = read_head(self._data, start, 0, self._max_size)
        except DamageError:
            return False
        return inner is not None and abs(inner.block_end - outer.block_end) <= 4


def _ends_before_junk(record: Record, end: int) -> bool:
    """Whether the junk after a record is the next one's damage, and not the rest of this one's page."""
    return end - record.block_end == 4 and (record.type in ("request", "metadata", "warcinfo") or _is_whole(record))


def _is_whole(record: Record) -> bool:
    """Whether the block's digest or its HTTP length bears out the record's Content-Length."""
    matches = digest_matches(record)
    if matches is not None:
        return matches
    block = record.block
    blank = find_blank_line(block, 0, MAX_HEAD_SIZE)
    if blank is None or block[:5] != b"HTTP/":
        return False
    headers = parse_head(bytes(block[: blank.end()]))
    return headers.get("Content-Length") == str(len(block) - blank.end())
