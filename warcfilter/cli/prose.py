"""What `explain` and `stats` print."""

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
        is_of_a_list = b"list" in table.schema.metadata
        yield (
            f"{url} is not on the list, so it is not known to be clean."
            if is_of_a_list
            else f"{url} was never scanned."
        )
        yield (
            "Its own headers and tags are unknown. By its URL alone:" if rows else "--sites STORE answers for any URL."
        )
    for number, row in enumerate(rows):
        if number:
            yield ""
        yield row["url"]
        yield from (
            f"  {label:<13}{text}" for label, text in _facts(row, table.schema.metadata[b"noun"] == b"document")
        )
    if similar := _similar(table):
        yield from ("", "The index holds what may be the same page as:", *(f"  {other}" for other in similar))
    if not is_scanned:
        domain = parse_typed_url(url)[0].host.removeprefix("www.")
        yield f"`warcfilter query OUT --domain {domain}` lists the site's other pages."


def verdict(reason: str | None) -> str:
    return f"dropped ({reason})" if reason else "kept"


def _facts(row: dict[str, Any], is_document: bool) -> Iterator[tuple[str, str]]:
    yield "verdict", verdict(row["reason"])
    if row["removed_in"]:
        yield "removed in", row["removed_in"] + (f", of {row['removed_on']}" if row["removed_on"] else "")
    if row["indexes"]:
        yield "according to", ", ".join(row["indexes"])
    deciding = row["deciding"] and msgspec.json.decode(row["deciding"], type=Statement)
    for statement in sorted(
        full_statements(row["statements"], row["evidence"]), key=lambda statement: statement != deciding
    ):
        yield "because" if statement == deciding else "also found", f"{statement.signal} {meaning(statement)}"
        if statement.about not in (None, row["url"]):
            yield "", f"said of {statement.about}" + (f", the original of {statement.copy}" if statement.copy else "")
        if statement.evidence:
            yield "", f"{source(statement)}: {statement.evidence.text}"
    if row["no_longer_refused"]:
        yield "since then", "the site's newest file no longer refuses this page"
    if cause := row["unchecked_cause"]:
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
        yield "fetched", fetched + (f", status {row['fetch_status']}" if row["fetch_status"] else "")
        offset, length = row["warc_record_offset"], row["warc_record_length"]
        yield "document" if is_document else "record", row["record_id"] or "without an id"
        place = f", row {row['capture_number'] + 1}" if is_document and row["capture_number"] is not None else ""
        yield "in", row["warc_filename"] + (place if offset is None else f", offset {offset}, length {length}")


def stats_lines(stats: dict[str, Any], changed: bool) -> Iterator[str]:
    """The table that was asked for comes first."""
    totals, noun, by_value, changes = map(stats.pop, ("totals", "noun", "by_value", "changes"))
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
    for name, rows in () if by_value else stats.items():
        if rows and not (changed and name == "by_host"):
            yield from ("", *_table(rows if name == "by_host" else rows[:40], totals, noun, sums))


def _totals(totals: dict[str, Any], noun: str, sums: list[str], changed: bool) -> Iterator[str]:
    is_part = totals["captures"] != totals["examined"]
    if changed or is_part:
        which = "whose verdict has changed" if changed else "with that verdict"
        yield f"Only the {noun}s {which} are counted. Shares are of all {totals['examined']:,} {noun}s."
    for name in ("captures", "kept", "dropped"):
        prefix, label = ("", f"{noun}s") if name == "captures" else (f"{name}_", name)
        details = [share(totals[name], totals["examined"])] if prefix or is_part else []
        if noun == "capture":
            details.append(size(totals[f"{prefix}bytes"]))
        for each in sums:
            part = f" ({share(totals[prefix + each], totals[each])})" if prefix and not is_part else ""
            details.append(f"{totals[prefix + each]:,} {each}{part}")
        yield f"{label.title() + ':':<{len(noun) + 3}}{totals[name]:,}" + (
            f" ({', '.join(details)})" if details else ""
        )
    if noun == "capture" and totals["captures_without_size"]:
        yield f"The bytes leave out {totals['captures_without_size']:,} captures of files compressed as a whole."
    for each in sums:
        if lacking := totals[f"captures_without_{each}"]:
            yield f"The sum of {each} leaves out {lacking:,} {noun}(s) that have none."


def _value_tables(by_value: list[dict[str, Any]], totals: dict[str, Any], noun: str, sums: list[str]) -> Iterator[str]:
    """With losses, the rows and each sum have a table of their own, since side by side they would not fit."""
    if "dropped" not in list(by_value[0])[1:]:
        yield from (*_table(by_value, totals, noun, sums), "")
        return
    keys = list(takewhile("captures".__ne__, by_value[0]))
    presets = [name for name in PRESETS if f"dropped_{name}" in by_value[0]]
    for each in ["", *sums]:
        ending = f"_{each}" if each else ""
        whole, losses = each or "captures", [f"dropped{ending}", *(f"dropped_{name}{ending}" for name in presets)]
        cells = [
            [*map(row.get, keys), f"{row[whole]:,}", *(f"{row[n]:,} ({share(row[n], row[whole])})" for n in losses)]
            for row in by_value
        ]
        yield from table_lines([*keys, each or f"{noun}s", "dropped", *(f"under {name}" for name in presets)], cells)
        yield ""


def _table(rows: list[dict[str, Any]], totals: dict[str, Any], noun: str, sums: list[str]) -> Iterator[str]:
    sizes = {"bytes", "kept_bytes", "dropped_bytes", "alone_bytes"}
    if "bytes" in sums:
        sizes = {"alone_bytes"}
    names = [name for name in rows[0] if noun == "capture" or name not in sizes]
    wholes = dict.fromkeys(("dropped", "captures"), totals["examined"])
    if totals["captures"] == totals["examined"]:
        wholes |= {f"dropped_{each}": totals[each] for each in sums}

    def shown(name: str, value: Any) -> object:
        if name in sizes:
            return size(value)
        number = f"{value:,}" if isinstance(value, int | float) else value
        return f"{number} ({share(value, wholes[name])})" if name in wholes else number

    headings = [{"state": "robots.txt", "captures": f"{noun}s"}.get(name, name.replace("_", " ")) for name in names]
    yield from table_lines(headings, [[shown(name, row[name]) for name in names] for row in rows])
