"""Opens a finished site store: its history of captures, its table, and the facts that describe it.

Knows when a store is unfinished, and when its table can be trusted. It only reads.
"""

import sqlite3
from functools import cached_property
from pathlib import Path

from msgspec import json

from warcfilter.errors import UsageError, WarcfilterError, notify
from warcfilter.sites.format import (
    FETCHED,
    STAGING,
    StoreFacts,
    open_finished,
    pending_inputs,
    store_errors,
    stored_facts,
)
from warcfilter.sites.history import SiteHistory
from warcfilter.sites.table import LAYOUT, SiteTable, TableFile
from warcfilter.version import REVISION


class SiteStore(SiteHistory):
    def __init__(self, folder: Path, expected: str | None = None) -> None:
        """`expected` is the digest that it had in the process which sent it here."""
        if any(folder.glob(STAGING.format("*"))):
            raise _unfinished(folder, "a build is running, or was interrupted")
        database = open_finished(folder)
        with store_errors(folder):
            database.execute("BEGIN")  # Once, not for each look-up.
            count, example = pending_inputs(database)
            if count:
                raise _unfinished(folder, f"it still lacks {count:,} input(s) of its builds, such as {example}")
            super().__init__(database, str(folder))
            self.folder = folder
            self.facts = stored_facts(database)
            self.is_fetched = is_fetched(folder, database)
            self._table = open_table(folder, database)
        if expected not in (None, self.facts.digest):
            raise WarcfilterError(f"the site store {folder} is not the one that this run began with")

    def __reduce__(self) -> tuple[object, ...]:
        return SiteStore, (self.folder, self.facts.digest)

    @cached_property
    def table(self) -> SiteTable | None:
        """The table, if it can be trusted. Without it, every result is the same, but takes longer."""
        if self._table and self._table.is_intact:
            return self._table
        notify(
            f"The look-up table of the site store {self.folder} is missing, damaged or of an earlier release, so "
            f"judging is slower. `warcfilter sites build -o {self.folder}` makes it."
        )
        return None

    def has_grown_from(self, other: StoreFacts) -> bool:
        """Whether this store holds all that another one held, as far as the other's facts tell."""
        if other.digest == self.facts.digest or self.select("SELECT 1 FROM ancestors WHERE digest = ?", other.digest):
            return True
        query = "SELECT 1 FROM inputs WHERE xxh128 GLOB ? || '*' LIMIT 1"
        has_inputs = bool(other.inputs) and all(self.select(query, start) for start in other.inputs)
        return has_inputs and self.facts.spans(other)


def is_fetched(folder: Path, database: sqlite3.Connection) -> bool:
    """Whether `sites fetch` has filled a store, which is then meant to know every site of the user's datasets."""
    return bool(database.execute("SELECT 1 FROM fetches").fetchone()) or any(folder.glob(f"{FETCHED}/*.warc.gz"))


def described_table(database: sqlite3.Connection) -> TableFile | None:
    """Give what a database says of its table, or None if it has none that today's parsers and catalogue made."""
    if stored_facts(database).revision != REVISION:
        return None
    tables = (json.decode(encoded, type=TableFile) for (encoded,) in database.execute("SELECT json FROM table_file"))
    return next((table for table in tables if table.layout == LAYOUT), None)


def open_table(folder: Path, database: sqlite3.Connection) -> SiteTable | None:
    described = described_table(database)
    if described and (folder / described.name).is_file():
        return SiteTable(folder, described)
    return None


def _unfinished(folder: Path, why: str) -> UsageError:
    return UsageError(
        f"the site store {folder} is unfinished: {why}; run the same `warcfilter sites build` again, every shard "
        f"of it, or do without the rest by `warcfilter sites build -o {folder} --give-up`"
    )
