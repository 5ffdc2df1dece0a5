"""Searches large buffers for a pattern with Hyperscan, several times faster than `re`."""

import threading

import hyperscan


class Finder(threading.local):
    """Thread-local, because a Hyperscan database has one scratch space. Compiled on first use."""

    def __init__(self, pattern: bytes) -> None:
        self._pattern = pattern
        self._database: hyperscan.Database | None = None

    def ends(self, data: bytes | bytearray | memoryview) -> list[int]:
        """Each offset at which a match ends, in order."""
        if self._database is None:
            self._database = hyperscan.Database()
            self._database.compile(expressions=[self._pattern])
        ends: list[int] = []
        self._database.scan(data, _collect, 0, ends)  # type: ignore[type-var, arg-type]
        return ends


def _collect(_id: int, _start: int, end: int, _flags: int, ends: list[int]) -> None:
    ends.append(end)
