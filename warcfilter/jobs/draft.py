"""One input's filtered file and receipt, which appear only once both are complete."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from xxhash import xxh3_128

from warcfilter.jobs.output import Output
from warcfilter.receipts import Counts, Receipt, ReceiptName
from warcfilter.settings import Settings
from warcfilter.storage.folder import NewFile
from warcfilter.storage.source import Content, Source, Stream
from warcfilter.warc.codecs import Bytes


class Sink:
    """Counts and hashes what is written."""

    closed = False  # pyarrow asks.

    def __init__(self, file: IO[bytes], flushes: bool = False) -> None:
        self._file = file
        self._flushes = flushes
        self._hash = xxh3_128()
        self.size = 0

    def write(self, data: Bytes) -> int:
        self._file.write(data)
        if self._flushes:
            self._file.flush()
        self._hash.update(data)
        self.size += len(data)
        return len(data)

    def flush(self) -> None:
        self._file.flush()

    @property
    def content(self) -> Content:
        return Content(self.size, self._hash.hexdigest())


class Draft:
    def __init__(self, output: Output, source: Source, file: NewFile | None, receipt: NewFile) -> None:
        self._output, self._source, self._file, self._receipt = output, source, file, receipt
        self.sink = Sink(file.file) if file else None
        self.receipt_file = receipt.file

    def receipt(self, settings: Settings, stream: Stream, counts: Counts, read: Content | None = None) -> Receipt:
        source = self._source
        return Receipt(
            settings=settings,
            name=source.name,
            location=source.shown,
            input=read or stream.content(),
            input_version=stream.version(),
            output=self.sink.content if self.sink else None,
            counts=counts,
        )

    def publish_json(self, receipt: Receipt) -> Receipt:
        self.receipt_file.write(receipt.encode())
        self.publish()
        return receipt

    def publish(self) -> None:
        """The receipt goes last, so that it never stands for a file that is not there."""
        output, source = self._output, self._source
        name = ReceiptName.of(source, output.fingerprint, self.sink.size if self.sink else None)
        self._receipt.finish()
        if self._file:
            self._file.publish(output.files + source.name)
        try:
            self._receipt.publish(output.receipt_path(name))
        except BaseException:
            output.folder.remove([output.files + source.name] if self._file else [])
            raise


@contextmanager
def draft(output: Output, source: Source, with_file: bool = True) -> Iterator[Draft]:
    with ExitStack() as stack:
        file = stack.enter_context(output.folder.create(source.key, output.files + source.name)) if with_file else None
        yield Draft(output, source, file, stack.enter_context(output.folder.create(source.key)))
