"""The kinds of compression that WARC files and datasets come in. Knows the libraries, and never the content."""

import bz2
import lzma
from collections.abc import Callable
from compression import zstd
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import lz4.frame
from isal import igzip, igzip_lib

# lz4 raises RuntimeError, and bzip2 raises OSError. The type is `Any` because isal's stubs call its error an instance.
DECODING_ERRORS: tuple[Any, ...] = (igzip_lib.IsalError, zstd.ZstdError, lzma.LZMAError, RuntimeError, OSError)

_ZSTD_CHECKSUM: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
# Files made with `zstd --long=31` are sound, though a decoder refuses them by default.
ZSTD_ANY_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
MAX_DICTIONARY_SIZE = 16 << 20

Bytes = bytes | bytearray | memoryview


class Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes | None: ...
    def decompress(self, data: Bytes, max_length: int, /) -> bytes: ...


class Codec(NamedTuple):
    name: str
    suffix: str
    magic: bytes
    decompressor: Callable[[], Decompressor]
    """Reads exactly one member, and checks its checksum."""
    compress: Callable[[Bytes], bytes]


def zstd_dictionary(frame: bytes) -> zstd.ZstdDict:
    """Read the dictionary in a file's first frame, where it may itself be compressed."""
    content = zstd.ZstdDecompressor().decompress(frame, MAX_DICTIONARY_SIZE) if sniff_codec(frame) else frame
    return zstd.ZstdDict(content, is_raw=content[:4] != b"\x37\xa4\x30\xec")


def zstd_codec(shared: zstd.ZstdDict | None = None) -> Codec:
    return Codec(
        "zstd",
        ".zst",
        b"\x28\xb5\x2f\xfd",
        partial(zstd.ZstdDecompressor, shared, ZSTD_ANY_WINDOW),
        partial(zstd.compress, options=_ZSTD_CHECKSUM, zstd_dict=shared),
    )


GZIP = Codec(
    "gzip",
    ".gz",
    b"\x1f\x8b\x08",
    partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP),
    partial(igzip_lib.compress, flag=igzip_lib.COMP_GZIP),
)
ZSTD = zstd_codec()
LZ4 = Codec(
    "lz4",
    ".lz4",
    b"\x04\x22\x4d\x18",
    lz4.frame.LZ4FrameDecompressor,
    partial(lz4.frame.compress, content_checksum=True),
)
XZ = Codec("xz", ".xz", b"\xfd7zX", lzma.LZMADecompressor, lzma.compress)
BZIP2 = Codec("bzip2", ".bz2", b"BZh", bz2.BZ2Decompressor, bz2.compress)
ZSTD_DICTIONARY_MAGIC = b"\x5d\x2a\x4d\x18"


def is_skippable_frame(start: bytes) -> bool:
    """Whether these bytes start a frame that holds no data (RFC 8878, 3.1.2)."""
    return start[1:4] == b"\x2a\x4d\x18" and start[0] >> 4 == 5


def sniff_codec(start: bytes) -> Codec | None:
    """Tell the compression from a file's first four bytes."""
    if is_skippable_frame(start):
        return ZSTD
    if start.startswith(BZIP2.magic) and start[3:4].isdigit():
        return BZIP2
    for codec in (GZIP, ZSTD, LZ4, XZ):
        if start.startswith(codec.magic[:2]):
            return codec
    return None


def open_compressed(file: Any, mode: Literal["rb", "wb"], codec: Codec | None) -> AbstractContextManager[Any]:
    """Open a file as one stream, whatever its members. Closing that leaves `file` open."""
    if codec is GZIP:
        return igzip.GzipFile("", mode, fileobj=file, mtime=0)
    if codec is ZSTD:
        return zstd.ZstdFile(file, mode, options=ZSTD_ANY_WINDOW if mode == "rb" else _ZSTD_CHECKSUM)
    if codec is XZ:
        return lzma.open(file, mode)
    if codec is BZIP2:
        return bz2.open(file, mode)
    if codec is LZ4:
        return lz4.frame.open(file, mode, content_checksum=True)
    return nullcontext(file)
