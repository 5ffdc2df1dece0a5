"""Finds the captures of dataset rows that know only a record id or a URL.

An index is read and judged once for a whole run, into tables of hashed keys that all workers share. Each key leads
to a zstd frame in a file of the distinct findings.
"""

import mmap
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from warcfilter.agents import ALWAYS_LOOKED_UP
from warcfilter.dates import plausible
from warcfilter.index.rejudged import STORED_FINDINGS, RejudgedIndex, distinct_rows, stored_batch, stored_findings
from warcfilter.index.schema import OTHER_URLS, record_id_key, url_key, verdict_columns
from warcfilter.index.sorted_keys import SortedKeys, SortedKeysWriter
from warcfilter.model import DENY_LIST, UNMATCHED, Batch, Evidence, Findings, Statement, add_up, quote
from warcfilter.rules.judge import Judge
from warcfilter.storage.scratch import Scratch
from warcfilter.urls import Url
from warcfilter.warc.codecs import zstd

_BY_ID, _BY_URL = "record_id_key", "url_key"
_TEXTS = ["robots_txt", "statements", "evidence"]
_REMEMBERED = 4096
_LOW_HALF = (1 << 32) - 1
_UUID = re.compile(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PIECE = 4096


def _usual_words() -> bytes:
    """Findings are too short to compress alone, but most of each is the same keys and crawlers."""
    time = datetime(2026, 1, 1, tzinfo=UTC)
    evidence = Evidence("robots.txt", "Disallow: /", "https://www.example.com/robots.txt", time, 1, last_captured=time)
    everyone = Statement("robots-txt", "crawling", tuple(sorted(ALWAYS_LOOKED_UP)), from_site=True, evidence=evidence)
    tag = Statement("noindex", "search", basis="inferred", evidence=quote("meta tag", '<meta name="robots" content="'))
    return msgspec.json.encode([tag, everyone])


_USUAL_WORDS = zstd.ZstdDict(_usual_words(), is_raw=True)


class IndexMatcher:
    def __init__(self, view: RejudgedIndex, scratch: Scratch, name: str) -> None:
        """`name` tells this index's tables from others in `scratch`."""
        self._view, self._scratch, self._name = view, scratch, name
        self.is_list = view.index.is_list
        self._table = cache(self._open_table)

    def __reduce__(self) -> tuple[object, ...]:
        return IndexMatcher, (self._view, self._scratch, self._name)

    def look_up(self, batch: Batch) -> tuple[list[Findings | None], list[int]]:
        """A row matches by its id, or else by its page's URL. What was said of its further URLs only adds to that."""
        found: list[Any] = [None] * len(batch.ids)
        by_id, settled = self._look_up_ids(batch, found)
        wanted = [(n, url) for n, url in enumerate(batch.urls) if url and n not in settled]
        for n, others in batch.other_urls.items():
            # Skip the http or https twin where the id has matched.
            wanted += [(n, url) for url in others if not (n in settled and _is_twin(url, batch.urls[n]))]
        for place, findings, details in (
            self._table(_BY_URL).find([url_key(url) for _, url in wanted]) if wanted else ()
        ):
            n, url = wanted[place]
            if findings.statements:
                findings = _as_held_by(batch, n, url, findings, details)
            if not _is_twin(url, batch.urls[n]):
                findings = Findings(findings.statements, unmatched=True)
            found[n] = add_up(found[n], findings) if found[n] else findings
        return found, by_id

    def _look_up_ids(self, batch: Batch, found: list[Findings | None]) -> tuple[list[int], set[int]]:
        """Give the rows that match, and those whose URL agrees. One without a date gets the time of its capture."""
        wanted, matched, settled = [n for n, record_id in enumerate(batch.ids) if record_id], [], set()
        keys = list(map(record_id_key, filter(None, batch.ids)))
        for place, findings, details in self._table(_BY_ID).find(keys) if keys else ():
            n = wanted[place]
            urls = [url for url in (batch.urls[n], *batch.other_urls.get(n, ())[:1]) if url]
            url = next((url for url in urls if url_key(url) >> 32 == details >> 32), None)
            if url and _is_twin(url, urls[0]):
                settled.add(n)
            elif urls and self._view.settings.source == "documents" and not _UUID.search(str(batch.ids[n])):
                continue  # A dataset's own id may return for another page.
            matched.append(n)
            batch.times[n] = batch.times[n] or plausible((details & _LOW_HALF) * 1000)
            found[n] = _as_held_by(batch, n, url, findings, details) if findings.statements else findings
        return matched, settled

    def _open_table(self, column: str) -> "_Table":
        return _Table(self._scratch.built(f"{self._name}-{column}", partial(self._build, column)), self._view)

    def _rows(self, key: str) -> Iterator[pa.RecordBatch]:
        """To be found by URL, a document with several becomes a row for each, with what was said of that one."""
        columns = list(dict.fromkeys([key, _BY_URL, "fetch_time", *STORED_FINDINGS]))
        if key == _BY_ID or self._view.settings.source != "documents":
            yield from self._view.batches(columns, _TEXTS)
            return
        judge = Judge(self._view.policy)
        for rows in self._view.batches([*columns, "url", OTHER_URLS.name], _TEXTS):
            has_several = rows[OTHER_URLS.name].is_valid()
            yield rows.filter(pc.invert(has_several))
            if has_several.true_count:
                batch = stored_batch(rows.filter(has_several), self._view.settings)
                keys, times, findings = zip(*_row_for_each_url(batch), strict=True)
                arrays = {_BY_URL: pa.array(keys, pa.int64()), "fetch_time": pa.array(times, pa.int64())}
                yield pa.record_batch(arrays | verdict_columns(list(map(judge.decide, findings)), columns))

    def _build(self, column: str, folder: str) -> None:
        table, offsets = SortedKeysWriter(folder, 3), dict[str, int]()
        pack = zstd.ZstdCompressor(zstd_dict=_USUAL_WORDS.as_digested_dict).compress
        with open(f"{folder}/findings", "wb", 1 << 20) as lines:
            size = lines.write(b"\0")  # An empty file cannot be mapped.
            for rows in self._rows(column):
                rows = rows.filter(rows[column].is_valid()) if rows[column].null_count else rows
                distinct, places = distinct_rows(rows, STORED_FINDINGS)
                offsets, starts = {} if len(offsets) > _REMEMBERED else offsets, list[int]()
                for stored in distinct:
                    line = "\t".join(text or "" for text in stored)  # JSON holds no tabs.
                    if (start := offsets.get(line)) is None:
                        start, size = size, size + lines.write(pack(line.encode(), zstd.ZstdCompressor.FLUSH_FRAME))
                        offsets[line] = start
                    starts.append(start)
                seconds = rows["fetch_time"].cast(pa.int64()).fill_null(0).to_numpy() // 1000
                details = rows[_BY_URL].fill_null(0).to_numpy() & ~_LOW_HALF | seconds.clip(0, _LOW_HALF)
                table.add(rows[column].to_numpy(), np.array(starts, np.int64).take(places), details)
        table.finish()


class _Table:
    def __init__(self, folder: str, view: RejudgedIndex) -> None:
        self._keys, self._view = SortedKeys(folder), view
        with open(f"{folder}/findings", "rb") as file:
            self._lines = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._findings: Callable[[int], Findings] = lru_cache(_REMEMBERED)(self._read_findings)
        self._added_up: Callable[[int, int], tuple[Findings, int]] = lru_cache(_REMEMBERED)(self._add_up)

    def find(self, keys: list[int]) -> list[tuple[int, Findings, int]]:
        """The position of each key that is known, its findings, and half its URL's key with its second."""
        positions, starts, ends = self._keys.find(np.array(keys, np.int64))
        findings = list(map(self._findings, self._keys.values[0][starts].tolist()))
        details = self._keys.values[1][starts].tolist()
        for n in np.flatnonzero(ends - starts > 1).tolist():
            findings[n], details[n] = self._added_up(int(starts[n]), int(ends[n]))
        return list(zip(positions.tolist(), findings, details, strict=True))

    def _add_up(self, start: int, end: int) -> tuple[Findings, int]:
        """Captures of several times have no second in common."""
        offsets, details = (np.unique(values[start:end]).tolist() for values in self._keys.values)
        return add_up(*map(self._findings, offsets)), details[0] | (_LOW_HALF if len(details) > 1 else 0)

    def _read_findings(self, offset: int) -> Findings:
        """What an earlier run chose to do about a row does not bind this one."""
        unpacker, line = zstd.ZstdDecompressor(_USUAL_WORDS), b""
        while not unpacker.eof and offset < len(self._lines):
            line += unpacker.decompress(self._lines[offset : (offset := offset + _PIECE)])
        stored = stored_findings(self._view.index.settings, *line.decode().split("\t"))
        is_forgetting = bool(self._view.judge and self._view.judge.forget)
        said = (each for each in stored.statements if each.signal != UNMATCHED)
        return replace(stored, statements=tuple(each for each in said if is_forgetting or each.stance != "withdrawn"))


def _is_twin(url: Url, other: Any) -> bool:
    return url is other or (url.host, url.path) == (other.host, other.path)


def _row_for_each_url(batch: Batch) -> Iterator[tuple[int, int | None, Findings]]:
    """Only the page was checked. Its images pass on what was said of them, and vouch for nothing."""
    for n, (stored, time) in enumerate(zip(batch.findings, batch.times, strict=True)):
        page, *others = urls = list(filter(None, [batch.urls[n], *batch.other_urls[n]]))
        said: dict[Url, list[Statement]] = {page: []}
        for each in stored.statements:
            for url in each.subjects(urls):
                said.setdefault(url if url in others else page, []).append(replace(each, about=str(url)))
        for url, statements in said.items():
            yield url_key(url), time, Findings(tuple(statements), stored.robots_txt, stored.unmatched or url != page)


def _as_held_by(batch: Batch, n: int, url: Url | None, findings: Findings, details: int) -> Findings:
    """Unless a capture has the row's URL and time, its site's words are inherited, and the row cannot lift them."""
    time = batch.times[n]
    if not (url and time) or time // 1000 != details & _LOW_HALF:
        is_by_url = [each.from_site or each.signal == DENY_LIST for each in findings.statements]
        pairs = zip(findings.statements, is_by_url, strict=True)
        findings = replace(
            findings, statements=tuple(replace(each, inherited=True) if mark else each for each, mark in pairs)
        )
    elif n not in batch.other_urls:
        return findings
    return findings.about(url) if url else findings
