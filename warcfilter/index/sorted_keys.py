"""A table of 64-bit keys on disk, sorted in bounded memory and searched through a memory map."""

import os
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
_CHUNK_ROWS = 1 << 20
# Keys are hashes, so equal ranges hold equal shares: at 3 billion rows, 12 million are sorted at a time.
_BUCKET_STARTS = np.arange(-128, 128, dtype=np.int64) << 56


class SortedKeysWriter:
    def __init__(self, folder: str, columns: int) -> None:
        """The first column is the key. Alone, it sorts several times faster."""
        os.makedirs(folder)
        self._folder = folder
        self._columns = columns
        self._pending: list[list[Numbers]] = []
        self._pending_rows = 0
        self._spills: list[Numbers] = []  # Where each bucket starts in each sorted chunk.

    def add(self, *columns: Numbers) -> None:
        self._pending.append(list(columns))
        self._pending_rows += len(columns[0])
        if self._pending_rows >= _CHUNK_ROWS:
            self._spill()

    def finish(self) -> None:
        self._spill()
        for bucket in range(len(_BUCKET_STARTS)):
            self._append("column", _sorted([np.concatenate(self._read(n, bucket)) for n in range(self._columns)]))
        for column in range(self._columns):
            os.unlink(f"{self._folder}/spill-{column}")

    def _spill(self) -> None:
        nothing = [np.zeros(0, np.int64)] * self._columns
        columns = _sorted([np.concatenate(pieces) for pieces in zip(nothing, *self._pending, strict=True)])
        start = self._spills[-1][-1] if self._spills else 0
        self._spills.append(start + np.append(np.searchsorted(columns[0], _BUCKET_STARTS), len(columns[0])))
        self._append("spill", columns)
        self._pending, self._pending_rows = [], 0

    def _append(self, name: str, columns: list[Numbers]) -> None:
        for number, column in enumerate(columns):
            with open(f"{self._folder}/{name}-{number}", "ab") as file:
                file.write(column.data)

    def _read(self, column: int, bucket: int) -> list[Numbers]:
        with open(f"{self._folder}/spill-{column}", "rb") as file:
            ranges = (starts[bucket : bucket + 2].tolist() for starts in self._spills)
            return [np.frombuffer(os.pread(file.fileno(), 8 * (end - at), 8 * at), np.int64) for at, end in ranges]


def _sorted(columns: list[Numbers]) -> list[Numbers]:
    if len(columns) == 1:
        return [np.sort(columns[0])]
    order = np.argsort(columns[0])
    return [column[order] for column in columns]


class SortedKeys:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    @cached_property
    def _columns(self) -> list[Numbers]:
        paths = [f"{self._folder}/{name}" for name in sorted(os.listdir(self._folder))]
        return [
            np.memmap(p, np.int64, "r").view(np.ndarray) if os.path.getsize(p) else np.zeros(0, np.int64) for p in paths
        ]

    def contains(self, keys: Numbers) -> NDArray[np.bool_]:
        stored = self._columns[0]
        if not len(stored):
            return np.zeros(len(keys), bool)
        return stored.take(np.searchsorted(stored, keys), mode="clip") == keys

    def values(self, keys: Numbers) -> Iterator[tuple[int, list[int]]]:
        """The position in `keys` of each one that is stored, with its values from the second column."""
        stored, values = self._columns
        found = np.flatnonzero(self.contains(keys))
        starts, ends = (np.searchsorted(stored, keys[found], side).tolist() for side in ("left", "right"))
        return zip(
            found.tolist(), (values[start:end].tolist() for start, end in zip(starts, ends, strict=True)), strict=True
        )
