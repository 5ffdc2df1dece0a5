"""Searches large buffers for a pattern with Hyperscan, many times faster than `re`."""

import threading

import pyperscan


class Finder(threading.local):
    """Thread-local, because a scanner has one scratch space. Compiled on first use."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._scanner: pyperscan.BlockScanner | None = None
        self._end = [0]

    def last_end(self, data: memoryview) -> int:
        """The offset at which the last match ends, or 0 without one."""
        end = self._end
        if self._scanner is None:
            self._scanner = pyperscan.BlockDatabase(pyperscan.Pattern(self._pattern.encode())).build(end, _note)
        end[0] = 0
        self._scanner.scan(data)
        return end[0]


def _note(last: list[int], _tag: object, _start: int, end: int) -> pyperscan.Scan:
    last[0] = end
    return pyperscan.Scan.Continue
