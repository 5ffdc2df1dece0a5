"""Merges what builds have staged into a copy of the store, which then replaces it. Readers never see a change.

Knows the store's tables and those of a staging database. Its caller holds the locks.
"""

import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from xxhash import xxh3_128

from warcfilter import upgrades
from warcfilter.patches import sorting_in
from warcfilter.sites.additions import PLACE_LENGTH, Body
from warcfilter.sites.format import (
    APPLICATION_ID,
    DATABASE,
    FAILED,
    FORMAT_VERSION,
    SAMPLED_INPUTS,
    TABLES,
    UNASKED,
    StoreFacts,
    pack_outline,
    stored_facts,
    unpack,
)
from warcfilter.sites.history import SiteHistory
from warcfilter.sites.table_builder import write_table
from warcfilter.version import REVISION

SCRATCH = "merging"
_SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
{"".join(f"CREATE TABLE IF NOT EXISTS {name} {columns};" for name, columns in TABLES.items())}
"""
# A row without a date is dated once. It is not new if its table had it when that was last read, but a site that goes
# back to an earlier file has said something new. A table that is known from another place may be an old one that was
# moved, or a new one that is alike. Its rows stay undated, so they add refusals and lift none.
_ADD_UNDATED = f"""
CREATE TEMP TABLE moved AS
    SELECT substr(stamp, 1, {PLACE_LENGTH}) AS place FROM staging.inputs
    WHERE xxh128 IN (SELECT xxh128 FROM main.inputs)
    EXCEPT SELECT place FROM main.undated;
INSERT OR IGNORE INTO main.captures
    SELECT site, path, twin, time, status, target, body FROM staging.undated AS new
    WHERE place NOT IN moved AND NOT EXISTS (SELECT 1 FROM main.undated WHERE place = new.place AND row = new.row)
    ORDER BY 1, 2, 3, 4;
INSERT OR IGNORE INTO main.captures
    SELECT site, path, twin, 0, status, target, body FROM staging.undated AS new
    WHERE place IN moved AND (status, target, body) NOT IN (
        SELECT status, target, body FROM main.captures WHERE (site, path, twin) = (new.site, new.path, new.twin)
        ORDER BY time DESC LIMIT 1
    );
