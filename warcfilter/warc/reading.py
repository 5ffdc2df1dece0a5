"""A WARC file as a source of the pipeline: its captures in batches, and its kept records copied out.

Records next to their capture are in its group already. A stray record or a revisit waits in a window for its
capture to come by, and then asks the ledger. If the answer comes later still, the file is read once more.
"""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from fastwarc.warc import WarcHeader
from msgspec import field

from warcfilter.batches import Batch, FindingsColumn, Reading
from warcfilter.dates import milliseconds, parse_date, plausible_times
from warcfilter.errors import WarcfilterError
from warcfilter.model import UNREAD_TERMS, Capture, Findings, Statement, Verdict, add_up, inherited, quote
from warcfilter.storage.streams import Sink
from warcfilter.subjects import Subjects
from warcfilter.urls import copy_prefix, parse_url
from warcfilter.warc.captures import read_capture
from warcfilter.warc.derived import DerivedFileError, refuse_derived
from warcfilter.warc.groups import Group, group_records
from warcfilter.warc.ledger import Entry, Ledger
from warcfilter.warc.reader import Reader
from warcfilter.warc.records import Record, clean_url, keep_only_stored, size_of

BATCH_GROUPS = 512
_BATCH_BYTES = 6 << 20
WINDOW_GROUPS = 4096
_WINDOW_BYTES = 32 << 20
_EMPTY_PAYLOAD = "3I42H3S6NNFQ2MSVX7XZKYAYSCX5QBYJ"
_PAGE_IS_ELSEWHERE = Statement(
    UNREAD_TERMS,
    "unknown",
    evidence=quote("rendered copy", "its page, with the headers and tags, is in none of the inputs"),
)

StatementReader = Callable[[Capture], Findings]
"""Gives what a capture says about itself."""


class Watcher(Protocol):
    """May stop a reading by raising an error."""

    def see(self, record: Record, capture: Capture | None) -> None:
        """Look at a capture, or at a record that stands alone."""

    def end(self) -> None: ...


class ReadAgain(Exception):
    """The ledger now knows answers that came too late for the first reading."""


class WarcBatch(Batch, gc=False):
    groups: list[Group] = field(default_factory=list)
    captures: list[Capture] = field(default_factory=list)
    said: list[Findings] = field(default_factory=list)
    """What each capture says itself."""
    capture_verdicts: list[Verdict] = field(default_factory=list)
    """The verdicts as objects, which the answers to its questions may still replace."""
    size: int = 0
    """The bytes that its records and bodies occupy in memory."""
    questions: list[tuple[int, Group, int | None]] = field(default_factory=list)
    """Each group that depends on another, with its position in the file and that of its capture in the batch."""
    written: list[tuple[int | None, int | None]] = field(default_factory=list)
    """The offset and length of each capture's record in the filtered file."""


