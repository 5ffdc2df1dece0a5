"""Stored rows as other rules would have written them. Every reader of an index judges it again through here.

How much work that takes depends on what is asked:

- Without a judge, or without any column of the verdict, the stored columns pass through.
- If only the policy differs, it is applied once to each distinct value of `statements`.
- Otherwise the rows become a batch again, and go through the same judge as new ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, starmap
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.arrays import Mask, Numbers, as_mask
from warcfilter.batches import Batch, outcome_columns
from warcfilter.errors import UsageError, notify
from warcfilter.index.exported import ExportedList, is_list
from warcfilter.index.history import earlier_releases, release_of
from warcfilter.index.parts import Part, read_groups
from warcfilter.index.reader import Index, open_index
from warcfilter.index.schema import OTHER_URLS, VERDICT_COLUMNS, verdict_columns
from warcfilter.index.stored import (
    STORED_FINDINGS,
    distinct_rows,
    rows_that_name_subjects,
    stored_batch,
    stored_findings,
)
from warcfilter.model import DENY_LIST, UNCHECKED, decode_statements
from warcfilter.rules.judge import Judge
from warcfilter.rules.loading import Rules, judge_in_place_of
from warcfilter.rules.policy import Policy
from warcfilter.runners.local import map_in_order
from warcfilter.storage.locations import Locations, as_list
from warcfilter.subjects import Subjects
from warcfilter.urls import parse_url

CHANGE_FIELDS = [
    pa.field("was_dropped", pa.bool_()),
    pa.field("was_reason", pa.string()),
    pa.field("change", pa.string()),
]
"""These compare a row's verdict under other rules with the stored one."""
CHANGE_COLUMNS = [field.name for field in CHANGE_FIELDS]
ONLY_VERIFY_FAILS = "a question does not fail for unchecked rows; `warcfilter verify` does"
_OUTCOMES = {"outcome", "unchecked_cause"}
_JUDGED = {*VERDICT_COLUMNS, *CHANGE_COLUMNS}


class _Share(NamedTuple):
    """One row group, as a worker's task."""

    part: Part
    group: int
    size: int
    shown: str = ""
    """What a worker would name in a failure. An error in reading a part names that part already."""


