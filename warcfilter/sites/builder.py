"""Adds captures to a store, and keeps account of the inputs that its builds have yet to add.

Each input is appended to a staging database, which is what an interrupted build resumes from. At the end,
everything is inserted in key order into a copy of the store, which then replaces it. Inserting 100 million rows in
crawl order would instead write a page of the tree for every row. The staging database is only read in order.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from warcfilter.errors import UsageError
from warcfilter.patches import sorting_in
from warcfilter.signals.parsers.site_file import parse_site_file
from warcfilter.sites.format import (
    DATABASE,
    FAILED,
    FETCHED,
    FORMAT_VERSION,
    NO_TEXT,
    NOT_A_SITE_FILE,
    REPLIES,
    SCHEMA,
    STAGING,
    StoreFacts,
    format_version,
    open_finished,
    pack,
    pack_screen,
    store_errors,
    stored_facts,
)
from warcfilter.storage.folder import locked
from warcfilter.storage.locations import Source
from warcfilter.version import REVISION
from warcfilter.warc.codecs import zstd

_STAGING_SCHEMA = f"""
PRAGMA cache_size = -65536;
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE IF NOT EXISTS captures (site, path, twin, time, status, target, body);
CREATE TABLE IF NOT EXISTS bodies (id, content, screen, zstd);
CREATE TABLE IF NOT EXISTS originals (key, status, body);
CREATE TABLE IF NOT EXISTS inputs (stamp, xxh128);
CREATE TABLE IF NOT EXISTS owed (place, stamp, name);
"""
_WITHOUT_TEXT = "status BETWEEN 200 AND 299 AND body NOT IN (SELECT id FROM main.texts)"
_SUPERSEDE = f"""
DELETE FROM captures AS old WHERE {_WITHOUT_TEXT} AND EXISTS (
    SELECT 1 FROM captures WHERE (site, path, twin, time) = (old.site, old.path, old.twin, old.time)
    AND (status = {NOT_A_SITE_FILE} OR body IN (SELECT id FROM texts))
)"""
_MERGE = """
INSERT OR IGNORE INTO main.captures SELECT * FROM staging.captures ORDER BY 1, 2, 3, 4;
INSERT OR IGNORE INTO main.bodies SELECT id, content FROM staging.bodies WHERE zstd ISNULL;
CREATE TEMP TABLE firsts (first INTEGER PRIMARY KEY);
INSERT INTO firsts SELECT min(rowid) FROM staging.bodies WHERE zstd NOTNULL GROUP BY id ORDER BY 1;
INSERT OR REPLACE INTO main.bodies SELECT id, content FROM staging.bodies WHERE rowid IN firsts ORDER BY id;
INSERT OR REPLACE INTO main.screens SELECT id, screen FROM staging.bodies WHERE rowid IN firsts ORDER BY id;
INSERT OR IGNORE INTO main.texts SELECT id, zstd FROM staging.bodies WHERE rowid IN firsts ORDER BY id;
DROP TABLE firsts;
INSERT OR IGNORE INTO main.originals SELECT * FROM staging.originals ORDER BY 1;
INSERT OR IGNORE INTO main.inputs SELECT * FROM staging.inputs;
INSERT OR REPLACE INTO main.owed SELECT * FROM staging.owed;
"""
_OLDER = "older "
"""Starts the stamp of an input that format 1 or 2 read. Those named it by its path, which is not kept."""
_FORGET_ADDED = (
    "DELETE FROM owed WHERE EXISTS (SELECT 1 FROM inputs WHERE stamp BETWEEN owed.stamp AND owed.stamp || '~')"
)
_MERGING = "merging.sqlite"
_ROWS_PER_COMMIT = 20_000


class Additions(msgspec.Struct):
    """The rows that one input adds."""

    stamp: str
    checksum: str = ""
    """The store's digest is made of these."""
    captures: list[tuple[str, str, int, int, int, str, int]] = []
    bodies: dict[int, tuple[bytes, bytes, bytes]] = {}
    """Each distinct body, parsed, as its screen, and as text."""
    originals: dict[int, tuple[int, int]] = {}
    """The status and body of each capture, under hashes of the id and the digest by which a revisit may name it."""

    def parse_again(self) -> None:
        self.bodies |= {key: (*_parse(text), text) for key, (_, _, text) in self.bodies.items() if text}


def input_stamp(source: Source) -> str:
    """Recognises an input without telling where it lay. If its version is unknown, this is only a stamp's start."""
    version = xxh3_64_hexdigest(f"{source.size} {source.version}".encode()) if source.version else ""
    return f"{xxh3_64_hexdigest(source.shown.encode())}-{version}"


