"""Stages captures for a store, and keeps account of the inputs that its builds have yet to add.

Each input is appended to a staging database, which is what an interrupted build resumes from. At the end,
everything is merged into the store in key order. Inserting 100 million rows in crawl order would instead write a page
of the tree for every row. The staging database is only read in order.
"""

import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec import msgpack

from warcfilter import upgrades
from warcfilter.errors import UsageError
from warcfilter.sites.additions import PLACE_LENGTH, Additions, Body, hash_of, input_stamp
from warcfilter.sites.format import (
    DATABASE,
    FETCHED,
    FORMAT_VERSION,
    STAGING,
    open_finished,
    store_errors,
    stored_facts,
)
from warcfilter.sites.merging import SCRATCH, merge
from warcfilter.sites.store import is_fetched, open_table
from warcfilter.storage.folder import locked
from warcfilter.storage.locations import Source
from warcfilter.version import REVISION

_STAGING_SCHEMA = f"""
PRAGMA cache_size = -65536;
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE IF NOT EXISTS captures (site, path, twin, time, status, target, body);
CREATE TABLE IF NOT EXISTS undated (place, row, site, path, twin, time, status, target, body);
CREATE TABLE IF NOT EXISTS dated_elsewhere (place, row);
CREATE TABLE IF NOT EXISTS bodies (id, content, outline, zstd);
CREATE TABLE IF NOT EXISTS originals (key, status, body);
CREATE TABLE IF NOT EXISTS inputs (stamp, xxh128);
CREATE TABLE IF NOT EXISTS fetches (one);
CREATE TABLE IF NOT EXISTS owed (place, stamp, name);
"""
_FILE_OF_A_BUILD = re.compile(rf".*\.sqlite.*|sites-\w+\.table|{SCRATCH}|{FETCHED}")
_ROWS_PER_COMMIT = 20_000


class Builder:
    """Appends inputs to one build's staging database."""

    def __init__(self, folder: Path, staging: sqlite3.Connection) -> None:
        self._staging = staging
        self.inputs_added = 0
        self.captures_added = 0
        self._uncommitted = 0
        self._stamps = {stamp for (stamp,) in staging.execute("SELECT stamp FROM inputs")}
        if (folder / DATABASE).exists():
            with closing(open_finished(folder)) as store:
                self._stamps.update(stamp for (stamp,) in store.execute("SELECT stamp FROM inputs"))

    def has(self, source: Source) -> bool:
        return input_stamp(source) in self._stamps

    def expect(self, sources: Iterable[Source]) -> None:
        """Note inputs as owed. Readers refuse the store until they are in it, whichever build or shard adds them."""
        pending = ((input_stamp(source), source.name) for source in sources if not self.has(source))
        self._staging.executemany(f"INSERT INTO owed VALUES (substr(?1, 1, {PLACE_LENGTH}), ?1, ?2)", pending)
        self._staging.commit()

    def add(self, additions: Additions) -> None:
        """Stage one part of an input. The input counts as added with the part that has its checksum."""
        bodies = ((key, *body) for key, body in additions.bodies.items())
        self._staging.executemany("INSERT INTO captures VALUES (?, ?, ?, ?, ?, ?, ?)", additions.captures)
        self._staging.executemany("INSERT INTO bodies VALUES (?, ?, ?, ?)", bodies)
        originals = ((key, *capture) for key, capture in additions.originals.items())
        self._staging.executemany("INSERT INTO originals VALUES (?, ?, ?)", originals)
        place = additions.stamp[:PLACE_LENGTH]
        undated = ((place, hash_of(msgpack.encode(row._replace(time=0))), *row) for row in additions.undated)
        self._staging.executemany("INSERT INTO undated VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", undated)
        self.captures_added += len(additions.captures) + len(additions.undated)
        if not additions.checksum:
            return
        self._staging.execute("INSERT INTO inputs VALUES (?, ?)", (additions.stamp, additions.checksum))
        self.inputs_added += 1
        self._uncommitted += len(additions.captures) + 100
        if self._uncommitted >= _ROWS_PER_COMMIT:  # Not for each of many tiny files: a commit waits for the disk.
            self._staging.commit()
            self._uncommitted = 0

    def mark_as_fetched(self) -> None:
        self._staging.execute("INSERT INTO fetches VALUES (1)")

    def add_parts(self, parts: Iterable[Additions]) -> None:
        """Add all the parts of one input or, after a failure, none."""
        self._staging.commit()
        with self._staging:
            for part in parts:
                self.add(part)

    def add_store(self, folder: Path) -> bool:
        """Copy another finished store, unless all its inputs are in already."""
        with closing(open_finished(folder)) as other:
            inputs = other.execute("SELECT * FROM inputs").fetchall()
            if self._stamps.issuperset(stamp for stamp, _ in inputs):
                return False
            bodies: Iterable[tuple[Any, ...]]
            bodies = other.execute("SELECT * FROM bodies LEFT JOIN outlines USING (id) LEFT JOIN texts USING (id)")
            if stored_facts(other).revision != REVISION:
                bodies = ((key, *Body(*forms).parsed_again()) for key, *forms in bodies)
            self._staging.executemany("INSERT INTO bodies VALUES (?, ?, ?, ?)", bodies)
            captures = other.execute("SELECT * FROM captures")
            self._staging.executemany("INSERT INTO captures VALUES (?, ?, ?, ?, ?, ?, ?)", captures)
            originals = other.execute("SELECT * FROM originals")
            self._staging.executemany("INSERT INTO originals VALUES (?, ?, ?)", originals)
            if is_fetched(folder, other):
                self.mark_as_fetched()
            dated = other.execute("SELECT * FROM undated")
            self._staging.executemany("INSERT INTO dated_elsewhere VALUES (?, ?)", dated)
            self._staging.executemany("INSERT INTO inputs VALUES (?, ?)", inputs)
        return True


