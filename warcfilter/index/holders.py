"""Where an index keeps each input's receipt: in its part or, once compacted, in a file beside the parts."""

from typing import NamedTuple

from warcfilter.index.layout import Layout, kept_receipts
from warcfilter.index.parts import Part
from warcfilter.receipts import Receipt, ReceiptName
from warcfilter.storage.folder import Folder


class Compacted(NamedTuple):
    """The receipt of an input whose rows are now in the sorted parts."""

    folder: Folder
    receipt: bytes


Holder = Part | Compacted


def list_receipts(folder: Folder, layout: Layout) -> list[tuple[ReceiptName, Holder]]:
    named: list[tuple[str, Holder]] = [(name.rpartition("/")[2], Part(folder, name)) for name in layout.parts]
    named += [(kept.part, Compacted(folder, bytes(kept.receipt))) for kept in kept_receipts(folder, layout)]
    return [(name, holder) for filename, holder in named if (name := ReceiptName.parse(filename))]


def read_receipt(holder: Holder) -> Receipt:
    return holder.footer(Receipt) if isinstance(holder, Part) else Receipt.decode(holder.receipt)
