"""One input, and reading it from start to end."""

import fcntl
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from msgspec import Struct
from xxhash import xxh3_64_hexdigest, xxh3_128

from warcfilter.errors import WarcfilterError, redact
from warcfilter.storage.locations import scheme
from warcfilter.storage.readable import Readable

STDIN = "-"
Progress = Callable[[int], None]


class Source(Struct, frozen=True):
    name: str
    """What its output is called."""
    location: str
    size: int | None = None
    version: str | None = None
    """Changes when the content may have. None where that cannot be known without reading."""
    is_pipe: bool = False

    @property
    def key(self) -> str:
        return name_key(self.name)

    @property
    def shown(self) -> str:
        """Safe to print and to store."""
        return (
            "standard input" if self.location == STDIN else redact(os.fsencode(self.location).decode(errors="replace"))
        )


def name_key(name: str) -> str:
    return xxh3_64_hexdigest(name.encode())


def local_source(name: str, path: str, status: os.stat_result) -> Source:
    name = os.fsencode(name).decode(errors="replace")
    if stat.S_ISFIFO(status.st_mode) or stat.S_ISCHR(status.st_mode):
        return Source(name, path, is_pipe=True)
    return Source(name, path, status.st_size, f"{status.st_mtime_ns}-{status.st_ctime_ns}")


class Content(Struct, frozen=True):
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
        """Known once reading has begun."""
        self._read = read
        self._progress = progress
        self._peeked = b""
        self._hash = xxh3_128()
        self.size = 0

    def peek(self, size: int) -> bytes:
        """The first `size` bytes, if there are so many, which `read` then gives again."""
        while len(self._peeked) < size and (more := self._read(size - len(self._peeked))):
            self._peeked += more
        return self._peeked[:size]

    def read(self, size: int = -1, /) -> bytes:
        """Up to `size` bytes, and none only at the end."""
        if size < 0:
            return self.readall()
        if self._peeked:
            data, self._peeked = self._peeked[:size], self._peeked[size:]
        else:
            data = self._read(size)
        self._hash.update(data)
        self.size += len(data)
        if self._progress:
            self._progress(self.size)
        return data

    def content(self) -> Content:
        """Of the whole input, whose rest is read first."""
        while self.read(1 << 20):
            pass
        return Content(self.size, self._hash.hexdigest())


@contextmanager
def open_source(source: Source, progress: Progress | None = None) -> Iterator[Stream]:
    if source.location == STDIN:
        _widen_pipe(sys.stdin)
        yield Stream(sys.stdin.buffer.read1, progress)  # type: ignore[union-attr]
    elif scheme(source.location):
        from warcfilter.storage.read_ahead import streaming
        from warcfilter.storage.remote_file import RemoteFile

        with streaming(remote_file := RemoteFile(source.location)) as reader:
            yield Stream(reader.read, progress, lambda: remote_file.remote.version)
    else:
        with open(source.location, "rb", buffering=0) as file:
            if source.is_pipe:
                _widen_pipe(file)
            yield Stream(file.read, progress, lambda: source.version)
            if source.size not in (None, os.fstat(file.fileno()).st_size):
                raise WarcfilterError("its size changed during the run; is it still being written?")


def _widen_pipe(file: IO[Any]) -> None:
    """A pipe's usual 64 KiB hold few whole members, and those inflate fastest. Only Linux offers this."""
    with suppress(AttributeError, OSError):
        fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, 1 << 20)


def open_file(source: Source) -> IO[bytes]:
    """For a format that must seek."""
    if not scheme(source.location):
        return open(source.location, "rb")
    from warcfilter.storage.remote_file import RemoteFile

    return RemoteFile(source.location)  # type: ignore[return-value]
