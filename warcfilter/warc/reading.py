"""A WARC file as a source of the pipeline: its captures in batches, and its kept records copied out.

Knows records and groups. It is handed the functions that read statements and decide, and never knows how they do it.

How it works
------------
The pipeline takes each batch through these methods in turn:

1. `batches` reads the groups, and what each capture says itself. The pipeline then judges the captures.
2. `link` passes statements on to the records that depend on a capture in another group.
3. `write_kept` copies the groups that are not dropped, and `index_columns` tells where they were and are.

Linking is the hard step. The records next to a capture are in its group already, and share its verdict. But a stray
record, a revisit or a rendered copy depends on a capture that may stand anywhere, even later in the file. Each of
those is a `Question` for the ledger (see `ledger.py`):

- A batch without questions goes straight on, unless an earlier one is waiting.
- A batch with questions waits in a window, so that the captures which follow soon are noted first. When the window is
  full, the oldest batch gets provisional answers, and goes on.
- At the end of the file the ledger is settled, and the batches that still wait get final answers.
- If a provisional answer proves wrong, `ReadAgain` has the pipeline start over with the settled ledger. So no file is
  read more than twice. A stream cannot be read again, and fails if a record got the wrong verdict.
"""

from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from fastwarc.warc import WarcHeader
from msgspec import Struct, field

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
    """Sees each group's main record as it is read, and may stop the reading by raising an error."""

    def see(self, record: Record, capture: Capture | None) -> None:
        """Look at a capture, or at a record that stands alone."""

    def end(self) -> None: ...


class ReadAgain(Exception):
    """The ledger now knows answers that came too late for the first reading."""


class Question(Struct, gc=False):
    """A group that depends on a capture elsewhere in the file."""

    position: int
    """The number of the group in the file."""
    group: Group
    row: int | None
    """The number of its own capture in the batch, or None for a stray record."""