DELETE FROM main.undated WHERE place IN (SELECT substr(stamp, 1, {PLACE_LENGTH}) FROM staging.inputs);
INSERT OR IGNORE INTO main.undated SELECT place, row FROM staging.undated ORDER BY 1, 2;
INSERT OR IGNORE INTO main.undated SELECT * FROM staging.dated_elsewhere;
DROP TABLE moved;
"""
_MERGE = f"""
INSERT OR IGNORE INTO main.captures SELECT * FROM staging.captures ORDER BY 1, 2, 3, 4;
{_ADD_UNDATED}
INSERT OR IGNORE INTO main.bodies SELECT id, content FROM staging.bodies WHERE zstd ISNULL;
CREATE TEMP TABLE firsts (first INTEGER PRIMARY KEY);
INSERT INTO firsts SELECT min(rowid) FROM staging.bodies WHERE zstd NOTNULL GROUP BY id ORDER BY 1;
INSERT OR REPLACE INTO main.bodies SELECT id, content FROM staging.bodies WHERE rowid IN firsts ORDER BY id;
INSERT OR REPLACE INTO main.outlines SELECT id, outline FROM staging.bodies WHERE rowid IN firsts ORDER BY id;
INSERT OR IGNORE INTO main.texts SELECT id, zstd FROM staging.bodies WHERE rowid IN firsts ORDER BY id;
DROP TABLE firsts;
INSERT OR IGNORE INTO main.originals SELECT * FROM staging.originals ORDER BY 1;
INSERT OR IGNORE INTO main.inputs SELECT * FROM staging.inputs;
INSERT OR IGNORE INTO main.fetches SELECT * FROM staging.fetches;
INSERT OR REPLACE INTO main.owed SELECT * FROM staging.owed;
"""
_FORGET_ADDED = (
    "DELETE FROM owed WHERE EXISTS (SELECT 1 FROM inputs WHERE stamp BETWEEN owed.stamp AND owed.stamp || '~')"
)
_WITHOUT_OUTLINE = "SELECT id, content FROM bodies WHERE id NOT IN (SELECT id FROM outlines WHERE outline NOTNULL)"


def merge(folder: Path, stagings: list[Path], give_up: bool) -> None:
    """Replace a store by one that also holds the staged inputs. With `give_up`, it no longer waits for those owed."""
    scratch = folder / SCRATCH
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        copy = scratch / DATABASE
        has_store = (folder / DATABASE).exists()
        if has_store:
            shutil.copyfile(folder / DATABASE, copy)
        with closing(sqlite3.connect(copy, isolation_level=None)) as store, sorting_in(store, scratch):
            store.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -65536")
            if has_store:
                upgrades.upgrade_store(store)
            store.executescript(_SCHEMA)
            if has_store:
                facts = stored_facts(store)
                store.execute("INSERT OR IGNORE INTO ancestors VALUES (?)", [facts.digest])
                if facts.revision != REVISION:
                    _parse_again(store)
            for staging in stagings:
                store.execute("ATTACH ? AS staging", (str(staging),))
                store.executescript(f"{_MERGE}; DETACH staging")
            store.execute("DELETE FROM owed" if give_up else _FORGET_ADDED)
            _add_outlines(store)
            _set(store, "facts", _facts(store, upgrades.settle_older_captures(store)))
            table = write_table(store, SiteHistory(store, str(folder)), scratch, folder)
            _set(store, "table_file", table)
        copy.replace(folder / DATABASE)
        for path in folder.glob("sites-*.table"):
            if path.name != table.name:
                path.unlink()
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _set(store: sqlite3.Connection, table: str, value: msgspec.Struct) -> None:
    store.execute(f"DELETE FROM {table}")
    store.execute(f"INSERT INTO {table} VALUES (?)", [msgspec.json.encode(value)])


def _parse_again(store: sqlite3.Connection) -> None:
    store.execute("BEGIN")
    store.execute("DELETE FROM outlines")
    for key, text in store.execute("SELECT * FROM texts WHERE length(zstd)"):
        body = Body(b"", None, text).parsed_again()
        store.execute("INSERT OR REPLACE INTO bodies VALUES (?, ?)", (key, body.content))
        store.execute("INSERT INTO outlines VALUES (?, ?)", (key, body.outline))
    store.execute("COMMIT")


def _add_outlines(store: sqlite3.Connection) -> None:
    """Outline the bodies that came without an outline. Workers have done it for those that they parsed."""
    outlines = ((key, pack_outline(unpack(content))) for key, content in store.execute(_WITHOUT_OUTLINE))
    store.execute("BEGIN")
    store.executemany("INSERT OR REPLACE INTO outlines VALUES (?, ?)", outlines)
    store.execute("COMMIT")


def _facts(store: sqlite3.Connection, without_text: int) -> StoreFacts:
    kinds = store.execute(
        f"""SELECT path, count(*), min(nullif(time, 0)), max(time) FROM captures
            WHERE path != '' AND status NOT IN ({FAILED}, {UNASKED}) GROUP BY path"""
    ).fetchall()
    times = [datetime.fromtimestamp(time, UTC) for _, _, first, last in kinds for time in (first, last) if time]
    inputs = store.execute("SELECT DISTINCT substr(xxh128, 1, 10) FROM inputs ORDER BY 1 LIMIT ?", [SAMPLED_INPUTS])
    return StoreFacts(
        digest=_digest(store),
        captures={path: count for path, count, _, _ in kinds},
        first_capture=min(times, default=None),
        last_capture=max(times, default=None),
        revision=REVISION,
        without_text=without_text,
        inputs=tuple(start for (start,) in inputs),
    )


def _digest(store: sqlite3.Connection) -> str:
    """Hash all that a verdict can depend on, and nothing else, such as where the captures came from."""
    digest = xxh3_128(str(REVISION).encode())
    for table in ("captures", "bodies", "originals"):
        cursor = store.execute(f"SELECT * FROM {table}")
        while rows := cursor.fetchmany(1000):
            digest.update(msgspec.msgpack.encode(rows))
    return digest.hexdigest()
