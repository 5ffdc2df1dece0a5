"""Finds the captures of dataset rows that know only a record id or a URL.

An index is read and judged once for a whole run, into two tables that all workers map into memory: one by record id
and one by URL. Each is built when it is first needed. A table is a folder of three files:

- `keys` holds the hashed ids or URLs, sorted. A key comes once for each capture that has it.
- `records` holds an `_ENTRY` for each of those keys.
- `findings` holds the findings, each as a zstd frame. Captures with the same findings mostly share one.

A batch is first matched by id. A row whose id and URL both agree with a capture is settled, and all other URLs are
then looked up by URL. Refusals carry over from any capture of a URL, and permissions only from the same capture.
"""

import mmap
from collections.abc import Iterator
from compression import zstd
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Final, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from warcfilter.agents import ALWAYS_LOOKED_UP
from warcfilter.arrays import NO_NUMBERS, Mask, Numbers, as_mask, as_numbers, distinct, key_of
from warcfilter.batches import Batch, FindingsColumn, Testimony
from warcfilter.dates import plausible_times
from warcfilter.index.rejudged import RejudgedIndex
from warcfilter.index.schema import OTHER_URLS, record_id_keys, verdict_columns
from warcfilter.index.stored import STORED_FINDINGS, decode_findings, distinct_rows, stored_batch
from warcfilter.model import UNMATCHED, Evidence, Findings, Statement, add_up, quote
from warcfilter.rules.evidence import IdMatches, kind_of
from warcfilter.rules.hearing import Heard, Listener
from warcfilter.rules.judge import Judge
from warcfilter.storage.scratch import Scratch
from warcfilter.storage.sorted_keys import SortedKeysWriter, map_array, search_keys

TABLE_VERSION = 3
"""Tables may outlast a run in the cache, so their names tell their layout."""
_BY_ID = "record_id_key"
_BY_URL = "url_key"
_ENTRY = np.dtype([("offset", "<i8"), ("url_hash", "<i4"), ("second", "<u4"), ("answered", "<u4")])
"""Where a capture's findings lie, the upper half of its URL's key, when it was fetched, and when its site answered."""
_TEXTS = ["robots_txt", "statements", "evidence"]
_REMEMBERED = 4096
_UUID = r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_PIECE = 4096
_NO_URL = 1 << 32
_SEVERAL_URLS = 1 << 33
"""These two stand in place of a URL's hash. They are too large to equal any."""
_ENDS_A_FRAME: Final = zstd.ZstdCompressor.FLUSH_FRAME


def _usual_words() -> bytes:
    """Make zstd's dictionary. Findings are too short to compress alone, but share most keys and crawlers."""
    time = datetime(2026, 1, 1, tzinfo=UTC)
    evidence = Evidence("robots.txt", "Disallow: /", "https://www.example.com/robots.txt", time, 1)
    everyone = Statement("robots-txt", "crawling", tuple(sorted(ALWAYS_LOOKED_UP)), from_site=True, evidence=evidence)
    tag = Statement("noindex", "search", basis="inferred", evidence=quote("meta tag", '<meta name="robots" content="'))
    return msgspec.json.encode([tag, everyone])


_USUAL_WORDS = zstd.ZstdDict(_usual_words(), is_raw=True)


class _Captures(NamedTuple):
    """What a table holds for some of the keys that were sought."""

    positions: Numbers
    """Which of the sought keys were found. The other fields have a value for each of these."""
    findings: FindingsColumn[Findings]
    url_hashes: Numbers
    """This is `_SEVERAL_URLS` where a key has captures of several URLs."""
    seconds: Numbers
    """This is 0 where the time is unknown, or where a key has captures of several times."""
    answered: Numbers
    """The second at which the capture's site last answered."""

    @property
    def heard(self) -> Heard:
        return Heard.of_stored(self.findings, self.answered)