class WarcBatch(Batch, gc=False):
    groups: list[Group] = field(default_factory=list)
    captures: list[Capture] = field(default_factory=list)
    capture_findings: list[Findings] = field(default_factory=list)
    """What each capture says itself."""
    capture_verdicts: list[Verdict] = field(default_factory=list)
    """The verdicts as objects, which the answers to its questions may still replace."""
    size: int = 0
    """The bytes that its records and bodies occupy in memory."""
    questions: list[Question] = field(default_factory=list)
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
        """Prepare one reading of a file, whose kept records go to `sink`.

        `can_repeat` says that the file can be read again. With `yields_captures` the bodies are kept, and stray
        records get no verdict. `pages` are the URLs of pages in other inputs, whose statements `read_statements`
        passes on to their rendered copies. None means that it does so for every page.
        """
        self._reader = reader
        self._read_statements = read_statements
        self._decide = decide
        self._ledger = ledger
        self._sink = sink
        self._can_repeat = can_repeat
        self._yields_captures = yields_captures
        self._watcher = watcher
        self._judges_strays = not yields_captures
        self._pages = pages
        self._records = 0
        self._records_dropped = 0
        self._bytes_since_trim = 0

    def batches(self) -> Iterator[WarcBatch]:
        """Yield the file's groups in batches, with what each capture says itself.

        Inflating a page pushes everything else out of the processor's caches. So only the page is read at once, and
        the rest is done for a batch at a time, which makes site look-ups twice as fast.
        """
        batch = WarcBatch()
        reader = self._reader
        has_captures = False
        try:
            for group in self._groups():
                main = group.main
                if main:
                    capture = self._capture(main)
                    has_captures = True
                    if self._watcher:
                        self._watcher.see(main, capture)
                    batch.capture_findings.append(self._read_statements(capture))
                    batch.captures.append(capture)
                    if not self._yields_captures and main.type != "revisit":
                        capture.content = None
                        capture.headers = {}
                        capture.extract = None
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
            yield _with_keys(batch)  # What came before the damage is sound, so a stream still passes it on.
            raise
        yield _with_keys(batch)

    def _groups(self) -> Iterator[Group]:
        return group_records(self._reader)

    def _capture(self, main: Record) -> Capture:
        return read_capture(main)

    def link(self, judged: Iterable[WarcBatch]) -> Iterator[WarcBatch]:
        """Yield the batches in order, each once its questions are answered."""
        window: deque[WarcBatch] = deque()
        position = 0
        window_groups = 0
        window_bytes = 0
        for batch in judged:
            self._note(batch, position)
            position += len(batch.groups)
            window.append(batch)
            window_groups += len(batch.groups)
            window_bytes += batch.size
            # The oldest batch leaves if it asks nothing, or if the batches behind it fill the window.
            while window and (
                not window[0].questions
                or window_groups - len(window[0].groups) >= WINDOW_GROUPS
                or window_bytes - window[0].size > _WINDOW_BYTES
            ):
                window_groups -= len(window[0].groups)
                window_bytes -= window[0].size
                yield self._answered(window.popleft())
        if not self._ledger.is_settled:
            self._settle()
        yield from map(self._answered, window)

    def _note(self, batch: WarcBatch, start: int) -> None:
        """List a batch's questions, and on the first reading give its entries to the ledger."""
        batch.capture_verdicts = list(batch.verdicts)
        row = -1
        for position, group in enumerate(batch.groups, start):
            main = group.main
            if main:
                row += 1
                entry = _entry(position, group, main, batch, row)
                if entry.original is not None:
                    batch.questions.append(Question(position, group, row))
            elif group.is_stray and self._judges_strays:
                [record] = group.records
                url = str(parse_url(record.url))
                entry = Entry(position, record.type, url, [record.id], record.links, has_request=False, is_stray=True)
                batch.questions.append(Question(position, group, None))
            else:
                continue
            if not self._ledger.is_settled:
                self._ledger.note(entry)

    def _answered(self, batch: WarcBatch) -> WarcBatch:
        """Apply the ledger's answers: a stray record shares its capture's fate, and a capture is judged again."""
        for question in batch.questions:
            answer = self._ledger.answer(question.position, bool(self._reader.losses))
            group = question.group
            row = question.row
            if row is None:
                if answer is None and group.records[0].type == "conversion":
                    raise DerivedFileError(group.records[0])
                group.is_dropped = self._drops(answer or ())
                continue
            if answer is None and self._lacks_its_page(batch.captures[row]):
                answer = [_PAGE_IS_ELSEWHERE]
            if answer:
                verdict = batch.capture_verdicts[row]
                bare_statements = {statement.without_evidence() for statement in verdict.statements}
                additions = (statement for statement in answer if statement.without_evidence() not in bare_statements)
                batch.capture_verdicts[row] = self._decide(add_up(verdict, inherited(additions)))
        batch.verdicts = FindingsColumn.of(batch.capture_verdicts)
        return batch

    def _lacks_its_page(self, capture: Capture) -> bool:
        """Whether a capture is a rendered copy whose page is in no other input."""
        return self._pages is not None and bool(copy_prefix(capture.url)) and str(capture.address) not in self._pages

    def _settle(self) -> None:
        """Settle the ledger, and raise an error if a provisional answer has spoilt the output or the index."""
        for outcome in self._ledger.settle(bool(self._reader.losses)):
            is_wrong = self._drops(outcome.provisional or ()) != self._drops(outcome.final or ())
            # A capture's statements go into the index, whereas a stray record has no row there.
            changes_index = not outcome.is_stray and outcome.provisional != outcome.final
            if self._can_repeat and (is_wrong or changes_index):
                raise ReadAgain
            if is_wrong:
                raise WarcfilterError(
                    "a record came too long before the capture that it belongs to, and got the wrong verdict; "
                    "a stream cannot be read twice, so use `warcfilter filter FILE -o OUT`"
                )

    def _drops(self, statements: Iterable[Statement]) -> bool:
        return self._decide(Findings(tuple(statements))).dropped

    def write_kept(self, batch: WarcBatch) -> None:
        verdicts = iter(batch.capture_verdicts)
        sink = self._sink
        for group in batch.groups:
            is_dropped = next(verdicts).dropped if group.main else group.is_dropped
            count = len(group.records) if group.records[0].type else 0  # A filler is no record.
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
        columns = capture_columns(batch.captures)
        columns.update(zip(_INPUT_PLACES, zip(*places, strict=True), strict=True))
        columns.update(zip(_OUTPUT_PLACES, zip(*batch.written, strict=True), strict=True))
        return columns

    def let_go(self, batch: WarcBatch) -> None:
        self._bytes_since_trim += batch.size
        if self._bytes_since_trim > _BATCH_BYTES:
            # Pages of all sizes leave holes in the C heap, which would grow with the file. This trims it.
            pa.system_memory_pool().release_unused()
            self._bytes_since_trim = 0
        batch.groups.clear()

    def _places(self, main: Record, records: list[Record]) -> tuple[int | None, ...]:
        """Return a capture's values for the columns in `_INPUT_PLACES`."""
        group_offset, _ = self._extent(records[0])
        last_offset, last_length = self._extent(records[-1])
        group_length = None
        if group_offset is not None and last_offset is not None and last_length is not None:
            group_length = last_offset + last_length - group_offset
        return *self._extent(main), group_offset, group_length, len(records)

    def _extent(self, record: Record) -> tuple[int | None, int | None]:
        """The offset and length of a record in the WARC file, if it has a member of its own."""
        return record.offset, None if record.stored is None else len(record.stored)

    def finish(self, receipt: Any) -> None:
        reader = self._reader
        receipt.counts.count_records(self._records, self._records_dropped)
        receipt.losses = reader.losses
        receipt.has_plain_layout = reader.copies_every_record and not (reader.losses or self._ledger.has_questions)


