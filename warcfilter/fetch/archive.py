"""The replies of a fetch, as WARC files in the store's folder. They are the evidence, and a run resumes from them."""

import os
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING

from isal import igzip

from warcfilter.errors import DamageError
from warcfilter.sites.format import FETCH_ERROR, FETCHED
from warcfilter.storage.locations import Source, local_source
from warcfilter.urls import Url
from warcfilter.warc.reader import Reader

if TYPE_CHECKING:  # Building a store loads no HTTP client.
    from warcfilter.fetch.client import Reply

_OPEN = ".open"
_BYTES_IN_A_FILE = 16 << 20  # The builder holds one file's site files in memory.


class Archive:
    """Each record is written as it arrives, so a kill loses only the replies that are under way."""

    def __init__(self, store: Path, user_agent: str) -> None:
        self._folder, self._user_agent = store / FETCHED, user_agent
        self._file: IO[bytes] | None = None

    def add_reply(self, reply: Reply) -> None:
        # The client has joined the chunks, so that header no longer describes the body.
        lines = (
            b"%b%b: %b" % (b"X-Crawler-" * (name.lower() == b"transfer-encoding"), name, value)
            for name, value in reply.headers
        )
        block = b"\r\n".join([b"HTTP/1.1 %d " % reply.status, *lines, b"", reply.body])
        fields = {"WARC-Target-URI": str(reply.url), "WARC-IP-Address": reply.address, "WARC-Truncated": reply.cut_by}
        self._add("response", fields | {"Content-Type": "application/http; msgtype=response"}, block)

    def add_failure(self, url: Url, cause: str) -> None:
        self._add("metadata", {"WARC-Target-URI": str(url)}, FETCH_ERROR + f" {cause}\r\n".encode())

    def _add(self, kind: str, fields: dict[str, str], block: bytes) -> None:
        if self._file is None:
            name = f"{datetime.now(UTC):%Y%m%d%H%M%S%f}.warc.gz{_OPEN}"
            self._file = open(self._folder / name, "xb")  # noqa: SIM115
            self._file.write(_record("warcinfo", {}, f"http-header-user-agent: {self._user_agent}\r\n".encode()))
        self._file.write(_record(kind, fields, block))
        self._file.flush()
        if self._file.tell() > _BYTES_IN_A_FILE:
            self.close()

    def close(self) -> None:
        if file := self._file:
            self._file = None
            with file:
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
    """All of them, once any that a killed run left open is cut back to its last whole record."""
    for path in (store / FETCHED).glob(f"*{_OPEN}"):
        end = 0
        with suppress(DamageError), path.open("rb") as file:
            for record in Reader(file.read):
                end = (record.offset or 0) + len(record.stored or b"")
        os.truncate(path, end)
        if end:
            path.rename(path.with_suffix(""))
        else:
            path.unlink()
    return [local_source(path.name, str(path), path.stat()) for path in sorted((store / FETCHED).glob("*.warc.gz"))]
