"""The store's tables, and how URLs and parsed bodies are spelt in them."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import lz4.block
import msgspec
from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from warcfilter.agents import ALWAYS_LOOKED_UP
from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.model import Statement
from warcfilter.signals import read_site_statements
from warcfilter.signals.convention import ROBOTS_TXT, SiteContext
from warcfilter.signals.parsers.screen import STOPS_EVERY_PATH, Screen, screen_of
from warcfilter.signals.parsers.site_file import SiteContent, SiteFile
from warcfilter.urls import Url, make_url
from warcfilter.version import REVISION

FORMAT_VERSION = 4
"""Each version has only added tables, and fields with defaults, so one store may hold captures of all of them."""
APPLICATION_ID = int.from_bytes(b"WFss")
DATABASE = "sites.sqlite"
STAGING = "staging-{}.sqlite"
FETCHED = "fetched"
"""The subfolder with the replies that `sites fetch` got."""
FETCH_STARTED = f"{FETCHED}/started"
"""This file exists while a fetch is unfinished, and has the time at which that began."""

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE IF NOT EXISTS captures (
    site TEXT, path TEXT, twin INTEGER, time INTEGER, status INTEGER, target TEXT, body INTEGER,
    PRIMARY KEY (site, path, twin, time, status, target, body)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS bodies (id INTEGER PRIMARY KEY, content BLOB);
CREATE TABLE IF NOT EXISTS inputs (stamp TEXT PRIMARY KEY, xxh128 TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS screens (id INTEGER PRIMARY KEY, screen BLOB);
CREATE TABLE IF NOT EXISTS texts (id INTEGER PRIMARY KEY, zstd BLOB);
CREATE TABLE IF NOT EXISTS originals (key INTEGER PRIMARY KEY, status INTEGER, body INTEGER);
CREATE TABLE IF NOT EXISTS owed (place TEXT PRIMARY KEY, stamp TEXT, name TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS facts (json BLOB);
CREATE TABLE IF NOT EXISTS replies (
    site TEXT, is_other INTEGER, twin INTEGER, status INTEGER, body INTEGER,
    PRIMARY KEY (site, is_other, twin, status, body)
) WITHOUT ROWID;
"""
REPLIES = """
SELECT DISTINCT site, path != '/robots.txt', twin, status, body FROM captures
WHERE {} AND (path = '/robots.txt' OR (path != '' AND (body != 0 OR target != '')))
"""
"""The different replies that each site gave for its robots.txt, and those for other files that may hold rules.

However often a site was captured, this is all that most of its pages need, so the table `replies` keeps it.
"""
NO_TEXT = b""
"""In place of the text of a body that may be a page's, and is therefore not kept."""
NO_RULES = 0
"""The body of a capture that has none."""
UNDECODABLE = 0
"""The status of a capture whose body could not be decoded."""
FAILED = 2
"""The status of a fetch that got no reply."""
FETCH_ERROR = b"fetch-error:"
"""Starts the metadata record of such a fetch."""
CUT = 206
"""The status of a capture that holds only the start of its file, as in HTTP."""
NOT_A_SITE_FILE = 1
"""The status of a page or a picture that was captured beside the site files, and whose body is not kept."""
_ANY_PATH = "/\0"
"""Only a pattern that matches every path matches this one."""

_decode = msgspec.msgpack.Decoder(SiteContent).decode


class StoreFacts(msgspec.Struct, frozen=True):
    """What identifies and describes a site store."""

    digest: str
    captures: dict[str, int]
    """How many it holds of each kind of site file."""
    first_capture: datetime | None
    last_capture: datetime | None
    revision: int = 1
    """The revision of the parsers that read the files whose text is kept."""
    without_text: int | None = None
    """How many files were stored without their text. None in a store of format 1 or 2, where all were."""

    def union(self, other: "StoreFacts", are_disjoint: bool = False) -> "StoreFacts":
        """Describe two stores together. Where they may hold the same captures, the larger count stands."""
        if self.digest == other.digest:
            return self
        both, counts = (self, other), (Counter(self.captures), Counter(other.captures))
        times = [time for facts in both for time in (facts.first_capture, facts.last_capture) if time]
        return StoreFacts(
            xxh3_128_hexdigest(" ".join(sorted(facts.digest for facts in both)).encode()),
            dict(counts[0] + counts[1] if are_disjoint else counts[0] | counts[1]),
            min(times, default=None),
            max(times, default=None),
            min(self.revision, other.revision),
            self.without_text if self.without_text != 0 else other.without_text,
        )

    @property
    def is_outdated(self) -> bool:
        """Whether some of its files were last read by older parsers."""
        return self.without_text != 0 or self.revision < REVISION

    def caveats(self) -> Iterator[str]:
        if self.without_text != 0:
            yield (
                "Older rules read some files in the site store, and missed some opt-outs. Their text was not kept, "
                "so give their WARC files to `warcfilter sites build` again."
            )
        elif self.revision < REVISION:
            yield "Older rules read the site store. `warcfilter sites build -o STORE` parses its files again."


class Key(NamedTuple):
    """One range of `site` holds all that a page needs: its origin's site files, and those of its twins."""

    site: str
    """The host without `www.`, and any port. Other captures, such as redirect targets, add their path."""
    path: str
    """The path of a site file, or nothing for other captures."""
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
    """Encode a parsed body with lz4, since nearly every page unpacks another, and zstd takes longer to start."""
    return lz4.block.compress(msgspec.msgpack.encode(content), "high_compression", compression=4)


def pack_screen(content: SiteContent) -> bytes:
    """Call this after `pack`, since reading a file's rules decodes them in place."""
    screen = screen_of(content)
    return msgspec.msgpack.encode(replace(screen, statements=_said_of_every_path(content, screen)))


def _said_of_every_path(content: SiteContent, screen: Screen) -> tuple[Statement, ...] | None:
    """What a whole, real robots.txt tells the catalogue's crawlers, unless that depends on the host or the path."""
    kinds = (kind for robots in (content.robots, content.mended_robots) if robots for kind in robots.kinds)
    if screen is STOPS_EVERY_PATH or screen.invalid_kind or content.is_cut or any(" " in kind for kind in kinds):
        return None
    if not screen.agents:
        return ()
    files = {ROBOTS_TXT: [SiteFile("", 0, content, "stated")]}
    site = SiteContext(make_url("https", "", "", _ANY_PATH), _ANY_PATH, ALWAYS_LOOKED_UP, files, (), lambda _: [])
    return tuple(read_site_statements(site))


unpack_screen = msgspec.msgpack.Decoder(Screen).decode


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


def format_version(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]


def stored_facts(database: sqlite3.Connection) -> StoreFacts:
    return msgspec.json.decode(database.execute("SELECT * FROM facts").fetchone()[0], type=StoreFacts)


def pending_inputs(database: sqlite3.Connection) -> tuple[int, str]:
    """How many inputs its builds have yet to add, and the name of one. Formats 1 and 2 kept no account of them."""
    if stored_facts(database).without_text is None:
        return 0, ""
    return database.execute("SELECT count(*), min(name) FROM owed").fetchone()


@contextmanager
def store_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise WarcfilterError(f"the site store {folder}: {error}") from None
