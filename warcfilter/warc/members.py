"""Cuts a compressed stream into its members, and keeps each one's stored bytes beside the inflated ones.

Knows compression, and not what the members hold. A member is one gzip member, or one frame of another codec. Small
gzip members that lie whole in the buffer are inflated in one call each. All others go through a streaming decoder,
and come out in pieces of a bounded size.
"""

from collections.abc import Callable, Iterator
from compression import zstd

import deflate
import stringzilla
from msgspec import Struct

from warcfilter.errors import DamageError
from warcfilter.warc.codecs import (
    DECODING_ERRORS,
    GZIP,
    LZ4,
    MAX_DICTIONARY_SIZE,
    ZSTD,
    ZSTD_DICTIONARY_MAGIC,
    Bytes,
    Codec,
    is_skippable_frame,
    sniff_codec,
    zstd_codec,
    zstd_dictionary,
)

READ_SIZE = 1 << 20
PIECE_SIZE = 8 << 20
"""The most that is inflated in one step. Common Crawl's largest records fit in one piece."""
FEED_SIZE = 1 << 16
_GZIP_RESERVED_FLAGS = 0xE0


class CutError(DamageError):
    """The input ends early. What came before the cut is sound."""


class Piece(Struct, gc=False):
    """A member, or a part of a large one."""

    offset: int
    """Where the member starts in the file."""
    stored: Bytes
    data: Bytes
    is_last: bool


