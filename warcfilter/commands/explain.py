"""Tells everything that some indexes, or a site store, hold about one page.

Knows index rows and statements, and gives a table. The command line puts that into words.
"""

from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, Unpack

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.agents import TRAINING
from warcfilter.batches import Batch, FindingsColumn
from warcfilter.commands.query import USER_COLUMNS
from warcfilter.copies import originals_of
from warcfilter.errors import UsageError, notify
from warcfilter.index.history import release_of
from warcfilter.index.reader import Wanted
from warcfilter.index.rejudged import (
    ONLY_VERIFY_FAILS,
    RejudgedIndex,
    open_rejudged,
    tell_caveats,
    with_earlier_releases,
)
from warcfilter.index.schema import OTHER_URLS, SCHEMA, full_statements, verdict_columns
from warcfilter.model import Statement
from warcfilter.reports.selection import labels_of, noun_for, was_removed
from warcfilter.rules.judge import Judge
from warcfilter.rules.loading import Rules, make_judge, refuse_unknown
from warcfilter.rules.policy import Policy
from warcfilter.storage.locations import Locations, as_list
from warcfilter.subjects import Subjects, reversed_hosts
from warcfilter.urls import Url, is_same_page, lookalikes, parse_typed_url

_ANSWERS = [
    pa.field("scanned", pa.bool_()),
    pa.field("indexes", pa.list_(pa.string())),
    pa.field("removed_in", pa.string()),
    pa.field("removed_on", pa.date32()),
    pa.field("deciding", pa.string()),
    pa.field("search_refused", pa.bool_()),
    pa.field("following_refused", pa.bool_()),
    pa.field("training_refused", pa.bool_()),
    pa.field("no_longer_refused", pa.bool_()),
]
_identity = itemgetter("record_id", "url", "fetch_time", "dropped", "statements")
_SCHEMA = pa.schema([*map(SCHEMA.field, USER_COLUMNS), *_ANSWERS])


def explain(url: str, index: Locations = (), **rules: Unpack[Rules]) -> pa.Table:
    """A row for each capture of the page, oldest first.

    For a page that was never scanned there is none or, with `sites` or `deny`, one whose `scanned` is false.
    The table's metadata lists, as JSON under `similar`, the scanned URLs that look like the same page.
    """
    refuse_unknown(rules, Rules)
    views = open_rejudged(index, rules) if as_list(index) else []
    urls = parse_typed_url(url)
    judge = views[0].judge if views else make_judge(rules)
    if not (views or (judge and judge.goes_by_url)):
        raise UsageError("name an index with --index, or a site store with --sites")
    if rules.get("unchecked") == "fail":
        raise UsageError(ONLY_VERIFY_FAILS)
    if judge and not views:
        for caveat in judge.settings.caveats():
            notify(caveat)
    rows: list[dict[str, Any]] = []
    similar = set()
    with_history = with_earlier_releases(views, may_overlap=True)
    for view, label in zip(with_history, labels_of(with_history), strict=True):
        earlier = defaultdict[Any, list[dict[str, Any]]](list)  # A page may be in one index several times.
        for row in reversed(rows):
            earlier[_identity(row)].append(row)
        for row in _captures(view, {near for url in urls for near in lookalikes(url)}):
            row_urls = filter(None, (row["url"], *(row.pop(OTHER_URLS.name) or ())))
            if not any(_stands_for(parse_typed_url(text)[0], urls) for text in row_urls):
                similar.add(row["url"])
                continue
            statements = full_statements(row["statements"], row["evidence"])
            row |= _answers(statements, view.policy, scanned=True)
            row["indexes"] = []
            same_captures = earlier[_identity(row)]
            if same_captures:
                row = same_captures.pop()
            else:
                rows.append(row)
            if len(views) > 1 and view in views:
                row["indexes"].append(label)
            if row["dropped"] and was_removed(view):
                release = release_of(view.index)
                if release:
                    row.setdefault("removed_in", label)
                    row.setdefault("removed_on", release.written)
    if not any(row["dropped"] for row in rows):  # What was not checked matters only if the page passed.
        tell_caveats(views)
    if not rows and judge and judge.goes_by_url:
        rows = [_unscanned_row(page_url, judge) for page_url in urls]
    schema = _SCHEMA.with_metadata({"similar": msgspec.json.encode(sorted(similar)), "noun": noun_for(views)})
    if any(view.index.is_list for view in views):
        schema = schema.with_metadata(schema.metadata | {b"list": b"true"})
    return pa.Table.from_pylist(rows, schema).sort_by("fetch_time")


def _unscanned_row(url: Url, judge: Judge) -> dict[str, Any]:
    """Make the row for a page that no index holds, by judging its URL alone."""
    verdict = judge.url(str(url))
    batch = Batch(verdicts=FindingsColumn.of([verdict]), answered=np.zeros(1, np.int64))
    [values] = pa.table(verdict_columns(batch)).to_pylist()
    values["site_answered"] = verdict.site_answered
    answers = _answers(verdict.statements, judge.policy, scanned=False)
    return {"url": str(url), "url_host_name": url.host} | values | answers


def _stands_for(url: Url, pages: list[Url]) -> bool:
    """Whether a URL is one of the pages, or a copy of one. A copy's address seldom tells its original's scheme."""
    return url in pages or any(is_same_page(original, page) for original in originals_of(url) for page in pages)


def _captures(view: RejudgedIndex, urls: set[Url]) -> list[dict[str, Any]]:
    subjects = Subjects.of_urls(range(len(urls)), list(urls))
    keys = pa.array(subjects.keys)
    hosts = [(host, host) for host in reversed_hosts(subjects.hosts).unique().to_pylist()]
    wanted = Wanted(hosts, "url_key", lambda column: pc.is_in(column, keys), urls.__contains__)
    columns = [*USER_COLUMNS, OTHER_URLS.name]
    return [
        row
        for batch in view.index.matching(view.needs(columns), wanted)
        for row in view.judged(batch, columns).to_pylist()
    ]


def _answers(statements: Sequence[Statement], policy: Policy, scanned: bool) -> dict[str, object]:
    refusals = [statement for statement in statements if statement.stance == "refuses"]
    trainers = TRAINING.union(policy.agents, "*")
    deciding = policy.deciding(statements)
    site_refusals = [statement for statement in policy.dropping(statements) if statement.from_site]
    return {
        "scanned": scanned,
        "no_longer_refused": _are_replaced(site_refusals),
        "deciding": deciding and msgspec.json.encode(deciding).decode(),
        "search_refused": any(statement.use == "search" for statement in refusals),
        "following_refused": any(statement.use == "following" for statement in refusals),
        "training_refused": any(
            statement.use == "training" or (statement.use == "crawling" and trainers.intersection(statement.agents))
            for statement in refusals
        ),
    }


def _are_replaced(refusals: Sequence[Statement]) -> bool:
    """Whether a site has since replaced each file that refused. An index may hold one as it knew it before that."""
    files = [refusal.evidence for refusal in refusals if refusal.evidence]
    replaced = {(file.url, file.captured) for file in files if file.replaced}
    return bool(files) and all((file.url, file.captured) in replaced for file in files)
