"""Reads a stream as WARC records, and accounts for every byte of it.

Knows members and where records end, and never what a record's block holds.

Usually a member is exactly one record, which `_sole_record` recognises at little cost. Such a record keeps its stored
bytes, so that it can be copied as it is. All other bytes go through the `Splitter`: an uncompressed file, a member with
several records, or a record in several members. A record without a member of its own is compressed anew for output.

Damage is an error, unless the reader salvages. Then it skips to the next member or record, and notes a `Loss`.
"""

import re
from collections.abc import Callable, Iterator
from itertools import chain

import stringzilla
from msgspec import Struct

from warcfilter.errors import DamageError, OtherFormatError
from warcfilter.warc.codecs import Bytes, sniff_codec
from warcfilter.warc.members import CutError, Members, Piece
from warcfilter.warc.records import (
    MAX_RECORD_SIZE,
    RECORD_MAGIC,
    VERSION_LINE,
    Record,
    digest_matches,
    filler,
    read_head,
)
from warcfilter.warc.splitter import WRONG_LENGTH, Splitter


class Loss(Struct):
    """A range of an input that salvaging had to skip."""

    start: int
    end: int
    cause: str


def reach_past(losses: list[Loss], offset: int) -> bool:
    """Whether the latest loss ends after this offset."""
    return bool(losses) and losses[-1].end > offset


def add_loss(losses: list[Loss], damage: DamageError, end: int) -> None:
    """Record a lost range. One that touches the last only makes that longer."""
    if reach_past(losses, damage.offset - 1):
        losses[-1].end = end
    else:
        losses.append(Loss(damage.offset, end, damage.cause))


def refuse_other_formats(start: bytes) -> None:
    """Raise an error that names the file's real format, if its first bytes show that it is no WARC file."""
    if not start:
        raise DamageError(0, "the file is empty")
    if start.startswith(b"WARC/"):
        return
    if start.startswith(b"filedesc://"):
        raise OtherFormatError("this is an ARC file; convert it first with: warcio recompress FILE NEW.warc.gz")
    if start.startswith(b"PK\x03\x04"):
        raise OtherFormatError(
            "this is a WACZ or another ZIP file; unzip it, and name the WARC files in its archive folder"
        )
    if code := re.search(rb"<Error>\s*<Code>(\w+)", start):
        raise DamageError(0, f"this is an S3 error reply ({code[1].decode()}); download it again")
    if re.match(rb"(?:\xef\xbb\xbf)?\s*<", start):
        raise DamageError(0, "this is an HTML or XML page, probably an error page")
    if sniff_codec(start):
        raise DamageError(0, "the file is compressed twice; decompress it once first")


_CUT = "the file ends inside a record: it is cut short, or a Content-Length is too large"
_TRAILER = b"\r\n\r\n"