class Members:
    """A stream's members, read through a buffer. `codec` is None if the stream is not compressed."""

    def __init__(self, read: Callable[[int], bytes], salvage: bool) -> None:
        self._read = read
        self._salvage = salvage
        self._buffer = b""
        self._buffer_offset = 0
        self._position = 0
        self.may_wait = True
        """Whether the last read came up short, as from a pipe that has run dry."""
        self._fill(8)
        self.codec: Codec | None = sniff_codec(self._buffer[:4])
        if self.codec is None and salvage:
            self.codec = _sniff_past_damage(self._buffer)
        self.start = self._buffer[:512]
        """The stream's first bytes, as they are stored."""

    @property
    def offset(self) -> int:
        return self._buffer_offset + self._position

    def _fill(self, wanted: int) -> bool:
        """Read until `wanted` bytes are at hand. False means that the input ended first."""
        parts = [self._buffer[self._position :]]
        size = len(parts[0])
        self.may_wait = True
        while size < wanted and (chunk := self._read(READ_SIZE)):
            self.may_wait = len(chunk) < READ_SIZE
            parts.append(chunk)
            size += len(chunk)
        self._buffer_offset += self._position
        self._buffer = b"".join(filter(None, parts))
        self._position = 0
        return size >= wanted

    def _has(self, size: int) -> bool:
        return len(self._buffer) - self._position >= size or self._fill(size)

    def plain_pieces(self) -> Iterator[Piece]:
        """Yield the bytes of an uncompressed stream as they arrive."""
        while self._has(1):
            data = self._buffer[self._position :]
            offset = self.offset
            self._position = len(self._buffer)
            yield Piece(offset, data, data, False)

    def pieces(self) -> Iterator[Piece]:
        """Yield the members of a compressed stream, and raise `DamageError` at any byte that belongs to none."""
        while True:
            if self.codec is GZIP:
                yield from self._gzip_members_at_hand()
                if not self.may_wait and len(self._buffer) - self._position < READ_SIZE // 2:
                    self._fill(READ_SIZE // 2)
                    continue
            if not (self._has(4) or self._has(1)):
                return
            assert self.codec is not None
            start = self._buffer[self._position : self._position + 4]
            if start.startswith(self.codec.magic):
                if self.codec is GZIP and start[3:] and start[3] & _GZIP_RESERVED_FLAGS:
                    raise DamageError(self.offset, "corrupt gzip member (reserved flags are set)")
                yield from self._inflate(self.codec)
            elif self.codec.name in ("zstd", "lz4") and is_skippable_frame(start):
                yield self._skippable_frame()
            elif self.codec.magic.startswith(start):
                raise CutError(self.offset, f"the file is cut short inside a {self.codec.name} member")
            else:
                junk = self._buffer[self._position : self._position + 24]
                raise DamageError(self.offset, f"junk where a {self.codec.name} member should start: {junk!r}")

    def _gzip_members_at_hand(self) -> Iterator[Piece]:
        """Yield the gzip members that lie whole in the buffer, up to the first doubt, which is left to `_inflate`.

        libdeflate is faster than a streaming decoder, but must be told where a member ends. So guess that it ends at
        the next magic number. libdeflate checks the CRC and size that follow the deflate data, wherever that ends. If
        that size stands nowhere else, the guess was right.

        This loop runs for each record, so it stays dense.
        """
        buffer = self._buffer
        start = self._position
        find = stringzilla.find
        magic = GZIP.magic
        view = memoryview(buffer)
        while (end := find(buffer, magic, start + 18)) > 0:
            size_field = buffer[end - 4 : end]
            size = int.from_bytes(size_field, "little")
            if not 0 < size <= PIECE_SIZE or find(buffer, size_field, start + 14, end) != end - 4:
                return
            stored = view[start:end]
            try:
                data = deflate.gzip_decompress(stored, size)
            except deflate.DeflateError, ValueError:
                return
            if len(data) != size:
                return
            self._position = end
            yield Piece(self._buffer_offset + start, stored, data, True)
            start = end

    def _inflate(self, codec: Codec) -> Iterator[Piece]:
        """Yield one member through a streaming decoder, in several pieces if it is large."""
        offset = self.offset
        decompressor = codec.decompressor()
        parts: list[bytes] = []
        fed = 0  # Bytes given to the decoder. The position stays put until a piece is out, for `resume`.
        room = PIECE_SIZE  # Inflated bytes that this piece can still take.
        while True:
            feed: Bytes = b""
            if decompressor.needs_input:
                if not self._has(fed + 1):
                    if parts and self._salvage:
                        yield Piece(offset, b"", b"".join(parts), False)
                    raise CutError(offset, f"the file is cut short inside a {codec.name} member")
                begin = self._position + fed
                feed = memoryview(self._buffer)[begin : begin + max(FEED_SIZE, min(4 * fed, READ_SIZE))]
                fed += len(feed)
            try:
                parts.append(decompressor.decompress(feed, room))
            except DECODING_ERRORS as error:
                raise DamageError(offset, f"corrupt {codec.name} member ({error})") from None
            room -= len(parts[-1])
            if decompressor.eof:
                unused = len(decompressor.unused_data or b"")
                yield Piece(offset, self._take(fed - unused), b"".join(parts), True)
                return
            if not room or fed > PIECE_SIZE:
                # The decompressor may hold bytes of the next member, so the last feed stays in the buffer.
                held = min(fed, READ_SIZE)
                yield Piece(offset, self._take(fed - held), b"".join(parts), False)
                fed = held
                parts = []
                room = PIECE_SIZE

    def _take(self, size: int) -> memoryview:
        self._position += size
        return memoryview(self._buffer)[self._position - size : self._position]

    def _skippable_frame(self) -> Piece:
        """Take a frame that holds no data. If it holds a zstd dictionary, later members are read with that."""
        offset = self.offset
        self._has(8)
        size = 8 + int.from_bytes(self._buffer[self._position + 4 : self._position + 8], "little")
        if size > MAX_DICTIONARY_SIZE:
            raise DamageError(offset, "a skippable frame is larger than 16 MiB")
        if not self._has(size):
            raise CutError(offset, "the file is cut short inside a skippable frame")
        frame = self._take(size)
        if frame[:4] == ZSTD_DICTIONARY_MAGIC:
            try:
                self.codec = zstd_codec(zstd_dictionary(bytes(frame[8:])))
            except (zstd.ZstdError, ValueError) as error:
                raise DamageError(offset, f"corrupt zstd dictionary ({error})") from None
        return Piece(offset, frame, b"", True)

    def resume(self, after: int) -> None:
        """Skip to the next place past offset `after` where a member may start, or to the end."""
        magic = self.codec.magic if self.codec else b""
        if self.offset <= after < self._buffer_offset + len(self._buffer):
            self._position += 1
        while (member_start := self._buffer.find(magic, self._position)) < 0:
            # The buffer may end in the first bytes of a magic number, so those are kept.
            self._position = max(self._position, len(self._buffer) - len(magic) + 1)
            if not self._fill(len(magic)):
                member_start = len(self._buffer)
                break
        self._position = member_start


def _sniff_past_damage(start: bytes) -> Codec | None:
    """Recognise a compressed file whose first bytes are lost."""
    if start.lstrip().startswith((b"WARC/", b"filedesc:")) or b"\r\n\r\nWARC/" in start:
        return None
    candidates = [codec for codec in (GZIP, ZSTD, LZ4) if codec.magic in start]
    return min(candidates, key=lambda codec: start.index(codec.magic), default=None)
