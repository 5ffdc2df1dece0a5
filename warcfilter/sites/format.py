"""The store's tables, and how URLs and parsed bodies are spelt in them.

Knows what is stored and how to open it. Which captures count for a page is for `history.py` to say.
"""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import lz4.block
import msgspec
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from warcfilter import upgrades
from warcfilter.agents import ALWAYS_LOOKED_UP
from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.signals import read_site_statements
from warcfilter.signals.convention import ROBOTS_TXT, SiteContext
from warcfilter.signals.parsers.screen import ORDINARY_PATH, Screen, screen_of
from warcfilter.signals.parsers.site_file import SiteContent, SiteFile
from warcfilter.urls import Url, make_url
from warcfilter.version import REVISION

FORMAT_VERSION = 5
APPLICATION_ID = int.from_bytes(b"WFss")
DATABASE = "sites.sqlite"
STAGING = "staging-{}.sqlite"
FETCHED = "fetched"
"""The subfolder with the replies that `sites fetch` got."""
FETCH_STARTED = f"{FETCHED}/started"
"""This file exists while a fetch is unfinished. Each shard of a fetch has its own, such as `started-0-of-4`."""

TABLES = {
    "captures": """(
        site TEXT, path TEXT, twin INTEGER, time INTEGER, status INTEGER, target TEXT, body INTEGER,
        PRIMARY KEY (site, path, twin, time, status, target, body)
    ) WITHOUT ROWID""",
    "bodies": "(id INTEGER PRIMARY KEY, content BLOB)",
    "outlines": "(id INTEGER PRIMARY KEY, outline BLOB)",
    "texts": "(id INTEGER PRIMARY KEY, zstd BLOB)",
    # The captures that a revisit may name, under hashes of their ids and digests.
    "originals": "(key INTEGER PRIMARY KEY, status INTEGER, body INTEGER)",
    "inputs": "(stamp TEXT PRIMARY KEY, xxh128 TEXT) WITHOUT ROWID",
    # The inputs that a build has yet to add.
    "owed": "(place TEXT PRIMARY KEY, stamp TEXT, name TEXT) WITHOUT ROWID",
    # Hashes of the rows without a date that each table of site files had when it was last read.
    "undated": "(place TEXT, row INTEGER, PRIMARY KEY (place, row)) WITHOUT ROWID",
    # The digests that it had before it grew, or was upgraded.
    "ancestors": "(digest TEXT PRIMARY KEY) WITHOUT ROWID",
    # It has a row if `sites fetch` has added to this store, or to one that went into it.
    "fetches": "(one INTEGER PRIMARY KEY)",
    "facts": "(json BLOB)",
    "table_file": "(json BLOB)",
}
NO_TEXT = b""
"""In place of the text of a body that may be a page's, and is therefore not kept."""
NO_RULES = 0
"""The body of a capture that has none."""
UNDECODABLE = 0
"""The status of a capture whose body could not be decoded."""
FAILED = 2
"""The status of a fetch that got no reply."""
UNASKED = 5
"""The status of a file that a fetch wanted, but did not ask for."""
UNASKED_MARK = b"not-asked:"
"""Starts the metadata record of such a file."""
FETCH_ERROR = b"fetch-error:"
"""Starts the metadata record of a fetch that got no reply."""
CUT = 206
"""The status of a capture that holds only the start of its file, as in HTTP."""
NOT_A_SITE_FILE = 1
"""The status of a page or a picture that was captured beside the site files, and whose body is not kept."""
UNVERIFIED = 3
"""The status of a file, a redirect or a 404 that came with a bad certificate, and so may come from anyone."""
UNVERIFIED_FIELD = "WARC-Certificate-Error"
"""Marks the record of such a reply."""
MISLABELLED = 4
"""The status of a file with rules that was sent as a 404 or a 410."""
SAMPLED_INPUTS = 32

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
    """How many files were stored without their text, or None if all were."""
    inputs: tuple[str, ...] = ()
    """The starts of the lowest checksums of its inputs. They are a random sample, of all if those are few."""

    def union(self, other: StoreFacts, are_disjoint: bool = False) -> StoreFacts:
        """Describe two stores together. Where they may hold the same captures, the larger count stands."""
        if self.digest == other.digest:
            return self
        both = (self, other)
        counts = Counter(self.captures)
        other_counts = Counter(other.captures)
        times = [time for facts in both for time in (facts.first_capture, facts.last_capture) if time]
        inputs = sorted({*self.inputs, *other.inputs}) if self.inputs and other.inputs else []
        return StoreFacts(
            digest=xxh3_128_hexdigest(" ".join(sorted(facts.digest for facts in both)).encode()),
            captures=dict(counts + other_counts if are_disjoint else counts | other_counts),
            first_capture=min(times, default=None),
            last_capture=max(times, default=None),
            revision=min(self.revision, other.revision),
            without_text=self.without_text if self.without_text != 0 else other.without_text,
            inputs=tuple(inputs[:SAMPLED_INPUTS]),
        )

    def spans(self, other: StoreFacts) -> bool:
        """Whether this store's first and last captures are no later and no earlier than those of another."""
        together = self.union(other)
        return (together.first_capture, together.last_capture) == (self.first_capture, self.last_capture)

    def caveats(self) -> Iterator[str]:
        if self.without_text != 0:
            yield (
                "Older rules read some files in the site store, and missed some opt-outs. Their text was not kept, "
                "so give their WARC files to `warcfilter sites build` again."
            )
        elif self.revision < REVISION:
            yield "Older rules read the site store. `warcfilter sites build -o STORE` parses its files again."


