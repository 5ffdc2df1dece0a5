"""Filters and indexes one WARC file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from warcfilter.errors import PipeClosedError
from warcfilter.index.writer import PartWriter
from warcfilter.jobs.ledger import Ledger
from warcfilter.jobs.linking import Linker
from warcfilter.jobs.output import Output, Sink, draft
from warcfilter.judging import Judge
from warcfilter.model import Capture, Verdict
from warcfilter.receipts import Content, Counts, Receipt
from warcfilter.storage.source import Progress, Source, open_source
from warcfilter.warc.reader import Reader
from warcfilter.warc.records import MAX_RECORD_SIZE


@dataclass
class WarcFilter:
    judge: Judge
    max_record_size: int = MAX_RECORD_SIZE
    salvage: bool = False

    def read(
        self,
        source: Source,
        progress: Progress,
        ledger: Ledger,
        assess: Callable[[Capture], Verdict],
        sink: Sink | None,
        part: PartWriter | None,
        is_live: bool = False,
    ) -> Receipt | None:
        """Write the kept records and the rows. None means that both must be written again, with this ledger.

        A `live` sink is someone's pipe: it gets each group at once, and nothing can be taken back.
        """
        counts = Counts()
        with open_source(source, progress) as stream:
            reader = Reader(stream.read, self.max_record_size, self.salvage)
            linker = Linker(self.judge, ledger, reader)
            for item in linker.judged(assess):
                group, verdict, position = item.group, item.verdict, None
                counts.count_records(len(group.records) if group.records[0].type else 0, verdict.dropped)
                if sink and not verdict.dropped:
                    for record in group.records:
                        length = sink.write(reader.stored_form(record))
                        if record is group.main:
                            position = sink.size - length, length
                    if is_live:
                        sink.flush()
                if item.capture:
                    counts.count(verdict)
                    if part:
                        part.add(source.name, group, item.capture, verdict, position)
            if linker.needs_second_reading(can_repeat=not (source.is_pipe or is_live)):
                return None
            checksum = stream.checksum()
        return Receipt(
            settings=self.judge.settings,
            name=source.name,
            location=source.shown,
            input=Content(stream.size, checksum),
            input_version=source.version,
            output=sink.content if sink and not is_live else None,
            counts=counts,
            losses=reader.losses,
            has_plain_layout=linker.has_plain_layout and reader.copies_every_record and not reader.losses,
        )


@dataclass
class FilterJob:
    warcs: WarcFilter
    output: Output
    writes_warcs: bool

    def into_pipe(self, pipe: IO[bytes], source: Source, progress: Progress) -> Receipt:
        try:
            return self(source, progress, pipe)
        except BrokenPipeError:
            raise PipeClosedError from None

    def __call__(self, source: Source, progress: Progress, pipe: IO[bytes] | None = None) -> Receipt:
        with Ledger() as ledger:
            while True:
                with (
                    draft(self.output, source, self.writes_warcs) as new,
                    PartWriter(new.receipt_file) as part,
                ):
                    sink, assess = Sink(pipe) if pipe else new.sink, self.warcs.judge.capture
                    if receipt := self.warcs.read(source, progress, ledger, assess, sink, part, bool(pipe)):
                        part.finish(receipt)
                        new.publish()
                        return receipt