class RejudgedIndex:
    """An index under a judge's rules."""

    def __init__(self, index: Index, judge: Judge | None) -> None:
        """Without a judge, it shows the stored verdicts."""
        self.index = index
        self.judge = judge
        self.settings = index.settings.under(judge.settings) if judge else index.settings
        self.policy = self.settings.policy

    def batches(self, columns: Sequence[str], dictionaries: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """Read and judge some columns of all rows. Those in `dictionaries` may come dictionary-encoded."""
        if not (self.judge and self.judge.stores) or _JUDGED.isdisjoint(columns):
            return (self.judged(batch, columns) for batch in self.index.batches(self.needs(columns), dictionaries))
        # Judging by URL takes far longer than reading, so the rows are dealt out to all cores.
        shares = starmap(_Share, self.index.group_sizes())
        return chain.from_iterable(map_in_order(partial(self._judged_groups, columns, dictionaries), shares))

    def _judged_groups(
        self, columns: Sequence[str], dictionaries: Sequence[str], share: _Share
    ) -> list[pa.RecordBatch]:
        with share.part.open(dictionaries) as file:
            stored = list(read_groups(file, [share.group], self.index.schema_of(self.needs(columns))))
        return [self.judged(batch, columns) for batch in stored]

    def needs(self, columns: Sequence[str]) -> list[str]:
        """The stored columns from which `judged` can make these."""
        if self.judge is None or _JUDGED.isdisjoint(columns):
            return list(columns)
        needed = [*(name for name in columns if name not in CHANGE_COLUMNS), "statements"]
        if not set(columns).isdisjoint(CHANGE_COLUMNS):
            needed += ["dropped", "reason"]
        if not _OUTCOMES.isdisjoint(columns):
            needed += ["unmatched", "unheard"]
        if not self.judge.goes_by_policy_alone:
            needed += ["url", "fetch_time", "site_answered", *STORED_FINDINGS]
            if self.settings.source == "documents":
                needed.append(OTHER_URLS.name)
        return list(dict.fromkeys(needed))

    def judged(self, rows: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        """Give these columns of some stored rows, judged again. The rows must have the columns that `needs` names."""
        if self.judge is None or _JUDGED.isdisjoint(columns):
            return rows.select(columns)
        arrays = dict(zip(rows.schema.names, rows.columns, strict=True))
        batch = None
        if not self.judge.goes_by_policy_alone:
            batch = self.judge.judge_batch(self._without_forgotten(rows, self.judge))
            arrays |= verdict_columns(batch, {*columns, "reason", "dropped"})
        elif not {"reason", "dropped", *_OUTCOMES, *CHANGE_COLUMNS}.isdisjoint(columns):
            arrays["reason"] = reasons_under(self.policy, rows["statements"])
            arrays["dropped"] = arrays["reason"].is_valid()
            if not _OUTCOMES.isdisjoint(columns):
                arrays |= outcome_columns(arrays["dropped"], rows["unmatched"], rows["unheard"])
        if not set(columns).isdisjoint(CHANGE_COLUMNS):
            arrays |= {"was_dropped": rows["dropped"], "was_reason": rows["reason"]}
            arrays["change"] = self._changes(rows, arrays["reason"], batch)
        return pa.record_batch({name: arrays[name] for name in columns})

    def _without_forgotten(self, rows: pa.RecordBatch, judge: Judge) -> Batch:
        """Make a batch of stored rows, in which the statements that the judge forgets are withdrawn.

        A forgotten refusal may be about a capture at another URL, which is then looked up in what is given now.
        """
        batch = stored_batch(rows, self.index.settings)
        if not judge.forget:
            return batch
        batch.findings = batch.findings.edit(judge.without_forgotten)
        candidates = rows_that_name_subjects(rows)
        owners = []
        urls = []
        for row, findings in zip(candidates.tolist(), batch.findings.in_full(candidates), strict=True):
            for statement in findings.statements:
                if statement.stance == "withdrawn" and statement.about:
                    owners.append(row)
                    urls.append(parse_url(statement.about))
        batch.subjects = batch.subjects.with_originals().with_more(Subjects.of_urls(owners, urls))
        return batch

    def _changes(self, stored: pa.RecordBatch, reasons: pa.Array, batch: Batch | None) -> pa.Array:
        """Say of each row why its verdict is not the stored one, or give null if it is."""
        is_dropped = as_mask(reasons.is_valid())
        has_changed = as_mask(stored["dropped"]) != is_dropped
        # The first cause that fits a row counts, and a row that none fits was "taken back".
        causes = {
            "policy": as_mask(reasons_under(self.policy, stored["statements"]).is_valid()) == is_dropped,
            "deny list": as_mask(pc.equal(pc.coalesce(reasons, stored["reason"]), DENY_LIST)),
            UNCHECKED: as_mask(pc.equal(pc.coalesce(reasons, stored["reason"]), UNCHECKED)),
            "opted out": is_dropped,
        }
        is_explained = np.any(list(causes.values()), axis=0)
        returned = np.flatnonzero(has_changed & ~is_explained)
        causes["opted back in"] = self._have_answers(stored, batch, returned)
        choices = np.select([~has_changed, *causes.values()], range(len(causes) + 1), len(causes) + 1)
        return pa.array([None, *causes, "taken back"], pa.string()).take(choices)

    def _have_answers(self, stored: pa.RecordBatch, batch: Batch | None, returned: Numbers) -> Mask:
        """Tell for which of the rows that are no longer dropped every site file that refused them has answered."""
        have_answers = np.zeros(len(stored), bool)
        if not (self.judge and batch and len(returned)):
            return have_answers
        subjects = batch.subjects
        firsts = np.flatnonzero(subjects.is_first & np.isin(subjects.rows, returned))
        rows = subjects.rows[firsts]
        pages = subjects.parsed(firsts)
        findings_of_rows = stored_findings(stored).in_full(rows)
        for row, page, findings in zip(rows, pages, findings_of_rows, strict=True):
            time = int(batch.times[row]) or None
            refusals = self.policy.dropping(findings.statements)
            have_answers[row] = all(self.judge.sources.has_answer_to(refusal, page, time) for refusal in refusals)
        return have_answers


def reasons_under(policy: Policy, statements: pa.Array) -> pa.Array:
    """Apply a policy to a column of stored statements."""
    distinct, places = distinct_rows(pa.record_batch({"statements": statements}), ["statements"])
    return pa.array([_reason(policy, text) for (text,) in distinct], pa.string()).take(places)


@lru_cache(maxsize=4096)
def _reason(policy: Policy, statements: str) -> str | None:
    deciding = policy.deciding(decode_statements(statements))
    return deciding.signal if deciding else None


def open_rejudged(locations: Locations, rules: Rules) -> list[RejudgedIndex]:
    """Open indexes under whatever rules are given."""
    if rules.get("unchecked") == "fail":
        raise UsageError(ONLY_VERIFY_FAILS)
    by_identity: dict[str, Index] = {}  # An index that is named twice counts once.
    for name in as_list(locations):
        index = ExportedList(name) if is_list(name) else open_index(name)
        identity = index.digest() if index.is_list else index.layout.folder.identity
        by_identity[identity] = index
    indexes = list(by_identity.values())
    if not indexes:
        raise UsageError("name at least one index")
    judge = judge_in_place_of([index.settings for index in indexes], rules)
    for index in indexes:
        if judge and not index.can_tell(judge.policy):
            raise UsageError(
                f"the list {index} holds only what its own policy drops, and this policy would need "
                "rows that were left out; export a list under it from the whole index"
            )
    return [RejudgedIndex(index, judge) for index in indexes]


def with_earlier_releases(named: Sequence[RejudgedIndex], may_overlap: bool) -> list[RejudgedIndex]:
    """Put before each release the removals of those before it. Each release comes once.

    If rows `may_overlap`, the question is what happened to a page. So an earlier release that is named stays whole, and
    no other rules undo a removal. Otherwise rows are counted, and an earlier release gives way to the later one.
    """
    histories = [earlier_releases(view.index) for view in named]
    if not any(histories):
        return list(named)
    releases = [release_of(view.index) for view in named]
    keys = [release.key if release else None for release in releases]
    ancestors = {earlier.release.key for history in histories for earlier in history}
    seen = set(keys) if may_overlap else set()
    views = []
    for view, history, key in zip(named, histories, keys, strict=True):
        if key in ancestors and not may_overlap:
            continue
        for earlier in history:
            if earlier.release.key not in seen:
                seen.add(earlier.release.key)
                views.append(RejudgedIndex(earlier, _judge_of_removals(earlier, view, may_overlap)))
        views.append(view)
    return views


def _judge_of_removals(earlier: Index, view: RejudgedIndex, must_stand: bool) -> Judge | None:
    """Give the judge for the rows that an earlier release removed.

    That release keeps its own policy, unless the user has chosen another for the later one. With `must_stand`, it
    keeps its policy even then, and nothing is forgotten.
    """
    if view.judge is None:
        return None
    policy = earlier.settings.policy
    if must_stand:
        return replace(view.judge, policy=policy, forget=(), unchecked=None, max_age=None)
    if view.policy.as_today != view.index.settings.policy.as_today:
        policy = view.policy
    if view.judge.unchecked == "keep":
        return replace(view.judge, policy=policy, unchecked="keep", max_age=None)
    return replace(view.judge, policy=policy, unchecked=None, max_age=None)


def tell_caveats(views: Sequence[RejudgedIndex]) -> None:
    """Say what their results leave out. That helps beside totals and verdicts, but not with every query."""
    for caveat in all_caveats(views):
        notify(caveat)


def all_caveats(views: Sequence[RejudgedIndex]) -> list[str]:
    return list(dict.fromkeys(caveat for view in views for caveat in view.settings.caveats()))
