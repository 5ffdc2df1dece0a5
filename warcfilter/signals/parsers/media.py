"""Recognises images and documents by their first bytes, and gets out the metadata inside them, never the pixels.

Most formats hold XMP and C2PA data in one plain run of bytes, so a search finds it, in a cut file too.
Only JPEG, which splits it, and PNG, JPEG XL and PDF, which may compress it, need more.
"""

import re
import zlib
from contextlib import suppress
from typing import Any

import stringzilla
from msgspec import Struct

from warcfilter.signals.parsers.jumbf import find_store
from warcfilter.signals.parsers.pdf import pdf_xmp
from warcfilter.signals.parsers.xmp import read_xmp

_MAGIC = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG)|(?P<webp>RIFF....WEBP)|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<gif>GIF8)"
    rb"|(?P<avif>....ftyp(?:avi[fs]|hei[cx]|m[is]f1))|(?P<pdf>%PDF-)|(?P<epub>PK\x03\x04)"
    rb"|(?P<jxl>\0\0\0\x0cJXL )|(?P<other>....(?:ftyp|moov|jP  )|RIFF|ID3|8BPS|%!PS|\xc5\xd0\xd3\xc6|<\?xpacket)"
    rb"|(?P<svg>(?:\xef\xbb\xbf)?(?:\s|<[?!][^>]{0,1000}>){0,100}+<svg\b)",
    re.DOTALL,
)

# A text may quote an XMP packet, but carries none.
is_text = re.compile(r"^$|text/|html|json|script|rss|atom").search


class Media(Struct, gc=False):
    """The metadata of an image or a document."""

    kind: str
    trees: list[Any] = []
    """The root XML elements of its XMP packets that may matter, or of an EPUB's package document."""
    epub_metas: list[tuple[str, str]] = []
    c2pa_store: memoryview | None = None
    unread: str | None = None
    """Why some of its metadata could not be read."""

    @property
    def is_image(self) -> bool:
        return self.kind not in ("pdf", "epub", "other")


def read_media(content: memoryview, types: str, is_cut: bool, namespaces: tuple[str, ...]) -> Media | None:
    """Read a file's metadata, or give None for a text. Only XMP that mentions these namespaces is parsed."""
    if magic := _MAGIC.match(content):
        kind = magic.lastgroup or ""
        if kind == "svg" and "html" in types:  # A page may start with a picture.
            return None
    elif "pdf" in types and b"%PDF-" in bytes(content[:1024]):
        kind = "pdf"
    elif "svg" in types:
        kind = "svg"
    elif is_text(types):
        return None
    else:
        kind = "other"
    if kind == "jpeg":
        return _with_xmp(kind, *jpeg_metadata(content), namespaces)
    data = bytes(content)
    if kind == "epub":
        return _epub(data, types)
    if kind == "pdf":
        xmp, unread = pdf_xmp(data, namespaces, is_cut)
        return _with_xmp(kind, xmp, data, namespaces, unread)
    packed = b""
    if kind == "png":
        packed = png_texts(data)
    elif kind == "jxl":
        packed = _jxl_brotli_boxes(data)
    return _with_xmp(kind, data + packed, data, namespaces)


def _with_xmp(kind: str, xmp: bytes, boxes: bytes, namespaces: tuple[str, ...], unread: str | None = None) -> Media:
    trees, is_whole = read_xmp(xmp, namespaces, is_xml=kind == "svg")
    if not (unread or is_whole):
        unread = "its XMP is damaged"
    return Media(kind, trees, [], find_store(boxes), unread)


def _epub(data: bytes, types: str) -> Media | None:
    if not ("epub" in types or b"epub+zip" in data[:200] or stringzilla.contains(data, b"META-INF/container.xml")):
        return None
    from warcfilter.signals.parsers.epub import epub_metas

    metas, package = epub_metas(data)
    trees = [package.root] if package else []
    unread = None if package and package.is_whole else "the EPUB is cut short or damaged"
    return Media("epub", trees, metas, unread=unread)


_MAX_SEGMENTS = 10_000
_MAX_TEXT_SIZE = 8 << 20
_SEGMENT = re.compile(rb"\xff+([\xc0-\xcf\xdb-\xfe])(..)", re.DOTALL)
_APP1 = b"\xe1"
_APP11 = b"\xeb"
_EXTENDED_XMP = b"http://ns.adobe.com/xmp/extension/\0"
_PNG_KEYWORDS = (b"tXML:com.adobe.xmp\0", b"tRaw profile type xmp\0")


def jpeg_metadata(data: memoryview) -> tuple[bytes, bytes]:
    """The XMP and the JUMBF boxes (ISO 19566-5, annex D), each joined from its segments."""
    xmp = []
    extended = {}
    boxes = {}
    position = 2
    for _ in range(_MAX_SEGMENTS):
        segment = _SEGMENT.match(data, position)
        if not segment:
            if data[position : position + 2] != b"\xff\xda":  # Not the start of the pixels, but damage.
                xmp.append(bytes(data[position:]))
            break
        position = segment.end() + max(int.from_bytes(segment[2]) - 2, 0)
        if segment[1] in (_APP1, _APP11):
            content = bytes(data[segment.end() : position])
            if content.startswith(_EXTENDED_XMP):  # Then a digest, the whole length, and this part's offset.
                extended[content[35:75]] = content[75:]
            elif segment[1] == _APP1:
                xmp.append(content)
            else:  # "JP", the box's number and this part's, and the box's header again.
                if int.from_bytes(content[4:8]) <= 1:  # The first part keeps its header.
                    header_size = 0
                elif content[8:12] == b"\0\0\0\1":  # A header with a size of 64 bits.
                    header_size = 16
                else:
                    header_size = 8
                boxes[content[2:8]] = content[8 + header_size :]
    return b"".join(xmp) + _in_order(extended), _in_order(boxes)


def _in_order(parts: dict[bytes, bytes]) -> bytes:
    return b"".join(parts[key] for key in sorted(parts))


def png_texts(data: bytes) -> bytes:
    """The XMP that a search would not see: compressed, or written in hexadecimal as ImageMagick does."""
    texts = []
    for keyword in _PNG_KEYWORDS:
        # A chunk is a length, a kind and a keyword. The search starts with the last letter of the kind.
        position = stringzilla.find(data, keyword)
        if position < 7:
            continue
        length = int.from_bytes(data[position - 7 : position - 3])
        kind = data[position - 3 : position + 1]
        text = data[position + len(keyword) : position + 1 + length]
        with suppress(zlib.error, ValueError, IndexError):
            if kind == b"zTXt":
                text = zlib.decompressobj().decompress(text[1:], _MAX_TEXT_SIZE)
            elif kind == b"iTXt":
                is_compressed = text[0]
                text = text[2:].split(b"\0", 2)[2]  # After the language and the translated keyword.
                if is_compressed:
                    text = zlib.decompressobj().decompress(text, _MAX_TEXT_SIZE)
            if b"Raw" in keyword:
                text = bytes.fromhex(text.split(None, 2)[2].decode())  # After the profile's name and length.
            texts.append(text)
    return b"".join(texts)


def _jxl_brotli_boxes(data: bytes) -> bytes:
    """The XMP of a JPEG XL file that is compressed in a `brob` box."""
    import brotli

    position = stringzilla.find(data, b"brobxml ")
    if position < 4:
        return b""
    size = int.from_bytes(data[position - 4 : position]) or len(data)
    end = position - 4 + size
    with suppress(brotli.error):
        return brotli.Decompressor().process(data[position + 8 : end], output_buffer_limit=_MAX_TEXT_SIZE)
    return b""