def capture_columns(captures: list[Capture]) -> dict[str, Any]:
    """Return the index columns that describe the captures themselves."""
    return {
        "url": [capture.url for capture in captures],
        "fetch_status": [capture.status for capture in captures],
        "content_mime_type": [capture.content_type.partition(";")[0].rstrip()[:200] or None for capture in captures],
        "content_digest": [capture.digest for capture in captures],
    }


_INPUT_PLACES = (
    "warc_record_offset",
    "warc_record_length",
    "warc_group_offset",
    "warc_group_length",
    "warc_group_records",
)
_OUTPUT_PLACES = ("output_record_offset", "output_record_length")


def _with_keys(batch: WarcBatch) -> WarcBatch:
    """Fill in the columns that the judge reads."""
    captures = batch.captures
    batch.ids = pa.array([capture.record_id or None for capture in captures], pa.string())
    batch.subjects = Subjects.of_urls(np.arange(len(captures)), [capture.address for capture in captures])
    batch.times = plausible_times(np.array([milliseconds(capture.fetch_time) or 0 for capture in captures], np.int64))
    batch.findings = FindingsColumn.of(batch.capture_findings)
    return batch


def _entry(position: int, group: Group, main: Record, batch: WarcBatch, row: int) -> Entry:
    """Describe a judged capture for the ledger."""
    capture = batch.captures[row]
    records = group.records
    has_request = any(record.type == "request" for record in records)
    ids = [record.id for record in records]
    statements = batch.capture_verdicts[row].statements
    entry = Entry(position, records[0].type, str(capture.address), ids, main.links, has_request, statements)
    entry.time = milliseconds(capture.fetch_time)
    entry.digest = capture.digest
    if main.type == "revisit":
        entry.links = main.headers.get_multiple(WarcHeader.WARC_CONCURRENT_TO)
        entry.original = list(_keys_of_original(main, capture))
    elif not capture.url.startswith("http") and copy_prefix(capture.url):
        entry.original = [f"original {entry.url}"]
    return entry


def _keys_of_original(revisit: Record, capture: Capture) -> Iterator[str]:
    """Yield the ledger's keys for the capture that a revisit repeats, the most exact first."""
    headers = revisit.headers
    record_id = headers.get(WarcHeader.WARC_REFERS_TO)
    named_url = clean_url(headers.get_bytes(WarcHeader.WARC_REFERS_TO_TARGET_URI) or b"")
    url = parse_url(named_url) if named_url else capture.address
    time = milliseconds(parse_date(headers.get(WarcHeader.WARC_REFERS_TO_DATE)))
    is_not_modified = "not-modified" in (headers.get(WarcHeader.WARC_PROFILE) or "")
    digest = None if is_not_modified or capture.digest == _EMPTY_PAYLOAD else capture.digest
    if record_id:
        yield f"id {record_id} {url}"
        yield f"id {record_id}"
    if time:
        yield f"{time} {url}"
    if digest:
        yield f"{digest} {url}"
    if digest and not (named_url or record_id):
        yield f"digest {digest}"
    if not (digest or time or record_id):
        yield f"original {url}"
