"""Bytes to text."""

import re

from resiliparse.parse.encoding import bytes_to_str

# UTF-16 is the one encoding of the web in which ASCII looks different. Labels often claim it falsely, so the
# bytes decide: a byte-order mark, or two ASCII characters.
_UTF16 = re.compile(rb"(\xff\xfe|[^\0]\0[^\0]\0)|\xfe\xff|\0[^\0]\0[^\0]")


def to_text(data: bytes | bytearray | memoryview, encoding: str = "utf-8") -> str:
    return bytes_to_str(bytes(data), encoding, errors="replace")


def ascii_compatible(data: memoryview) -> memoryview:
    """The same text in bytes that can be searched for ASCII words."""
    if wide := _UTF16.match(data):
        return memoryview(to_text(data, "utf-16-le" if wide[1] else "utf-16-be").encode())
    return data
