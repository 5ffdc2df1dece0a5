"""The replies of a fetch, as WARC files in the store's folder. They are the evidence, and a run resumes from them."""

import os
import time
import uuid
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING

from isal import igzip

from warcfilter.errors import DamageError, WarcfilterError
from warcfilter.sites.format import FETCH_ERROR, FETCHED, UNASKED_MARK, UNVERIFIED_FIELD
from warcfilter.storage.folder import locked
from warcfilter.storage.locations import Source, local_source
from warcfilter.urls import Url
from warcfilter.warc.reader import Reader

if TYPE_CHECKING:  # Building a store loads no HTTP client.
    from warcfilter.fetch.client import Reply

_OPEN = ".open"
_BYTES_IN_A_FILE = 16 << 20  # The builder holds one file's site files in memory.


class Archive:
    """Each record is written as it arrives, so a kill loses only the replies that are under way.

    A file has the ending `.open` until it is known to be whole, and a lock for as long as its writer lives.
    """

    def __init__(self, store: Path, user_agent: str) -> None:
        self._folder = store / FETCHED
        self._user_agent = user_agent
        self._file: IO[bytes] | None = None
        self._stack = ExitStack()

    def add_reply(self, reply: Reply) -> None:
        fields = {
            "WARC-Target-URI": str(reply.url),
            "WARC-IP-Address": reply.address,
            "WARC-Truncated": reply.cut_by,
            UNVERIFIED_FIELD: "" if reply.is_verified else "read without verifying",
            "Content-Type": "application/http; msgtype=response",
        }
        self._write(_record("response", fields, reply.head + b"\r\n" + reply.body))

    def add_failure(self, url: Url, cause: str, was_asked: bool = True) -> None:
        mark = FETCH_ERROR if was_asked else UNASKED_MARK
        self._write(_record("metadata", {"WARC-Target-URI": str(url)}, mark + f" {cause}\r\n".encode()))

    def _write(self, record: bytes) -> None:
        if self._file is None:
            path = self._folder / f"{datetime.now(UTC):%Y%m%d%H%M%S%f}-{os.urandom(4).hex()}.warc.gz{_OPEN}"
            self._stack.enter_context(locked(f"{path}.lock"))
            self._file = self._stack.enter_context(path.open("xb"))
            record = _record("warcinfo", {}, f"http-header-user-agent: {self._user_agent}\r\n".encode()) + record
        try:
            self._file.write(record)
            self._file.flush()
        except OSError as error:  # The file may now end within a record, so it stays open.
            self._file = None
            with suppress(OSError):
                self._stack.close()
            raise WarcfilterError(f"cannot write to {self._folder}: {error.strerror}") from None
        if self._file.tell() > _BYTES_IN_A_FILE:
            self.close()

    def close(self) -> None:
        file = self._file
        self._file = None
        with self._stack:
            if file:
                os.fsync(file.fileno())
                os.replace(file.name, file.name.removesuffix(_OPEN))


def _record(kind: str, fields: dict[str, str], block: bytes) -> bytes:
    head = {
        "WARC-Type": kind,
        "WARC-Record-ID": f"<{uuid.uuid4().urn}>",
        "WARC-Date": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "Content-Type": "application/warc-fields",
        **fields,
        "Content-Length": str(len(block)),
    }
    lines = "".join(f"{name}: {value}\r\n" for name, value in head.items() if value)
    return igzip.compress(b"WARC/1.1\r\n%b\r\n%b\r\n\r\n" % (lines.encode(), block))


def archived_files(store: Path) -> list[Source]:
    """List the whole files, among them those that a run has left open, once they are cut back to whole records."""
    for path in (store / FETCHED).glob(f"*{_OPEN}"):
        with locked(f"{path}.lock", wait=False) as is_abandoned:
            if is_abandoned and path.exists():
                _mend(path)
    return [local_source(path.name, str(path), path.stat()) for path in sorted((store / FETCHED).glob("*.warc.gz"))]


def _mend(path: Path) -> None:
    end = 0
    with suppress(DamageError), path.open("rb") as file:
        for record in Reader(file.read):
            end = (record.offset or 0) + len(record.stored or b"")
    os.truncate(path, end)
    if end:
        path.rename(path.with_suffix(""))
    else:
        path.unlink()
