"""The XMP of a PDF document (ISO 32000-1, 14.3.2).

A stream's dictionary is never compressed, so a search of the bytes finds every metadata stream. pypdf is only
asked when one of them may matter, to tell the document's current one from older ones and from those of images.
"""

import io
import logging
import re
import zlib
from collections.abc import Iterator
from itertools import islice

import stringzilla

from warcfilter.signals.parsers.text import ascii_compatible
from warcfilter.signals.parsers.xmp import has_whole_packet, mentions

MAX_STREAM_SIZE = 4 << 20
_MAX_SEARCHED_STREAMS = 64
_MAX_READS = 1_000_000
_STREAM_START = re.compile(rb">>\s*stream\r?\n?")

logging.getLogger("pypdf").addHandler(logging.NullHandler())  # Crawled PDFs give it much to warn about.


def pdf_xmp(data: bytes, namespaces: tuple[str, ...], is_cut: bool) -> tuple[bytes, str | None]:
    """Bytes that hold the XMP, if it may mention these namespaces; and why it is unknown, if it is."""
    is_cut = is_cut or stringzilla.find(data, b"%%EOF", max(0, len(data) - 4096)) < 0
    is_encrypted = stringzilla.contains(data, b"/Encrypt")
    streams = list(islice(_streams(data, b"/XML"), _MAX_SEARCHED_STREAMS))
    if is_encrypted or _may_matter(data, streams, namespaces):
        xmp = _document_xmp(data)
        if xmp is not None and (xmp or not is_cut):
            return bytes(ascii_compatible(memoryview(xmp))), None
    elif not is_cut:
        return b"", None
    # pypdf could not tell which packet is the document's, or the file is cut. So any packet counts.
    searched = b"".join([*streams, data])
    if has_whole_packet(searched):
        return searched, None
    if is_cut:
        return searched, "the PDF is cut short"
    if is_encrypted:
        return searched, "the PDF is encrypted"
    return searched, "the PDF is damaged"


def _may_matter(data: bytes, streams: list[bytes], namespaces: tuple[str, ...]) -> bool:
    if streams:
        is_unclear = len(streams) == _MAX_SEARCHED_STREAMS or not all(map(has_whole_packet, streams))
        return is_unclear or any(mentions(text, namespaces) for text in (*streams, data))
    # A careless writer leaves out the stream's type. The reference to it may be in a compressed object stream.
    objects = islice(_streams(data, b"/ObjStm"), _MAX_SEARCHED_STREAMS)
    return stringzilla.contains(data, b"/Metadata") or any(b"/Metadata" in text for text in objects)


def _streams(data: bytes, name: bytes) -> Iterator[bytes]:
    """The content of each stream with this name in its dictionary: inflated where it can be, else as it is."""
    position = 0
    while (name_at := stringzilla.find(data, name, position)) >= 0:
        position = name_at + 256
        start = _STREAM_START.search(data, name_at, position)
        if start:
            end = stringzilla.find(data, b"endstream", start.end())
            position = len(data) if end < 0 else end
            stored = data[start.end() : position]
            try:
                yield zlib.decompressobj().decompress(stored, MAX_STREAM_SIZE // 4)
            except zlib.error:
                yield stored


class _TooManyReads(BaseException):
    """Not an `Exception`, which pypdf would catch in order to try again."""


class _RationedFile(io.BytesIO):
    """A file that stops its reader after too many reads, which bounds the time that a hostile PDF can take."""

    reads = 0

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.reads += 1 + len(data) // 256
        if self.reads > _MAX_READS:
            raise _TooManyReads
        return data


def _document_xmp(data: bytes) -> bytes | None:
    """Ask pypdf for the document's XMP. Give empty bytes if it has none, and None if that cannot be told."""
    import pypdf

    limits = {f"{name}_maximum_output_length": MAX_STREAM_SIZE for name in ("zlib", "lzw", "run_length", "brotli")}
    try:
        with pypdf.apply_configuration(jbig2dec_binary=None, **limits):  # type: ignore[arg-type]
            catalogue = pypdf.PdfReader(_RationedFile(data)).root_object
            return catalogue["/Metadata"].get_data() if "/Metadata" in catalogue else b""  # type: ignore[attr-defined]
    except Exception, _TooManyReads:  # A damaged file can make it raise anything.
        return None
