"""Reads a dataset's file whatever its compression, and writes the kept bytes compressed in the same way."""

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
_BLOCK = 12 << 20  # Each batch has a cost of its own, so even one of long texts should hold thousands.


class _Inflated(Readable):
    """Python's own readers of xz and bzip2 end in silence at a later stream that is damaged."""

    def __init__(self, stream: Stream) -> None:
        self._pieces, self._left = Members(stream.read, salvage=False).pieces(), memoryview(b"")

    def read(self, size: int = -1, /) -> Any:
        while not self._left and (piece := next(self._pieces, None)):
            self._left = memoryview(piece.data)
        data, self._left = self._left[:size], self._left[size:]
        return data


def open_both(stream: Stream, sink: Sink | None, stack: ExitStack) -> tuple[Any, Any]:
    """The file to read, and the one to write, if there is a sink."""
    codec = sniff_codec(stream.peek(4))
    stack.enter_context(_damage_named(stream))
    target = sink and stack.enter_context(open_compressed(sink, "wb", codec))
    if codec in (XZ, BZIP2):
        return io.BufferedReader(_Inflated(stream), _BUFFER), target
    return stack.enter_context(open_compressed(io.BufferedReader(stream, _BUFFER), "rb", codec)), target


@contextmanager
def _damage_named(stream: Stream) -> Iterator[None]:
    try:
        yield
    except (EOFError, igzip.BadGzipFile, *DECODING_ERRORS) as error:
        if isinstance(error, OSError) and error.errno:  # It is the disk's, and not the format's.
            raise
        raise WarcfilterError(f"it is cut short or corrupt before byte {stream.size:,} ({error})") from None


def whole_lines(file: Any, limit: int, is_streamed: bool = False) -> Iterator[tuple[int, list[bytes]]]:
    """Lines in batches, each with the number of its first."""
    number, read = 1, file.read1 if is_streamed else file.read
    while block := read(_BLOCK):
        pending = io.BytesIO(block if block.endswith(b"\n") else block + file.readline(limit + 1))
        while lines := list(islice(pending, 32768)):
            if len(lines[-1]) > limit:
                raise WarcfilterError(f"line {number + len(lines) - 1} is over the limit (see --max-record-size)")
            yield number, lines
            number += len(lines)
