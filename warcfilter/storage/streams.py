"""Streams that count and hash the bytes which pass through them. They never know where those come from."""

import hashlib
import io
from collections.abc import Callable
from typing import IO, Any

from msgspec import Struct
from xxhash import xxh3_128

Progress = Callable[[int], None]


class Readable(io.RawIOBase):
    """A base class that lets an object with a `read` method serve as a file for any library."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class Content(Struct, frozen=True):
    """The size and checksum of a whole file."""

    size: int
    xxh128: str


class Stream(Readable):
    """Counts and hashes what is read."""

    def __init__(
        self,
        read: Callable[[int], bytes],
        progress: Progress | None = None,
        version: Callable[[], str | None] = lambda: None,
    ) -> None:
        self.version = version
        """Gives the input's version, which is known once reading has begun."""
        self._read = read
        self._progress = progress
        self._peeked = b""
        self._hash = xxh3_128()
        self.size = 0

    def peek(self, size: int) -> bytes:
        """The first `size` bytes, if there are so many, which `read` then gives again."""
        while len(self._peeked) < size:
            more = self._read(size - len(self._peeked))
            if not more:
                break
            self._peeked += more
        return self._peeked[:size]

    def read(self, size: int = -1, /) -> bytes:
        """Up to `size` bytes, and none only at the end."""
        if size < 0:
            return self.readall()
        if self._peeked:
            data = self._peeked[:size]
            self._peeked = self._peeked[size:]
        else:
            data = self._read(size)
        self._hash.update(data)
        self.size += len(data)
        if self._progress:
            self._progress(self.size)
        return data

    def content(self) -> Content:
        """The size and checksum of the whole input, whose rest is read first."""
        while self.read(1 << 20):
            pass
        return Content(self.size, self._hash.hexdigest())


class Sink:
    """Counts and hashes what is written."""

    closed = False  # pyarrow checks this attribute.

    def __init__(self, file: IO[bytes], flushes: bool = False, with_sha256: bool = False) -> None:
        self._file = file
        self._sha256 = hashlib.sha256() if with_sha256 else None
        self._flushes = flushes
        self._hash = xxh3_128()
        self.size = 0

    def write(self, data: bytes | bytearray | memoryview) -> int:
        self._file.write(data)
        if self._flushes:
            self._file.flush()
        self._hash.update(data)
        if self._sha256:
            self._sha256.update(data)
        self.size += len(data)
        return len(data)

    def flush(self) -> None:
        self._file.flush()

    @property
    def content(self) -> Content:
        return Content(self.size, self._hash.hexdigest())

    @property
    def sha256(self) -> str:
        return self._sha256.hexdigest() if self._sha256 else ""
