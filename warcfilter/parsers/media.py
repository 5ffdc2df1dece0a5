"""Recognises images and documents by their first bytes, and gets out the metadata inside them."""

import re

import stringzilla
from msgspec import Struct

from warcfilter.parsers.images import jpeg_metadata, png_texts
from warcfilter.parsers.jumbf import find_store
from warcfilter.parsers.pdf import pdf_xmp
from warcfilter.parsers.xmp import Property, read_xmp

_MAGIC = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG)|(?P<webp>RIFF....WEBP)|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<gif>GIF8)"
    rb"|(?P<avif>....ftyp(?:avi[fs]|hei[cx]|m[is]f1))|(?P<pdf>%PDF-)|(?P<epub>PK\x03\x04)",
    re.DOTALL,
)


class Media(Struct, gc=False):
    kind: str
    xmp: list[Property] = []
    epub_metas: list[tuple[str, str]] = []
    c2pa_store: memoryview | None = None
    unread: str | None = None
    """Why some of its metadata could not be read."""

    @property
    def is_image(self) -> bool:
        return self.kind not in ("pdf", "epub")


def read_media(content: memoryview, types: str, is_cut: bool, namespaces: tuple[str, ...]) -> Media | None:
    """None for any other kind of file. Only XMP properties in these namespaces are read."""
    if magic := _MAGIC.match(content):
        kind = magic.lastgroup or ""
    elif "pdf" in types and b"%PDF-" in bytes(content[:1024]):
        kind = "pdf"
    else:
        return None
    if kind == "jpeg":
        return _with_xmp(kind, *jpeg_metadata(content), namespaces)
    data = bytes(content)
    if kind == "epub":
        return _epub(data, types)
    if kind == "pdf":
        xmp, unread = pdf_xmp(data, namespaces, is_cut)
        return _with_xmp(kind, xmp, data, namespaces, unread)
    return _with_xmp(kind, data + png_texts(data) if kind == "png" else data, data, namespaces)


def _with_xmp(kind: str, xmp: bytes, boxes: bytes, namespaces: tuple[str, ...], unread: str | None = None) -> Media:
    properties, is_whole = read_xmp(xmp, namespaces)
    return Media(kind, properties, [], find_store(boxes), unread or (None if is_whole else "its XMP is damaged"))


def _epub(data: bytes, types: str) -> Media | None:
    if not ("epub" in types or b"epub+zip" in data[:200] or stringzilla.contains(data, b"META-INF/container.xml")):
        return None
    from warcfilter.parsers.epub import epub_metas

    metas, is_whole = epub_metas(data)
    return Media("epub", epub_metas=metas, unread=None if is_whole else "the EPUB is cut short or damaged")
