"""Reads a dataset's file whatever its compression, and writes the kept bytes compressed in the same way.

Knows bytes and lines, and never what a line holds.
"""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

from isal import igzip

from warcfilter.errors import WarcfilterError
from warcfilter.storage.streams import Readable, Sink, Stream
from warcfilter.warc.codecs import BZIP2, DECODING_ERRORS, XZ, open_compressed, sniff_codec
from warcfilter.warc.members import Members

_BUFFER = 1 << 20
_BATCH_LINES = 32768
_BLOCK = 12 << 20  # Each batch has a cost of its own, so even one of long texts should hold thousands.


class _Inflated(Readable):
    """Decompresses xz or bzip2. Python's own readers end in silence at a later stream that is damaged."""

    def __init__(self, stream: Stream) -> None:
        self._pieces = Members(stream.read, salvage=False).pieces()
        self._unread = memoryview(b"")

    def read(self, size: int = -1, /) -> Any:
        while not self._unread and (piece := next(self._pieces, None)):
            self._unread = memoryview(piece.data)
        data = self._unread[:size]
        self._unread = self._unread[size:]
        return data


def open_both(stream: Stream, sink: Sink | None, stack: ExitStack) -> tuple[Any, Any]:
    """Open the input, decompressed, and an output with the same compression. Without a sink, the output is None."""
    codec = sniff_codec(stream.peek(4))
    stack.enter_context(_damage_named(stream))
    target = sink and stack.enter_context(open_compressed(sink, "wb", codec))
    if codec in (XZ, BZIP2):
        return io.BufferedReader(_Inflated(stream), _BUFFER), target
    return stack.enter_context(open_compressed(io.BufferedReader(stream, _BUFFER), "rb", codec)), target


@contextmanager
def _damage_named(stream: Stream) -> Iterator[None]:
    """Turn a decompressor's error into one that says where the damage is."""
    try:
        yield
    except (EOFError, igzip.BadGzipFile, *DECODING_ERRORS) as error:
        if isinstance(error, OSError) and error.errno:  # It is the disk's, and not the format's.
            raise
        raise WarcfilterError(f"it is cut short or corrupt before byte {stream.size:,} ({error})") from None


def whole_lines(file: Any, limit: int, is_streamed: bool = False) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the lines in batches, each with the number of its first line."""
    number = 1
    read = file.read1 if is_streamed else file.read
    while block := read(_BLOCK):
        # If the block ends inside a line, read on to the end of that line.
        pending = io.BytesIO(block if block.endswith(b"\n") else block + file.readline(limit + 1))
        while lines := list(islice(pending, _BATCH_LINES)):
            if len(lines[-1]) > limit:
                raise WarcfilterError(f"line {number + len(lines) - 1} is over the limit (see --max-record-size)")
            yield number, lines
            number += len(lines)
