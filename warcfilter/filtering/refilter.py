"""`apply` on a WARC file: filtering again from what an index says, and where it can, without inflating anything."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec import field

from warcfilter.batches import Batch, FindingsColumn, Reading
from warcfilter.errors import WarcfilterError
from warcfilter.index.layout import ReceiptLocation
from warcfilter.index.reader import RowsByInput
from warcfilter.index.receipts import Receipt, label_of
from warcfilter.index.rejudged import RejudgedIndex
from warcfilter.index.stored import STORED_FINDINGS, stored_batch, stored_findings
from warcfilter.model import Capture, Findings, add_up
from warcfilter.output.folder import Output
from warcfilter.pipeline import write_output
from warcfilter.rules.judge import Judge
from warcfilter.storage.locations import Source
from warcfilter.storage.opening import open_source
from warcfilter.storage.scratch import Scratch
from warcfilter.storage.streams import Content, Progress, Sink, Stream
from warcfilter.warc.ledger import Ledger
from warcfilter.warc.reader import Reader
from warcfilter.warc.reading import WarcReading

_COPIED = ["url", "fetch_status", "content_mime_type", "content_digest", "warc_record_offset", "warc_record_length"]
_COPIED += ["warc_group_offset", "warc_group_length", "warc_group_records"]
_COLUMNS = [*_COPIED, "record_id", "fetch_time", "site_answered", *STORED_FINDINGS]
_OTHER_KINDS = {"wat": "was made from WAT files", "list": "is an exported list"}


class _Scan(NamedTuple):
    """An input that one of the indexes was made from."""

    number: int
    """Which of the indexes holds it."""
    location: ReceiptLocation
    receipt: Receipt


class _OtherFileError(Exception):
    pass


class Refilter:
    def __init__(
        self,
        views: Sequence[RejudgedIndex],
        judge: Judge,
        output: Output,
        sources: list[Source],
        scratch: Scratch,
        max_record_size: int,
    ) -> None:
        """The judge has a matcher for each of the views, in their order."""
        kinds = ["list" if view.index.is_list else view.index.settings.source for view in views]
        self._indexes = {number: views[number].index for number, kind in enumerate(kinds) if kind == "warc"}
        self._other_kind = next(filter(None, map(_OTHER_KINDS.get, kinds)), None)
        self._judge = judge
        self._output = output
        self._sources = sources
        self._max_record_size = max_record_size
        self._rows = {
            number: RowsByInput(index, partial(self._compacted_names, number), _COLUMNS, scratch)
            for number, index in self._indexes.items()
        }

    def __call__(self, source: Source, stream: Stream, progress: Progress, has_history: bool) -> Receipt:
        can_repeat = not source.is_pipe and self._output.destination != "pipe"
        if not self._indexes and self._other_kind:
            raise WarcfilterError(
                f"the index {self._other_kind}; use `warcfilter filter` on a WARC file, which checks more"
            )
        if not self._indexes:
            raise WarcfilterError("a WARC file holds opt-outs of its own; use `warcfilter filter`, or give its --index")
        if not (candidates := self._scans_of(source)):
            raise WarcfilterError(
                "the index holds no file of this name and size; give the input that was scanned, not a filtered copy"
            )

        @contextmanager
        def start(scans: list[_Scan], sink: Sink | None, ledger: Ledger) -> Iterator[tuple[Reading[Any], Stream]]:
            with ExitStack() as stack:
                unread = stack.enter_context(open_source(source, progress)) if stream.size else stream
                yield self._reading(scans, unread, sink, ledger, can_repeat), unread
                if unread.content() != scans[0].receipt.input:
                    raise _OtherFileError

        for scans in candidates[: None if can_repeat else 1]:
            try:
                judge = self._judge_beside(scans)
                return write_output(source, partial(start, scans), judge, self._output, has_history=has_history)
            except _OtherFileError:
                continue
        raise WarcfilterError(
            "it is not a file that the index was made from (its name may be, but its bytes differ); scan it again"
        )

    def _judge_beside(self, scans: list[_Scan]) -> Judge:
        """The indexes that do not hold the file, such as lists, may still know its pages by their ids or URLs."""
        holding = {scan.number for scan in scans}
        others = [matcher for number, matcher in enumerate(self._judge.indexes) if number not in holding]
        return dataclasses.replace(self._judge, indexes=others)

    def _reading(self, scans: list[_Scan], stream: Stream, sink: Any, ledger: Ledger, can_repeat: bool) -> Reading[Any]:
        receipt, batches = scans[0].receipt, self._stored(scans)
        if receipt.has_plain_layout:
            return _RangeReading(batches, stream, sink, receipt)
        findings = chain.from_iterable(batch.findings for batch in batches)

        def recall(_capture: Capture) -> Findings:
            if (found := next(findings, None)) is None:
                raise _OtherFileError
            return found

        reader = Reader(stream.read, self._max_record_size, bool(receipt.losses))
        return WarcReading(reader, recall, self._judge.decide, ledger, sink, can_repeat=can_repeat, pages=None)

    def _stored(self, scans: list[_Scan]) -> Iterator[_StoredBatch]:
        """Give what each capture said, according to all the indexes that hold its file."""

        def rows_of(scan: _Scan) -> Iterator[pa.RecordBatch]:
            return filter(len, self._rows[scan.number].batches(scan.receipt, scan.location))

        more = [chain.from_iterable(map(stored_findings, rows_of(scan))) for scan in scans[1:]]
        count = 0
        for rows in rows_of(scans[0]):
            stored = stored_batch(rows, scans[0].receipt.settings)
            findings = (
                FindingsColumn.of(list(map(add_up, stored.findings, *more, strict=False))) if more else stored.findings
            )
            count += len(findings)
            if len(findings) == len(rows):
                if self._judge.forget:
                    findings = findings.edit(self._judge.without_forgotten)
                yield _StoredBatch(stored.ids, stored.subjects, stored.times, findings, stored.answered, rows=rows)
        if count != scans[0].receipt.counts.captures:
            raise WarcfilterError("the index has lost some of its rows; scan it again")

    def _scans_of(self, source: Source) -> list[list[_Scan]]:
        """The scans that may be of this file, by its name or its size. Those of the same bytes stand together."""
        named = self._locations.get(label_of(source.name), [])
        sized = self._locations.get(f"{source.size:x}", []) if source.size else []
        alike: dict[Content, dict[int, _Scan]] = {}
        for index, location in chain(named, sized, () if named else self._locations.get("", ())):
            receipt = location.read()
            if source.size in (None, receipt.input.size):
                alike.setdefault(receipt.input, {}).setdefault(index, _Scan(index, location, receipt))
        candidates = [list(scans.values()) for scans in alike.values()]
        return sorted(candidates, key=lambda scans: scans[0].receipt.name != source.name)

    @cached_property
    def _locations(self) -> dict[str, list[tuple[int, ReceiptLocation]]]:
        """Each receipt, under its input's label and under its size."""
        locations: dict[str, list[tuple[int, ReceiptLocation]]] = {}
        for number, index in self._indexes.items():
            for found in index.layout.receipts():
                for key in (found.name.label, found.name.size):
                    locations.setdefault(key, []).append((number, found))
        return locations

    def _compacted_names(self, index: int) -> list[str]:
        scans = (scan for source in self._sources for some in self._scans_of(source) for scan in some)
        return [scan.receipt.name for scan in scans if scan.number == index and not scan.location.file]


