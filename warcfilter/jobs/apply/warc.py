"""WARC: filtering again from what the index says, and where the layout allows, without inflating anything."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from warcfilter.errors import WarcfilterError
from warcfilter.index.by_input import RowsByInput
from warcfilter.index.holders import Holder, read_receipt
from warcfilter.index.parts import Part
from warcfilter.index.reader import Index
from warcfilter.index.schema import decode_statements
from warcfilter.jobs.draft import Sink, draft
from warcfilter.jobs.filter import write_kept
from warcfilter.jobs.ledger import Ledger
from warcfilter.jobs.linking import Linker
from warcfilter.jobs.output import Output
from warcfilter.judging import Judge
from warcfilter.model import Capture, Coverage, Statement, Verdict
from warcfilter.receipts import Counts, Receipt, ReceiptName
from warcfilter.storage.scratch import Scratch
from warcfilter.storage.source import Progress, Source, Stream, open_source
from warcfilter.urls import parse_url
from warcfilter.warc.reader import Reader

_COLUMNS = ["statements", "robots_txt", "warc_group_offset", "warc_group_length", "warc_group_records"]
_NOT_SCANNED = "it is not a file that the index was made from (its name may be, but its bytes differ); scan it again"
Row = dict[str, Any]


class Refilter:
    def __init__(
        self,
        index: Index | None,
        judge: Judge | None,
        output: Output,
        sources: list[Source],
        scratch: Scratch,
        max_record_size: int,
    ) -> None:
        self._index, self._judge, self._output, self._sources, self._scratch = index, judge, output, sources, scratch
        self._is_by_url = bool(judge and judge.goes_by_url)
        self.max_record_size = max_record_size

    def __call__(self, source: Source, stream: Stream, progress: Progress) -> Receipt:
        if self._index is None:
            raise WarcfilterError("a WARC file holds opt-outs of its own; use `warcfilter filter`, or give --index")
        scans = self._scans_of(source)
        if not scans:
            raise WarcfilterError(
                "the index holds no file of this name and size; give the input that was scanned, not a filtered copy"
            )
        with ExitStack() as stack:
            for scan, holder in scans:
                with Ledger() as ledger:
                    for _ in range(8):  # Rarely more than once: see `Linker.needs_second_reading`.
                        if stream.size:
                            stream = stack.enter_context(open_source(source, progress))
                        try:
                            if receipt := self._refilter(source, stream, scan, holder, ledger):
                                return receipt
                        except _OtherFileError:
                            break
        raise WarcfilterError(_NOT_SCANNED)

    def _refilter(
        self, source: Source, stream: Stream, scan: Receipt, holder: Holder, ledger: Ledger
    ) -> Receipt | None:
        judge, rows = self._judge or Judge(scan.settings.policy), self._by_input.rows(scan.name, holder)
        with draft(self._output, source) as new:
            assert new.sink is not None
            if scan.has_plain_layout:
                counts = _copy_kept(stream, new.sink, ((row, self._verdict(judge, row)) for row in rows), scan)
            else:

                def hear(_capture: Capture) -> tuple[list[Statement], Coverage]:
                    if (row := next(rows, None)) is None:
                        raise _OtherFileError
                    return _own_statements(row), row["robots_txt"]

                linker = Linker(judge, ledger, Reader(stream.read, self.max_record_size, bool(scan.losses)))
                counts = write_kept(linker, new.sink, None, hear)
                if linker.needs_second_reading(can_repeat=not source.is_pipe):
                    return None
            if stream.content() != scan.input:
                raise _OtherFileError
            if counts.captures != scan.counts.captures:
                raise WarcfilterError("the index has lost some of its rows; scan it again")
            receipt = new.receipt(judge.settings, stream, counts)
            receipt.losses = scan.losses
            return new.publish_json(receipt)

    def _verdict(self, judge: Judge, row: Row) -> Verdict:
        statements = _own_statements(row)
        if self._is_by_url:
            return judge.reconsider(statements, parse_url(row["url"]), row["fetch_time"], row["robots_txt"])
        return judge.decide(statements, row["robots_txt"])

    def _scans_of(self, source: Source) -> list[tuple[Receipt, Holder]]:
        """The receipts that may be this file's: by its name or, if it was renamed, by its size."""
        holders = self._by_label.get(ReceiptName.of(source, "", None).label)
        scans = (
            [(read_receipt(holder), holder) for holder in holders] if holders else self._by_size.get(source.size, [])
        )
        scans = [(scan, holder) for scan, holder in scans if source.size in (None, scan.input.size)]
        return sorted(scans, key=lambda found: found[0].name != source.name)[: 1 if source.is_pipe else None]

    @cached_property
    def _by_label(self) -> dict[str, list[Holder]]:
        holders: dict[str, list[Holder]] = {}
        for name, holder in self._index.receipts() if self._index else ():
            holders.setdefault(name.label, []).append(holder)
        return holders

    @cached_property
    def _by_size(self) -> dict[int | None, list[tuple[Receipt, Holder]]]:
        scans: dict[int | None, list[tuple[Receipt, Holder]]] = {}
        for holder in (holder for holders in self._by_label.values() for holder in holders):
            receipt = read_receipt(holder)
            scans.setdefault(receipt.input.size, []).append((receipt, holder))
        return scans

    @cached_property
    def _by_input(self) -> RowsByInput:
        assert self._index is not None
        columns = [*_COLUMNS, "url", "fetch_time"] if self._is_by_url else _COLUMNS
        return RowsByInput(self._index, self._compacted_names, columns, self._scratch)

    def _compacted_names(self) -> list[str]:
        scans = (found for source in self._sources for found in self._scans_of(source))
        return [scan.name for scan, holder in scans if not isinstance(holder, Part)]


class _OtherFileError(Exception):
    pass


def _own_statements(row: Row) -> list[Statement]:
    """Revisits inherit anew."""
    return [said for said in decode_statements(row["statements"]) if not said.inherited]


def _copy_kept(stream: Stream, sink: Sink, judged: Iterator[tuple[Row, Verdict]], scan: Receipt) -> Counts:
    counts, chunk = Counts(), memoryview(b"")

    def advance(end: int, keep: bool) -> None:
        nonlocal chunk
        while (wanted := end - stream.size + len(chunk)) > 0:
            if not (chunk := chunk or memoryview(stream.read(1 << 20))):
                raise _OtherFileError
            if keep:
                sink.write(chunk[:wanted])
            chunk = chunk[wanted:]

    for row, verdict in judged:
        counts.count(verdict)
        if verdict.dropped:
            counts.count_records(row["warc_group_records"], dropped=True)
            advance(row["warc_group_offset"], keep=True)
            advance(row["warc_group_offset"] + row["warc_group_length"], keep=False)
    advance(scan.input.size, keep=True)
    counts.count_records(scan.counts.records - counts.records, dropped=False)
    return counts
