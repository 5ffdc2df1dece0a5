"""Everything that is known about one page."""

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.agents import TRAINING
from warcfilter.answers.query import USER_COLUMNS
from warcfilter.index.schema import VERDICT_FIELDS, full_statements, url_key, verdict_values
from warcfilter.jobs.view import View, schema_of
from warcfilter.judging import Judge
from warcfilter.model import Statement
from warcfilter.policy import Policy
from warcfilter.urls import Url, lookalikes, parse_url, reverse_host

_ANSWERS = [
    pa.field("scanned", pa.bool_()),
    pa.field("deciding", pa.string()),
    pa.field("search_refused", pa.bool_()),
    pa.field("following_refused", pa.bool_()),
    pa.field("training_refused", pa.bool_()),
]
SCHEMA = pa.schema([*schema_of(USER_COLUMNS), *_ANSWERS])


def explain_url(urls: list[Url], view: View | None, judge: Judge | None) -> pa.Table:
    """`urls` are the readings of what the user typed. A page that was never scanned is judged by its URL alone."""
    rows, similar = [], set()
    for policy, some in view.by_policy() if view else ():
        for row in _captures(some, {near for url in urls for near in lookalikes(url)}):
            if parse_url(row["url"]) in urls:
                rows.append(row | _answers(full_statements(row["statements"], row["evidence"]), policy, scanned=True))
            else:
                similar.add(row["url"])
    if not rows and judge and judge.goes_by_url:
        for url in urls:
            verdict = judge.url(str(url))
            values = dict(zip((field.name for field in VERDICT_FIELDS), verdict_values(verdict), strict=True))
            answers = _answers(list(verdict.statements), judge.policy, scanned=False)
            rows.append({"url": str(url), "url_host_name": url.host} | values | answers)
    schema = SCHEMA.with_metadata({"similar": msgspec.json.encode(sorted(similar))})
    return pa.Table.from_pylist(rows, schema).sort_by("fetch_time")


def _captures(view: View, urls: set[Url]) -> list[dict[str, str]]:
    keys, hosts = pa.array(map(url_key, urls), pa.int64()), {reverse_host(url.host) for url in urls}
    batches = view.index.matching(
        view.needs(USER_COLUMNS), "url_key", lambda column: pc.is_in(column, keys), [(host, host) for host in hosts]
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
