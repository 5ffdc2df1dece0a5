"""The store's tables, and how URLs and parsed bodies are spelt in them."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import lz4.block
import msgspec

from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.parsers.site_file import SiteContent
from warcfilter.settings import StoreFacts
from warcfilter.urls import Url

FORMAT_VERSION = 2
"""A body of version 1 lacks only fields that have defaults, so one store may hold both kinds."""
APPLICATION_ID = int.from_bytes(b"WFss")
DATABASE = "sites.sqlite"
STAGING = "staging-{}.sqlite"

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE IF NOT EXISTS captures (
    site TEXT, path TEXT, twin INTEGER, time INTEGER, status INTEGER, target TEXT, body INTEGER,
    PRIMARY KEY (site, path, twin, time, status, target, body)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS bodies (id INTEGER PRIMARY KEY, content BLOB);
CREATE TABLE IF NOT EXISTS inputs (stamp TEXT PRIMARY KEY, xxh128 TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS facts (json BLOB);
"""
NO_RULES = 0
"""The body of a capture that holds no rules."""
UNDECODABLE = 0
"""In place of a status."""

_decode = msgspec.msgpack.Decoder(SiteContent).decode


class Key(NamedTuple):
    """One range of `site` holds all that a page needs: its origin's site files, and those of its twins."""

    site: str
    """The host without `www.`, and any port. Other captures, such as redirect targets, add their path."""
    path: str
    """Of a site file; empty for the others."""
    twin: int
    """1 for https, plus 2 for `www.`."""

    @classmethod
    def of(cls, url: Url, site_paths: Collection[str]) -> "Key":
        site, twin = site_and_twin(url)
        return cls(site, url.path, twin) if url.path in site_paths else cls(site + url.path, "", twin)

    @property
    def url(self) -> str:
        return f"{'https' if self.twin & 1 else 'http'}://{'www.' if self.twin & 2 else ''}{self.site}{self.path}"


def site_and_twin(url: Url) -> tuple[str, int]:
    host = url.host.removeprefix("www.")
    return f"{host}:{url.port}" if url.port else host, (url.scheme == "https") + 2 * (len(host) < len(url.host))


def pack(content: SiteContent) -> bytes:
    """lz4, because nearly every page unpacks another body, and zstd takes longer just to start."""
    return lz4.block.compress(msgspec.msgpack.encode(content), "high_compression", compression=4)


def unpack(packed: bytes) -> SiteContent:
    return _decode(lz4.block.decompress(packed))


def open_finished(folder: Path) -> sqlite3.Connection:
    """A finished database is replaced but never changed, so readers need no locks, even over NFS."""
    path = folder / DATABASE
    if not path.is_file():
        problem = "is not a site store" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {problem}; build one with `warcfilter sites build`")
    try:
        database = sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True, check_same_thread=False)
        application, version = database.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
    except sqlite3.Error as error:
        raise UsageError(f"{path} is not a site store, or is damaged: {error}") from None
    if application != APPLICATION_ID:
        raise UsageError(f"{path} is another program's database, not a site store")
    if version > FORMAT_VERSION:
        raise UsageError(f"the site store {folder} has format version {version}, which needs a newer warcfilter")
    return database


def stored_facts(database: sqlite3.Connection) -> StoreFacts:
    return msgspec.json.decode(database.execute("SELECT * FROM facts").fetchone()[0], type=StoreFacts)


@contextmanager
def store_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise WarcfilterError(f"the site store {folder}: {error}") from None
