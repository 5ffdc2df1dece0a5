"""What came of a visit, and of a whole run."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from warcfilter.errors import WarcfilterError
from warcfilter.fetch.archive import Archive
from warcfilter.fetch.client import GIVEN_UP, NO_CONNECTION, NO_LOOK_UP
from warcfilter.signals.convention import ROBOTS_TXT
from warcfilter.sites.outcomes import ANSWERED, BLOCKED, CHALLENGED
from warcfilter.sites.wanted import kind_of
from warcfilter.urls import Url

_ONE_IN = 20


class Turn(NamedTuple):
    """A site that is waiting for its visit."""

    address: str
    """An origin, or `//host` for a host without a scheme. A licence that a page links to has its URL, and no rows."""
    rows: int
    done: dict[str, str]
    """The outcomes of the files that an earlier turn has got."""
    is_last: bool


class Visited(NamedTuple):
    turn: Turn
    outcomes: dict[str, str]
    """What came of each file that was wanted, by its path or, for a licence, its URL."""
    failures: list[tuple[Url, str]]
    stored_outcome: str
    """That of the site's robots.txt, if the store's was new enough."""
    has_asked: bool
    answered_last_time: bool
    has_older_answer: bool
    is_over: bool
    """Whether the site gets no further turn, so that this one counts."""
    started: float
    ended: float

    def record_failures(self, archive: Archive) -> None:
        for url, cause in self.failures:
            if self.is_over or cause not in (NO_LOOK_UP, NO_CONNECTION):  # A moment's outage shows at the next turn.
                archive.add_failure(url, cause, was_asked=cause != GIVEN_UP)


@dataclass
class FetchSummary:
    """What a run has heard. A site is a scheme, a host and a port."""

    all_sites: int = 0
    all_rows: int = 0
    """A row with several URLs counts for each."""
    asked: int = 0
    """The sites that this run asked for anything. The store had new enough answers from the others."""
    sites: Counter[str] = field(default_factory=Counter)
    """How many have `answered` the request for robots.txt, `blocked` it or `failed`.

    Of the last two, some have an `older` answer in the store. Of all, some have `refused` training for their home page.
    """
    rows: Counter[str] = field(default_factory=Counter)
    """The rows of each of those."""
    files: dict[str, Counter[str]] = field(default_factory=dict)
    """For each kind of file, what came of this run's requests."""
    causes: Counter[str] = field(default_factory=Counter)
    """Why sites gave this run no reply to the request for robots.txt."""
    answered_last_time: int = 0
    """The sites that were asked for robots.txt, and had answered when they last were."""
    lost: int = 0
    """Those of them that gave no answer now."""
    error: str = ""
    """Why the run failed, if it did."""

    def count(self, visited: Visited) -> None:
        self.asked += visited.has_asked and visited.turn.rows > 0
        for name, outcome in visited.outcomes.items():
            self.files.setdefault(kind_of(name), Counter())[outcome] += 1
        if not visited.turn.rows:
            return
        outcome = visited.outcomes.get(ROBOTS_TXT, visited.stored_outcome)
        has_answered = outcome in ANSWERED
        if any(cause == outcome for _, cause in visited.failures):
            self.causes[outcome] += 1
        if ROBOTS_TXT in visited.outcomes and visited.answered_last_time:
            self.answered_last_time += 1
            self.lost += not has_answered
        if has_answered:
            self.count_site("answered", visited.turn.rows)
            return
        self.count_site("blocked" if outcome in (BLOCKED, CHALLENGED) else "failed", visited.turn.rows)
        if visited.has_older_answer:
            self.count_site("older", visited.turn.rows)

    def count_site(self, state: str, rows: int) -> None:
        self.sites[state] += 1
        self.rows[state] += rows

    def add(self, other: FetchSummary) -> None:
        """Add the figures of one part of the run."""
        self.asked += other.asked
        self.sites += other.sites
        self.rows += other.rows
        for kind, outcomes in other.files.items():
            self.files.setdefault(kind, Counter()).update(outcomes)
        self.causes += other.causes
        self.answered_last_time += other.answered_last_time
        self.lost += other.lost
        self.error = self.error or other.error

    def checked(self) -> FetchSummary:
        if not self.error and self.lost * _ONE_IN > self.answered_last_time:
            self.error = (
                f"{self.lost:,} of the {self.answered_last_time:,} sites that answered last time gave no answer now, "
                "which is more than one in twenty; the same command asks them again"
            )
        if self.error:
            raise FetchFailedError(self)
        return self


class FetchFailedError(WarcfilterError):
    """A fetch could not reach the sites, or lost too many. What it did hear is kept, and `summary` counts it."""

    def __init__(self, summary: FetchSummary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        return self.summary.error
