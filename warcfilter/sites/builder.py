"""Adds captures to a store.

Each input is appended to a staging database in one transaction, which is what a stopped build goes on from.
At the end, everything is inserted in key order into a copy of the store, which then replaces it. Inserting
100 million rows in crawl order would instead write a page of the tree for every row.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from xxhash import xxh3_128_hexdigest

from warcfilter.errors import UsageError
from warcfilter.settings import StoreFacts
from warcfilter.sites.format import DATABASE, SCHEMA, STAGING, open_finished, store_errors
from warcfilter.storage.locks import locked

_STAGING_SCHEMA = """
PRAGMA cache_size = -65536;
CREATE TABLE IF NOT EXISTS captures (site, path, twin, time, status, target, body);
CREATE TABLE IF NOT EXISTS bodies (id, content);
CREATE TABLE IF NOT EXISTS inputs (stamp, xxh128);
"""
_MERGING = "merging.sqlite"
_ROWS_PER_COMMIT = 20_000


class Batch(msgspec.Struct):
    """The rows that one input adds."""

    stamp: str
    checksum: str
    """The store's digest is made of these, so it also names the format, which decides what is parsed."""
    captures: list[tuple[str, str, int, int, int, str, int]]
    bodies: dict[int, bytes]


class Builder:
    def __init__(self, folder: Path, staging: sqlite3.Connection) -> None:
        self._staging = staging
        self._uncommitted = 0
        self.stamps = {stamp for (stamp,) in staging.execute("SELECT stamp FROM inputs")}
        """Of the inputs that are in."""
        if (folder / DATABASE).exists():
            with closing(open_finished(folder)) as store:
                self.stamps.update(stamp for (stamp,) in store.execute("SELECT stamp FROM inputs"))

    def add(self, batch: Batch) -> None:
        self._staging.executemany("INSERT INTO captures VALUES (?, ?, ?, ?, ?, ?, ?)", batch.captures)
        self._staging.executemany("INSERT INTO bodies VALUES (?, ?)", batch.bodies.items())
        self._staging.execute("INSERT INTO inputs VALUES (?, ?)", (batch.stamp, batch.checksum))
        self._uncommitted += len(batch.captures) + 100
        if self._uncommitted >= _ROWS_PER_COMMIT:  # Not for each of many tiny files: a commit waits for the disk.
            self._staging.commit()
            self._uncommitted = 0


@contextmanager
def building(folder: Path, shard: str) -> Iterator[Builder]:
    """Shards stage side by side, and take turns to merge."""
    if (folder / DATABASE).exists():
        open_finished(folder).close()
    elif folder.exists() and (folder.is_file() or not all(".sqlite" in name for name in os.listdir(folder))):
        raise UsageError(f"{folder} is not a site store; name a new or empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / STAGING.format(shard)
    with store_errors(folder):
        with closing(sqlite3.connect(path)) as staging:
            staging.executescript(_STAGING_SCHEMA)
            yield Builder(folder, staging)
            staging.commit()
            has_news = staging.execute("SELECT count(*) FROM inputs").fetchone()[0]
        with locked(folder):
            if has_news:
                _merge(folder, path)
            path.unlink()


def _merge(folder: Path, staging: Path) -> None:
    merging = folder / _MERGING
    try:
        merging.unlink(missing_ok=True)
        if (folder / DATABASE).exists():
            shutil.copyfile(folder / DATABASE, merging)
        with closing(sqlite3.connect(merging)) as store:
            store.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -65536; {SCHEMA}")
            store.execute("ATTACH ? AS staging", (str(staging),))
            store.executescript(
                """
                INSERT OR IGNORE INTO main.captures SELECT * FROM staging.captures ORDER BY 1, 2, 3, 4;
                INSERT OR REPLACE INTO main.bodies
                    SELECT id, (SELECT content FROM staging.bodies WHERE rowid = first)
                    FROM (SELECT id, min(rowid) AS first FROM staging.bodies GROUP BY id ORDER BY id);
                INSERT OR IGNORE INTO main.inputs SELECT * FROM staging.inputs;
                DELETE FROM facts;
                """
            )
            store.execute("INSERT INTO facts VALUES (?)", (msgspec.json.encode(_facts(store)),))
            store.commit()
        merging.replace(folder / DATABASE)
    finally:
        merging.unlink(missing_ok=True)


def _facts(store: sqlite3.Connection) -> StoreFacts:
    checksums = " ".join(
        checksum for (checksum,) in store.execute("SELECT DISTINCT xxh128 FROM main.inputs ORDER BY 1")
    )
    query = "SELECT path, count(*), min(nullif(time, 0)), max(time) FROM main.captures WHERE path != '' GROUP BY path"
    kinds = store.execute(query).fetchall()
    times = [datetime.fromtimestamp(time, UTC) for kind in kinds for time in kind[2:] if time]
    counts = {path: count for path, count, _, _ in kinds}
    return StoreFacts(
        xxh3_128_hexdigest(checksums.encode()), counts, min(times, default=None), max(times, default=None)
    )
