"""Which files of an output folder make up its index, even in the middle of a compaction.

A compaction stages its files, and then writes a plan. From that moment the plan is the truth: the old parts
go before the new ones move in, so that no reader of the folder, ours or not, can count a row twice.
"""

import gzip
import os
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from warcfilter.errors import WarcfilterError, describe
from warcfilter.storage.folder import Folder
from warcfilter.storage.opening import open_folder

INDEX = "index"
WARCS = "warc/"
APPLY_RECEIPTS = ".warcfilter"
"""Marks a folder that `apply` wrote, which has no index."""
STAGING = "compacting"
PLAN = f"{STAGING}/plan.json"
RECEIPTS = "receipts.jsonl.gz"
"""Of the inputs whose parts were compacted."""
SORTED_PREFIX = "sorted_"


class Plan(msgspec.Struct):
    remove: list[str]
    add: list[str]


class KeptReceipt(msgspec.Struct):
    part: str
    receipt: msgspec.Raw


class Layout(NamedTuple):
    parts: list[str]
    """Paths below the folder."""
    receipts: str | None


def output_folder(location: str | os.PathLike[str]) -> Folder:
    """Users name OUT or OUT/index."""
    folder = open_folder(location)
    parent, _, name = folder.location.rpartition("/")
    return open_folder(parent) if name == INDEX and not folder.exists(INDEX) else folder


def read_layout(folder: Folder) -> Layout:
    names = [name for name in folder.names(INDEX) if name.endswith(".parquet") and name[0] not in "._"]
    receipts = RECEIPTS if folder.exists(RECEIPTS) else None
    plan = _read_plan(folder)
    if plan is None:
        return Layout([f"{INDEX}/{name}" for name in names], receipts)
    staged = set(folder.names(STAGING))
    current = (set(names) - set(plan.remove)) | set(plan.add)
    parts = [f"{STAGING if name in staged else INDEX}/{name}" for name in sorted(current)]
    return Layout(parts, f"{STAGING}/{RECEIPTS}" if RECEIPTS in staged else receipts)


def carry_out_plan(folder: Folder) -> None:
    """Finish a compaction that got as far as its plan. Any step may have been done already."""
    if plan := _read_plan(folder):
        folder.remove(f"{INDEX}/{name}" for name in plan.remove)
        staged = set(folder.names(STAGING))
        for name in [*plan.add, RECEIPTS]:
            if name in staged:
                folder.move(f"{STAGING}/{name}", RECEIPTS if name == RECEIPTS else f"{INDEX}/{name}")
        folder.remove([PLAN])
        folder.remove_tree(STAGING)


def kept_receipts(folder: Folder, layout: Layout) -> Iterator[KeptReceipt]:
    if layout.receipts:
        try:
            with folder.open(layout.receipts) as file, gzip.open(file) as lines:
                yield from map(msgspec.json.Decoder(KeptReceipt).decode, lines)
        except Exception as error:
            raise WarcfilterError(f"cannot read {folder}/{layout.receipts}: {describe(error)}") from None


def _read_plan(folder: Folder) -> Plan | None:
    if not folder.exists(PLAN):
        return None
    with folder.open(PLAN) as file:
        return msgspec.json.decode(file.read(), type=Plan)
