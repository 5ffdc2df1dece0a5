"""Does `apply` on a WARC file: filters it by what indexes say of its captures. Reads no statement from the file itself.

An index's input is taken for the file if it has the same name or size. Only the checksum at the end proves that, so
after a wrong guess the output is thrown away and the next candidate is tried. If the file has a plain layout, the kept
byte ranges are copied and nothing is inflated. Otherwise its records are read, and each capture takes the next row.
"""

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

_GROUP = ["warc_group_offset", "warc_group_length", "warc_group_records"]
_COPIED = [
    "url",
    "fetch_status",
    "content_mime_type",
    "content_digest",
    "warc_record_offset",
    "warc_record_length",
    *_GROUP,
]
_COLUMNS = [*_COPIED, "record_id", "fetch_time", "site_answered", *STORED_FINDINGS]
_OTHER_KINDS = {"wat": "was made from WAT files", "list": "is an exported list"}


class _Scan(NamedTuple):
    """An input that one of the indexes was made from."""

    number: int
    """Which of the indexes holds it."""
    location: ReceiptLocation
    receipt: Receipt


class _OtherFileError(Exception):
    """The file has turned out not to be the one that was scanned."""


class Refilter:
    """The job of filtering one WARC file by the indexes that were made from it."""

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
        candidates = self._scans_of(source)
        if not candidates:
            raise WarcfilterError(
                "the index holds no file of this name and size; give the input that was scanned, not a filtered copy"
            )

        @contextmanager
        def start(scans: list[_Scan], sink: Sink | None, ledger: Ledger) -> Iterator[tuple[Reading[Any], Stream]]:
            with ExitStack() as stack:
                unread = stream
                if stream.size:  # An earlier try has read from it.
                    unread = stack.enter_context(open_source(source, progress))
                yield self._reading(scans, unread, sink, ledger, can_repeat), unread
                if unread.content() != scans[0].receipt.input:
                    raise _OtherFileError

        if not can_repeat:
            candidates = candidates[:1]
        for scans in candidates:
            try:
                judge = self._judge_beside(scans)
                return write_output(source, partial(start, scans), judge, self._output, has_history=has_history)
            except _OtherFileError:
                continue
        raise WarcfilterError(
            "it is not a file that the index was made from (its name may be, but its bytes differ); scan it again"
        )

    def _judge_beside(self, scans: list[_Scan]) -> Judge:
        """Give a judge with only the indexes that do not hold the file. Those may still know its pages by id or URL."""
        holding = {scan.number for scan in scans}
        others = [matcher for number, matcher in enumerate(self._judge.indexes) if number not in holding]
        return dataclasses.replace(self._judge, indexes=others)

    def _reading(self, scans: list[_Scan], stream: Stream, sink: Any, ledger: Ledger, can_repeat: bool) -> Reading[Any]:
        receipt = scans[0].receipt
        batches = self._stored(scans)
        if receipt.has_plain_layout:
            return _RangeReading(batches, stream, sink, receipt)
        findings = chain.from_iterable(batch.findings for batch in batches)

        def recall(_capture: Capture) -> Findings:
            stored = next(findings, None)
            if stored is None:
                raise _OtherFileError
            return stored

        reader = Reader(stream.read, self._max_record_size, bool(receipt.losses))
        return WarcReading(reader, recall, self._judge.decide, ledger, sink, can_repeat=can_repeat, pages=None)

    def _stored(self, scans: list[_Scan]) -> Iterator[_StoredBatch]:
        """Give what each capture said, according to all the indexes that hold its file."""

        def rows_of(scan: _Scan) -> Iterator[pa.RecordBatch]:
            return filter(len, self._rows[scan.number].batches(scan.receipt, scan.location))

        other_findings = [chain.from_iterable(map(stored_findings, rows_of(scan))) for scan in scans[1:]]
        count = 0
        for rows in rows_of(scans[0]):
            stored = stored_batch(rows, scans[0].receipt.settings)
            findings = stored.findings
            if other_findings:
                findings = FindingsColumn.of(list(map(add_up, findings, *other_findings, strict=False)))
            count += len(findings)
            if len(findings) == len(rows):
                if self._judge.forget:
                    findings = findings.edit(self._judge.without_forgotten)
                yield _StoredBatch(stored.ids, stored.subjects, stored.times, findings, stored.answered, rows=rows)
        if count != scans[0].receipt.counts.captures:
            raise WarcfilterError("the index has lost some of its rows; scan it again")

    def _scans_of(self, source: Source) -> list[list[_Scan]]:
        """Give the scans that may be of this file, by its name or its size, grouped by the bytes that they read."""
        named = self._locations.get(label_of(source.name), [])
        sized = self._locations.get(f"{source.size:x}", []) if source.size else []
        unlabelled = () if named else self._locations.get("", ())
        by_content: dict[Content, dict[int, _Scan]] = {}
        for number, location in chain(named, sized, unlabelled):
            receipt = location.read()
            if source.size in (None, receipt.input.size):
                group = by_content.setdefault(receipt.input, {})
                group.setdefault(number, _Scan(number, location, receipt))
        candidates = [list(scans.values()) for scans in by_content.values()]
        # Those with the file's own name come first.
        return sorted(candidates, key=lambda scans: scans[0].receipt.name != source.name)

    @cached_property
    def _locations(self) -> dict[str, list[tuple[int, ReceiptLocation]]]:
        """Each receipt, under its input's label and under its size."""
        locations: dict[str, list[tuple[int, ReceiptLocation]]] = {}
        for number, index in self._indexes.items():
            for location in index.layout.receipts():
                for key in (location.name.label, location.name.size):
                    locations.setdefault(key, []).append((number, location))
        return locations

    def _compacted_names(self, number: int) -> list[str]:
        """Name the inputs whose rows this run may need from the compacted parts of one index."""
        scans = (scan for source in self._sources for group in self._scans_of(source) for scan in group)
        return [scan.receipt.name for scan in scans if scan.number == number and not scan.location.file]


class _StoredBatch(Batch, gc=False):
    rows: pa.RecordBatch = None
    written: list[int | None] = field(default_factory=list)


class _RangeReading(Reading[_StoredBatch]):
    """Copies a file without its dropped byte ranges. In a plain layout, each holds a capture and its companions."""

    def __init__(self, batches: Iterator[_StoredBatch], stream: Stream, sink: Sink, scan: Receipt) -> None:
        self._batches = batches
        self._stream = stream
        self._sink = sink
        self._scan = scan
        self._chunk = memoryview(b"")
        """What has been read, and is neither copied nor skipped yet."""
        self._records_dropped = 0
        self._bytes_dropped = 0

    def batches(self) -> Iterator[_StoredBatch]:
        yield from self._batches
        self._advance(self._scan.input.size, keep=True)

    def write_kept(self, batch: _StoredBatch) -> None:
        places = (batch.rows[name].to_pylist() for name in ("warc_record_offset", *_GROUP))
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
            None if offset is None else size
            for offset, size in zip(batch.written, columns["warc_record_length"], strict=True)
        ]
        return columns | {"output_record_offset": batch.written, "output_record_length": lengths}

    def finish(self, receipt: Receipt) -> None:
        receipt.counts.count_records(self._scan.counts.records, self._records_dropped)

    def _advance(self, end: int, keep: bool) -> None:
        """Copy or skip the input up to the offset `end`."""
        while (wanted := end - self._stream.size + len(self._chunk)) > 0:
            chunk = self._chunk or memoryview(self._stream.read(1 << 20))
            if not chunk:
                raise _OtherFileError
            if keep:
                self._sink.write(chunk[:wanted])
            self._chunk = chunk[wanted:]
