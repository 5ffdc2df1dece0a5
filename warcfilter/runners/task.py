"""What every runner does with one input, and the progress bar that it moves.

Knows inputs and errors, and no processes.
"""

import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from warcfilter.errors import BlockedError, PipeClosedError, describe
from warcfilter.storage.locations import Source
from warcfilter.storage.streams import Progress

type Job[Result] = Callable[[Source, Progress], Result]


class Failure(NamedTuple):
    input: str
    cause: str

    def __str__(self) -> str:
        return f"{self.input}: {self.cause}"


class Blocked(Failure):
    """A failure after which no other input is tried."""


def block_of(sources: Sequence[Source], number: int, count: int) -> Sequence[Source]:
    """One of `count` even runs of neighbouring inputs."""
    return sources[len(sources) * number // count : len(sources) * (number + 1) // count]


def attempt[Result](job: Job[Result], source: Source, progress: Progress) -> Result | Failure:
    """Run a job on one input, and give any error as a `Failure`, so that it does not stop the other inputs."""
    try:
        return job(source, progress)
    except PipeClosedError:
        raise
    except Exception as error:
        kind = Blocked if isinstance(error, BlockedError) else Failure
        return kind(source.shown, describe(error))


class Bar:
    """Shows bytes and time left, or files where the inputs' sizes are unknown. Only on a terminal."""

    def __init__(self, sources: Sequence[Source], visible: bool, unit: str = "B") -> None:
        """`unit` is that of the inputs' sizes."""
        sizes = [source.size or 0 for source in sources]
        self._counts_bytes = len(sources) == 1 or sum(map(bool, sizes)) > len(sizes) / 2
        self._finished = 0
        self._bar = None
        if visible and sources and sys.stderr.isatty():
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # No thread, since workers may be forked.
            if self._counts_bytes:
                total = sum(sizes) or None
            else:
                total = len(sources)
                unit = "file"
            self._bar = tqdm(total=total, unit=unit, unit_scale=self._counts_bytes, leave=False, miniters=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def reading(self, bytes_read: int) -> None:
        """Move the bar. `bytes_read` counts all the inputs that are being worked on."""
        if self._bar is not None:
            position = self._finished
            if self._counts_bytes:
                position += bytes_read
            self._bar.update(max(0, position - self._bar.n))

    def finished(self, source: Source) -> None:
        self._finished += (source.size or 0) if self._counts_bytes else 1
        self.reading(0)