class WarcReading(Reading[WarcBatch]):
    def __init__(
        self,
        reader: Reader,
        read_statements: StatementReader,
        decide: Callable[[Findings], Verdict],
        ledger: Ledger,
        sink: Sink | None = None,
        *,
        can_repeat: bool = False,
        yields_captures: bool = False,
        watcher: Watcher | None = None,
        pages: Container[str] | None = (),
    ) -> None:
        """With `yields_captures` the bodies are kept, and the records that are no capture need no verdict.

        `read_statements` tells rendered copies what the `pages` of other inputs said, or with None, what any page said.
        """
        self._reader, self._read_statements, self._decide = reader, read_statements, decide
        self._ledger, self._sink = ledger, sink
        self._can_repeat, self._yields_captures = can_repeat, yields_captures
        self._watcher = watcher
        self._judges_strays = not yields_captures
        self._pages = pages
        self._records = 0
        self._records_dropped = 0
        self._bytes_since_trim = 0

    def batches(self) -> Iterator[WarcBatch]:
        """Inflating a page pushes everything else out of the processor's caches. So only the page is read at
        once, and the rest is done for a batch at a time, which makes site look-ups twice as fast."""
        batch, reader, has_captures = WarcBatch(), self._reader, False
        try:
            for group in self._groups():
                if main := group.main:
                    capture, has_captures = self._capture(main), True
                    if self._watcher:
                        self._watcher.see(main, capture)
                    batch.said.append(self._read_statements(capture))
                    batch.captures.append(capture)
                    if not self._yields_captures and main.type != "revisit":
                        capture.content, capture.headers, capture.extract = None, {}, None
                        keep_only_stored(group.records)
                    batch.size += len(capture.content or b"")
                elif group.records[0].type == "continuation":
                    raise WarcfilterError("it holds a record in several segments, which cannot be judged")
                else:
                    refuse_derived(group.records[0], has_captures)
                    if self._watcher:
                        self._watcher.see(group.records[0], None)
                batch.groups.append(group)
                batch.size += size_of(group.records)
                if len(batch.groups) >= BATCH_GROUPS or batch.size > _BATCH_BYTES or reader.may_wait:
                    yield _with_keys(batch)
                    batch = WarcBatch()
            if self._watcher:
                self._watcher.end()
        except WarcfilterError, OSError:
            yield _with_keys(batch)  # What came before the damage is sound, and a stream's reader is owed it.
            raise
        yield _with_keys(batch)

    def _groups(self) -> Iterator[Group]:
        return group_records(self._reader)

    def _capture(self, main: Record) -> Capture:
        return read_capture(main)

    def link(self, judged: Iterable[WarcBatch]) -> Iterator[WarcBatch]:
        window: deque[WarcBatch] = deque()
        position = groups = size = 0
        for batch in judged:
            self._note(batch, position)
            window.append(batch)
            position, groups, size = position + len(batch.groups), groups + len(batch.groups), size + batch.size
            while window and (
                not window[0].questions
                or groups - len(window[0].groups) >= WINDOW_GROUPS
                or size - window[0].size > _WINDOW_BYTES
            ):
                groups, size = groups - len(window[0].groups), size - window[0].size
                yield self._answered(window.popleft())
        if not self._ledger.is_settled:
            self._settle()
        yield from map(self._answered, window)

    def _note(self, batch: WarcBatch, start: int) -> None:
        batch.capture_verdicts = list(batch.verdicts)
        number = -1
        for position, group in enumerate(batch.groups, start):
            if main := group.main:
                number += 1
                entry = _entry(position, group, main, batch, number)
                if entry.original is not None:
                    batch.questions.append((position, group, number))
            elif group.is_stray and self._judges_strays:
                [record] = group.records
                url = str(parse_url(record.url))
                entry = Entry(position, record.type, url, [record.id], record.links, False, is_stray=True)
                batch.questions.append((position, group, None))
            else:
                continue
            if not self._ledger.is_settled:
                self._ledger.note(entry)

    def _answered(self, batch: WarcBatch) -> WarcBatch:
        for position, group, number in batch.questions:
            answer = self._ledger.answer(position, bool(self._reader.losses))
            if number is None:
                if answer is None and group.records[0].type == "conversion":
                    raise DerivedFileError(group.records[0])
                group.is_dropped = self._drops(answer or ())
            elif answer or (answer is None and self._lacks_its_page(batch.captures[number])):
                own = batch.capture_verdicts[number]
                known = {statement.without_evidence() for statement in own.statements}
                news = (each for each in answer or [_PAGE_IS_ELSEWHERE] if each.without_evidence() not in known)
                batch.capture_verdicts[number] = self._decide(add_up(own, inherited(news)))
        batch.verdicts = FindingsColumn.of(batch.capture_verdicts)
        return batch

    def _lacks_its_page(self, capture: Capture) -> bool:
        return self._pages is not None and bool(copy_prefix(capture.url)) and str(capture.address) not in self._pages

    def _settle(self) -> None:
        for is_stray, given, final in self._ledger.settle(bool(self._reader.losses)):
            is_wrong = self._drops(given or ()) != self._drops(final or ())
            if self._can_repeat and (is_wrong or (given != final and not is_stray)):
                raise ReadAgain
            if is_wrong:
                raise WarcfilterError(
                    "a record came too long before the capture that it belongs to, and got the wrong verdict; "
                    "a stream cannot be read twice, so use `warcfilter filter FILE -o OUT`"
                )

    def _drops(self, statements: Iterable[Statement]) -> bool:
        return self._decide(Findings(tuple(statements))).dropped

    def write_kept(self, batch: WarcBatch) -> None:
        verdicts, sink = iter(batch.capture_verdicts), self._sink
        for group in batch.groups:
            is_dropped = next(verdicts).dropped if group.main else group.is_dropped
            count = len(group.records) if group.records[0].type else 0
            self._records += count
            place: tuple[int | None, int | None] = None, None
            if is_dropped:
                self._records_dropped += count
            elif sink:
                for record in group.records:
                    length = sink.write(self._reader.stored_form(record))
                    if record is group.main:
                        place = sink.size - length, length
            if group.main:
                batch.written.append(place)

    def index_columns(self, batch: WarcBatch) -> dict[str, Any]:
        places = [self._places(group.main, group.records) for group in batch.groups if group.main]
        return (
            capture_columns(batch.captures)
            | dict(zip(_PLACES, zip(*places, strict=True), strict=True))
            | dict(zip(("output_record_offset", "output_record_length"), zip(*batch.written, strict=True), strict=True))
        )

    def let_go(self, batch: WarcBatch) -> None:
        self._bytes_since_trim += batch.size
        if self._bytes_since_trim > _BATCH_BYTES:
            # Pages of all sizes leave holes in the C heap, which would grow with the file. This trims it.
            pa.system_memory_pool().release_unused()
            self._bytes_since_trim = 0
        batch.groups.clear()

    def _places(self, main: Record, records: list[Record]) -> tuple[int | None, ...]:
        (start, _), (last, length) = self._extent(records[0]), self._extent(records[-1])
        group_length = None if start is None or last is None or length is None else last + length - start
        return *self._extent(main), start, group_length, len(records)

    def _extent(self, record: Record) -> tuple[int | None, int | None]:
        """The offset and length of a record in the WARC file, if it has a member of its own."""
        return record.offset, None if record.stored is None else len(record.stored)

    def finish(self, receipt: Any) -> None:
        reader = self._reader
        receipt.counts.count_records(self._records, self._records_dropped)
        receipt.losses = reader.losses
        receipt.has_plain_layout = reader.copies_every_record and not (reader.losses or self._ledger.has_questions)


