"""An output folder: where each input's file and receipt go, and which inputs are finished."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Protocol

from xxhash import xxh3_128

from warcfilter.index.layout import INDEX, PLAN, carry_out_plan, read_layout
from warcfilter.index.parts import Part
from warcfilter.index.reader import Holder, list_receipts, read_receipt
from warcfilter.receipts import Counts, Receipt, ReceiptName
from warcfilter.settings import Settings
from warcfilter.storage.folder import Folder, NewFile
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


class Output(Protocol):
    folder: Folder
    fingerprint: str
    files: str
    """The subfolder of the filtered files, with its slash."""

    def receipts(self) -> list[tuple[ReceiptName, Holder]]: ...
    def read(self, holder: Holder) -> Receipt: ...
    def forget(self, receipts: Collection[tuple[ReceiptName, Holder]]) -> None: ...
    def receipt_path(self, name: ReceiptName) -> str: ...


class IndexOutput:
    """The output of `filter` and `scan`, whose receipts are the index parts."""

    files = "warc/"

    def __init__(self, folder: Folder, fingerprint: str) -> None:
        self.folder = folder
        self.fingerprint = fingerprint

    def receipts(self) -> list[tuple[ReceiptName, Holder]]:
        return list_receipts(self.folder, read_layout(self.folder))

    def read(self, holder: Holder) -> Receipt:
        return read_receipt(holder)

    def forget(self, receipts: Collection[tuple[ReceiptName, Holder]]) -> None:
        if self.folder.exists(PLAN):
            with self.folder.locked():
                carry_out_plan(self.folder)
        self.folder.remove(self.receipt_path(name) for name, holder in receipts if isinstance(holder, Part))
        if compacted := [name for name, holder in receipts if not isinstance(holder, Part)]:
            from warcfilter.index.compact import compact_index

            compact_index(self.folder, without=compacted)

    def receipt_path(self, name: ReceiptName) -> str:
        return f"{INDEX}/{name}.parquet"


class PlainOutput:
    """The output of `apply`: the filtered files, and their receipts in a hidden folder."""

    files = ""
    _RECEIPTS = ".warcfilter"

    def __init__(self, folder: Folder, fingerprint: str) -> None:
        self.folder = folder
        self.fingerprint = fingerprint

    def receipts(self) -> list[tuple[ReceiptName, Holder]]:
        names = filter(None, map(ReceiptName.parse, self.folder.names(self._RECEIPTS)))
        return [(name, Part(self.folder, self.receipt_path(name))) for name in names]

    def read(self, holder: Holder) -> Receipt:
        assert isinstance(holder, Part)
        with self.folder.open(holder.name) as file:
            return Receipt.decode(file.read())

    def forget(self, receipts: Collection[tuple[ReceiptName, Holder]]) -> None:
        self.folder.remove(self.receipt_path(name) for name, _ in receipts)

    def receipt_path(self, name: ReceiptName) -> str:
        return f"{self._RECEIPTS}/{name}.receipt"


class Draft:
    """One input's filtered file and receipt, before they are published."""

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
