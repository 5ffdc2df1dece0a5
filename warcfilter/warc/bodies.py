"""Undoes the transfer and content codings of an HTTP body, as far as they can be undone. Knows only bytes."""

import re
import zlib
from collections.abc import Callable
from compression import zstd
from functools import partial

import brotli

from warcfilter.warc.codecs import GZIP, ZSTD, Bytes

MAX_BODY_SIZE = 64 << 20
_MAX_CODINGS = 8
_MAX_STREAMS = 1000

_CHUNK_SIZE = re.compile(rb"(?:\r?\n)?([0-9A-Fa-f]{1,16})[ \t]*(?:;[^\n]{0,1000})?\r?\n")
# The MIME Sniffing Standard's "binary data bytes", and the starts that are plain in spite of them.
_BINARY = re.compile(rb"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")
_PLAIN_START = re.compile(
    rb"\xff\xfe|\xfe\xff|(?:\xef\xbb\xbf)?\s*<(?i:!doctype|html|head|\?xml)"
    rb"|%PDF-|PK\x03\x04|\xff\xd8\xff|\x89PNG|GIF8|RIFF|II\*\0|MM\0\*|....ftyp",
    re.DOTALL,
)


class _TooLargeError(Exception):
    pass


def decode_body(body: memoryview, codings: list[str]) -> tuple[memoryview | None, bool]:
    """Undo `codings`, which are in the order they were applied, and tell whether the body is whole.

    The body is None if it cannot be read.

    Crawlers may keep the headers over a body that they have decoded, so a coding that does not fit is skipped
    when the body is plain without it.
    """
    if len(codings) > _MAX_CODINGS:
        return None, False
    has_skipped = False
    is_whole = True
    for depth, coding in reversed(list(enumerate(codings))):
        if coding == "chunked":
            body, has_last_chunk = _dechunk(body)
            is_whole &= has_last_chunk
        elif coding != "identity":
            try:
                decoded, is_complete = _decompress(coding, body)
            except _TooLargeError:
                return None, False
            # Noise often passes for the start of a brotli or raw deflate stream, but it decodes to noise.
            if is_complete or (decoded and not _is_plain(body) and (depth > 0 or _is_plain(decoded))):
                body = memoryview(decoded)
                is_whole &= is_complete
            else:
                has_skipped = True
    if len(body) > MAX_BODY_SIZE or (has_skipped and not _is_plain(body)):
        return None, is_whole
    return body, is_whole


def decode_unlabelled(page: memoryview) -> memoryview | None:
    """Undo the codings that show in a page's first bytes, though no header names them."""
    page = _dechunk(page)[0]
    for codec in (GZIP, ZSTD):
        if page[: len(codec.magic)] == codec.magic:
            return decode_body(page, [codec.name])[0]
    return page


def _is_plain(body: Bytes) -> bool:
    """Whether a body starts like text or like a known file format, and so needs no more decoding."""
    return bool(_PLAIN_START.match(body)) or not _BINARY.search(body, 0, 1024)


def _dechunk(body: memoryview) -> tuple[memoryview, bool]:
    """Join a body's chunks, and tell whether the body is whole. What is not a chunk stays as it is.

    FastWARC's reader would lose what came before a cut.
    """
    content = bytearray()
    position = 0
    while size_line := _CHUNK_SIZE.match(body, position):
        size = int(size_line[1], 16)
        if size == 0:
            break
        position = min(size_line.end() + size, len(body))
        content += body[size_line.end() : position]
    if size_line and len(body) - size_line.end() <= 2:
        return memoryview(content), True
    if position == 0:  # It was not in chunks at all.
        return body, bool(body)
    return memoryview(content + body[position:]), bool(size_line)


def _decompress(coding: str, body: Bytes) -> tuple[bytes, bool]:
    """Return as much of a body as decodes, and whether that is all of it."""
    best = b""
    for decoder in _DECODERS.get(coding, ()):
        try:
            decoded, is_complete = decoder(body)
        except zlib.error, zstd.ZstdError, brotli.error:
            continue
        if len(decoded) > MAX_BODY_SIZE:
            raise _TooLargeError
        if is_complete:
            return decoded, True
        best = best or decoded
    return best, False


def _streams(start: Callable[[], zlib._Decompress], magic: bytes, body: Bytes) -> tuple[bytes, bool]:
    """Decode one stream, and those with the same `magic` that follow it."""
    decoded = bytearray()
    for _ in range(_MAX_STREAMS):
        decompressor = start()
        decoded += decompressor.decompress(body, MAX_BODY_SIZE + 1 - len(decoded))
        body = decompressor.unused_data
        if len(decoded) > MAX_BODY_SIZE or not (magic and body.startswith(magic)):
            # Without a magic number or checksum, a stream that ends before the body does was no stream.
            if not magic and body.strip():
                return b"", False
            return bytes(decoded), decompressor.eof
    raise _TooLargeError


def _brotli(body: Bytes) -> tuple[bytes, bool]:
    decompressor = brotli.Decompressor()
    parts = [decompressor.process(body, output_buffer_limit=MAX_BODY_SIZE + 1)]
    size = len(parts[0])
    while parts[-1] and size <= MAX_BODY_SIZE and not decompressor.is_finished():
        parts.append(decompressor.process(b"", output_buffer_limit=MAX_BODY_SIZE + 1 - size))
        size += len(parts[-1])
    return b"".join(parts), decompressor.is_finished()


_gzip = partial(_streams, partial(zlib.decompressobj, 31), b"\x1f\x8b")
_zlib = partial(_streams, partial(zlib.decompressobj, 15), b"\x78")
_raw_deflate = partial(_streams, partial(zlib.decompressobj, -15), b"")
_DECODERS: dict[str, tuple[Callable[[Bytes], tuple[bytes, bool]], ...]] = {
    "gzip": (_gzip, _zlib),
    "x-gzip": (_gzip, _zlib),
    "deflate": (_zlib, _gzip, _raw_deflate),  # Servers send all three under this name.
    "br": (_brotli,),
    "zstd": (partial(_streams, zstd.ZstdDecompressor, b"\x28\xb5\x2f\xfd"),),  # type: ignore[arg-type]
}
