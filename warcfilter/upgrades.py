"""Makes what earlier releases stored look like today's formats, as it is opened. No other module knows those formats.

Reading changes nothing on the disk. Only a build, which works on a copy, and a run that has passed all its checks do.

    Release   Index   Site store   What it lacked or did otherwise
    0.1       1       1            `apply` kept bare receipts and no rows. Compacted parts had no seal.
    0.2       1       2            Stores kept no text, knew fewer site files, and named inputs by their paths.
    0.3       2       3            `apply` kept its evidence inside the release. Rows did not say if they were
                                   unmatched, nor statements which of a row's URLs they were about.
    0.4       3       4            Stores had no table. Rows did not say if they were cleared or unchecked.
"""

import os
import sqlite3
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import json

from warcfilter.arrays import key_of
from warcfilter.batches import outcome_columns
from warcfilter.errors import UsageError
from warcfilter.model import UNMATCHED
from warcfilter.storage.folder import Folder
from warcfilter.urls import parse_typed_url, parse_url

_LATER_PATHS = ("/.well-known/ai.txt", "/.well-known/trust.txt", "/trust.txt")
"""Stores of formats 1 and 2 filed these as they did any other URL."""
_OLDER_STAMP = "'older ' || xxh128"
_LACKS_TEXT = "status BETWEEN 200 AND 299 AND body NOT IN (SELECT id FROM main.texts)"
_EVIDENCE_INSIDE = ".warcfilter"
_BARE_RECEIPT = ".receipt"
_MAY_HASH_OTHERWISE = r"/(\.|%2[eE])|^[^/]*:[^/]*:|^[^/]*//[^/]*[^ -$&-~]"
_GAP_OF_STATE = {
    "found": None,
    "absent": None,
    "borrowed": None,
    "blocked": "blocked",
    "failing": "no answer",
    "uncaptured": "never asked",
    "unchecked": "no site files",
}

# Site stores.


def store_format(database: sqlite3.Connection) -> int:
    return database.execute("PRAGMA user_version").fetchone()[0]


def add_missing_tables(database: sqlite3.Connection, tables: dict[str, str]) -> None:
    """Give a store that is open for reading an empty, temporary table for each that it lacks."""
    present = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    if store_format(database) < 5:
        for name in tables.keys() - present:
            database.execute(f"CREATE TEMP TABLE {name} {tables[name]}")
    if store_format(database) < 3:
        database.execute(f"CREATE TEMP VIEW inputs AS SELECT {_OLDER_STAMP} AS stamp, xxh128 FROM main.inputs")


def query_for_a_site(database: sqlite3.Connection) -> str:
    """Give the query for the captures of one site, in order."""
    selection = "SELECT {}, twin, time, status, target, body FROM captures WHERE site = {}"
    selections = [selection.format("path", "?1")]
    if store_format(database) < 5 and _has_older_inputs(database):
        selections += [selection.format(repr(path), f"?1 || {path!r}") for path in _LATER_PATHS]
    return " UNION ".join(selections) + " ORDER BY 1, 2, 3, 4, 5, 6"


def upgrade_store(copy: sqlite3.Connection) -> None:
    """Change the copy of a store on which a build is about to work."""
    if store_format(copy) < 3:  # The paths of its inputs are not to be kept.
        copy.executescript(f"PRAGMA secure_delete = ON; UPDATE OR REPLACE inputs SET stamp = {_OLDER_STAMP}")
    if store_format(copy) < 5:
        copy.executescript("DROP TABLE IF EXISTS screens; DROP TABLE IF EXISTS replies")


