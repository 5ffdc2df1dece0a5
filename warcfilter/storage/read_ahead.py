"""Downloads a remote file's next bytes on a thread, while the caller works on these."""

import queue
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from warcfilter.storage.remote_file import RemoteFile

_BYTES_AHEAD = 16 << 20


class _ReadAhead:
    def __init__(self, file: RemoteFile) -> None:
        self._queue: queue.Queue[bytes | BaseException] = queue.Queue(max(1, _BYTES_AHEAD // file.remote.chunk_size))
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
    reader = _ReadAhead(file)
    try:
        yield reader
    finally:
        reader.stop()
