"""Totals, and what each signal, agent, host and preset costs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.index.engine import Rows, connect
from warcfilter.index.statement_sets import StatementSets
from warcfilter.jobs.view import View
from warcfilter.model import Statement
from warcfilter.policy import PRESETS, Policy

EVERYONE = "(everyone)"
_COLUMNS = ["statements", "robots_txt", "warc_record_length", "url_host_name", "fetch_time"]
_LOST = pa.schema([("host", pa.string()), ("bytes", pa.int64())])


@dataclass
class Stats:
    """Bytes are those of the captures' records as stored in the input."""

    totals: pa.Table
    by_signal: pa.Table
    by_agent: pa.Table
    by_host: pa.Table
    robots_txt: pa.Table
    presets: pa.Table

    def to_dict(self) -> dict[str, Any]:
        tables = {field.name: getattr(self, field.name).to_pylist() for field in fields(self)}
        return tables | {"totals": tables["totals"][0]}


class _Tally:
    """Captures and bytes for each set of statements under each policy. All else follows from those."""

    def __init__(self) -> None:
        self.captures: Counter[tuple[Policy, tuple[Statement, ...]]] = Counter()
        self.bytes: Counter[tuple[Policy, tuple[Statement, ...]]] = Counter()
        self.coverage: Counter[str] = Counter()
        self.without_size = 0
        self.times: list[datetime] = []

    def dropped_rows(self, view: View, policy: Policy) -> Iterator[pa.RecordBatch]:
        """Count all rows, and pass on the dropped ones."""
        sets = StatementSets(lambda statements: (statements, policy.deciding(statements) is not None))
        captures, sizes = np.zeros(0, np.int64), np.zeros(0, np.int64)
        for batch in view.batches(_COLUMNS, dictionaries=_COLUMNS[:2]):
            numbers, places = sets.split(batch["statements"])
            lengths = batch["warc_record_length"].fill_null(0)
            if missing := len(sets.answers) - len(captures):
                captures, sizes = np.pad(captures, (0, missing)), np.pad(sizes, (0, missing))
            captures[numbers] += np.bincount(places, minlength=len(numbers))
            sizes[numbers] += np.bincount(places, lengths.to_numpy(), len(numbers)).astype(np.int64)
            self.coverage.update(
                {row["values"]: row["counts"] for row in batch["robots_txt"].value_counts().to_pylist()}
            )
            self.without_size += batch["warc_record_length"].null_count
            times = [*self.times, *filter(None, pc.min_max(batch["fetch_time"]).as_py().values())]
            self.times = [min(times), max(times)] if times else []
            is_dropped = np.array([sets.answers[number][1] for number in numbers], bool)[places]
            yield pa.record_batch([batch["url_host_name"], lengths], schema=_LOST).filter(is_dropped)
        for (statements, _), count, size in zip(sets.answers, captures.tolist(), sizes.tolist(), strict=True):
            self.captures[policy, statements] += count
            self.bytes[policy, statements] += size


def compute_stats(view: View, top: int) -> Stats:
    tally = _Tally()

    def dropped_rows() -> Iterator[pa.RecordBatch]:
        for policy, some in view.by_policy():
            yield from tally.dropped_rows(some, policy)

    with connect(Rows(_LOST, dropped_rows)) as database:
        query = """SELECT host, count(*) AS dropped, sum(bytes)::BIGINT AS dropped_bytes
                   FROM captures GROUP BY host ORDER BY dropped DESC, host LIMIT ?"""
        by_host = database.sql(query, params=[top]).to_arrow_table()
    return _tables(tally, by_host)


def _tables(tally: _Tally, by_host: pa.Table) -> Stats:
    totals: Counter[str] = Counter()
    signals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    agents: defaultdict[str, Counter[str]] = defaultdict(Counter)
    presets: dict[str, Counter[str]] = {name: Counter() for name in PRESETS}
    for (policy, statements), count in (+tally.captures).items():
        size, dropping = tally.bytes[policy, statements], policy.dropping(statements)

        def add(counter: Counter[str], name: str, count: int = count, size: int = size) -> None:
            counter.update({name: count, f"{name}_bytes": size})

        add(totals, "captures")
        add(totals, "dropped" if dropping else "kept")
        for name, preset in PRESETS.items():
            add(presets[name], "dropped" if preset.deciding(statements) else "kept")
        for signal in {said.signal for said in statements if said.stance == "refuses"}:
            signals[signal]["found"] += count
        addressed = {agent for said in dropping for agent in _addressees(said, policy)}
        for counters, names in ((signals, {said.signal for said in dropping}), (agents, addressed)):
            for name in names:
                add(counters[name], "dropped")
                if len(names) == 1:
                    add(counters[name], "alone")
    first, last = tally.times or (None, None)
    split, losses = (
        ["kept", "kept_bytes", "dropped", "dropped_bytes"],
        ["dropped", "dropped_bytes", "alone", "alone_bytes"],
    )
    overall = {name: totals[name] for name in ["captures", *split]} | {"bytes": totals["captures_bytes"]}
    return Stats(
        pa.Table.from_pylist(
            [overall | {"captures_without_size": tally.without_size, "first_fetch": first, "last_fetch": last}]
        ),
        _table("signal", signals, ["found", *losses]).sort_by([("dropped", "descending"), ("signal", "ascending")]),
        _table("agent", agents, losses).sort_by([("dropped", "descending"), ("agent", "ascending")]),
        by_host,
        _table("state", {state: Counter(captures=n) for state, n in tally.coverage.most_common()}, ["captures"]),
        _table("preset", presets, split),
    )


def _addressees(said: Statement, policy: Policy) -> Iterable[str]:
    """A rule for `*` hits every agent that has no group, but it was not written for each of them."""
    if "*" in said.agents:
        return ["*"]
    if said.use == "crawling":
        return set(said.agents).intersection(policy.agents) or said.agents
    return said.agents or [EVERYONE]


def _table(key: str, counters: dict[str, Counter[str]], columns: list[str]) -> pa.Table:
    numbers = {name: pa.array([counter[name] for counter in counters.values()], pa.int64()) for name in columns}
    return pa.table({key: pa.array(list(counters), pa.string())} | numbers)
