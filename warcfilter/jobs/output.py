"""An output folder: where each input's file and receipt go, and which inputs are finished."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Protocol

from xxhash import xxh3_128

from warcfilter.index.layout import INDEX, PLAN, carry_out_plan, read_layout
from warcfilter.index.parts import Part
from warcfilter.index.reader import read_receipt, receipt_names
from warcfilter.receipts import Content, Receipt, ReceiptName
from warcfilter.storage.folder import Folder, NewFile
from warcfilter.storage.source import Source
from warcfilter.warc.codecs import Bytes


class Sink:
    """Counts and hashes what is written."""

    closed = False  # pyarrow asks.

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._hash = xxh3_128()
        self.size = 0

    def write(self, data: Bytes) -> int:
        self._file.write(data)
        self._hash.update(data)
        self.size += len(data)
        return len(data)

    def flush(self) -> None:
        self._file.flush()

    @property
    def content(self) -> Content:
        return Content(self.size, self._hash.hexdigest())


Holder = Part | bytes
"""Where a receipt is, or its text."""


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
        return receipt_names(self.folder, read_layout(self.folder))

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


class Draft:
    """One input's filtered file and receipt, before they are published."""

    def __init__(self, output: Output, source: Source, file: NewFile | None, receipt: NewFile) -> None:
        self._output, self._source, self._file, self._receipt = output, source, file, receipt
        self.sink = Sink(file.file) if file else None
        self.receipt_file = receipt.file

    def publish(self) -> None:
        """The receipt goes last, so that it never stands for a file that is not there."""
        output, source = self._output, self._source
        name = ReceiptName.of(source, output.fingerprint, self.sink.size if self.sink else None)
        self._receipt.finish()
        if self._file:
            self._file.publish(output.files + source.name)
        try:
            self._receipt.publish(output.receipt_path(name))
        except Exception:
            output.folder.remove([output.files + source.name] if self._file else [])
            raise


@contextmanager
def draft(output: Output, source: Source, with_file: bool = True) -> Iterator[Draft]:
    with ExitStack() as stack:
        file = stack.enter_context(output.folder.create(source.key)) if with_file else None
        yield Draft(output, source, file, stack.enter_context(output.folder.create(source.key)))
