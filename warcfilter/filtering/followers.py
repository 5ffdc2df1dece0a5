"""Filters followers: the files that must lose the same rows as another file, their leader.

A follower is judged by its leader's index rows, so it runs after it. Its receipt keeps a digest of the leader's
result in the field `site_files_digest`, and it is done again whenever that result changes.
`work/inventory.py` tells which file follows which.
"""

import posixpath
from collections.abc import Callable, Iterator
from functools import partial

from warcfilter.datasets.documents import DatasetOptions
from warcfilter.filtering.stale import StoredRows
from warcfilter.index.layout import ReceiptLocation
from warcfilter.index.receipts import Receipt
from warcfilter.index.schema import SAMPLE_KEY
from warcfilter.index.stored import stored_findings
from warcfilter.output.folder import Output
from warcfilter.output.resume import Survey
from warcfilter.runners.task import Failure
from warcfilter.storage.locations import Source
from warcfilter.storage.scratch import Scratch
from warcfilter.storage.streams import Progress
from warcfilter.work.inputs import Work
from warcfilter.work.inventory import follows_line_for_line
from warcfilter.work.running import Summary, run_into


def run_followers(
    output: Output,
    survey: Survey,
    judge_one: Callable[..., Receipt],
    options: DatasetOptions,
    leaders: dict[Source, Source | None],
    unfinished: set[Source],
    shared: Scratch,
    work: Work,
    summary: Summary,
) -> list[Source]:
    """Filter the followers that are unfinished or out of date, and return them. The keys of `leaders` are followers."""
    receipts = Survey(output.layout.listed_again()).receipts if leaders else {}
    failed = {failure.input for failure in summary.failures}
    to_do: dict[Source, Source] = {}
    leader_receipts: dict[Source, ReceiptLocation] = {}
    for follower, leader in leaders.items():
        if leader is None or leader.key not in receipts or leader.shown in failed:
            summary.failures.append(_cannot_follow(follower, leader))
            continue
        leader_receipt = receipts[leader.key][0]
        if follower in unfinished or receipts[follower.key][0].name.site_files_digest != leader_receipt.name.content:
            to_do[follower] = leader
            leader_receipts[leader] = leader_receipt
    rows = StoredRows(output.layout, leader_receipts, shared, [SAMPLE_KEY.name])
    followers = list(to_do)
    run_into(output, survey, partial(_follow, to_do, rows, judge_one, options), followers, work, summary)
    return followers


def _cannot_follow(follower: Source, leader: Source | None) -> Failure:
    cause = "documents that are not among the inputs; name their folder too"
    if leader:
        cause = f"{leader.name}, which failed"
    return Failure(follower.shown, f"it must lose the same lines or samples as {cause}")


def _follow(
    leaders: dict[Source, Source],
    rows: StoredRows,
    judge_one: Callable[..., Receipt],
    options: DatasetOptions,
    follower: Source,
    progress: Progress,
) -> Receipt:
    """Filter one follower, matching its rows to its leader's by their order or by their sample keys."""
    leader = leaders[follower]

    def lines() -> Iterator[tuple[str | None, bool]]:
        for table in rows.tables(leader):
            yield from zip(table["record_id"].to_pylist(), table["dropped"].to_pylist(), strict=True)

    if follows_line_for_line(follower):
        options = options._replace(lines=lines)
    else:
        samples = {}
        for table in rows.tables(leader):
            for key, findings in zip(table[SAMPLE_KEY.name].to_pylist(), stored_findings(table), strict=True):
                samples[posixpath.basename(key or "")] = findings
        options = options._replace(samples=samples)
    return judge_one(options, follower, progress, site_files_digest=rows.receipts[leader.key].name.content)