class Builder:
    def __init__(self, folder: Path, staging: sqlite3.Connection) -> None:
        self._staging = staging
        self.inputs_added = self.captures_added = self._uncommitted = 0
        self._stamps = {stamp for (stamp,) in staging.execute("SELECT stamp FROM inputs")}
        if (folder / DATABASE).exists():
            with closing(open_finished(folder)) as store:
                self._stamps.update(stamp for (stamp,) in store.execute("SELECT stamp FROM inputs"))

    def has(self, source: Source) -> bool:
        return input_stamp(source) in self._stamps

    def expect(self, sources: Iterable[Source]) -> None:
        """Readers refuse the store until these inputs are in it, whichever build or shard adds them."""
        pending = ((input_stamp(source), source.name) for source in sources if not self.has(source))
        self._staging.executemany("INSERT INTO owed VALUES (substr(?1, 1, 16), ?1, ?2)", pending)
        self._staging.commit()

    def add(self, additions: Additions) -> None:
        bodies = ((key, *forms) for key, forms in additions.bodies.items())
        self._staging.executemany("INSERT INTO captures VALUES (?, ?, ?, ?, ?, ?, ?)", additions.captures)
        self._staging.executemany("INSERT INTO bodies VALUES (?, ?, ?, ?)", bodies)
        originals = ((key, *capture) for key, capture in additions.originals.items())
        self._staging.executemany("INSERT INTO originals VALUES (?, ?, ?)", originals)
        self.captures_added += len(additions.captures)
        if not additions.checksum:  # A large input comes in several parts, and only the last has one.
            return
        self._staging.execute("INSERT INTO inputs VALUES (?, ?)", (additions.stamp, additions.checksum))
        self.inputs_added += 1
        self._uncommitted += len(additions.captures) + 100
        if self._uncommitted >= _ROWS_PER_COMMIT:  # Not for each of many tiny files: a commit waits for the disk.
            self._staging.commit()
            self._uncommitted = 0

    def add_parts(self, parts: Iterable[Additions]) -> None:
        """Add all the parts of one input or, after a failure, none."""
        self._staging.commit()
        with self._staging:
            for part in parts:
                self.add(part)

    def add_store(self, folder: Path, facts: StoreFacts) -> bool:
        """Copy another finished store, unless all its inputs are in already."""
        has_text = facts.without_text is not None
        with closing(open_finished(folder)) as other:
            inputs = other.execute(
                f"SELECT {'stamp' if has_text else f'{_OLDER!r} || xxh128'}, xxh128 FROM inputs"
            ).fetchall()
            if self._stamps.issuperset(stamp for stamp, _ in inputs):
                return False
            texts = "LEFT JOIN screens USING (id) LEFT JOIN texts USING (id)"
            bodies = other.execute(f"SELECT * FROM bodies {texts}" if has_text else "SELECT *, NULL, NULL FROM bodies")
            is_current = facts.revision >= REVISION
            bodies = (row if is_current or not row[3] else (row[0], *_parse(row[3]), row[3]) for row in bodies)  # type: ignore[assignment]
            self._staging.executemany("INSERT INTO bodies VALUES (?, ?, ?, ?)", bodies)
            self._staging.executemany(
                "INSERT INTO captures VALUES (?, ?, ?, ?, ?, ?, ?)", other.execute("SELECT * FROM captures")
            )
            originals = other.execute("SELECT * FROM originals") if has_text else ()
            self._staging.executemany("INSERT INTO originals VALUES (?, ?, ?)", originals)
            self._staging.executemany("INSERT INTO inputs VALUES (?, ?)", inputs)
        return True


