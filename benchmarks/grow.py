"""Builds a large WARC file from a small one, with distinct record ids and a distinct host for each capture."""

import gzip
import itertools
import multiprocessing
import re
import uuid
from functools import cache, partial
from pathlib import Path

from warcfilter.warc.groups import group_records
from warcfilter.warc.reader import Reader

_ID = re.compile(rb"<urn:uuid:([^>]+)>")
_ORIGIN = re.compile(rb"(?i)(WARC-Target-URI: *<?)\w+://[^/\r\n]*")


def origin(number: int) -> str:
    return f"https://www.site{number}.example"


@cache
def _groups(seed: Path) -> list[list[tuple[bytes, bytes]]]:
    with open(seed, "rb") as file:
        return [
            [(bytes(r.data[r.start : r.block_start]), bytes(r.data[r.block_start : r.end])) for r in group.records]
            for group in group_records(Reader(file.read))
            if group.main
        ]


def _copy(seed: Path, copy: int) -> bytes:
    groups, members = _groups(seed), []
    for number, records in enumerate(groups, copy * len(groups)):
        for head, rest in records:
            head = _ID.sub(lambda m: f"<urn:uuid:{uuid.uuid5(uuid.UUID(int=copy), m[1].decode())}>".encode(), head)
            head = _ORIGIN.sub(rb"\1" + origin(number).encode(), head)
            members.append(gzip.compress(head + rest, 6, mtime=0))
    return b"".join(members)


def grow(seed: Path, path: Path, size: float) -> Path:
    if not path.exists():
        partial_path = path.with_suffix(".partial")
        with multiprocessing.Pool() as pool, open(partial_path, "wb") as file:
            batches = (range(start, start + 4) for start in itertools.count(0, 4))
            while file.tell() < size:
                for copy in pool.map(partial(_copy, seed), next(batches)):
                    if file.tell() < size:
                        file.write(copy)
        partial_path.rename(path)
    return path
