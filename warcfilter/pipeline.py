"""The one road that every input takes, whichever command or step reads it.

source → own statements → + site files, deny list → policy → verdict → kept bytes + index row
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from msgspec.structs import replace

from warcfilter.batches import Batch, Reading
from warcfilter.errors import PipeClosedError
from warcfilter.index.receipts import Receipt
from warcfilter.index.writer import PartWriter
from warcfilter.output.folder import Output
from warcfilter.rules.judge import Judge
from warcfilter.storage.locations import Source
from warcfilter.storage.streams import Sink, Stream
from warcfilter.warc.ledger import Ledger
from warcfilter.warc.reading import ReadAgain

Opener = Callable[[Sink | None, Ledger], AbstractContextManager[tuple[Reading[Any], Stream | None]]]
"""Starts a reading that writes into a sink. It gives the input's stream too, unless only a part of that is read."""


def run_pipeline[AnyBatch: Batch](
    reading: Reading[AnyBatch], judge: Judge, index: PartWriter | None = None
) -> Iterator[AnyBatch]:
    """Take an input through every stage, and give each batch once it is through."""
    batches = reading.batches()  # Bytes become captures or rows, each with what it says itself.
    judged = map(judge.judge_batch, batches)  # Indexes, site files and the deny list add theirs; the policy decides.
    for batch in reading.link(judged):  # Revisits and stray records follow their captures.
        judge.refuse_unheard(batch, reading.holds_documents)
        reading.write_kept(batch)
        if index and len(batch):
            index.add(batch, reading.index_columns(batch))
        yield batch


def write_output(
    source: Source,
    start: Opener,
    judge: Judge,
    output: Output,
    with_sha256: bool = False,
    may_leave_out: bool = False,
    **receipt_fields: Any,
) -> Receipt:
    """Write one input's filtered file and index part, and publish them once both are complete.

    With `may_leave_out`, a file that keeps no row is not published.
    `receipt_fields` are values for the receipt that the job knows beforehand.
    """

    def read_once() -> Receipt:
        receipt = Receipt(settings=output.settings, name=source.name, location=source.shown)
        receipt = replace(receipt, input_version=source.version, **receipt_fields)
        with output.pending(source, with_sha256) as pending, PartWriter(pending.part.file, source.name) as part:
            with start(pending.sink, ledger) as (reading, stream):
                for batch in run_pipeline(reading, judge, part):
                    receipt.counts.count(batch, judge.policy)
                    reading.let_go(batch)
                if stream:
                    receipt.input = stream.content()
                    receipt.input_version = stream.version()
                reading.finish(receipt)
            receipt.is_left_out = may_leave_out and not receipt.counts.kept
            if pending.file and pending.sink and not receipt.is_left_out:
                receipt.output = pending.sink.content
                receipt.output_sha256 = pending.sink.sha256
            part.finish(receipt)
            pending.publish(receipt)
        return receipt

    with Ledger(judge.drops) as ledger:
        try:
            return read_once()
        except ReadAgain:
            return read_once()
        except BrokenPipeError as error:
            if output.destination == "pipe":
                raise PipeClosedError from None
            raise error from None
