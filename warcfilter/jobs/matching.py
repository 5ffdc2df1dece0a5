"""Finds the verdicts of documents that know only a record id or a URL.

The index is read once for a whole run, into tables of hashed keys that all workers share. Most captures have
no statements, so those are kept as bare keys.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from warcfilter.index.reader import Index
from warcfilter.index.schema import record_id_key, url_key
from warcfilter.index.sorted_keys import SortedKeys, SortedKeysWriter
from warcfilter.index.statement_sets import StatementSets
from warcfilter.jobs.view import View
from warcfilter.judging import Judge
from warcfilter.model import Statement, Verdict
from warcfilter.storage.scratch import Scratch
from warcfilter.urls import parse_typed_url, parse_url

Unmatched = Literal["fail", "keep", "drop"]
Texts = Sequence[str | None]

CLEAN = Verdict()
UNMATCHED_KEPT = Verdict()
UNMATCHED_DROPPED = Verdict(True, Statement("unmatched", "any"))
_TIME_BITS = 32


class _Table(NamedTuple):
    silent: SortedKeys
    stated: SortedKeys
    """Each value holds a verdict's number and, below it, the second of the fetch."""
    verdicts: list[Verdict]


class Matches(NamedTuple):
    verdicts: list[Verdict]
    unknown: list[int]
    """The positions of the documents that nothing is known about."""
    by_url: int
    """How many the index knows only by their URL, and so perhaps from another crawl."""


class Matcher:
    def __init__(self, index: Index | None, judge: Judge | None, unmatched: Unmatched, scratch: Scratch) -> None:
        self._index = index
        self._judge = judge
        self._scratch = scratch
        self._tables: dict[str, _Table] = {}
        self.unmatched = unmatched
        self.needs_url = index is None or bool(judge and judge.sites)

    def verdicts(self, ids: Texts, urls: Texts) -> Matches:
        urls = [url if url and url.startswith(("http://", "https://")) else _as_url(url) for url in urls]
        found: list[Verdict | None] = [None] * len(ids)
        by_url: list[int] = []
        if self._index:
            by_id = [n for n, record_id in enumerate(ids) if record_id]
            self._look_up("record_id_key", by_id, [record_id_key(ids[n] or "") for n in by_id], urls, found)
            by_url = [n for n, url in enumerate(urls) if url and found[n] is None]
            self._look_up("url_key", by_url, [url_key(parse_url(urls[n] or "")) for n in by_url], urls, found)
        elif self._judge:
            found = [self._judge.url(url) if url else None for url in urls]
        if self.needs_url:  # Without a URL, the site files cannot clear a row, but what is known may drop it.
            found = [
                verdict if url or (verdict and verdict.dropped) else None
                for url, verdict in zip(urls, found, strict=True)
            ]
        unknown = [n for n, verdict in enumerate(found) if verdict is None]
        matched_by_url = sum(found[n] is not None for n in by_url)
        unmatched = UNMATCHED_DROPPED if self.unmatched == "drop" else UNMATCHED_KEPT
        for n in unknown:
            by_url_alone = self._judge.url(urls[n] or "") if self._judge else CLEAN
            found[n] = by_url_alone if by_url_alone.dropped else unmatched
        return Matches(found, unknown, matched_by_url)  # type: ignore[arg-type]

    def _look_up(
        self, column: str, positions: list[int], keys: list[int], urls: Texts, found: list[Verdict | None]
    ) -> None:
        if not positions:
            return
        table, wanted = self._table(column), np.array(keys, np.int64)
        for n in np.flatnonzero(table.silent.contains(wanted)).tolist():
            found[positions[n]] = CLEAN
        for n, values in table.stated.values(wanted):
            verdicts = [self._verdict(table, value, urls[positions[n]]) for value in sorted(set(values))]
            found[positions[n]] = verdicts[0] if len(verdicts) == 1 else _any_refusal(verdicts)

    def _verdict(self, table: _Table, value: int, url: str | None) -> Verdict:
        number, seconds = divmod(value, 1 << _TIME_BITS)
        verdict = table.verdicts[number]
        if url and self._judge and self._judge.sites:  # Only now, for the few rows that are asked about.
            time = datetime.fromtimestamp(seconds, UTC) if seconds else None
            return self._judge.reconsider(verdict.statements, parse_url(url), time)
        return verdict

    def _table(self, column: str) -> _Table:
        if column not in self._tables:
            folder = self._scratch.built(column, partial(self._build, column))
            verdicts = msgspec.msgpack.decode(Path(folder, "verdicts").read_bytes(), type=list[Verdict])
            self._tables[column] = _Table(SortedKeys(f"{folder}/silent"), SortedKeys(f"{folder}/stated"), verdicts)
        return self._tables[column]

    def _build(self, column: str, folder: str) -> None:
        assert self._index is not None
        silent, stated = SortedKeysWriter(f"{folder}/silent", 1), SortedKeysWriter(f"{folder}/stated", 2)
        verdicts: list[Verdict] = []
        times = ["fetch_time"] if self._judge and self._judge.sites else []
        for settings, parts in self._index.parts_by_settings:
            judge = Judge(self._judge.policy, None, self._judge.deny) if self._judge else Judge(settings.policy)
            sets = StatementSets(judge.decide)
            for batch in View(self._index.only(parts), judge).batches([column, "statements", *times], ["statements"]):
                batch = batch.filter(batch[column].is_valid()) if batch[column].null_count else batch
                numbers, places = sets.split(batch["statements"])
                keys, values = batch[column].to_numpy(), (np.array(numbers, np.int64) + len(verdicts)) << _TIME_BITS
                if times:
                    seconds = batch["fetch_time"].cast(pa.int64()).fill_null(0).to_numpy() // 1000
                    stated.add(keys, values[places] | seconds.clip(0, (1 << _TIME_BITS) - 1))
                else:
                    is_stated = np.array([bool(sets.answers[n].statements) for n in numbers], bool)[places]
                    silent.add(keys[~is_stated])
                    stated.add(keys[is_stated], values[places[is_stated]])
            verdicts += sets.answers
        silent.finish()
        stated.finish()
        Path(folder, "verdicts").write_bytes(msgspec.msgpack.encode(verdicts))


def _as_url(text: str | None) -> str | None:
    """Some datasets keep the angle brackets, or leave out the scheme."""
    url = parse_typed_url(text)[0] if text else None
    return str(url) if url and "." in url.host and " " not in url.host else None


def _any_refusal(verdicts: list[Verdict]) -> Verdict:
    statements = tuple(dict.fromkeys(said for verdict in verdicts for said in verdict.statements))
    return msgspec.structs.replace(max(verdicts, key=lambda verdict: verdict.dropped), statements=statements)