def settle_older_captures(copy: sqlite3.Connection) -> int:
    """Fit in the captures that came from stores of formats 1 and 2, and give how many of those still lack their text.

    A capture without its text is deleted once its WARC file has been read again.
    """
    if not _has_older_inputs(copy):
        return 0
    for path in _LATER_PATHS:
        copy.execute(
            """UPDATE OR REPLACE captures SET site = substr(site, 1, length(site) - length(?1)), path = ?1
               WHERE path = '' AND substr(site, instr(site, '/')) = ?1""",
            [path],
        )
    copy.execute(
        f"""DELETE FROM captures AS old WHERE {_LACKS_TEXT} AND EXISTS (
                SELECT 1 FROM captures WHERE (site, path, twin, time) = (old.site, old.path, old.twin, old.time)
                AND (status = 1 OR body IN (SELECT id FROM texts))
            )"""
    )
    return copy.execute(f"SELECT count(*) FROM captures WHERE {_LACKS_TEXT}").fetchone()[0]


def _has_older_inputs(database: sqlite3.Connection) -> bool:
    return bool(database.execute("SELECT 1 FROM inputs WHERE stamp GLOB 'older *'").fetchone())


def upgrade_staging(staging: sqlite3.Connection, schema: str) -> None:
    """Empty an older interrupted build, but keep its list of expected inputs, so the store is not taken for whole."""
    if store_format(staging) in (3, 4):
        drops = "".join(f"DROP TABLE {table};" for table in ("captures", "bodies", "originals", "inputs"))
        staging.executescript(f"BEGIN; {drops} {schema} COMMIT")


# Output folders.


def evidence_inside(release: Folder) -> str | None:
    """Give the place of a release's evidence, if that lies inside it."""
    return release.path(_EVIDENCE_INSIDE) if release.exists(_EVIDENCE_INSIDE) else None


def release_around(evidence: str) -> str | None:
    """Give the place of the release that holds this evidence, if one does."""
    parent, _, name = evidence.rpartition("/")
    return parent if name == _EVIDENCE_INSIDE else None


def move_evidence_out(release: Folder, beside: str) -> None:
    """Take the evidence out of a release, so that it is not published. Where that fails, it is used where it lies."""
    if release.is_local and not os.path.exists(beside):
        with suppress(OSError):
            os.rename(release.path(_EVIDENCE_INSIDE), beside)


def bare_receipts(evidence: Folder) -> list[str]:
    """Name the receipts that stand in files of their own, without any rows."""
    return [name for name in evidence.names("") if name.endswith(_BARE_RECEIPT)]


def refuse_bare_receipts(evidence: Folder, release: Folder) -> None:
    """Raise an error for an output of 0.1's `apply`, whose evidence has no rows to work from."""
    if bare_receipts(evidence):
        raise UsageError(
            f"{release} is an output of an earlier release's `apply`, which kept no index; "
            "run `apply` again with --overwrite, or name the index and the rules that it was given"
        )


# Index parts and exported lists.


def upgrade_footer(encoded: bytes) -> bytes:
    """Give the JSON footer of a part or a list with the fields that format 1 lacked."""
    footer = json.decode(encoded)
    if footer["format_version"] == 1:
        footer["seal"] = {"parts": None, "receipts": None}
        if counts := footer.get("counts"):  # A signal was only known to drop the rows of which it was the reason.
            counts["drops"] = counts.get("reasons", {})
    return json.encode(footer)


