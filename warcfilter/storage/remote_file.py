"""Reads a remote file, going on from the byte reached after each failure."""

import io
from collections.abc import Generator, Iterator
from typing import Any

from warcfilter.errors import WarcfilterError
from warcfilter.storage.http import HttpObject
from warcfilter.storage.locations import filesystem, is_http
from warcfilter.storage.readable import Readable
from warcfilter.storage.retries import PassingError, Patience, classified


def version_of(info: dict[str, Any]) -> str | None:
    """From an fsspec listing."""
    keys = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "modify", "created")
    return next((str(info[key]) for key in keys if info.get(key)), None)


class FsspecObject:
    has_own_retries = True
    chunk_size = 16 << 20

    def __init__(self, location: str) -> None:
        self._filesystem, self._path = filesystem(location)
        self._file: Any = None
        self.size: int | None = None
        self.version: str | None = None

    def chunks(self, start: int, end: int | None) -> Iterator[bytes]:
        try:
            if self._file is None:  # Opened once, so that S3 checks every block against one ETag.
                self._file = self._filesystem.open(self._path, "rb", cache_type="none")
                info = getattr(self._file, "details", None) or self._filesystem.info(self._path)
                self.size, self.version = info["size"], version_of(info)
            stop = (self.size or 0) if end is None else end
            while start < stop:
                self._file.seek(start)
                chunk = self._file.read(wanted := min(self.chunk_size, stop - start))
                if len(chunk) > wanted:
                    raise WarcfilterError("the server ignores byte ranges")
                if not chunk:
                    raise PassingError(f"the reply ended at byte {start:,} of {stop:,}")
                start += len(chunk)
                yield chunk
        except Exception as error:
            raise classified(error) from None


class RemoteFile(Readable):
    """Each `read` is a request of its own."""

    def __init__(self, location: str) -> None:
        self.remote = HttpObject(location) if is_http(location) else FsspecObject(location)
        self._position = 0

    def chunks(self, start: int, end: int | None) -> Generator[bytes, None, None]:
        patience = Patience(self.remote.has_own_retries)
        while True:
            try:
                for chunk in self.remote.chunks(start, end):
                    start += len(chunk)
                    patience.progressed()
                    yield chunk
                return
            except PassingError as error:
                patience.wait(error)

    def size(self) -> int:
        if self.remote.size is None:
            b"".join(self.chunks(0, 0 if isinstance(self.remote, FsspecObject) else 1))
        if self.remote.size is None:
            raise WarcfilterError("the server does not tell its size")
        return self.remote.size

    def read(self, size: int = -1, /) -> bytes:
        end = self.size() if size < 0 else min(self._position + size, self.size())
        data = b"".join(self.chunks(self._position, end)) if end > self._position else b""
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (self.size() if whence == io.SEEK_END else self._position if whence else 0)
        return self._position

    def seekable(self) -> bool:
        return True
