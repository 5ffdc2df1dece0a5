"""Everything that is known about one page."""

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.agents import TRAINING
from warcfilter.answers.query import USER_COLUMNS
from warcfilter.index.reader import Index
from warcfilter.index.schema import VERDICT_FIELDS, full_statements, url_key, verdict_values
from warcfilter.jobs.view import View, schema_of
from warcfilter.judging import Judge
from warcfilter.model import Statement, Verdict
from warcfilter.policy import Policy
from warcfilter.urls import Url, reverse_host

_ANSWERS = [
    pa.field("scanned", pa.bool_()),
    pa.field("deciding", pa.string()),
    pa.field("search_refused", pa.bool_()),
    pa.field("following_refused", pa.bool_()),
    pa.field("training_refused", pa.bool_()),
]
SCHEMA = pa.schema([*schema_of(USER_COLUMNS), *_ANSWERS])


def explain_url(urls: list[Url], index: Index | None, judge: Judge | None) -> pa.Table:
    """`urls` are the readings of what the user typed. A page that was never scanned is judged by its URL alone."""
    rows = []
    for settings, parts in index.parts_by_settings if index else ():
        assert index is not None
        policy = judge.policy if judge else settings.policy
        for row in _captures(View(index.only(parts), judge), urls):
            rows.append(row | _answers(full_statements(row["statements"], row["evidence"]), policy, scanned=True))
    if not rows and judge and judge.goes_by_url:
        for url in urls:
            verdict: Verdict = judge.url(str(url))
            values = dict(zip((field.name for field in VERDICT_FIELDS), verdict_values(verdict), strict=True))
            answers = _answers(list(verdict.statements), judge.policy, scanned=False)
            rows.append({"url": str(url), "url_host_name": url.host} | values | answers)
    return pa.Table.from_pylist(rows, SCHEMA).sort_by("fetch_time")


def _captures(view: View, urls: list[Url]) -> list[dict[str, str]]:
    keys, host = pa.array(map(url_key, urls), pa.int64()), reverse_host(urls[0].host)
    batches = view.index.matching(
        view.needs(USER_COLUMNS), "url_key", lambda column: pc.is_in(column, keys), [(host, host)]
    )
    return [row for batch in batches for row in view.judged(batch, USER_COLUMNS).to_pylist()]


def _answers(statements: list[Statement], policy: Policy, scanned: bool) -> dict[str, object]:
    refusals = [said for said in statements if said.stance == "refuses"]
    trainers = TRAINING.union(policy.agents, "*")
    deciding = policy.deciding(statements)
    return {
        "scanned": scanned,
        "deciding": deciding and msgspec.json.encode(deciding).decode(),
        "search_refused": any(said.use == "search" for said in refusals),
        "following_refused": any(said.use == "following" for said in refusals),
        "training_refused": any(
            said.use == "training" or (said.use == "crawling" and trainers.intersection(said.agents))
            for said in refusals
        ),
    }