class _StoredBatch(Batch, gc=False):
    rows: pa.RecordBatch = None
    written: list[int | None] = field(default_factory=list)


class _RangeReading(Reading[_StoredBatch]):
    """In a plain layout, the index knows the byte range of each capture with its request and metadata."""

    def __init__(self, batches: Iterator[_StoredBatch], stream: Stream, sink: Sink, scan: Receipt) -> None:
        self._batches, self._stream, self._sink, self._scan = batches, stream, sink, scan
        self._chunk = memoryview(b"")
        self._records_dropped = self._bytes_dropped = 0

    def batches(self) -> Iterator[_StoredBatch]:
        yield from self._batches
        self._advance(self._scan.input.size, keep=True)

    def write_kept(self, batch: _StoredBatch) -> None:
        places = (batch.rows[name].to_pylist() for name in ("warc_record_offset", *_COPIED[-3:]))
        are_dropped = batch.verdicts.where(attrgetter("dropped")).tolist()
        for is_dropped, offset, start, length, records in zip(are_dropped, *places, strict=True):
            batch.written.append(None if is_dropped else offset - self._bytes_dropped)
            if is_dropped:
                self._records_dropped += records
                self._bytes_dropped += length
                self._advance(start, keep=True)
                self._advance(start + length, keep=False)

    def index_columns(self, batch: _StoredBatch) -> dict[str, Any]:
        columns = batch.rows.select(_COPIED).to_pydict()
        lengths = [
            None if at is None else size for at, size in zip(batch.written, columns["warc_record_length"], strict=True)
        ]
        return columns | {"output_record_offset": batch.written, "output_record_length": lengths}

    def finish(self, receipt: Receipt) -> None:
        receipt.counts.count_records(self._scan.counts.records, self._records_dropped)

    def _advance(self, end: int, keep: bool) -> None:
        while (wanted := end - self._stream.size + len(self._chunk)) > 0:
            if not (chunk := self._chunk or memoryview(self._stream.read(1 << 20))):
                raise _OtherFileError
            if keep:
                self._sink.write(chunk[:wanted])
            self._chunk = chunk[wanted:]