class Reader:
    """The records of one stream, which can be iterated once."""

    def __init__(
        self, read: Callable[[int], bytes], max_record_size: int = MAX_RECORD_SIZE, salvage: bool = False
    ) -> None:
        self._members = Members(read, salvage)
        self._max_size = max_record_size
        self.salvage = salvage
        self._splitter = Splitter(max_record_size)
        self._opened_at = 0  # The member in which the splitter's next record starts.
        self._stored: list[Bytes] | None = None  # That member, for as long as it may prove to be exactly one record.
        self._skipping: DamageError | None = None  # The damage that is being skipped, until a record starts.
        self._digest_checks: set[bool | None] = set()  # Of records handed out before their member's checksum.
        self._last_trailer: Bytes = _TRAILER
        self.losses: list[Loss] = []
        self.copies_every_record = True
        """Whether each record so far had stored bytes of its own."""

    @property
    def may_wait(self) -> bool:
        """Whether the next record may be long in coming, so that nothing should be held back for it."""
        return self._members.may_wait

    def stored_form(self, record: Record) -> Bytes:
        """The record as it is written out: its own member where it had one, or else a new one."""
        if record.stored is not None:
            return record.stored
        assert self._members.codec is not None
        return self._members.codec.compress(record.inflated)

    def __iter__(self) -> Iterator[Record]:
        records = self._compressed_records() if self._members.codec else self._plain_records()
        first = []  # Up to the first real record, since a file without any must fail.
        for record in records:
            first.append(record)
            if record.type:
                break
        else:
            loss = self.losses[0] if self.losses else Loss(0, 0, "the file holds no records")
            raise DamageError(loss.start, loss.cause)
        return chain(first, records)

    def _plain_records(self) -> Iterator[Record]:
        refuse_other_formats(self._members.start)
        for piece in self._members.plain_pieces():
            self._splitter.add(piece.data)
            yield from self._split(None, last_trailer=None)
        yield from self._split(None, last_trailer=1, unfinished=_CUT)

    def _compressed_records(self) -> Iterator[Record]:
        while True:
            try:
                yield from self._records_of(self._members.pieces())
                return
            except DamageError as damage:
                # A cut harms nothing before it, but other damage may have changed bytes that are already out.
                trusted = {True, None} if isinstance(damage, CutError) else {True}
                if not self.salvage or not self._digest_checks <= trusted:
                    raise
                self._members.resume(damage.offset)
                add_loss(self.losses, damage, self._members.offset)
                self._splitter = Splitter(self._max_size)
                self._stored = None
                self._skipping = None

    def _records_of(self, pieces: Iterator[Piece]) -> Iterator[Record]:
        """Yield the records in these pieces. The splitter takes each member that is not plainly one record."""
        member = -1
        for piece in pieces:
            if piece.offset != member:
                member = piece.offset
                if self._splitter.size and VERSION_LINE.match(piece.data):  # A new record, so the last one must end.
                    yield from self._split(self._opened_at, last_trailer=0, unfinished=WRONG_LENGTH, end=member)
                if not self._splitter.size:
                    if piece.is_last:
                        record = self._sole_record(piece)
                        if record:
                            yield record
                            continue
                    if member == 0 and piece.data:
                        refuse_other_formats(bytes(piece.data[:512]))
                    self._opened_at = member
                    self._stored = []
                    self._skipping = None
            yield from self._split_piece(piece)
        yield from self._split(self._opened_at, last_trailer=1, unfinished=_CUT)

    def _split_piece(self, piece: Piece) -> Iterator[Record]:
        """Give a piece to the splitter, and yield the records that it completes."""
        member = piece.offset
        self._splitter.add(piece.data)
        if self._stored is not None:
            self._stored.append(piece.stored)
            if piece.is_last and self._splitter.is_blank():
                self._splitter = Splitter(self._max_size)
                yield filler(member, b"".join(self._stored))
                return
        # A member that is one record needs no blank line after it. In others, a record may go on in the next.
        if not piece.is_last:
            last_trailer = None
        elif self._stored is None:
            last_trailer = len(_TRAILER)
        else:
            last_trailer = 0
        for record in self._split(self._opened_at, last_trailer):
            ends_with_member = piece.is_last and not self._splitter.size
            if self._stored is not None and ends_with_member and not reach_past(self.losses, member):
                record.offset = member
                record.stored = b"".join(self._stored)
            elif self.salvage and not piece.is_last:
                self._digest_checks.add(digest_matches(record))
            self._opened_at = member
            self._stored = None
            yield record
        if piece.is_last or self._skipping:
            self._stored = None
        if piece.is_last:
            self._digest_checks.clear()

    def _sole_record(self, piece: Piece) -> Record | None:
        """Return a member's one record, or None at any sign of another, which a wrong length might hide."""
        data = piece.data
        inner = stringzilla.find(data, RECORD_MAGIC, 1)
        if inner > 0 and (VERSION_LINE.match(data, inner) or stringzilla.find(data, RECORD_MAGIC, inner + 1) > 0):
            return None  # A WAT record has the word once, in its JSON.
        try:
            record = read_head(data, 0, piece.offset, self._max_size)
        except DamageError:
            return None
        if record is None or record.end + 4 != len(data) or data[-4:] != _TRAILER:
            return None
        record.end = len(data)
        record.offset = piece.offset
        record.stored = piece.stored
        return record

    def _split(
        self, member: int | None, last_trailer: int | None, unfinished: str = "", end: int | None = None
    ) -> Iterator[Record]:
        """Yield the splitter's records that are complete so far.

        `member` is where the next record's member starts, or None in an uncompressed file. `last_trailer` is for
        `Splitter.next_record`. If `unfinished` is given, no bytes may be left over, and it is the error's message
        if some are. `end` is where a loss ends, if that is before the place that reading has reached.
        """
        splitter = self._splitter
        resuming = True
        while True:
            if self._skipping:
                has_next_record = splitter.skip_damage(resuming, at_end=bool(unfinished))
                reached = splitter.consumed if member is None else end or self._members.offset
                add_loss(self.losses, self._skipping, reached)
                if not has_next_record:
                    return
                self._skipping = None
            offset = splitter.consumed if member is None else member
            try:
                record = splitter.next_record(offset, last_trailer)
                if unfinished:
                    is_cut = splitter.size > 0 if record is None else self._is_cut_in_trailer(record)
                    if is_cut:
                        raise DamageError(offset, unfinished)
            except DamageError as damage:
                if not self.salvage:
                    raise
                self._skipping = damage
                resuming = False
                continue
            if record is None:
                return
            if member is None:
                record.offset = offset
                record.stored = record.inflated
                self._last_trailer = record.data[record.block_end : record.end]
            yield record
            self.copies_every_record &= record.stored is not None

    def _is_cut_in_trailer(self, record: Record) -> bool:
        """Whether an uncompressed file is cut within the line ends after its last record.

        Such a file has no checksum, but its last record must end in a blank line, or as the one before did.
        """
        trailer = record.data[record.block_end : record.end]
        if self._members.codec or self._splitter.size or trailer == self._last_trailer:
            return False
        if not any(bytes(usual).startswith(trailer) for usual in (_TRAILER, self._last_trailer)):
            return False  # No cut of a usual ending leaves these line ends.
        if not bytes(record.inflated[-6:]).endswith((_TRAILER, b"\n\n", b"\r\r\n\r\r\n")):
            return True
        return trailer == b"\r\n" and digest_matches(record) is True