class IndexMatcher:
    """Looks up the rows of a batch in one index."""

    def __init__(self, view: RejudgedIndex, scratch: Scratch, name: str) -> None:
        """`name` tells this index's tables from others in `scratch`."""
        self._view = view
        self._scratch = scratch
        self._name = name
        self.is_list = view.index.is_list
        self._table = cache(self._open_table)

    def __reduce__(self) -> tuple[object, ...]:
        return IndexMatcher, (self._view, self._scratch, self._name)

    def match_ids(self, batch: Batch, listener: Listener) -> IdMatches:
        """Look up the rows by their record ids. Those whose URL agrees too need no look-up by URL."""
        is_settled = np.zeros(len(batch), bool)
        if batch.ids.null_count == len(batch):
            return IdMatches([], NO_NUMBERS, NO_NUMBERS, is_settled)
        subjects = batch.subjects
        has_id = batch.ids.is_valid()
        captures = self._table(_BY_ID).find(record_id_keys(batch.ids.filter(has_id)))
        rows = np.flatnonzero(as_mask(has_id))[captures.positions]
        pages = _pages_with(batch, rows, captures.url_hashes)
        has_same_url = pages >= 0
        is_match = np.ones(len(rows), bool)
        if self._view.settings.source == "documents" and not has_same_url.all():
            # A dataset's own id may return for another page.
            is_uuid = as_mask(pc.match_substring_regex(batch.ids.take(rows), _UUID))
            is_match = has_same_url | is_uuid | ~np.isin(rows, subjects.rows)

        same = np.flatnonzero(has_same_url)
        testimonies = [Testimony.of_subjects(subjects, pages[same], captures.findings.take(same))]
        others = np.flatnonzero(is_match & ~has_same_url)
        if len(others):
            testimonies.append(Testimony(rows[others], captures.findings.take(others).edit(_as_of_another_url)))
        is_settled[rows[same]] = True
        listener.add_for_pages(rows[is_match], captures.heard.take(is_match))
        return IdMatches(testimonies, rows[is_match], captures.seconds[is_match] * 1000, is_settled)

    def match_urls(self, batch: Batch, is_settled: Mask, listener: Listener) -> list[Testimony]:
        """Look up every URL but the pages of the rows that `match_ids` settled."""
        subjects = batch.subjects
        wanted = np.flatnonzero(~(subjects.is_page & is_settled[subjects.rows]))
        if not len(wanted):
            return []
        captures = self._table(_BY_URL).find(subjects.keys[wanted])
        numbers = wanted[captures.positions]
        listener.add_for_subjects(numbers, captures.heard)
        is_same_capture = (captures.seconds > 0) & (captures.seconds == batch.times[subjects.rows[numbers]] // 1000)
        is_borrowed = captures.findings.where(_permits) & ~is_same_capture
        findings = captures.findings.map_where(is_borrowed, _without_permissions)
        return [Testimony.of_subjects(subjects, numbers, findings)]

    def _open_table(self, key: str) -> _Table:
        folder = self._scratch.built(f"{self._name}-{key}", partial(self._build, key))
        judge = self._view.judge
        return _Table(Path(folder), keeps_withdrawn=bool(judge and judge.forget))

    def _build(self, key: str, location: str) -> None:
        """Write the table for the column `key` into a new folder."""
        folder = Path(location)
        folder.mkdir(parents=True)
        table = SortedKeysWriter(folder, _ENTRY)
        pack = partial(zstd.ZstdCompressor(zstd_dict=_USUAL_WORDS.as_digested_dict).compress, mode=_ENDS_A_FRAME)
        offset_of: dict[tuple[object, ...], int] = {}
        with (folder / "findings").open("wb", 1 << 20) as findings:
            size = findings.write(b"\0")  # An empty file cannot be mapped.
            batches = self._rows_by_id() if key == _BY_ID else self._rows_by_url()
            for rows in batches:
                if rows[key].null_count:
                    rows = rows.filter(rows[key].is_valid())
                if len(offset_of) > _REMEMBERED:
                    offset_of.clear()
                combinations, places = distinct_rows(rows, STORED_FINDINGS)
                for stored in combinations:
                    if stored not in offset_of:
                        offset_of[stored] = size
                        size += findings.write(pack(msgspec.msgpack.encode(stored)))
                entries = np.empty(len(rows), _ENTRY)
                entries["offset"] = np.array([offset_of[stored] for stored in combinations], np.int64)[places]
                entries["url_hash"] = as_numbers(rows[_BY_URL]) >> 32
                entries["second"] = plausible_times(as_numbers(rows["fetch_time"])) // 1000
                entries["answered"] = as_numbers(rows["site_answered"]) // 1000
                table.add(as_numbers(rows[key]), entries)
        table.finish()

    def _rows_by_id(self) -> Iterator[pa.RecordBatch]:
        return self._view.batches([_BY_ID, _BY_URL, "fetch_time", "site_answered", *STORED_FINDINGS], _TEXTS)

    def _rows_by_url(self) -> Iterator[pa.RecordBatch]:
        columns = [_BY_URL, "fetch_time", "fetch_status", "site_answered", *STORED_FINDINGS]
        if self._view.settings.source != "documents":
            yield from map(_with_errors_unmatched, self._view.batches(columns, _TEXTS))
            return
        for rows in self._view.batches([*columns, "url", OTHER_URLS.name], _TEXTS):
            is_divided = pc.and_(rows[OTHER_URLS.name].is_valid(), rows["evidence"].is_valid())
            yield _with_errors_unmatched(rows.filter(pc.invert(is_divided)))
            if is_divided.true_count:
                yield self._row_for_each_url(rows.filter(is_divided))

    def _row_for_each_url(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Split the rows of documents into one for the page, and one for each further URL that has statements.

        Only the page was checked. So an image's row passes on its statements, and never counts as checked.
        """
        batch = stored_batch(rows, self._view.settings)
        urls_of_row: dict[int, list[str]] = {}
        for row, url in zip(batch.subjects.rows.tolist(), batch.subjects.urls.to_pylist(), strict=True):
            urls_of_row.setdefault(row, []).append(url)
        keys = []
        owners = []
        findings = []
        for row, stored in enumerate(batch.findings):
            page, *others = urls_of_row[row]
            for url, statements in _by_subject(stored.statements, page, others).items():
                keys.append(key_of(url))
                owners.append(row)
                of_url = replace(stored, statements=tuple(statements))
                findings.append(of_url if url == page else of_url.only_statements())
        divided = Batch(verdicts=FindingsColumn.of(findings).map(Judge(self._view.policy).decide))
        arrays = {name: rows[name].take(owners) for name in ("fetch_time", "site_answered")}
        arrays[_BY_URL] = pa.array(keys, pa.int64())
        arrays |= verdict_columns(divided, STORED_FINDINGS)
        return pa.record_batch(arrays)


class _Table:
    """Reads a table that `IndexMatcher` has built."""

    def __init__(self, folder: Path, keeps_withdrawn: bool) -> None:
        self._keys = map_array(folder / "keys", np.dtype("<i8"))
        self._entries = map_array(folder / "records", _ENTRY)
        self._keeps_withdrawn = keeps_withdrawn
        with (folder / "findings").open("rb") as file:
            self._frames = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._findings = lru_cache(_REMEMBERED)(self._read_findings)
        self._together = lru_cache(_REMEMBERED)(self._add_up)

    def find(self, keys: Numbers) -> _Captures:
        """Look up some keys. The findings of a key with several captures are added up."""
        matches = search_keys(self._keys, keys)
        entries = self._entries.take(matches.starts)
        seconds = entries["second"].astype(np.int64)
        examples, places = distinct(entries["offset"].copy())
        values = list(map(self._findings, entries["offset"][examples].tolist()))
        url_hashes = entries["url_hash"].astype(np.int64)
        answered = entries["answered"].astype(np.int64)
        repeated = np.flatnonzero(matches.counts > 1)
        if len(repeated):
            starts = matches.starts[repeated].tolist()
            counts = matches.counts[repeated].tolist()
            # Plain tuples, turned into columns in one step, since this runs for every repeated key.
            sums = map(self._together, starts, counts, strict=True)
            findings, url_hashes[repeated], seconds[repeated], answered[repeated] = zip(*sums, strict=True)
            together = FindingsColumn.of(findings)
            places = places.copy()
            places[repeated] = len(values) + together.places
            values += together.distinct
        return _Captures(matches.positions, FindingsColumn(values, places), url_hashes, seconds, answered)

    def _add_up(self, start: int, count: int) -> tuple[Findings, int, int, int]:
        """Add up the captures of one key. Give the findings, URL hash, second and last answer, as in `_Captures`."""
        entries = self._entries[start : start + count]
        offsets = dict.fromkeys(entries["offset"].tolist())
        url_hashes = set(entries["url_hash"].tolist())
        seconds = set(entries["second"].tolist())
        url_hash = url_hashes.pop() if len(url_hashes) == 1 else _SEVERAL_URLS
        second = seconds.pop() if len(seconds) == 1 else 0
        return add_up(*map(self._findings, offsets)), url_hash, second, int(entries["answered"].max())

    def _read_findings(self, offset: int) -> Findings:
        """Decode the frame at an offset. An earlier run's choice about unmatched rows is left out: it does not bind."""
        unpacker = zstd.ZstdDecompressor(_USUAL_WORDS)
        packed = b""
        while not unpacker.eof and offset < len(self._frames):
            packed += unpacker.decompress(self._frames[offset : offset + _PIECE])
            offset += _PIECE
        *combination, evidence = msgspec.msgpack.decode(packed)
        stored = decode_findings(*combination).with_evidence(evidence)
        statements = [statement for statement in stored.statements if statement.signal != UNMATCHED]
        if not self._keeps_withdrawn:
            statements = [statement for statement in statements if statement.stance != "withdrawn"]
        return replace(stored, statements=tuple(statements))


def _pages_with(batch: Batch, rows: Numbers, url_hashes: Numbers) -> Numbers:
    """Give for each of these rows the subject that is its page and has that hash, or -1."""
    subjects = batch.subjects
    hash_of_row = np.full(len(batch), _NO_URL)
    hash_of_row[rows] = url_hashes
    agreeing = np.flatnonzero(subjects.is_page & (subjects.keys >> 32 == hash_of_row[subjects.rows]))
    page_of_row = np.full(len(batch), -1)
    page_of_row[subjects.rows[agreeing]] = agreeing
    return page_of_row[rows]


def _with_errors_unmatched(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Mark errors and redirects as unmatched, since they do not show the page that another crawl found at the URL."""
    status = as_numbers(rows["fetch_status"])
    unmatched = pc.or_kleene(rows["unmatched"], pa.array(status >= 300))
    return rows.drop_columns("unmatched").append_column("unmatched", unmatched)


def _by_subject(statements: tuple[Statement, ...], page: str, others: list[str]) -> dict[str, list[Statement]]:
    """Group a row's statements by the URL that they are about. One that is filed under that URL loses its `about`."""
    by_url: dict[str, list[Statement]] = {page: []}
    for statement in statements:
        subject = statement.copy or statement.about
        url = subject if subject in others else page
        if statement.about == url:
            statement = replace(statement, about=None)
        by_url.setdefault(str(url), []).append(statement)
    return by_url


def _as_of_another_url(findings: Findings) -> Findings:
    """Mark what holds only at the capture's own URL, which the row lacks: rules for that URL, and a permission."""
    statements = (
        replace(statement, inherited=True) if kind_of(statement) or statement.stance == "allows" else statement
        for statement in findings.statements
    )
    return replace(findings, statements=tuple(statements))


def _permits(findings: Findings) -> bool:
    return any(statement.stance == "allows" for statement in findings.statements)


def _without_permissions(findings: Findings) -> Findings:
    """Leave out the permissions, which speak only for their own capture, and not for others of its URL."""
    statements = tuple(statement for statement in findings.statements if statement.stance != "allows")
    return replace(findings, statements=statements)
