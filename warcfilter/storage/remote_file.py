"""Reads a remote file, resuming from the byte reached after each failure, and ahead of its reader.

Knows byte ranges. `HttpObject` and `FsspecObject` each make one try at a range, and `RemoteFile` repeats the tries.
"""

import io
import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from warcfilter.errors import WarcfilterError
from warcfilter.storage.http import HttpObject
from warcfilter.storage.locations import filesystem, is_http, version_of
from warcfilter.storage.retries import TransientError, classified, connection_to, with_retries
from warcfilter.storage.streams import Readable

_BYTES_AHEAD = 16 << 20
_MOST_FAILURES = 400  # For a server that gives a few bytes each time.


class FsspecObject:
    """A file in an fsspec file system, with the same methods and fields for reading as `HttpObject`."""

    host = None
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
                self.size = info["size"]
                self.version = version_of(info)
            stop = (self.size or 0) if end is None else end
            while start < stop:
                self._file.seek(start)
                # A caller who names the end holds the whole range anyway, so it gets one request.
                wanted = stop - start if end else min(self.chunk_size, stop - start)
                chunk = self._file.read(wanted)
                if len(chunk) > wanted:
                    raise WarcfilterError("the server ignores byte ranges")
                if not chunk:
                    raise TransientError(f"the reply ended at byte {start:,} of {stop:,}")
                start += len(chunk)
                yield chunk
        except Exception as error:
            raise classified(error) from None


class RemoteFile(Readable):
    """A remote file that can seek. Each `read` is a request of its own."""

    def __init__(self, location: str) -> None:
        self.remote = HttpObject(location) if is_http(location) else FsspecObject(location)
        self._position = 0

    def chunks(self, start: int, end: int | None) -> Generator[bytes]:
        """Yield the bytes from `start` up to `end`. After a failure, a new request asks for the rest."""
        reply: Iterator[bytes] | None = None
        failures = 0

        def next_chunk() -> bytes:
            nonlocal reply, failures
            try:
                if reply is None:
                    reply = self.remote.chunks(start, end)
                return next(reply, b"")
            except TransientError as error:
                reply = None
                failures += 1
                if failures == _MOST_FAILURES:
                    raise WarcfilterError(f"gave up after {failures} tries: {error}") from None
                raise

        while chunk := with_retries(next_chunk, self.remote.host):
            start += len(chunk)
            yield chunk

    def size(self) -> int:
        if self.remote.size is None:
            # fsspec learns the size by opening the file, but an HTTP server must be asked for a byte.
            end = 0 if isinstance(self.remote, FsspecObject) else 1
            b"".join(self.chunks(0, end))
        if self.remote.size is None:
            raise WarcfilterError("the server does not tell its size")
        return self.remote.size

    def read(self, size: int = -1, /) -> bytes:
        end = self.size() if size < 0 else min(self._position + size, self.size())
        data = b"".join(self.chunks(self._position, end)) if end > self._position else b""
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if whence == io.SEEK_END:
            offset += self.size()
        elif whence != io.SEEK_SET:
            offset += self._position
        self._position = offset
        return self._position

    def seekable(self) -> bool:
        return True


class _ReadAhead:
    """Downloads the next bytes on a thread, while the caller works on these."""

    def __init__(self, file: RemoteFile) -> None:
        self._queue: queue.Queue[bytes | BaseException] = queue.Queue(max(1, _BYTES_AHEAD // file.remote.chunk_size))
        self._chunk = b""
        self._position = 0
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
            item = self._queue.get()
            if isinstance(item, BaseException):
                self._is_over = True
                raise item
            self._chunk = item
            self._position = 0
            self._is_over = not item
        data = self._chunk[self._position : self._position + size]
        self._position += len(data)
        return data

    def stop(self) -> None:
        """End the download. Emptying the queue wakes the thread, if it is waiting for room."""
        self._is_over = True
        with suppress(queue.Empty):
            while True:
                self._queue.get_nowait()


@contextmanager
def streaming(file: RemoteFile, connections: int) -> Iterator[_ReadAhead]:
    """Read a whole file ahead of the caller, as one of at most `connections` downloads from its host."""
    with connection_to(file.remote.host, connections):
        reader = _ReadAhead(file)
        try:
            yield reader
        finally:
            reader.stop()
