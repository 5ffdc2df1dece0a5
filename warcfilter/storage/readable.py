"""Lets what has a `read` serve as a file for any library."""

import io
from typing import Any


class Readable(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