def make_store_folder(folder: Path) -> None:
    if (folder / DATABASE).exists():
        open_finished(folder).close()
    elif folder.exists() and (folder.is_file() or not all(map(_FILE_OF_A_BUILD.fullmatch, os.listdir(folder)))):
        raise UsageError(f"{folder} is not a site store; name a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)


@contextmanager
def building(folder: Path, shard: str, give_up: bool = False) -> Iterator[Builder]:
    """Give a builder, and merge what it has staged into the store when the block ends.

    Shards stage side by side, and take turns to merge. Other builds wait for each other.
    """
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
            abandoned = [other for other in others if locks.enter_context(locked(f"{other}.lock", wait=False))]
            stagings = [staged for staged in (*abandoned, path) if not _discard_if_unusable(staged)]
            if give_up or not _is_current(folder) or any(map(_has_news, stagings)):
                merge(folder, stagings, give_up)
            for staged in stagings:
                staged.unlink()


def _discard_if_unusable(staging: Path) -> bool:
    """Remove a staging file that was never set up, or of which nothing can be used, and tell whether it was so."""
    with closing(sqlite3.connect(staging)) as database:
        upgrades.upgrade_staging(database, _STAGING_SCHEMA)
        is_unusable = upgrades.store_format(database) != FORMAT_VERSION
    if is_unusable:
        staging.unlink()
    return is_unusable


def _has_news(staging: Path) -> bool:
    with closing(sqlite3.connect(staging)) as database:
        return bool(database.execute("SELECT 1 FROM inputs UNION ALL SELECT 1 FROM owed").fetchone())


def _is_current(folder: Path) -> bool:
    """Whether there is a store with a sound table, which also means that today's parsers have read its text."""
    if not (folder / DATABASE).exists():
        return False
    with closing(open_finished(folder)) as store:
        table = open_table(folder, store)
    return table is not None and table.is_intact
