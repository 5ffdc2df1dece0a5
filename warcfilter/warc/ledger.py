"""Remembers on disk what was said about a file's captures, for the records that stand far from theirs.

Each capture and stray record is filed under keys, such as its id and its URL. One that depends on another asks by
such keys. An answer that is given before the end of the file is provisional. At the end all are settled together,
in linear time however they are chained, and then a second reading gets the final ones.
"""

import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Self

from msgspec import Struct, msgpack
from msgspec.structs import replace

from warcfilter.model import Statement

LOST = Statement("lost", "any")
"""The answer to a stray record of a damaged file whose capture is not found: that may never have been judged."""
_PENDING_ENTRIES = 2048
_MOST_OF_A_KIND = 16
_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE known (key TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE said (key, provisional, kind, bare, statement, PRIMARY KEY (key, provisional, kind, bare)) WITHOUT ROWID;
CREATE TABLE captures (url, lacks_request, position, PRIMARY KEY (url, lacks_request, position)) WITHOUT ROWID;
CREATE TABLE questions (position INTEGER PRIMARY KEY, entry, sources, given, answer);
CREATE TABLE listeners (key, position, PRIMARY KEY (key, position)) WITHOUT ROWID;
"""


class Entry(Struct, array_like=True, gc=False):
    """A capture with the records next to it, or one stray record."""

    position: int
    type: str
    """The type of its first record."""
    url: str
    ids: list[str]
    links: Sequence[str]
    has_request: bool
    statements: Sequence[Statement] = ()
    time: int | None = None
    digest: str | None = None
    original: list[str] | None = None
    """If it repeats or renders another capture, the keys by which it names that one, the most exact first."""
    is_stray: bool = False

    def keys(self) -> list[str]:
        """The keys that it is filed under."""
        keys = [f"id {record_id}{where}" for record_id in self.ids if record_id for where in ("", f" {self.url}")]
        if self.is_stray:
            return keys
        keys += [f"names {link}{where}" for link in self.links for where in ("", f" {self.url}")]
        keys += [f"at {self.position}", f"url {self.url}"]
        if self.original is None:
            keys += [f"{self.time} {self.url}", f"{self.digest} {self.url}", f"digest {self.digest}"]
            keys.append(f"original {self.url}")
        return keys


_decode_entries = msgpack.Decoder(list[Entry]).decode
_decode_entry = msgpack.Decoder(Entry).decode
_decode_statement = msgpack.Decoder(Statement).decode
_decode_answer = msgpack.Decoder(list[Statement] | None).decode


class Ledger:
    """Common Crawl's files never ask anything, so entries are only spooled until the first question."""

    def __init__(self, drops: Callable[[Statement], bool]) -> None:
        self._drops = drops
        self._spool = tempfile.SpooledTemporaryFile(4 << 20)  # noqa: SIM115
        self._pending: list[Entry] = []
        self._requests_lead: bool | None = None
        self.has_questions = self.is_settled = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._spool.close()
        if "_database" in vars(self):
            self._database.close()

    def note(self, entry: Entry) -> None:
        if self._requests_lead is None and entry.type != "metadata":
            self._requests_lead = entry.type == "request"
        self.has_questions = self.has_questions or entry.is_stray or entry.original is not None
        self._pending.append(entry)
        if len(self._pending) >= _PENDING_ENTRIES or len(entry.statements) > 100:
            encoded, self._pending = msgpack.encode(self._pending), []
            self._spool.write(len(encoded).to_bytes(8) + encoded)

    def answer(self, position: int, has_losses: bool) -> list[Statement] | None:
        """What was said of the capture that an entry depends on, or None if there is no such capture."""
        self._load()
        query = "SELECT entry, answer FROM questions WHERE position = ?"
        encoded, final = self._database.execute(query, [position]).fetchone()
        if self.is_settled:
            return _decode_answer(final)
        entry = _decode_entry(encoded)
        answer = self._said(self._sources(entry), entry.is_stray and has_losses)
        self._file(entry.keys(), answer or (), is_provisional=True)
        self._database.execute("UPDATE questions SET given = ? WHERE position = ?", [msgpack.encode(answer), position])
        return answer

    def settle(self, has_losses: bool) -> Iterator[tuple[bool, set[Statement] | None, set[Statement] | None]]:
        """Find the final answers. For each provisional one, give whether a stray record got it, and both."""
        self.is_settled = True
        if not self.has_questions:
            return
        self._load()
        database = self._database
        database.execute("DELETE FROM said WHERE provisional")
        for position, encoded in database.execute("SELECT position, entry FROM questions"):
            sources = self._sources(_decode_entry(encoded))
            database.execute("UPDATE questions SET sources = ? WHERE position = ?", [msgpack.encode(sources), position])
            database.executemany("INSERT OR IGNORE INTO listeners VALUES (?, ?)", [(key, position) for key in sources])
        for (position,) in database.execute("SELECT position FROM questions"):
            waiting = {position}
            while waiting:
                waiting.update(self._update(waiting.pop(), has_losses))
        for encoded, *answers in database.execute("SELECT entry, given, answer FROM questions WHERE given NOTNULL"):
            given, final = (
                None if some is None else set(map(Statement.without_evidence, some))
                for some in map(_decode_answer, answers)
            )
            yield _decode_entry(encoded).is_stray, given, final

    def _update(self, position: int, has_losses: bool) -> Iterator[int]:
        """Answer one question, and give the positions of those whose answers change with it."""
        query = "SELECT entry, sources FROM questions WHERE position = ?"
        encoded, sources = self._database.execute(query, [position]).fetchone()
        entry = _decode_entry(encoded)
        answer = self._said(msgpack.decode(sources), entry.is_stray and has_losses)
        self._database.execute("UPDATE questions SET answer = ? WHERE position = ?", [msgpack.encode(answer), position])
        for key in self._file(entry.keys(), answer or ()):
            yield from (row[0] for row in self._database.execute("SELECT position FROM listeners WHERE key = ?", [key]))

    def _sources(self, entry: Entry) -> list[str]:
        """The keys under which the capture that an entry depends on is filed."""
        choices = [[key] for key in entry.original or ()]
        if entry.is_stray:
            named = [f"names {entry.ids[0]}", *(f"id {link}" for link in entry.links if link != entry.ids[0])]
            choices = [[f"{key} {entry.url}" for key in named], named]
            if entry.type not in ("request", "metadata") and not entry.links:
                choices.append([f"url {entry.url}"])
        for keys in choices:
            if known := [key for key in keys if self._value("SELECT 1 FROM known WHERE key = ?", key)]:
                return known
        return self._nearest(entry) if entry.is_stray and entry.type in ("request", "metadata") else []

    def _nearest(self, stray: Entry) -> list[str]:
        """A record whose links name nothing belongs to the closest capture of its URL that can have it."""
        query = "SELECT {}(position) FROM captures WHERE url = ? AND lacks_request = ? AND position {} ?"
        is_request = stray.type == "request"
        sides = [("max", "<"), ("min", ">")][:: -1 if is_request and self._requests_lead else 1]
        for kinds in ([True], [False]) if is_request else ([True, False],):
            found = (
                self._value(query.format(*side), stray.url, kind, stray.position) for side in sides for kind in kinds
            )
            if positions := [position for position in found if position is not None]:
                return [f"at {min(positions, key=lambda position: abs(position - stray.position))}"]
        return []

    def _said(self, keys: list[str], may_be_lost: bool) -> list[Statement] | None:
        if not keys:
            return [LOST] if may_be_lost else None
        rows = (
            row for key in keys for row in self._database.execute("SELECT statement FROM said WHERE key = ?", [key])
        )
        return list(dict.fromkeys(_decode_statement(encoded) for (encoded,) in rows))

    def _file(self, keys: list[str], statements: Sequence[Statement], is_provisional: bool = False) -> set[str]:
        """Give the keys that learnt something. Each holds few statements of a kind, which keeps answers quick."""
        insert = """INSERT OR IGNORE INTO said SELECT ?1, ?2, ?3, ?4, ?5
                    WHERE (SELECT count(*) FROM said WHERE key = ?1 AND provisional = ?2 AND kind = ?3) < ?6"""
        changed = set()
        for statement in statements:
            kind = f"{statement.signal} {statement.use} {self._drops(statement)}"
            row = is_provisional, kind, msgpack.encode(statement.without_evidence()), msgpack.encode(statement)
            changed |= {key for key in keys if self._database.execute(insert, (key, *row, _MOST_OF_A_KIND)).rowcount}
        return changed

    def _value(self, query: str, *parameters: object) -> int | None:
        return (self._database.execute(query, parameters).fetchone() or [None])[0]

    @cached_property
    def _database(self) -> sqlite3.Connection:
        database = sqlite3.connect("", check_same_thread=False)  # A temporary file that nothing can leave behind.
        database.executescript(_SCHEMA)
        return database

    def _load(self) -> None:
        if self._spool.tell():
            self._spool.seek(0)
            while size := int.from_bytes(self._spool.read(8)):
                self._insert(_decode_entries(self._spool.read(size)))
            self._spool.seek(0)
            self._spool.truncate()
        self._insert(self._pending)
        self._pending = []

    def _insert(self, entries: list[Entry]) -> None:
        for entry in entries:
            keys = entry.keys()
            self._database.executemany("INSERT OR IGNORE INTO known VALUES (?)", zip(keys))
            self._file(keys, [each if each.about else replace(each, about=entry.url) for each in entry.statements])
            if not entry.is_stray:
                row = entry.url, not entry.has_request, entry.position
                self._database.execute("INSERT INTO captures VALUES (?, ?, ?)", row)
            if entry.is_stray or entry.original is not None:
                question = entry.position, msgpack.encode(entry)
                self._database.execute("INSERT INTO questions (position, entry) VALUES (?, ?)", question)
