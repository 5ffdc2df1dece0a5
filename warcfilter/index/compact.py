"""Rewrites an index as a few large parts, sorted by host and URL.

The receipts move from the parts' footers into one file. All new files are staged first, and `layout.py` explains
how they then replace the old ones.
"""

import gzip
from collections.abc import Collection
from contextlib import ExitStack
from itertools import chain, islice
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest

from warcfilter.index.engine import sorted_batches
from warcfilter.index.layout import RECEIPTS, KeptReceipt, Layout, Plan
from warcfilter.index.parts import SORTED_PREFIX
from warcfilter.index.reader import Index, open_index
from warcfilter.index.receipts import Footer, ReceiptName, Seal
from warcfilter.index.schema import SORT_ORDER
from warcfilter.index.writer import PartWriter
from warcfilter.storage.locations import Location
from warcfilter.storage.scratch import scratch
from warcfilter.storage.streams import Sink

ROWS_PER_GROUP = 32768
GROUPS_PER_PART = 128
_OWNER = "compact"


class Compaction(NamedTuple):
    parts_before: int
    parts_after: int


def compact(out: Location) -> Compaction:
    """Rewrite an index as a few large parts, sorted for look-ups by host and URL."""
    return compact_without(open_index(out).layout, ())


def compact_without(layout: Layout, without: Collection[ReceiptName]) -> Compaction:
    """Compact an index, leaving out the compacted inputs in `without`. If it names any, only sorted parts change."""
    folder = layout.folder
    with folder.locked(), ExitStack() as stack:
        folder.sweep(_OWNER)
        spill = stack.enter_context(scratch(folder, _OWNER))
        layout.carry_out_plan()
        layout = layout.listed_again()
        index = Index(layout, [part for part in layout.parts if part.is_sorted or not without])
        if not without and all(part.is_sorted for part in index.parts):
            return Compaction(len(index.parts), len(index.parts))
        gone, checksum = _write_receipts(index, set(without))
        old = [part.filename for part in index.parts]
        # New names differ from all old ones, so a plan never removes what it adds.
        prefix = SORTED_PREFIX + xxh3_64_hexdigest(" ".join([*old, *gone]).encode())
        added = _write_parts(index, gone, prefix, checksum, spill.path) if checksum else []
        folder.write(layout.plan, msgspec.json.encode(Plan(old, added)), _OWNER)
        layout.carry_out_plan()
        return Compaction(len(old), len(added))


def _write_receipts(index: Index, without: set[ReceiptName]) -> tuple[list[str], str | None]:
    """Stage the file of receipts. Give the names of the inputs left out, and its checksum unless it is empty."""
    layout = index.layout
    parts = set(index.parts)
    gone = []
    count = 0
    with layout.folder.create(_OWNER) as new:
        sink = Sink(new.file)
        with gzip.GzipFile("", "wb", 1, sink, mtime=0) as lines:
            for location in layout.receipts():
                if location.file is not None and location.file not in parts:
                    continue
                receipt = location.read()
                if location.name in without:
                    gone += receipt.row_names
                    continue
                kept = KeptReceipt(f"{location.name}{layout.suffix}", msgspec.Raw(receipt.encode()))
                lines.write(msgspec.json.encode(kept) + b"\n")
                count += 1
        new.publish(f"{layout.staging}/{RECEIPTS}")
    checksum = sink.content.xxh128 if count else None
    return gone, checksum


def _write_parts(index: Index, gone: list[str], prefix: str, receipts: str, spill: str) -> list[str]:
    """Stage the sorted parts, and give their names. `receipts` is the checksum that the last part's seal holds."""
    layout = index.layout
    schema = index.schema
    left_out = pa.array(gone, pa.string())
    rows = (
        batch.filter(pc.invert(pc.is_in(batch["warc_filename"], left_out))) for batch in index.batches(schema.names)
    )
    groups = sorted_batches(schema, rows, SORT_ORDER, ROWS_PER_GROUP, spill)
    names: list[str] = []
    waiting = list(islice(groups, 1))  # Reading one group ahead tells whether a part is the last.
    while waiting or not names:
        names.append(f"{prefix}_{len(names):06}{layout.suffix}")
        with layout.folder.create(_OWNER) as new, PartWriter(new.file, schema=schema) as part:
            for group in chain(waiting, islice(groups, GROUPS_PER_PART - 1)):
                part.write(pa.Table.from_batches([group]))
            waiting = list(islice(groups, 1))
            seal = None if waiting else Seal(len(names), receipts)
            part.finish(Footer(settings=index.settings, seal=seal))
            new.publish(f"{layout.staging}/{names[-1]}")
    return names
