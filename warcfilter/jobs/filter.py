"""Filters and indexes one WARC file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from warcfilter.errors import PipeClosedError
from warcfilter.index.writer import PartWriter
from warcfilter.jobs.draft import Sink, draft
from warcfilter.jobs.ledger import Ledger
from warcfilter.jobs.linking import Judged, Linker
from warcfilter.jobs.output import Output
from warcfilter.judging import Judge
from warcfilter.model import Capture, Verdict
from warcfilter.receipts import Counts, Receipt
from warcfilter.storage.source import Progress, Source, open_source
from warcfilter.warc.reader import Reader

Position = tuple[int, int] | None
"""The offset and length of a capture's record in the filtered file."""


def write_kept(
    linker: Linker,
    assess: Callable[[Capture], Verdict],
    sink: Sink | None,
    on_capture: Callable[[Judged, Position], None] | None = None,
) -> Counts:
    counts, stored_form = Counts(), linker.reader.stored_form
    for item in linker.judged(assess):
        group, verdict, position = item.group, item.verdict, None
        counts.count_records(len(group.records) if group.records[0].type else 0, verdict.dropped)
        if sink and not verdict.dropped:
            for record in group.records:
                length = sink.write(stored_form(record))
                if record is group.main:
                    position = sink.size - length, length
        if item.capture:
            counts.count(verdict)
            if on_capture:
                on_capture(item, position)
    return counts


@dataclass
class FilterJob:
    judge: Judge
    output: Output
    writes_warcs: bool
    max_record_size: int
    salvage: bool

    def __call__(self, source: Source, progress: Progress, pipe: IO[bytes] | None = None) -> Receipt:
        with Ledger() as ledger:
            while not (receipt := self._read(source, progress, ledger, pipe)):
                pass
        return receipt

    def into_pipe(self, pipe: IO[bytes], source: Source, progress: Progress) -> Receipt:
        try:
            return self(source, progress, pipe)
        except BrokenPipeError:
            raise PipeClosedError from None

    def _read(self, source: Source, progress: Progress, ledger: Ledger, pipe: IO[bytes] | None) -> Receipt | None:
        """None means that the file must be read again, with what the ledger now knows."""
        with draft(self.output, source, self.writes_warcs) as new, PartWriter(new.receipt_file) as part:

            def index(item: Judged, position: Position) -> None:
                assert item.capture is not None
                part.add(source.name, item.group, item.capture, item.verdict, position)

            with open_source(source, progress) as stream:
                reader = Reader(stream.read, self.max_record_size, self.salvage)
                linker = Linker(self.judge, ledger, reader)
                counts = write_kept(linker, self.judge.capture, Sink(pipe, flushes=True) if pipe else new.sink, index)
                if linker.needs_second_reading(can_repeat=not (source.is_pipe or pipe)):
                    return None
                receipt = new.receipt(self.judge.settings, stream, counts)
            receipt.losses = reader.losses
            receipt.has_plain_layout = linker.has_plain_layout and reader.copies_every_record and not reader.losses
            part.finish(receipt)
            new.publish()
            return receipt