def capture_columns(captures: list[Capture]) -> dict[str, Any]:
    return {
        "url": [capture.url for capture in captures],
        "fetch_status": [capture.status for capture in captures],
        "content_mime_type": [each.content_type.partition(";")[0].rstrip()[:200] or None for each in captures],
        "content_digest": [capture.digest for capture in captures],
    }


_PLACES = ("warc_record_offset", "warc_record_length", "warc_group_offset", "warc_group_length", "warc_group_records")


def _with_keys(batch: WarcBatch) -> WarcBatch:
    captures = batch.captures
    batch.ids = pa.array([capture.record_id or None for capture in captures], pa.string())
    batch.subjects = Subjects.of_urls(np.arange(len(captures)), [capture.address for capture in captures])
    batch.times = plausible_times(np.array([milliseconds(capture.fetch_time) or 0 for capture in captures], np.int64))
    batch.findings = FindingsColumn.of(batch.said)
    return batch


def _entry(position: int, group: Group, main: Record, batch: WarcBatch, number: int) -> Entry:
    capture, records = batch.captures[number], group.records
    has_request = any(record.type == "request" for record in records)
    ids, statements = [record.id for record in records], batch.capture_verdicts[number].statements
    entry = Entry(position, records[0].type, str(capture.address), ids, main.links, has_request, statements)
    entry.time, entry.digest = milliseconds(capture.fetch_time), capture.digest
    if main.type == "revisit":
        entry.links = main.headers.get_multiple(WarcHeader.WARC_CONCURRENT_TO)
        entry.original = list(_keys_of_original(main, capture))
    elif not capture.url.startswith("http") and copy_prefix(capture.url):
        entry.original = [f"original {entry.url}"]
    return entry


def _keys_of_original(revisit: Record, capture: Capture) -> Iterator[str]:
    """The ways in which a revisit may name what it repeats, the most exact first."""
    headers = revisit.headers
    record_id = headers.get(WarcHeader.WARC_REFERS_TO)
    named = clean_url(headers.get_bytes(WarcHeader.WARC_REFERS_TO_TARGET_URI) or b"")
    url = parse_url(named) if named else capture.address
    time = milliseconds(parse_date(headers.get(WarcHeader.WARC_REFERS_TO_DATE)))
    is_not_modified = "not-modified" in (headers.get(WarcHeader.WARC_PROFILE) or "")
    digest = None if is_not_modified or capture.digest == _EMPTY_PAYLOAD else capture.digest
    if record_id:
        yield from (f"id {record_id} {url}", f"id {record_id}")
    if time:
        yield f"{time} {url}"
    if digest:
        yield f"{digest} {url}"
    if digest and not (named or record_id):
        yield f"digest {digest}"
    if not (digest or time or record_id):
        yield f"original {url}"
