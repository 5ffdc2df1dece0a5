"""Gets at the metadata of an image, and never at its pixels.

WebP, TIFF and AVIF hold XMP and C2PA data in one plain run of bytes, so a search finds it, in a cut file too.
Only JPEG, which splits it, and PNG, which may compress it, need more.
"""

import re
import zlib
from contextlib import suppress

import stringzilla

_MAX_SEGMENTS = 10_000
_MAX_TEXT_SIZE = 8 << 20
_SEGMENT = re.compile(rb"\xff+([\xc0-\xcf\xdb-\xfe])(..)", re.DOTALL)
_APP1, _APP11 = b"\xe1", b"\xeb"
_EXTENDED_XMP = b"http://ns.adobe.com/xmp/extension/\0"
_PNG_KEYWORDS = (b"tXML:com.adobe.xmp\0", b"tRaw profile type xmp\0")


def jpeg_metadata(data: memoryview) -> tuple[bytes, bytes]:
    """The XMP and the JUMBF boxes (ISO 19566-5, annex D), each joined from its segments."""
    xmp, extended, boxes, position = [], {}, {}, 2
    for _ in range(_MAX_SEGMENTS):
        if not (segment := _SEGMENT.match(data, position)):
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
                header = 0 if int.from_bytes(content[4:8]) <= 1 else 16 if content[8:12] == b"\0\0\0\1" else 8
                boxes[content[2:8]] = content[8 + header :]
    return b"".join(xmp) + _in_order(extended), _in_order(boxes)


def _in_order(parts: dict[bytes, bytes]) -> bytes:
    return b"".join(parts[key] for key in sorted(parts))


def png_texts(data: bytes) -> bytes:
    """The XMP that a search would not see: compressed, or written in hexadecimal as ImageMagick does."""
    texts = []
    for keyword in _PNG_KEYWORDS:
        if (found := stringzilla.find(data, keyword)) < 7:
            continue
        kind, length = data[found - 3 : found + 1], int.from_bytes(data[found - 7 : found - 3])
        text = data[found + len(keyword) : found + 1 + length]
        with suppress(zlib.error, ValueError, IndexError):
            if kind == b"zTXt":
                text = zlib.decompressobj().decompress(text[1:], _MAX_TEXT_SIZE)
            elif kind == b"iTXt":
                is_compressed, text = text[0], text[2:].split(b"\0", 2)[2]
                text = zlib.decompressobj().decompress(text, _MAX_TEXT_SIZE) if is_compressed else text
            texts.append(bytes.fromhex(text.split(None, 2)[2].decode()) if b"Raw" in keyword else text)
    return b"".join(texts)
