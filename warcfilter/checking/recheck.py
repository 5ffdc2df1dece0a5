"""Judges the rows of a release again, and writes nothing. Finds the hosts that refuse them, and since when."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import date
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from warcfilter.batches import Batch
from warcfilter.datasets.documents import DatasetOptions
from warcfilter.datasets.formats import open_any, read_dataset
from warcfilter.dates import datetime_of, milliseconds
from warcfilter.errors import WarcfilterError
from warcfilter.index.receipts import Counts
from warcfilter.model import OUR_REASONS, Statement, Verdict
from warcfilter.pipeline import run_pipeline
from warcfilter.rules.judge import Judge
from warcfilter.storage.locations import Source
from warcfilter.storage.streams import Progress
from warcfilter.urls import Url, parse_url


class RefusingHost(NamedTuple):
    host: str
    rows: int
    reason: str
    example: str
    """The URL of one of those rows."""
    first_refused: date | None
    """When it was first seen to refuse that URL. A deny list has no date."""


@dataclass
class _Refusals:
    """The rows that one host refuses, and the first of them."""

    rows: int
    url: Url
    statement: Statement
    fetch_time: int


@dataclass
class Recheck:
    """What the rules make of some rows now."""

    counts: Counts = field(default_factory=Counts)
    failing: int = 0
    """The unchecked rows that the rules do not let pass."""
    refusals: dict[str, _Refusals] = field(default_factory=dict)
    used_deny_entries: set[str] = field(default_factory=set)

    def add_batches(self, judged: Iterable[Batch], judge: Judge, are_documents: bool) -> None:
        """Count some batches, which `lenient(judge)` has judged."""
        for batch in judged:
            self.counts.count(batch, judge.policy)
            for verdict, count in batch.verdicts.counted():
                if _fails(verdict, judge, are_documents):
                    self.failing += count
            self._add_refusals(batch)
            if judge.deny:
                self.used_deny_entries |= judge.deny.used_entries(batch.subjects)

    def _add_refusals(self, batch: Batch) -> None:
        subjects = batch.subjects
        rows = np.flatnonzero(batch.verdicts.where(attrgetter("dropped")))
        pages = subjects.of_first(subjects.urls, len(batch)).take(rows)
        page_urls = pc.fill_null(pages, "").to_pylist()
        for row, page, verdict in zip(rows.tolist(), page_urls, batch.verdicts.in_full(rows), strict=True):
            assert verdict.deciding is not None
            url = parse_url(verdict.deciding.about or page)
            self._add(url.host, _Refusals(1, url, verdict.deciding, int(batch.times[row])))

    def _add(self, host: str, refusals: _Refusals) -> None:
        if host in self.refusals:
            self.refusals[host].rows += refusals.rows
        else:
            self.refusals[host] = refusals

    def add(self, other: Recheck) -> None:
        self.counts.add(other.counts)
        self.failing += other.failing
        self.used_deny_entries |= other.used_deny_entries
        for host, refusals in other.refusals.items():
            self._add(host, refusals)

    def refusing_hosts(self, judge: Judge) -> Iterator[RefusingHost]:
        """Give the hosts that refuse some rows, those with the most rows first."""
        for host, refusals in sorted(self.refusals.items(), key=lambda item: (-item[1].rows, item[0])):
            first = datetime_of(_first_refused(refusals, judge))
            day = first.date() if first else None
            yield RefusingHost(host, refusals.rows, refusals.statement.signal, str(refusals.url), day)


def lenient(judge: Judge) -> Judge:
    """Give a judge that keeps every row that could not be checked, so that those can be counted."""
    return replace(judge, unmatched="keep", unchecked="keep")


def _fails(verdict: Verdict, judge: Judge, is_a_document: bool) -> bool:
    """Tell whether an unchecked row fails `verify`. It does if the rules would fail on it, or would drop it."""
    if verdict.is_kept_unmatched and judge.unmatched != "keep":
        return True
    if judge.unchecked == "drop":
        return not verdict.dropped and verdict.unheard is not None
    return judge.fails_as_unheard(verdict, is_a_document)


def _first_refused(refusals: _Refusals, judge: Judge) -> int:
    """Give the second at which a host was first seen to refuse, or 0 if that is unknown.

    For a site file, this goes back through each store's captures for as long as they refuse.
    """
    statement = refusals.statement
    if not statement.from_site:
        return 0 if statement.signal in OUR_REASONS else refusals.fetch_time // 1000
    captured = milliseconds(statement.evidence.captured if statement.evidence else None) or 0
    earliest = captured // 1000
    for store in judge.stores:
        first = captured // 1000
        seconds_before = [second for second in store.capture_times(refusals.url) if second < first]
        for second in reversed(seconds_before):
            findings = store.findings(refusals.url, 1000 * second, judge.sources.agents, (), store.fetch)
            dropping = judge.policy.dropping(findings.statements)
            dates = (refusal.evidence.captured for refusal in dropping if refusal.evidence)
            earlier = [time // 1000 for time in map(milliseconds, dates) if time and time // 1000 <= second]
            if not earlier:
                break
            first = min(earlier)
        earliest = min(earliest, first)
    return earliest


def recheck_file(judge: Judge, options: DatasetOptions, source: Source, progress: Progress) -> Recheck:
    """Judge one file of a dataset that has no evidence beside it."""
    recheck = Recheck()
    with ExitStack() as stack:
        kind, stream = stack.enter_context(open_any(source, progress))
        if kind == "warc":
            raise WarcfilterError("this is a WARC file; name the folder that `warcfilter filter` or `scan` makes of it")
        reading, _ = stack.enter_context(read_dataset(source, kind, stream, options, None))
        recheck.add_batches(run_pipeline(reading, lenient(judge)), judge, are_documents=True)
    return recheck
