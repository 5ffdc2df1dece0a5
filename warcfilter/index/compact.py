"""Rewrites an index as a few large parts, sorted by host and URL."""

import gzip
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import IO, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_hexdigest

from warcfilter.errors import UsageError
from warcfilter.index.engine import Rows, connect
from warcfilter.index.holders import read_receipt
from warcfilter.index.layout import PLAN, RECEIPTS, SORTED_PREFIX, STAGING, KeptReceipt, Plan, carry_out_plan
from warcfilter.index.reader import SORT_COLUMN, Index
from warcfilter.index.schema import SCHEMA
from warcfilter.index.writer import PartWriter
from warcfilter.receipts import Footer, ReceiptName
from warcfilter.storage.folder import Folder
from warcfilter.storage.scratch import scratch

ROWS_PER_GROUP = 32768
GROUPS_PER_PART = 128
_OWNER = "compact"


class Compaction(NamedTuple):
    parts_before: int
    parts_after: int


def compact_index(folder: Folder, without: Collection[ReceiptName] = ()) -> Compaction:
    """`without` names compacted inputs whose rows and receipts are to go."""
    Index([folder.location])
    with folder.locked(), scratch(folder, _OWNER) as spill:
        carry_out_plan(folder)
        folder.remove_tree(STAGING)
        index = Index([folder.location])
        if without:
            index = index.only([part for part in index.parts if part.is_sorted])
        elif all(part.is_sorted for part in index.parts):
            return Compaction(len(index.parts), len(index.parts))
        if len({settings.fingerprint() for settings in index.settings}) > 1:
            raise UsageError(f"{folder} holds results of several policies; finish the run with --overwrite first")
        with folder.create(_OWNER) as new:
            gone = _write_receipts(new.file, index, set(without))
            new.publish(f"{STAGING}/{RECEIPTS}")
        old = [part.filename for part in index.parts]
        # New names differ from all old ones, so a plan never removes what it adds.
        prefix = SORTED_PREFIX + xxh3_64_hexdigest(" ".join([*old, *gone]).encode())
        added = _write_parts(folder, index, gone, prefix, spill.path)
        folder.write(PLAN, msgspec.json.encode(Plan(old, added)), _OWNER)
        carry_out_plan(folder)
        return Compaction(len(old), len(added))


def _write_receipts(file: IO[bytes], index: Index, without: set[ReceiptName]) -> list[str]:
    """Returns the names of the inputs that were left out."""
    gone = []
    with gzip.GzipFile("", "wb", 1, file, mtime=0) as lines:
        for name, holder in index.receipts():
            receipt = read_receipt(holder)
            if name in without:
                gone.append(receipt.name)
            else:
                lines.write(msgspec.json.encode(KeptReceipt(f"{name}.parquet", msgspec.Raw(receipt.encode()))) + b"\n")
    return gone


def _write_parts(folder: Folder, index: Index, gone: list[str], prefix: str, spill: str) -> list[str]:
    left_out = pa.array(gone, pa.string())

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in index.batches(SCHEMA.names):
            yield batch.filter(pc.invert(pc.is_in(batch["warc_filename"], left_out))) if gone else batch

    names: list[str] = []
    with connect(Rows(SCHEMA, batches), spill) as database:
        query = f"FROM captures ORDER BY {SORT_COLUMN}, url, warc_filename, capture_number"
        groups = iter(database.sql(query).to_arrow_reader(ROWS_PER_GROUP))
        while (first := list(islice(groups, 1))) or (not names and not gone):
            names.append(f"{prefix}_{len(names):06}.parquet")
            with folder.create(_OWNER) as new, PartWriter(new.file) as part:
                for group in chain(first, islice(groups, GROUPS_PER_PART - 1)):
                    part.write(pa.Table.from_batches([group]).cast(SCHEMA))
                part.finish(Footer(settings=index.settings[0]))
                new.publish(f"{STAGING}/{names[-1]}")
    return names
