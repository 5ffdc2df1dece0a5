"""Puts the results of `explain` and `stats` into lines of text.

Knows the columns of those results, and reads no index.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import asdict

from warcfilter.cli.formats import table_lines
from warcfilter.index.schema import full_statements
from warcfilter.model import UNCHECKED, Statement
from warcfilter.reports.wording import CAUSE_WORDS, COVERAGE, causes_in_words, meaning, share, size, source
from warcfilter.rules.policy import PRESETS
from warcfilter.urls import parse_typed_url


def explanation_json(url: str, table: pa.Table) -> dict[str, Any]:
    rows = table.to_pylist()
    for row in rows:
        row["statements"] = [asdict(statement) for statement in full_statements(row["statements"], row.pop("evidence"))]
        row["deciding"] = row["deciding"] and asdict(msgspec.json.decode(row["deciding"], type=Statement))
    return {"url": url, "scanned": any(row["scanned"] for row in rows), "captures": rows, "similar": _similar(table)}


def _similar(table: pa.Table) -> list[str]:
    return msgspec.json.decode(table.schema.metadata[b"similar"])


def explanation_lines(url: str, table: pa.Table) -> Iterator[str]:
    rows = table.to_pylist()
    is_scanned = any(row["scanned"] for row in rows)
    if not is_scanned:
        if b"list" in table.schema.metadata:
            yield f"{url} is not on the list, so it is not known to be clean."
        else:
            yield f"{url} was never scanned."
        if rows:
            yield "Its own headers and tags are unknown. By its URL alone:"
        else:
            yield "--sites STORE answers for any URL."
    is_document = table.schema.metadata[b"noun"] == b"document"
    for number, row in enumerate(rows):
        if number:
            yield ""
        yield row["url"]
        for label, text in _facts(row, is_document):
            yield f"  {label:<13}{text}"
    similar_urls = _similar(table)
    if similar_urls:
        yield ""
        yield "The index holds what may be the same page as:"
        for similar_url in similar_urls:
            yield f"  {similar_url}"
    if not is_scanned:
        domain = parse_typed_url(url)[0].host.removeprefix("www.")
        yield f"`warcfilter query OUT --domain {domain}` lists the site's other pages."


def verdict(reason: str | None) -> str:
    return f"dropped ({reason})" if reason else "kept"


def _facts(row: dict[str, Any], is_document: bool) -> Iterator[tuple[str, str]]:
    """Give the label and the text of each line about one capture."""
    yield "verdict", verdict(row["reason"])
    if row["removed_in"]:
        yield "removed in", row["removed_in"] + (f", of {row['removed_on']}" if row["removed_on"] else "")
    if row["indexes"]:
        yield "according to", ", ".join(row["indexes"])
    deciding = row["deciding"] and msgspec.json.decode(row["deciding"], type=Statement)
    statements = full_statements(row["statements"], row["evidence"])
    for statement in sorted(statements, key=lambda statement: statement != deciding):
        label = "because" if statement == deciding else "also found"
        yield label, f"{statement.signal} {meaning(statement)}"
        if statement.about not in (None, row["url"]):
            yield "", f"said of {statement.about}" + (f", the original of {statement.copy}" if statement.copy else "")
        if statement.evidence:
            yield "", f"{source(statement)}: {statement.evidence.text}"
    if row["no_longer_refused"]:
        yield "since then", "the site's newest file no longer refuses this page"
    cause = row["unchecked_cause"]
    if cause:
        yield "outcome", f"unchecked ({cause}): {CAUSE_WORDS[cause]}, so it is not known to be clean"
    elif row["reason"] == UNCHECKED and row["unheard"]:
        yield "cause", f"{row['unheard']}: {CAUSE_WORDS[row['unheard']]}"
    elif not row["dropped"]:
        yield "outcome", "cleared"
    for use in ("training", "search", "following"):
        yield use, "refused" if row[f"{use}_refused"] else "not refused"
    if row["tdm_policy"]:
        yield "TDM policy", row["tdm_policy"]
    yield "robots.txt", f"{row['robots_txt']}: {COVERAGE[row['robots_txt']]}"
    if row["site_answered"]:
        yield "last answer", f"{row['site_answered']:%Y-%m-%d %H:%M:%S} UTC"
    if row["scanned"]:
        fetched = f"{row['fetch_time']:%Y-%m-%d %H:%M:%S} UTC" if row["fetch_time"] else "at an unknown time"
        if row["fetch_status"]:
            fetched += f", status {row['fetch_status']}"
        yield "fetched", fetched
        yield "document" if is_document else "record", row["record_id"] or "without an id"
        place = row["warc_filename"]
        if row["warc_record_offset"] is not None:
            place += f", offset {row['warc_record_offset']}, length {row['warc_record_length']}"
        elif is_document and row["capture_number"] is not None:
            place += f", row {row['capture_number'] + 1}"
        yield "in", place


def stats_lines(stats: dict[str, Any], changed: bool) -> Iterator[str]:
    """Put `Stats.to_dict()` into lines, taking the dictionary apart. The table that was asked for comes first."""
    totals = stats.pop("totals")
    noun = stats.pop("noun")
    by_value = stats.pop("by_value")
    changes = stats.pop("changes")
    causes = {row["cause"]: row["captures"] for row in stats.pop("causes")}
    omitted = stats.pop("omitted")
    sums = [name for name in totals if f"captures_without_{name}" in totals]
    if by_value:
        yield from _value_tables(by_value, totals, noun, sums)
    yield from _totals(totals, noun, sums, changed)
    if totals["kept"]:
        yield f"Of the kept, {totals['cleared']:,} are cleared and {totals['unchecked']:,} unchecked."
    if causes:
        yield f"Unchecked: {causes_in_words(causes)}"
    if changes:
        cells = [
            [row["host"], row["change"], verdict(row["was_reason"]), verdict(row["reason"]), f"{row['captures']:,}"]
            for row in changes
        ]
        yield from ("", *table_lines(["host", "change", "was", "now", f"{noun}s"], cells))
        if omitted["changes"]:
            yield f"{omitted['changes']:,} more are left out; --top lists more."
    if by_value:
        return
    for name, rows in stats.items():  # Only the tables of losses and coverage are left.
        if not rows or (changed and name == "by_host"):
            continue
        shown_rows = rows if name == "by_host" else rows[:40]
        yield ""
        yield from _table(shown_rows, totals, noun, sums)


def _totals(totals: dict[str, Any], noun: str, sums: list[str], changed: bool) -> Iterator[str]:
    is_part = totals["captures"] != totals["examined"]
    if changed or is_part:
        which = "whose verdict has changed" if changed else "with that verdict"
        yield f"Only the {noun}s {which} are counted. Shares are of all {totals['examined']:,} {noun}s."
    for name in ("captures", "kept", "dropped"):
        prefix = "" if name == "captures" else f"{name}_"
        label = name if prefix else f"{noun}s"
        details = []
        if prefix or is_part:
            details.append(share(totals[name], totals["examined"]))
        if noun == "capture":
            details.append(size(totals[f"{prefix}bytes"]))
        for column in sums:
            amount = totals[prefix + column]
            detail = f"{amount:,} {column}"
            if prefix and not is_part:
                detail += f" ({share(amount, totals[column])})"
            details.append(detail)
        line = f"{label.title()}:".ljust(len(noun) + 3) + f"{totals[name]:,}"
        if details:
            line += f" ({', '.join(details)})"
        yield line
    if noun == "capture" and totals["captures_without_size"]:
        yield f"The bytes leave out {totals['captures_without_size']:,} captures of files compressed as a whole."
    for column in sums:
        lacking = totals[f"captures_without_{column}"]
        if lacking:
            yield f"The sum of {column} leaves out {lacking:,} {noun}(s) that have none."


def _value_tables(by_value: list[dict[str, Any]], totals: dict[str, Any], noun: str, sums: list[str]) -> Iterator[str]:
    """Lay out the groups of `--by`. With losses, the rows and each sum have a table each, since one would not fit."""
    if "dropped" not in list(by_value[0])[1:]:
        yield from (*_table(by_value, totals, noun, sums), "")
        return
    keys = list(takewhile("captures".__ne__, by_value[0]))
    presets = [name for name in PRESETS if f"dropped_{name}" in by_value[0]]
    for column in ["", *sums]:  # The first table counts the rows themselves.
        ending = f"_{column}" if column else ""
        whole = column or "captures"
        losses = [f"dropped{ending}", *(f"dropped_{name}{ending}" for name in presets)]
        cells = [
            [*map(row.get, keys), f"{row[whole]:,}", *(f"{row[n]:,} ({share(row[n], row[whole])})" for n in losses)]
            for row in by_value
        ]
        headings = [*keys, column or f"{noun}s", "dropped", *(f"under {name}" for name in presets)]
        yield from table_lines(headings, cells)
        yield ""


def _table(rows: list[dict[str, Any]], totals: dict[str, Any], noun: str, sums: list[str]) -> Iterator[str]:
    sizes = {"bytes", "kept_bytes", "dropped_bytes", "alone_bytes"}
    if "bytes" in sums:
        sizes = {"alone_bytes"}
    names = [name for name in rows[0] if noun == "capture" or name not in sizes]
    wholes = dict.fromkeys(("dropped", "captures"), totals["examined"])
    if totals["captures"] == totals["examined"]:
        wholes |= {f"dropped_{column}": totals[column] for column in sums}

    def shown(name: str, value: Any) -> object:
        if name in sizes:
            return size(value)
        number = f"{value:,}" if isinstance(value, int | float) else value
        return f"{number} ({share(value, wholes[name])})" if name in wholes else number

    headings = [{"state": "robots.txt", "captures": f"{noun}s"}.get(name, name.replace("_", " ")) for name in names]
    yield from table_lines(headings, [[shown(name, row[name]) for name in names] for row in rows])
