"""An output folder: where each input's file and receipt go, and which inputs are finished."""

from collections.abc import Collection
from typing import Protocol

from warcfilter.index.holders import Holder, list_receipts, read_receipt
from warcfilter.index.layout import APPLY_RECEIPTS, INDEX, PLAN, WARCS, carry_out_plan, read_layout
from warcfilter.index.parts import Part
from warcfilter.receipts import Receipt, ReceiptName
from warcfilter.storage.folder import Folder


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

    files = WARCS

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

    def __init__(self, folder: Folder, fingerprint: str) -> None:
        self.folder = folder
        self.fingerprint = fingerprint

    def receipts(self) -> list[tuple[ReceiptName, Holder]]:
        names = filter(None, map(ReceiptName.parse, self.folder.names(APPLY_RECEIPTS)))
        return [(name, Part(self.folder, self.receipt_path(name))) for name in names]

    def read(self, holder: Holder) -> Receipt:
        assert isinstance(holder, Part)
        with self.folder.open(holder.name) as file:
            return Receipt.decode(file.read())

    def forget(self, receipts: Collection[tuple[ReceiptName, Holder]]) -> None:
        self.folder.remove(self.receipt_path(name) for name, _ in receipts)

    def receipt_path(self, name: ReceiptName) -> str:
        return f"{APPLY_RECEIPTS}/{name}.receipt"
