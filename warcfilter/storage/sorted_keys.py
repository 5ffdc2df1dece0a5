"""A table from 64-bit hashes to records, which is sorted in bounded memory and searched through a memory map.

Knows arrays, and never what a key or a record stands for. Rows are spilled to disk in chunks, each ordered by bucket,
which is the key's top byte. At the end each bucket is gathered from all the chunks, and sorted by itself.
"""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warcfilter.arrays import NO_NUMBERS, Hashes, Numbers

Records = NDArray[Any]
_CHUNK_ROWS = 1 << 20
# Keys are hashes, so equal ranges hold equal shares: at 3 billion rows, 12 million are sorted at a time.
_BUCKETS = 256


class SortedKeysWriter:
    """Writes the files `keys` and `records` into a folder."""

    def __init__(self, folder: Path, record: np.dtype[Any]) -> None:
        self._folder = folder
        self._row = np.dtype([("key", np.int64), ("record", record)])
        self._pending = [np.zeros(0, self._row)]
        self._pending_rows = 0
        self._chunks: list[Numbers] = []
        """For each chunk in the spill file, the row at which each bucket starts and the last one ends."""

    def add(self, keys: Numbers, records: Records) -> None:
        rows = np.empty(len(keys), self._row)
        rows["key"] = keys
        rows["record"] = records
        self._pending.append(rows)
        self._pending_rows += len(rows)
        if self._pending_rows >= _CHUNK_ROWS:
            self._spill()

    def finish(self) -> None:
        self._spill()
        spill_path = self._folder / "spill"
        with (
            spill_path.open("rb") as spill,
            (self._folder / "keys").open("wb") as keys,
            (self._folder / "records").open("wb") as records,
        ):
            bucket_sizes = sum(map(np.diff, self._chunks))
            for bucket in np.flatnonzero(bucket_sizes).tolist():
                rows = self._read_bucket(spill.fileno(), bucket)
                order = np.argsort(rows["key"], kind="stable")
                keys.write(rows["key"][order].tobytes())
                records.write(rows["record"][order].tobytes())
        spill_path.unlink()

    def _spill(self) -> None:
        rows = np.concatenate(self._pending)
        self._pending = self._pending[:1]  # The empty array stays, so that there is always one to concatenate.
        self._pending_rows = 0
        buckets = ((rows["key"] >> 56) + _BUCKETS // 2).astype(np.uint8)
        start = self._chunks[-1][-1] if self._chunks else 0
        self._chunks.append(start + np.append(0, np.bincount(buckets, minlength=_BUCKETS).cumsum()))
        with (self._folder / "spill").open("ab") as spill:
            spill.write(rows.take(np.argsort(buckets, kind="stable")).tobytes())

    def _read_bucket(self, spill: int, bucket: int) -> Records:
        size = self._row.itemsize
        ranges = (starts[bucket : bucket + 2].tolist() for starts in self._chunks)
        parts = (os.pread(spill, size * (end - start), size * start) for start, end in ranges)
        return np.frombuffer(b"".join(parts), self._row)


class Matches(NamedTuple):
    positions: Numbers
    """The positions, among the wanted keys, of those that the table holds."""
    starts: Numbers
    """The first record of each."""
    counts: Numbers


def search_keys(stored: Numbers | Hashes, wanted: Numbers | Hashes) -> Matches:
    """Search sorted keys, among which one may occur several times."""
    if not len(stored):
        return Matches(NO_NUMBERS, NO_NUMBERS, NO_NUMBERS)
    order = np.argsort(wanted)  # Searching in order is three times as fast.
    last = len(stored) - 1
    starts = np.empty(len(wanted), np.int64)
    starts[order] = np.searchsorted(stored, wanted[order]).clip(max=last)
    positions = np.flatnonzero(stored[starts] == wanted)
    keys = wanted[positions]
    starts = starts[positions]
    counts = np.ones(len(starts), np.int64)
    may_repeat = stored[np.minimum(starts + 1, last)] == keys
    counts[may_repeat] = np.searchsorted(stored, keys[may_repeat], "right") - starts[may_repeat]
    return Matches(positions, starts, counts)


def map_array(path: Path, record: np.dtype[Any]) -> Records:
    if not path.stat().st_size:  # An empty file cannot be mapped.
        return np.zeros(0, record)
    return np.memmap(path, record, "r").view(np.ndarray)
