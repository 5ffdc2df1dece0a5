"""Reads a remote file, going on from the byte reached after each failure."""

import io
import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from warcfilter.errors import WarcfilterError
from warcfilter.storage.http import HttpObject
from warcfilter.storage.locations import filesystem, is_http
from warcfilter.storage.retries import PassingError, Patience, classified

BLOCK_SIZE = 16 << 20
_BYTES_AHEAD = 16 << 20


def version_of(info: dict[str, Any]) -> str | None:
    """From an fsspec listing."""
    keys = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "modify", "created")
    return next((str(info[key]) for key in keys if info.get(key)), None)


class _FsspecObject:
    has_own_retries = True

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
                chunk = self._file.read(wanted := min(BLOCK_SIZE, stop - start))
                if len(chunk) > wanted:
                    raise WarcfilterError("the server ignores byte ranges")
                if not chunk:
                    raise PassingError(f"the reply ended at byte {start:,} of {stop:,}")
                start += len(chunk)
                yield chunk
        except Exception as error:
            raise classified(error) from None


class RemoteFile(io.RawIOBase):
    """Each `read` is a request of its own. `streaming` is for reading from start to end."""

    def __init__(self, location: str) -> None:
        self.remote = HttpObject(location) if is_http(location) else _FsspecObject(location)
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
            b"".join(self.chunks(0, 0 if isinstance(self.remote, _FsspecObject) else 1))
        if self.remote.size is None:
            raise WarcfilterError("the server does not tell its size")
        return self.remote.size

    def read(self, size: int = -1, /) -> bytes:
        end = self.size() if size < 0 else min(self._position + size, self.size())
        data = b"".join(self.chunks(self._position, end)) if end > self._position else b""
        self._position += len(data)
        return data

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (self.size() if whence == io.SEEK_END else self._position if whence else 0)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class _ReadAhead:
    def __init__(self, file: RemoteFile) -> None:
        blocks = 1 if isinstance(file.remote, _FsspecObject) else _BYTES_AHEAD >> 20
        self._queue: queue.Queue[bytes | BaseException] = queue.Queue(blocks)
        self._chunk, self._position = b"", 0
        self._is_over = False
        threading.Thread(target=self._download, args=[file], daemon=True).start()

    def _download(self, file: RemoteFile) -> None:
        try:
            with closing(file.chunks(0, None)) as chunks:
                for chunk in chunks:
                    self._queue.put(chunk)
                    if self._is_over:
                        return
            self._queue.put(b"")
        except Exception as error:
            self._queue.put(error)

    def read(self, size: int) -> bytes:
        if self._position == len(self._chunk) and not self._is_over:
            if isinstance(item := self._queue.get(), BaseException):
                self._is_over = True
                raise item
            self._chunk, self._position, self._is_over = item, 0, not item
        data = self._chunk[self._position : self._position + size]
        self._position += len(data)
        return data

    def stop(self) -> None:
        self._is_over = True
        with suppress(queue.Empty):
            while True:
                self._queue.get_nowait()


@contextmanager
def streaming(file: RemoteFile) -> Iterator[_ReadAhead]:
    """A thread downloads the next bytes while the caller works on these."""
    reader = _ReadAhead(file)
    try:
        yield reader
    finally:
        reader.stop()
