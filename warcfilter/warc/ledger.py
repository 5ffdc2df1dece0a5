"""Links a record to the capture that it depends on, however far apart they stand in a file.

Knows entries and statements, and never WARC syntax or what a statement means. `reading.py` is what fills and asks it.

How it works
------------
Each capture and each stray record is an `Entry`, and its statements are filed under several keys:

    id ID [URL]       it holds the record with this id
    names ID [URL]    its main record links to this id
    at POSITION       it is this group of the file
    url URL           it is a capture of this URL
    original URL      it is an original capture of this URL: neither a revisit nor a rendered copy
    TIME URL          it is an original, fetched from this URL at this time
    DIGEST URL        it is an original with this payload, from this URL
    digest DIGEST     it is an original with this payload

A stray record, a revisit or a rendered copy is also a *question*: what was said of the capture that I depend on? Its
*sources* are the most exact of the keys it could mean that some entry has. Its *answer* is the statements filed under
those, or None if there is no such capture. The answer is in turn filed under the asker's own keys, so that statements
pass along a chain, as from a response to its revisit and on to that revisit's request.

1. `note` takes the entries in the order of the file. They are only spooled until the first question, because
   Common Crawl's files never ask one, and so never need the database.
2. `answer` replies from the entries so far. That is provisional, since a better source may still come.
3. `settle` runs at the end of the file. It forgets all that was provisional, and answers each question again. When a
   key gains a statement, the questions that listen to it are answered once more. Keys only gain statements, and hold
   few, so this ends in linear time, even where links form a circle.
4. From then on `answer` gives the final answers, which is what a second reading of the file needs.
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
# known: every key that some entry has.
# said: the statements under each key. `bare` is the statement without its evidence, which tells repeats.
# captures: where the captures of each URL stand, for the records that link to nothing.
# questions: `given` is the provisional answer, if one was asked for, and `answer` is the final one.
# listeners: the questions that have each key among their sources.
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
    """The number of its group in the file."""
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


class Outcome(Struct, gc=False):
    """The provisional and the final answer to one question, both without their evidence."""

    is_stray: bool
    provisional: set[Statement] | None
    final: set[Statement] | None


_decode_entries = msgpack.Decoder(list[Entry]).decode
_decode_entry = msgpack.Decoder(Entry).decode
_decode_statement = msgpack.Decoder(Statement).decode
_decode_answer = msgpack.Decoder(list[Statement] | None).decode


def _bare_answer(encoded: bytes) -> set[Statement] | None:
    answer = _decode_answer(encoded)
    if answer is None:
        return None
    return set(map(Statement.without_evidence, answer))


class Ledger:
    """The entries and questions of one file, kept on disk. It outlasts a reading, so that a second one can use it."""

    def __init__(self, drops: Callable[[Statement], bool]) -> None:
        self._drops = drops
        self._spool = tempfile.SpooledTemporaryFile(4 << 20)  # noqa: SIM115
        self._pending: list[Entry] = []
        self._requests_lead: bool | None = None
        """Whether this file's writer puts a request before its response. The first entries tell."""
        self.has_questions = False
        self.is_settled = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._spool.close()
        if "_database" in vars(self):
            self._database.close()

    def note(self, entry: Entry) -> None:
        """Take the file's next entry."""
        if self._requests_lead is None and entry.type != "metadata":
            self._requests_lead = entry.type == "request"
        self.has_questions = self.has_questions or entry.is_stray or entry.original is not None
        self._pending.append(entry)
        if len(self._pending) >= _PENDING_ENTRIES or len(entry.statements) > 100:
            encoded = msgpack.encode(self._pending)
            self._pending = []
            self._spool.write(len(encoded).to_bytes(8) + encoded)

    def answer(self, position: int, has_losses: bool) -> list[Statement] | None:
        """Return the statements of the capture that an entry depends on, or None if there is no such capture."""
        self._load()
        query = "SELECT entry, answer FROM questions WHERE position = ?"
        encoded, final = self._database.execute(query, [position]).fetchone()
        if self.is_settled:
            return _decode_answer(final)
        entry = _decode_entry(encoded)
        answer = self._statements_under(self._sources(entry), entry.is_stray and has_losses)
        self._file(entry.keys(), answer or (), is_provisional=True)
        self._database.execute("UPDATE questions SET given = ? WHERE position = ?", [msgpack.encode(answer), position])
        return answer

    def settle(self, has_losses: bool) -> Iterator[Outcome]:
        """Find the final answers, and yield the outcome of each question that had got a provisional one."""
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
        query = "SELECT entry, given, answer FROM questions WHERE given NOTNULL"
        for encoded, provisional, final in database.execute(query):
            yield Outcome(_decode_entry(encoded).is_stray, _bare_answer(provisional), _bare_answer(final))

    def _update(self, position: int, has_losses: bool) -> Iterator[int]:
        """Answer one question, and give the positions of those whose answers change with it."""
        query = "SELECT entry, sources FROM questions WHERE position = ?"
        encoded, sources = self._database.execute(query, [position]).fetchone()
        entry = _decode_entry(encoded)
        answer = self._statements_under(msgpack.decode(sources), entry.is_stray and has_losses)
        self._database.execute("UPDATE questions SET answer = ? WHERE position = ?", [msgpack.encode(answer), position])
        for key in self._file(entry.keys(), answer or ()):
            for (listener,) in self._database.execute("SELECT position FROM listeners WHERE key = ?", [key]):
                yield listener

    def _sources(self, entry: Entry) -> list[str]:
        """Return the keys of the capture that an entry depends on: those of the first choice that some entry has."""
        choices = [[key] for key in entry.original or ()]
        if entry.is_stray:
            record_id = entry.ids[0]
            link_keys = [f"names {record_id}"]
            link_keys += [f"id {link}" for link in entry.links if link != record_id]
            # Some writers give many records one id, so a link within the record's own URL comes first.
            choices = [[f"{key} {entry.url}" for key in link_keys], link_keys]
            if entry.type not in ("request", "metadata") and not entry.links:
                choices.append([f"url {entry.url}"])
        for keys in choices:
            filed_keys = [key for key in keys if self._value("SELECT 1 FROM known WHERE key = ?", key)]
            if filed_keys:
                return filed_keys
        if entry.is_stray and entry.type in ("request", "metadata"):
            return self._nearest(entry)
        return []

    def _nearest(self, stray: Entry) -> list[str]:
        """Return the key of the closest capture of a stray record's URL, for a record whose links lead nowhere.

        A request prefers the captures that lack one. Of two that are as close, the side that is searched first wins.
        """
        before = "SELECT max(position) FROM captures WHERE url = ? AND lacks_request = ? AND position < ?"
        after = "SELECT min(position) FROM captures WHERE url = ? AND lacks_request = ? AND position > ?"
        queries = [before, after]
        rounds = [[True, False]]  # The values of `lacks_request` that are searched together.
        if stray.type == "request":
            rounds = [[True], [False]]
            if self._requests_lead:
                queries = [after, before]
        for values in rounds:
            positions = []
            for query in queries:
                for lacks_request in values:
                    position = self._value(query, stray.url, lacks_request, stray.position)
                    if position is not None:
                        positions.append(position)
            if positions:
                nearest = min(positions, key=lambda position: abs(position - stray.position))
                return [f"at {nearest}"]
        return []

    def _statements_under(self, keys: list[str], may_be_lost: bool) -> list[Statement] | None:
        """Return the answer that these sources give, with each statement once."""
        if not keys:
            return [LOST] if may_be_lost else None
        statements: dict[Statement, None] = {}
        for key in keys:
            for (encoded,) in self._database.execute("SELECT statement FROM said WHERE key = ?", [key]):
                statements[_decode_statement(encoded)] = None
        return list(statements)

    def _file(self, keys: list[str], statements: Sequence[Statement], is_provisional: bool = False) -> set[str]:
        """File statements under keys, and return the keys that gained one.

        A key holds few statements of a kind, which keeps answers quick. Those that drop a capture are a kind of
        their own, so the limit never crowds them out.
        """
        insert = """INSERT OR IGNORE INTO said SELECT ?1, ?2, ?3, ?4, ?5
                    WHERE (SELECT count(*) FROM said WHERE key = ?1 AND provisional = ?2 AND kind = ?3) < ?6"""
        changed_keys = set()
        for statement in statements:
            kind = f"{statement.signal} {statement.use} {self._drops(statement)}"
            row = is_provisional, kind, msgpack.encode(statement.without_evidence()), msgpack.encode(statement)
            for key in keys:
                if self._database.execute(insert, (key, *row, _MOST_OF_A_KIND)).rowcount:
                    changed_keys.add(key)
        return changed_keys

    def _value(self, query: str, *parameters: object) -> int | None:
        row = self._database.execute(query, parameters).fetchone()
        return row[0] if row else None

    @cached_property
    def _database(self) -> sqlite3.Connection:
        database = sqlite3.connect("", check_same_thread=False)  # A temporary file that nothing can leave behind.
        database.executescript(_SCHEMA)
        return database

    def _load(self) -> None:
        """Move the entries that are spooled or pending into the database."""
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
            statements = [
                statement if statement.about else replace(statement, about=entry.url) for statement in entry.statements
            ]
            self._file(keys, statements)
            if not entry.is_stray:
                row = entry.url, not entry.has_request, entry.position
                self._database.execute("INSERT INTO captures VALUES (?, ?, ?)", row)
            if entry.is_stray or entry.original is not None:
                question = entry.position, msgpack.encode(entry)
                self._database.execute("INSERT INTO questions (position, entry) VALUES (?, ?)", question)
