"""Counts the rows of a selection in one pass: totals, and the loss by signal, agent, host, preset and value.

Knows statements, policies and the index's columns, and no wording or file formats.

The pass does two things with each batch. It reduces each distinct set of statements to an `_Outcome`, and adds up the
rows, bytes and sums of each outcome here. It also streams the rows to DuckDB, which groups them into the table
`groups`. The figures by host and by value are queries of that table, whose columns are:

    host                  the host's name
    key0, key1, ...       the columns that the rows are grouped by
    dropped, is_PRESET    whether the policy drops the rows, and whether each preset would
    n                     the number of rows
    amount0, amount1, ... their bytes, and then each column that is added up
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from datetime import datetime
from fractions import Fraction
from functools import cache, lru_cache
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from warcfilter.index.engine import Rows, connect
from warcfilter.index.stored import distinct_rows
from warcfilter.model import UNCHECKED, UNMATCHED, Statement, decode_statements
from warcfilter.reports.selection import Selection
from warcfilter.rules.policy import PRESETS, Policy

EVERYONE = "(everyone)"
DOMAIN = "domain"
_COLUMNS = ["statements", "robots_txt", "unchecked_cause", "warc_record_length", "url_host_name", "fetch_time"]
_CHANGE_KEYS = ["reason", "was_dropped", "was_reason", "change"]


@dataclass
class Stats:
    """Bytes are those of the captures' records as stored in the input. A dataset's rows have none."""

    totals: pa.Table
    by_signal: pa.Table
    by_agent: pa.Table
    by_host: pa.Table
    robots_txt: pa.Table
    causes: pa.Table
    """Why the unchecked rows are so."""
    presets: pa.Table
    by_value: pa.Table
    """For each value of the columns in `by`, its rows and sums, and what the policy and each preset drop of them."""
    changes: pa.Table
    """With `changed`, the hosts with most rows of each kind of change, with both verdicts."""
    noun: str
    """Whether the rows are captures or documents."""
    omitted: dict[str, int]
    """How many further rows each of the tables `by_host`, `changes` and `by_value` would have without its limit."""

    def to_dict(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        tables = {name: value.to_pylist() if isinstance(value, pa.Table) else value for name, value in values.items()}
        return tables | {"totals": tables["totals"][0]}


def numeric_columns(schema: pa.Schema) -> list[str]:
    numbers = [field.name for field in schema if pa.types.is_integer(field.type) or pa.types.is_floating(field.type)]
    return [name for name in numbers if not name.endswith("_key")]


class _Outcome(NamedTuple):
    """All that the figures need to know of a set of statements. There are few, however many sets there are."""

    refusing_signals: frozenset[str]
    dropping_signals: frozenset[str]
    agents: frozenset[str]
    """Those to whom the dropping statements are addressed."""
    dropped_by_presets: tuple[bool, ...]


@lru_cache(maxsize=4096)
def _outcome(policy: Policy, text: str) -> _Outcome:
    statements = decode_statements(text)
    dropping = policy.dropping(statements)
    return _Outcome(
        refusing_signals=frozenset(statement.signal for statement in statements if statement.stance == "refuses"),
        dropping_signals=frozenset(statement.signal for statement in dropping),
        agents=frozenset(
            agent
            for statement in dropping
            if statement.signal not in (UNCHECKED, UNMATCHED)
            for agent in _addressees(statement, policy)
        ),
        dropped_by_presets=tuple(bool(preset.dropping(statements)) for preset in PRESETS.values()),
    )


def _addressees(statement: Statement, policy: Policy) -> Iterable[str]:
    """Give the agents that a statement counts for. A rule for `*` hits many, but was not written for each of them."""
    if "*" in statement.agents:
        return ["*"]
    if statement.use == "crawling":
        return set(statement.agents).intersection(policy.agents) or statement.agents
    return statement.agents or [EVERYONE]


class _Tallies(NamedTuple):
    """Counters of figures such as `dropped_bytes`: one for all rows, and one for each preset, signal and agent."""

    totals: Counter[str]
    presets: dict[str, Counter[str]]
    signals: dict[str, Counter[str]]
    agents: dict[str, Counter[str]]


class Count:
    """One pass over some rows. What has many values, such as hosts, is added up in DuckDB, and the rest here."""

    def __init__(self, selection: Selection, by: Sequence[str], sums: Sequence[str], every_row: bool) -> None:
        """Unless `every_row` is wanted, only the dropped ones are grouped."""
        self._selection = selection
        self._schema = selection.schema
        self._sums = list(sums)
        self._every_row = every_row or selection.changed
        change_keys = _CHANGE_KEYS if selection.changed else []
        keys = dict.fromkeys([*by, *change_keys])
        self._by = [name for name in keys if name != DOMAIN or DOMAIN in self._schema.names]
        self._amounts: dict[_Outcome, NDArray[np.float64]] = defaultdict(lambda: np.zeros(2 + len(sums)))
        """The rows, bytes and sums of each outcome."""
        self._coverage = defaultdict[str, Counter[str]](Counter)
        self._causes = defaultdict[str, Counter[str]](Counter)
        self._lacking = Counter(dict.fromkeys(["size", *sums], 0))
        """How many rows have no size, and how many have no value for each sum."""
        self._times: list[datetime] = []
        """The first and the last fetch time, once there is one."""

    def __enter__(self) -> Count:
        keys = [(f"key{n}", self._schema.field(name).type) for n, name in enumerate(self._by)]
        amounts = [f"amount{n}" for n in range(1 + len(self._sums))]
        flags = [(name, pa.bool_()) for name in ("dropped", *(f"is_{preset}" for preset in PRESETS))]
        schema = pa.schema([("host", pa.string()), *keys, *flags, *((name, pa.float64()) for name in amounts)])
        with ExitStack() as stack:
            self._database = stack.enter_context(connect(Rows(schema, lambda: self._rows(schema))))
            sums = ", ".join(f"sum({name}) AS {name}" for name in amounts)
            self._database.execute(
                f"CREATE TABLE groups AS SELECT * EXCLUDE ({', '.join(amounts)}), count(*) AS n, {sums} "
                "FROM captures GROUP BY ALL"
            )
            add_domain_function(self._database)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def _rows(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """Give the batches that DuckDB groups, and meanwhile add up the figures that are kept here."""
        columns = list(dict.fromkeys([*_COLUMNS, *self._by, *self._sums]))
        for view in self._selection.views:
            for batch in self._selection.batches(view, columns, _COLUMNS[:3]):
                distinct, places = distinct_rows(batch, ["statements"])
                outcomes = [_outcome(view.policy, text) for (text,) in distinct]
                amounts = [_amount(batch[name]) for name in ("warc_record_length", *self._sums)]
                totals = [np.bincount(places), *(np.bincount(places, column) for column in amounts)]
                for outcome, total in zip(outcomes, np.array(totals, float).T, strict=True):
                    self._amounts[outcome] += total
                if view.settings.source != "documents":
                    self._lacking["size"] += batch["warc_record_length"].null_count
                self._lacking.update({name: batch[name].null_count for name in self._sums})
                times = [*self._times, *filter(None, pc.min_max(batch["fetch_time"]).as_py().values())]
                self._times = [min(times), max(times)] if times else []
                verdicts = [(bool(outcome.dropping_signals), *outcome.dropped_by_presets) for outcome in outcomes]
                flags = np.array(verdicts).T.take(places, 1)
                is_dropped = flags[0]
                kept_states = batch["robots_txt"].filter(~is_dropped)
                for name, states in (("captures", batch["robots_txt"]), ("kept", kept_states)):
                    for row in states.value_counts().to_pylist():
                        self._coverage[row["values"]][name] += row["counts"]
                for row in batch["unchecked_cause"].drop_null().value_counts().to_pylist():
                    self._causes[row["values"]]["captures"] += row["counts"]
                rows = pa.record_batch(
                    [batch["url_host_name"], *(batch[name] for name in self._by), *flags, *amounts], schema.names
                )
                if not self._every_row:
                    rows = rows.filter(is_dropped)
                yield rows.cast(schema)

    def stats(self, top: int) -> Stats:
        """Give all the figures but `by_value`, with at most `top` hosts in each list of hosts."""
        tallies = self._tallies()
        kept = self._figure_names("kept")
        dropped = self._figure_names("dropped")
        losses = [*dropped, "alone", "alone_bytes"]
        totals = self._totals(tallies.totals)
        by_host, omitted_hosts = self._hosts(top)
        changes = pa.table({})
        omitted_changes = 0
        if self._selection.changed:
            changes, omitted_changes = self._changes(top)
        presets = {name: counter for name, counter in tallies.presets.items() if self._can_tell(PRESETS[name])}
        return Stats(
            totals=totals,
            by_signal=self._ranking("signal", tallies.signals, ["found", *losses], order="dropped"),
            by_agent=self._ranking("agent", tallies.agents, losses, order="dropped"),
            by_host=by_host,
            robots_txt=self._ranking("state", self._coverage, ["captures", "kept"], order="captures"),
            causes=self._ranking("cause", self._causes, ["captures"], order="captures"),
            presets=self._table("preset", presets, [*kept, *dropped]),
            by_value=pa.table({}),
            changes=changes,
            noun=self._selection.noun,
            omitted={"by_host": omitted_hosts, "changes": omitted_changes, "by_value": 0},
        )

    def _figure_names(self, verdict: str) -> list[str]:
        """Name the rows, bytes and sums of a verdict, as in `kept`, `kept_bytes` and `kept_token_count`."""
        return [verdict, f"{verdict}_bytes", *(f"{verdict}_{name}" for name in self._sums)]

    def _tallies(self) -> _Tallies:
        """Add each outcome's amounts to the totals, and to each preset, signal and agent that it concerns."""

        def add(counter: Counter[str], verdict: str, amounts: NDArray[np.float64]) -> None:
            counter.update(dict(zip(self._figure_names(verdict), amounts.tolist(), strict=True)))

        def add_losses(counters: dict[str, Counter[str]], names: frozenset[str], amounts: NDArray[np.float64]) -> None:
            for name in names:
                add(counters[name], "dropped", amounts)
                if len(names) == 1:
                    add(counters[name], "alone", amounts)

        tallies = _Tallies(
            totals=Counter(),
            presets={name: Counter() for name in PRESETS},
            signals=defaultdict(Counter),
            agents=defaultdict(Counter),
        )
        for outcome, amounts in self._amounts.items():
            add(tallies.totals, "all", amounts)
            add(tallies.totals, "dropped" if outcome.dropping_signals else "kept", amounts)
            for counter, is_dropped in zip(tallies.presets.values(), outcome.dropped_by_presets, strict=True):
                add(counter, "dropped" if is_dropped else "kept", amounts)
            for signal in outcome.refusing_signals:
                add(tallies.signals[signal], "found", amounts)
            add_losses(tallies.signals, outcome.dropping_signals, amounts)
            add_losses(tallies.agents, outcome.agents, amounts)
        return tallies

    def _totals(self, totals: Counter[str]) -> pa.Table:
        """Make the table of totals, which has one row."""
        figures = {"captures": totals["all"]}
        for name in (*self._figure_names("kept"), *self._figure_names("dropped")):
            figures[name] = totals[name]
        for name in ("bytes", *self._sums):
            figures[name] = totals[f"all_{name}"]
        figures["unchecked"] = sum(counter["captures"] for counter in self._causes.values())
        figures["cleared"] = totals["kept"] - figures["unchecked"]
        examined = totals["all"] if self._selection.is_everything else self._selection.examined().counts.captures

        row: dict[str, object] = {name: self._number(name, value) for name, value in figures.items()}
        for name, count in self._lacking.items():
            row[f"captures_without_{name}"] = count
        row["first_fetch"] = min(self._times, default=None)
        row["last_fetch"] = max(self._times, default=None)
        row["examined"] = int(examined)
        return pa.Table.from_pylist([row])

    def _hosts(self, top: int) -> tuple[pa.Table, int]:
        """Give the hosts with most dropped rows, and the number of hosts that are left out."""
        sums = "".join(
            f", sum(amount{number})::{self._sql_type(name)}" for number, name in enumerate(["bytes", *self._sums])
        )
        every_host = f"SELECT host, sum(n)::BIGINT{sums} FROM groups WHERE dropped GROUP BY host"
        hosts = self._database.sql(f"{every_host} ORDER BY 2 DESC, host LIMIT ?", params=[top]).to_arrow_table()
        hosts = hosts.rename_columns(["host", *self._figure_names("dropped")])
        return hosts, self._size_of(every_host) - len(hosts)

    def _can_tell(self, policy: Policy) -> bool:
        return all(view.index.can_tell(policy) for view in self._selection.views)

    def _size_of(self, query: str) -> int:
        return self._database.sql(f"SELECT count(*) FROM ({query})").fetchall()[0][0]

    def _changes(self, top: int) -> tuple[pa.Table, int]:
        """Give the hosts with most rows of each kind of change, and the number of lines that are left out."""
        keys = ", ".join(f"key{self._by.index(name)} AS {name}" for name in _CHANGE_KEYS)
        every_host = f"SELECT host, dropped, {keys}, sum(n)::BIGINT AS captures FROM groups GROUP BY ALL"
        query = f"""SELECT * FROM ({every_host})
                    QUALIFY row_number() OVER (PARTITION BY dropped, change ORDER BY captures DESC, host) <= ?
                    ORDER BY dropped DESC, change, captures DESC, host"""
        changes = self._database.sql(query, params=[top]).to_arrow_table()
        return changes, self._size_of(every_host) - len(changes)

    def number_of_values(self, by: Sequence[str]) -> int:
        return self._size_of(f"SELECT DISTINCT {self._keys(by)} FROM groups")

    def _keys(self, by: Sequence[str]) -> str:
        return ", ".join(f"key{self._by.index(name)}" if name in self._by else "domain_of(host)" for name in by)

    def by_value(self, by: Sequence[str], most: int | Fraction, order: str = "dropped") -> pa.Table:
        """The `most` largest groups, or that share of them, by a figure such as `dropped` or `kept_bytes`."""
        conditions = {"": "true", "kept": "NOT dropped", "dropped": "dropped"}
        conditions |= {f"dropped_{name}": f"is_{name}" for name, preset in PRESETS.items() if self._can_tell(preset)}
        figures = {}
        for name, amount in [("", "n"), *((name, f"amount{n}") for n, name in enumerate(["bytes", *self._sums]))]:
            sql_type = self._sql_type(name)
            for verdict, condition in conditions.items():
                figure = "_".join(filter(None, (verdict, name))) or "captures"
                figures[figure] = f"coalesce(sum({amount}) FILTER ({condition}), 0)::{sql_type}"
        place = len(by) + 1 + list(figures).index(order)  # SQL counts columns from 1.
        query = f"SELECT {self._keys(by)}, {', '.join(figures.values())} FROM groups GROUP BY ALL "
        if isinstance(most, Fraction):
            most = ceil(most * self.number_of_values(by))
        query += f"ORDER BY {place} DESC, {len(by) + 1} DESC, 1 LIMIT ?"
        names = [f"by_{name}" if name in (*figures, "documents") else name for name in by]
        return self._database.sql(query, params=[most]).to_arrow_table().rename_columns([*names, *figures])

    def _is_fraction(self, name: str) -> bool:
        """Whether a figure adds up a column of floating-point numbers."""
        return any(
            name.endswith(column) and pa.types.is_floating(self._schema.field(column).type) for column in self._sums
        )

    def _sql_type(self, name: str) -> str:
        return "DOUBLE" if self._is_fraction(name) else "BIGINT"

    def _number(self, name: str, value: float) -> float:
        return float(value) if self._is_fraction(name) else int(value)

    def _table(self, key: str, counters: dict[str, Counter[str]], columns: list[str]) -> pa.Table:
        numbers = {
            name: pa.array(
                [self._number(name, counter[name]) for counter in counters.values()],
                pa.float64() if self._is_fraction(name) else pa.int64(),
            )
            for name in columns
        }
        return pa.table({key: pa.array(list(counters), pa.string())} | numbers)

    def _ranking(self, key: str, counters: dict[str, Counter[str]], columns: list[str], order: str) -> pa.Table:
        """Make a table in which the largest values of the column `order` come first."""
        return self._table(key, counters, columns).sort_by([(order, "descending"), (key, "ascending")])


def _amount(column: pa.Array) -> NDArray[np.float64]:
    """Give a column as floats. A missing number counts as 0, whether it is null or, as pandas writes it, NaN."""
    numbers = column.to_numpy(zero_copy_only=False).astype(float)
    if column.null_count or pa.types.is_floating(column.type):
        return np.nan_to_num(numbers, copy=False, posinf=0, neginf=0)
    return numbers


@cache
def _suffixes() -> Any:
    """The public suffix list that the library ships, so nothing is fetched."""
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


def add_domain_function(database: Any) -> None:
    database.create_function("domain_of", _domains, ["VARCHAR"], "VARCHAR", type="arrow")


def _domains(hosts: pa.ChunkedArray) -> pa.Array:
    """The registered domain of each host. An address, or a host that is itself a suffix, stays as it is."""
    registered = _suffixes().privatesuffix
    encoded = hosts.combine_chunks().dictionary_encode()
    domains = [(not host[-1:].isdigit() and registered(host)) or host for host in encoded.dictionary.to_pylist()]
    return pa.array(domains, pa.string()).take(encoded.indices)