_TWIN_STARTS = ("http://", "https://", "http://www.", "https://www.")


class Key(NamedTuple):
    """A URL as the store spells it, so that one range of `site` holds all the site files that a page needs.

    Those are its origin's and its twins'. Twins are origins that differ only in http or https, and in `www.`.
    """

    site: str
    """The host without `www.`, and any port. Other captures, such as redirect targets, add their path."""
    path: str
    """The path of a site file, or nothing for other captures."""
    twin: int
    """1 for https, plus 2 for `www.`."""

    @classmethod
    def of(cls, url: Url, site_paths: Collection[str]) -> Key:
        site, twin = site_and_twin(url)
        if url.path in site_paths:
            return cls(site, url.path, twin)
        return cls(site + url.path, "", twin)

    @property
    def address(self) -> Url:
        """The URL with its path as it is. Any port is part of the host."""
        scheme, _, prefix = _TWIN_STARTS[self.twin].partition("://")
        return make_url(scheme, prefix + self.site, "", self.path)

    @property
    def url(self) -> str:
        return _TWIN_STARTS[self.twin] + self.site + self.path


class Reply(NamedTuple):
    """One capture of a URL."""

    time: int
    """In seconds, or 0 if it has no date."""
    status: int
    target: str
    """Where it redirects to, or a `Revisit`."""
    body: int


class Revisit(NamedTuple):
    """Names the capture that another repeats. A redirect reads as one that gives only a URL."""

    url: str
    second: int = 0
    names: tuple[int, ...] = ()
    """The keys under which the table `originals` may hold it."""

    def __str__(self) -> str:
        return "\n".join([self.url, str(self.second or ""), " ".join(map(str, self.names))])

    @classmethod
    def parse(cls, target: str) -> Revisit:
        url, _, rest = target.partition("\n")
        second, _, names = rest.partition("\n")
        return cls(url, int(second or 0), tuple(map(int, names.split())))


class Outline(msgspec.Struct, array_like=True, gc=False):
    """What the build of a store's table needs to know of a body, so that it seldom has to unpack one."""

    screen: Screen | None
    voice: int
    """A hash that it shares with the bodies which, as a robots.txt, say the same of the paths that pass."""
    has_rules: bool
    is_cut: bool
    is_web_page: bool


def site_and_twin(url: Url) -> tuple[str, int]:
    """Give a URL's site and the number of its twin, as in a `Key`."""
    site = url.host.removeprefix("www.")
    twin = 1 if url.scheme == "https" else 0
    if site != url.host:
        twin += 2
    if url.port:
        site = f"{site}:{url.port}"
    return site, twin


def pack(content: SiteContent) -> bytes:
    """Encode a parsed body with lz4, since nearly every page unpacks another, and zstd takes longer to start."""
    return lz4.block.compress(msgspec.msgpack.encode(content), "high_compression", compression=4)


def pack_outline(content: SiteContent) -> bytes:
    """Encode a body's outline. Call this after `pack`, since reading a file's rules decodes them in place."""
    return msgspec.msgpack.encode(outline_of(content))


def outline_of(content: SiteContent) -> Outline:
    screen = screen_of(content)
    statements = []
    if screen and screen.agents:
        files = {ROBOTS_TXT: [SiteFile("", 0, content, "stated")]}
        url = make_url("https", "", "", ORDINARY_PATH)
        statements = read_site_statements(SiteContext(url, url.path, ALWAYS_LOOKED_UP, files, (), lambda _: []))
    kind = content.syntax, content.is_cut, content.has_rules, bool(content.robots), bool(content.mended_robots)
    voice = xxh3_64_intdigest(msgspec.msgpack.encode([kind, statements]))
    return Outline(screen, voice, content.has_rules, content.is_cut, content.is_web_page)


def unpack(packed: bytes) -> SiteContent:
    return _decode(lz4.block.decompress(packed))


def fetch_markers(folder: Path) -> list[Path]:
    """Give the marker of each fetch that is running, or was interrupted."""
    return [path for path in folder.glob(f"{FETCH_STARTED}*") if not path.suffix]


def open_finished(folder: Path) -> sqlite3.Connection:
    """Open a store's database for reading. It is replaced but never changed, so readers need no locks, even on NFS."""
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
    with store_errors(folder):
        upgrades.add_missing_tables(database, TABLES)
    return database


def stored_facts(database: sqlite3.Connection) -> StoreFacts:
    return msgspec.json.decode(database.execute("SELECT * FROM facts").fetchone()[0], type=StoreFacts)


def pending_inputs(database: sqlite3.Connection) -> tuple[int, str]:
    """Give how many inputs its builds have yet to add, and the name of one."""
    return database.execute("SELECT count(*), min(name) FROM owed").fetchone()


@contextmanager
def store_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise WarcfilterError(f"the site store {folder}: {error}") from None