def make_store_folder(folder: Path) -> None:
    if (folder / DATABASE).exists():
        open_finished(folder).close()
    elif folder.exists() and (
        folder.is_file() or not all(".sqlite" in name or name == FETCHED for name in os.listdir(folder))
    ):
        raise UsageError(f"{folder} is not a site store; name a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)


@contextmanager
def building(folder: Path, shard: str, give_up: bool = False) -> Iterator[Builder]:
    """Shards stage side by side, and take turns to merge. Other builds wait for each other."""
    make_store_folder(folder)
    path = folder / STAGING.format(shard)
    with store_errors(folder), locked(f"{path}.lock"):
        _discard_if_unusable(path)
        with closing(sqlite3.connect(path)) as staging:
            staging.executescript(f"BEGIN; {_STAGING_SCHEMA} COMMIT")
            yield Builder(folder, staging)
            staging.commit()
        with locked(f"{folder / DATABASE}.lock"), ExitStack() as locks:
            # What interrupted builds left goes in too, with the inputs that they still expect.
            others = (other for other in sorted(folder.glob(STAGING.format("*"))) if other != path)
            left = [other for other in others if locks.enter_context(locked(f"{other}.lock", wait=False))]
            stagings = [staged for staged in (*left, path) if not _discard_if_unusable(staged)]
            if give_up or not _is_current(folder) or any(map(_has_news, stagings)):
                _merge(folder, stagings, give_up)
            for staged in stagings:
                staged.unlink()


def _discard_if_unusable(staging: Path) -> bool:
    """Remove a staging file that was never set up, or that an earlier release left.

    One of format 3 names the inputs that its build expected. That list stays, so the store is not taken for whole.
    """
    with closing(sqlite3.connect(staging)) as database:
        if format_version(database) == 3:
            drops = "".join(f"DROP TABLE {table};" for table in ("captures", "bodies", "originals", "inputs"))
            database.executescript(f"BEGIN; {drops} {_STAGING_SCHEMA} COMMIT")
        is_unusable = format_version(database) != FORMAT_VERSION
    if is_unusable:
        staging.unlink()
    return is_unusable


def _has_news(staging: Path) -> bool:
    with closing(sqlite3.connect(staging)) as database:
        return bool(database.execute("SELECT 1 FROM inputs UNION ALL SELECT 1 FROM owed").fetchone())


def _is_current(folder: Path) -> bool:
    """Whether there is a store, and today's parsers have read all the text in it."""
    if not (folder / DATABASE).exists():
        return False
    with closing(open_finished(folder)) as store:
        facts = stored_facts(store)
    return facts.without_text is None or facts.revision >= REVISION


def _merge(folder: Path, stagings: list[Path], give_up: bool) -> None:
    merging = folder / _MERGING
    try:
        merging.unlink(missing_ok=True)
        if has_store := (folder / DATABASE).exists():
            shutil.copyfile(folder / DATABASE, merging)
        with closing(sqlite3.connect(merging, isolation_level=None)) as store, sorting_in(store, folder):
            store.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -65536; {SCHEMA}")
            before = stored_facts(store) if has_store else None
            if before and before.without_text is None:
                store.executescript(
                    f"PRAGMA secure_delete = ON; UPDATE OR REPLACE inputs SET stamp = {_OLDER!r} || xxh128"
                )
            if before and before.revision < REVISION:
                _parse_again(store)
            for staging in stagings:
                store.execute("ATTACH ? AS staging", (str(staging),))
                store.executescript(f"{_MERGE}; DETACH staging")
            if has_older := bool(store.execute("SELECT 1 FROM inputs WHERE stamp LIKE ?", [f"{_OLDER}%"]).fetchone()):
                store.execute(_SUPERSEDE)
            store.executescript(f"DELETE FROM replies; INSERT INTO replies {REPLIES.format('true')}")
            store.execute("DELETE FROM owed" if give_up else _FORGET_ADDED)
            store.execute("DELETE FROM facts")
            store.execute("INSERT INTO facts VALUES (?)", (msgspec.json.encode(_facts(store, has_older)),))
        merging.replace(folder / DATABASE)
    finally:
        merging.unlink(missing_ok=True)


def _parse(text: bytes) -> tuple[bytes, bytes]:
    content = parse_site_file(memoryview(zstd.decompress(text)))
    return pack(content), pack_screen(content)


def _parse_again(store: sqlite3.Connection) -> None:
    store.execute("BEGIN")
    for key, text in store.execute("SELECT * FROM texts WHERE zstd != ?", [NO_TEXT]):
        for table, parsed in zip(("bodies", "screens"), _parse(text), strict=True):
            store.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?)", (key, parsed))
    store.execute("COMMIT")


def _facts(store: sqlite3.Connection, has_older: bool) -> StoreFacts:
    checksums = [checksum for (checksum,) in store.execute("SELECT DISTINCT xxh128 FROM inputs ORDER BY 1")]
    query = "SELECT path, count(*), min(nullif(time, 0)), max(time) FROM captures WHERE path != ''"
    query += f" AND status != {FAILED} GROUP BY path"
    kinds = store.execute(query).fetchall()
    times = [datetime.fromtimestamp(time, UTC) for kind in kinds for time in kind[2:] if time]
    older = store.execute(f"SELECT count(*) FROM captures WHERE {_WITHOUT_TEXT}").fetchone()[0] if has_older else 0
    return StoreFacts(
        xxh3_128_hexdigest(f"{checksums} {REVISION}".encode()),
        {path: count for path, count, _, _ in kinds},
        min(times, default=None),
        max(times, default=None),
        REVISION,
        older,
    )
