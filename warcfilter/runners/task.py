"""What every runner does with one input."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from warcfilter.errors import PipeClosedError, describe
from warcfilter.storage.source import Progress, Source

Result = TypeVar("Result")
Job = Callable[[Source, Progress], Result]


class Failure(NamedTuple):
    input: str
    cause: str

    def __str__(self) -> str:
        return f"{self.input}: {self.cause}"


def attempt(job: Job[Result], source: Source, progress: Progress) -> Result | Failure:
    """One input's failure, of whatever kind, must not stop the others."""
    try:
        return job(source, progress)
    except PipeClosedError:
        raise
    except Exception as error:
        return Failure(source.shown, describe(error))
