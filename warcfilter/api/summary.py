"""What a run over files did."""

from dataclasses import dataclass, field

from warcfilter.errors import WarcfilterError
from warcfilter.receipts import Counts, Receipt
from warcfilter.runners.task import Failure
from warcfilter.warc.losses import Loss

NO_SITES_NOTE = "Site files (robots.txt and others) were not checked; use --sites STORE for those."


@dataclass
class Summary:
    """What a run did. `counts` covers the files in `done`."""

    done: int = 0
    skipped: int = 0
    """Finished by an earlier run."""
    counts: Counts = field(default_factory=Counts)
    failures: list[Failure] = field(default_factory=list)
    losses: dict[str, list[Loss]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    """From `verify`: the inputs that the folder does not hold."""

    def add(self, result: Receipt | Failure) -> None:
        if isinstance(result, Failure):
            self.failures.append(result)
            return
        self.done += 1
        self.counts.add(result.counts)
        if result.losses:
            self.losses[result.location] = result.losses

    def checked(self) -> "Summary":
        if self.failures or self.unfinished:
            self.failures.sort()
            raise FilesFailedError(self)
        return self


class FilesFailedError(WarcfilterError):
    """Some files failed. The others are done, and `summary` tells which."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        return "; ".join(map(str, self.summary.failures[:10])) or f"{len(self.summary.unfinished):,} unfinished"
