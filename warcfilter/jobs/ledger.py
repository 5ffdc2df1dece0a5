"""Remembers on disk what was said about a file's captures, for records that stand far from theirs."""

import pickle
import sqlite3
import tempfile
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

import msgspec

from warcfilter.model import Statement

_BATCH = 2048
_NOTHING_SAID = b""
_decode = msgspec.msgpack.Decoder(tuple[Statement, ...]).decode


class Ledger:
    """Common Crawl's files never ask anything, so entries are only spooled until the first question."""

    def __init__(self) -> None:
        self._spool = tempfile.SpooledTemporaryFile(4 << 20)  # noqa: SIM115
        self._pending: list[tuple[Sequence[str], bytes]] = []
        self._was_asked = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._spool.close()
        if self._was_asked:
            self._database.close()

    def note(self, keys: Sequence[str], statements: Sequence[Statement]) -> None:
        self._pending.append((keys, msgspec.msgpack.encode(statements) if statements else _NOTHING_SAID))
        if len(self._pending) >= _BATCH or len(statements) > 100:
            pickle.dump(self._pending, self._spool)
            self._pending = []

    def ask(self, choices: Iterable[Sequence[str]]) -> list[Statement] | None:
        """What was said under the first choice of keys that is known at all."""
        self._load()
        for keys in choices:
            found: list[tuple[bytes]] = []
            for key in filter(None, keys):
                self._database.execute("INSERT OR IGNORE INTO asked SELECT ?, max(rowid) FROM said", [key])
                found += self._database.execute("SELECT statements FROM said WHERE key = ? LIMIT 64", [key])
            if found:
                return [said for (encoded,) in found if encoded for said in _decode(encoded)]
        return None

    def take_late_answers(self) -> list[tuple[Statement, ...]]:
        """What was noted under a key only after it had been asked for."""
        if not self._was_asked:
            return []
        self._load()
        query = "SELECT DISTINCT statements FROM asked JOIN said USING (key) WHERE said.rowid > ifnull(known, 0)"
        late = [_decode(encoded) if encoded else () for (encoded,) in self._database.execute(query)]
        self._database.execute("DELETE FROM asked")
        return late

    @cached_property
    def _database(self) -> sqlite3.Connection:
        database = sqlite3.connect("", check_same_thread=False)  # A temporary file that nothing can leave behind.
        database.executescript(
            """
            PRAGMA journal_mode = OFF;
            CREATE TABLE said (key TEXT, statements BLOB, UNIQUE (key, statements));
            CREATE TABLE asked (key TEXT PRIMARY KEY, known INTEGER) WITHOUT ROWID;
            """
        )
        return database

    def _load(self) -> None:
        self._was_asked = True
        if end := self._spool.tell():
            self._spool.seek(0)
            while self._spool.tell() < end:
                self._insert(pickle.load(self._spool))
            self._spool.seek(0)
        self._insert(self._pending)
        self._pending = []

    def _insert(self, entries: list[tuple[Sequence[str], bytes]]) -> None:
        rows = ((key, statements) for keys, statements in entries for key in keys)
        self._database.executemany("INSERT OR IGNORE INTO said VALUES (?, ?)", rows)
