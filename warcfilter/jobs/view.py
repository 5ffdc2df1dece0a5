"""An index as other rules would have written it."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.index.reader import Index
from warcfilter.index.schema import SCHEMA, VERDICT_FIELDS, full_statements, verdict_values
from warcfilter.index.statement_sets import StatementSets
from warcfilter.judging import Judge
from warcfilter.model import DENY_LIST
from warcfilter.policy import Policy
from warcfilter.urls import parse_url

_VERDICT_COLUMNS = [field.name for field in VERDICT_FIELDS]
_FOR_RECONSIDERING = ["url", "fetch_time", "robots_txt", "statements", "evidence"]


class View:
    def __init__(self, index: Index, judge: Judge | None) -> None:
        """Without a judge, it shows the stored verdicts."""
        self.index = index
        self.judge = judge
        if judge:
            self._sets = StatementSets(judge.decide)

    def by_policy(self) -> Iterator[tuple[Policy, "View"]]:
        """Several indexes may each have been written under their own."""
        for settings, parts in self.index.parts_by_settings:
            yield self.judge.policy if self.judge else settings.policy, View(self.index.only(parts), self.judge)

    def batches(self, columns: Sequence[str], dictionaries: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """The columns in `dictionaries` may come dictionary-encoded."""
        return (self.judged(batch, columns) for batch in self.index.batches(self.needs(columns), dictionaries))

    def needs(self, columns: Sequence[str]) -> list[str]:
        """The stored columns from which `judged` can make these."""
        if self.judge is None or set(columns).isdisjoint(_VERDICT_COLUMNS):
            return list(columns)
        by_url = ["url_host_name", *_FOR_RECONSIDERING] if self.judge.goes_by_url else []
        return list(dict.fromkeys([*columns, "statements", *by_url]))

    def judged(self, batch: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        if self.judge and not set(columns).isdisjoint(_VERDICT_COLUMNS):
            if self.judge.goes_by_url:
                arrays |= self._reconsidered(batch, self.judge)
            if "dropped" in columns or "reason" in columns:
                numbers, places = self._sets.split(arrays["statements"])
                reasons = pa.array([self._sets.answers[number].reason for number in numbers], pa.string()).take(places)
                arrays |= {"reason": reasons, "dropped": reasons.is_valid()}
        return pa.record_batch({name: arrays[name] for name in columns})

    def _reconsidered(self, batch: pa.RecordBatch, judge: Judge) -> dict[str, pa.Array]:
        """A site store can change any row; a deny list only those of its hosts, and those that one denied before."""
        rows = np.arange(len(batch))
        if judge.deny and not judge.sites:
            hosts = pc.unique(batch["url_host_name"]).drop_null().to_pylist()
            listed = pc.is_in(batch["url_host_name"], pa.array(filter(judge.deny.may_match, hosts), pa.string()))
            was_listed = pc.match_substring(batch["statements"].cast(pa.string()), f'"signal":"{DENY_LIST}"')
            rows = np.flatnonzero(pc.or_(listed, was_listed))
        if not len(rows):
            return {}
        chosen = (batch[name].take(rows).to_pylist() for name in _FOR_RECONSIDERING)
        values = [
            verdict_values(judge.reconsider(full_statements(statements, evidence), parse_url(url), time, coverage))
            for url, time, coverage, statements, evidence in zip(*chosen, strict=True)
        ]
        order = np.arange(len(batch))
        order[rows] = len(batch) + np.arange(len(rows))
        return {
            field.name: pa.concat_arrays([batch[field.name].cast(field.type), pa.array(new, field.type)]).take(order)
            for field, new in zip(VERDICT_FIELDS, zip(*values, strict=True), strict=True)
            if field.name in batch.schema.names
        }


def schema_of(columns: Sequence[str]) -> pa.Schema:
    return pa.schema(map(SCHEMA.field, columns))
