"""Filters and indexes one WARC file."""

from dataclasses import dataclass
from typing import IO

from warcfilter.errors import PipeClosedError
from warcfilter.index.writer import PartWriter
from warcfilter.jobs.assessing import Hearing, hear_capture
from warcfilter.jobs.draft import Sink, draft
from warcfilter.jobs.ledger import Ledger
from warcfilter.jobs.linking import Linker
from warcfilter.jobs.output import Output
from warcfilter.judging import Judge
from warcfilter.receipts import Counts, Receipt
from warcfilter.storage.source import Progress, Source, open_source
from warcfilter.warc.reader import Reader


def write_kept(linker: Linker, sink: Sink | None, part: PartWriter | None, hear: Hearing = hear_capture) -> Counts:
    counts, stored_form = Counts(), linker.reader.stored_form
    for item in linker.judged(hear):
        group, verdict, position = item.group, item.verdict, None
        counts.count_records(len(group.records) if group.records[0].type else 0, verdict.dropped)
        if sink and not verdict.dropped:
            for record in group.records:
                length = sink.write(stored_form(record))
                if record is group.main:
                    position = sink.size - length, length
        if item.capture:
            counts.count(verdict)
            if part:
                part.add(group, item.capture, verdict, position)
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
        with draft(self.output, source, self.writes_warcs) as new, PartWriter(new.receipt_file, source.name) as part:
            with open_source(source, progress) as stream:
                reader = Reader(stream.read, self.max_record_size, self.salvage)
                linker = Linker(self.judge, ledger, reader)
                counts = write_kept(linker, Sink(pipe, flushes=True) if pipe else new.sink, part)
                if linker.needs_second_reading(can_repeat=not (source.is_pipe or pipe)):
                    return None
                receipt = new.receipt(self.judge.settings, stream, counts)
            receipt.losses = reader.losses
            receipt.has_plain_layout = linker.has_plain_layout and reader.copies_every_record and not reader.losses
            part.finish(receipt)
            new.publish()
            return receipt