class RowUpgrade:
    """Brings the rows of one part up to date."""

    def __init__(self, encoded_footer: bytes, wanted: Collection[str]) -> None:
        """`wanted` are the columns that the reader will use."""
        self._footer = json.decode(encoded_footer)
        version = self._footer["format_version"]
        self._steps = []
        self.needs = set(wanted)
        """The columns that must be read."""
        if version < 2 and "url_key" in wanted:
            self._steps.append(_with_current_url_keys)
            self.needs.add("url")
        wants_outcomes = version < 4 and not {"outcome", "unchecked_cause", "unheard"}.isdisjoint(wanted)
        if version < 3 and ("unmatched" in wanted or wants_outcomes):
            self._steps.append(self._with_unmatched)
            self.needs.add("statements")
        if wants_outcomes:
            self._steps.append(_with_outcomes)
            self.needs.update(["dropped", "unmatched", "robots_txt", "other_urls"])
        if version < 3 and "evidence" in wanted:
            self._steps.append(_with_subjects_named)
            self.needs.update(["url", "other_urls"])

    def __call__(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        for step in self._steps:
            rows = step(rows)
        return rows

    def _with_unmatched(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Add the column `unmatched`, which is null where it cannot be told.

        Only the unmatched rows that were dropped had a mark. Where some were kept, any row may be one of those.
        """
        unmatched = pc.match_substring(rows["statements"].cast(pa.string()), f'"signal":"{UNMATCHED}"')
        could_keep_some = self._footer["settings"].get("options", {}).get("--unmatched") == "keep"
        if could_keep_some and self._footer.get("counts", {}).get("unmatched", True):
            unmatched = pa.nulls(len(rows), pa.bool_())
        if "unmatched" in rows.schema.names:
            return rows
        return rows.append_column("unmatched", unmatched)


def _with_outcomes(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Add the columns that say whether a row was cleared or unchecked, and why.

    Only the state of the page's robots.txt was kept, so nothing is known of the sites of any further URLs.
    """
    states = pc.index_in(rows["robots_txt"].cast(pa.string()), pa.array(list(_GAP_OF_STATE)))
    unheard = pa.array(list(_GAP_OF_STATE.values()), pa.string()).take(states)
    if "other_urls" in rows.schema.names:
        has_unknown_sites = pc.and_(unheard.is_null(), rows["other_urls"].is_valid())
        unheard = pc.if_else(has_unknown_sites, "no answer", unheard)
    columns = {"unheard": unheard} | outcome_columns(rows["dropped"], rows["unmatched"], unheard)
    for name, values in columns.items():
        rows = _with_column(rows, name, values)
    return rows


def _with_current_url_keys(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Hash again the URLs whose normal spelling has changed.

    Format 1 hashed a URL with its dot segments, a copy's prefix, or a host that IDNA 2008 forbids.
    """
    may_differ = pc.match_substring_regex(rows["url"], _MAY_HASH_OTHERWISE)
    urls = rows["url"].filter(may_differ).to_pylist()
    keys = pa.array([key_of(str(parse_url(url))) for url in urls], pa.int64())
    return _with_column(rows, "url_key", pc.replace_with_mask(rows["url_key"], may_differ, keys))


def _with_subjects_named(rows: pa.RecordBatch) -> pa.RecordBatch:
    """In each row with several URLs, make every statement name the URL that it is about."""
    if "other_urls" not in rows.schema.names:
        return rows
    evidence = rows["evidence"].cast(pa.string())
    is_unclear = pc.and_(evidence.is_valid(), rows["other_urls"].is_valid())
    new_evidence = []
    for row in rows.filter(is_unclear).select(["url", "other_urls", "evidence"]).to_pylist():
        urls = [str(parse_typed_url(text)[0]) for text in (row["url"], *row["other_urls"]) if text]
        statements = []
        for statement in json.decode(row["evidence"]):
            statements += _for_each_subject(statement, urls)
        new_evidence.append(json.encode(statements).decode())
    evidence = pc.replace_with_mask(evidence, is_unclear, pa.array(new_evidence, pa.string()))
    return _with_column(rows, "evidence", evidence)


def _for_each_subject(statement: dict[str, Any], urls: list[str]) -> list[dict[str, Any]]:
    """Give a copy of a statement for each URL on its site file's host, or else one for the row's first URL."""
    host = parse_url(statement.get("evidence", {}).get("url") or "").host
    on_that_host = [url for url in urls if parse_url(url).host == host]
    return [statement | {"about": url} for url in on_that_host or urls[:1]]


def _with_column(rows: pa.RecordBatch, name: str, values: pa.Array) -> pa.RecordBatch:
    return rows.select([other for other in rows.schema.names if other != name]).append_column(name, values)
