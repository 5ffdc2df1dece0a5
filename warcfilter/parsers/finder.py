"""Searches large buffers for a pattern with Hyperscan, many times faster than `re`."""

import threading

import pyperscan


class Finder(threading.local):
    """Thread-local, because a scanner has one scratch space. Compiled on first use."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._scanner: pyperscan.BlockScanner | None = None
        self._found: list[int] = []

    def ends(self, data: memoryview) -> list[int]:
        """Each offset at which a match ends, in order."""
        found = self._found
        if self._scanner is None:
            self._scanner = pyperscan.BlockDatabase(pyperscan.Pattern(self._pattern.encode())).build(found, _collect)
        found.clear()
        self._scanner.scan(data)
        return found[:]


def _collect(found: list[int], _tag: object, _start: int, end: int) -> pyperscan.Scan:
    found.append(end)
    return pyperscan.Scan.Continue
