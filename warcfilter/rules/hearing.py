"""Tells whether the sites of a row have been heard, and when. Knows nothing of what they said.

Of each URL, the best that any source knows counts. A row is only as well heard as the worst of its URLs.
"""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np

from warcfilter.arrays import Mask, Numbers
from warcfilter.batches import Batch, FindingsColumn
from warcfilter.model import GAPS, Findings, Gap
from warcfilter.sites.history import Hearing

_RANK = {gap: rank for rank, gap in enumerate(GAPS)}
_NOBODY_KNOWS = _RANK["no site files"]


class Heard(NamedTuple):
    """What one source knows of some sites, as arrays."""

    gaps: Numbers
    """The place in `GAPS` of each site's gap, so that less is better."""
    answered: Numbers
    """The second of each one's last answer, or 0."""

    @classmethod
    def of_stored(cls, findings: FindingsColumn[Findings], answered: Numbers) -> Heard:
        gaps = np.array([_RANK[stored.unheard] for stored in findings.distinct], np.int64)[findings.places]
        # Multiplying by the mask sets the time to 0 where no site files were used.
        return cls(gaps, answered * (gaps < _NOBODY_KNOWS))

    @classmethod
    def of_nobody(cls, size: int) -> Heard:
        return cls(np.full(size, _NOBODY_KNOWS), np.zeros(size, np.int64))

    def take(self, positions: Numbers | Mask) -> Heard:
        return Heard(self.gaps[positions], self.answered[positions])

    def improve(self, positions: Numbers, other: Heard) -> None:
        np.minimum.at(self.gaps, positions, other.gaps)
        np.maximum.at(self.answered, positions, other.answered)

    def worsen(self, positions: Numbers, other: Heard) -> None:
        np.maximum.at(self.gaps, positions, other.gaps)
        np.minimum.at(self.answered, positions, other.answered)


def _gap(has_answer: bool, was_asked: bool, was_ever_asked: bool, is_blocked: bool) -> Gap | None:
    """Name why a site counts as unheard, or give None. `has_answer` and `was_asked` are about the time that counts."""
    if has_answer:
        return None
    if was_asked:
        return "blocked" if is_blocked else "no answer"
    return "too old" if was_ever_asked else "never asked"


_RANK_OF_CASE = np.array([_RANK[_gap(*case)] for case in product((False, True), repeat=4)]).reshape(2, 2, 2, 2)


def heard_of_one_row(
    page: Iterable[Hearing], further_urls: Iterable[Iterable[Hearing]], oldest: int
) -> tuple[Gap | None, int]:
    """Give what `Listener` would for one row, from what each store knows of each of its URLs."""
    worst_rank = 0
    answers = []
    for hearings in (page, *further_urls):
        rank = _NOBODY_KNOWS
        last_answer = 0
        for answered, asked, is_blocked in hearings:
            rank = min(rank, _RANK[_gap(answered > oldest, asked > oldest, asked > 0, is_blocked)])
            last_answer = max(last_answer, answered)
        worst_rank = max(worst_rank, rank)
        answers.append(last_answer)
    return GAPS[worst_rank], min(answers)


class Listener:
    """Collects what the sources know of the sites of one batch."""

    def __init__(self, batch: Batch, oldest: int, expects_a_fetch: bool) -> None:
        """What came at the second `oldest`, or before, counts as nothing.

        With `expects_a_fetch`, only a store can excuse a site for its silence, since an index does not tell since when.
        """
        self._batch = batch
        self._oldest = oldest
        self._expects_a_fetch = expects_a_fetch
        self._of_subjects = Heard.of_nobody(len(batch.subjects))
        self._of_pages = Heard.of_nobody(len(batch))

    def add_from_a_store(self, subjects: Numbers, answered: Numbers, asked: Numbers, is_blocked: Mask) -> None:
        case = (answered > self._oldest, asked > self._oldest, asked > 0, is_blocked)
        gaps = _RANK_OF_CASE[tuple(mask.view(np.uint8) for mask in case)]
        self._of_subjects.improve(subjects, Heard(gaps, answered))

    def add_for_subjects(self, subjects: Numbers, stored: Heard) -> None:
        self._of_subjects.improve(subjects, self._as_of_now(stored))

    def add_for_pages(self, rows: Numbers, stored: Heard) -> None:
        self._of_pages.improve(rows, self._as_of_now(stored))

    def of_rows(self) -> Heard:
        batch = self._batch
        subjects = batch.subjects
        heard = self._of_pages
        heard.improve(subjects.rows[subjects.is_page], self._of_subjects.take(subjects.is_page))
        heard.worsen(subjects.rows[~subjects.is_page], self._of_subjects.take(~subjects.is_page))
        if len(batch.answered):  # The rows come from an index, which knows of all their URLs together.
            heard.improve(np.arange(len(batch)), self._as_of_now(Heard.of_stored(batch.findings, batch.answered)))
        return heard

    def _as_of_now(self, stored: Heard) -> Heard:
        """Hold what an index once heard to this run's age limit, and to its need for a fetch."""
        gaps = stored.gaps.copy()
        if self._oldest:
            gaps[(gaps == _RANK[None]) & (stored.answered <= self._oldest)] = _RANK["too old"]
        if self._expects_a_fetch:
            gaps[(gaps == _RANK["blocked"]) | (gaps == _RANK["no answer"])] = _RANK["never asked"]
        return Heard(gaps, stored.answered)
