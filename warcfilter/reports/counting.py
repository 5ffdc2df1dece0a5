"""Counts the rows of a selection in one pass: totals, and the loss by signal, agent, host, preset and value."""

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

    found: frozenset[str]
    dropping: frozenset[str]
    agents: frozenset[str]
    presets: tuple[bool, ...]


@lru_cache(maxsize=4096)
def _outcome(policy: Policy, text: str) -> _Outcome:
    statements = decode_statements(text)
    dropping = policy.dropping(statements)
    return _Outcome(
        frozenset(each.signal for each in statements if each.stance == "refuses"),
        frozenset(each.signal for each in dropping),
        frozenset(
            agent
            for each in dropping
            if each.signal not in (UNCHECKED, UNMATCHED)
            for agent in _addressees(each, policy)
        ),
        tuple(bool(preset.dropping(statements)) for preset in PRESETS.values()),
    )


def _addressees(statement: Statement, policy: Policy) -> Iterable[str]:
    """A rule for `*` hits every agent that has no group, but it was not written for each of them."""
    if "*" in statement.agents:
        return ["*"]
    if statement.use == "crawling":
        return set(statement.agents).intersection(policy.agents) or statement.agents
    return statement.agents or [EVERYONE]


class Count:
    """One pass over some rows. What has many values, such as hosts, is added up in DuckDB, and the rest here."""

    def __init__(self, selection: Selection, by: Sequence[str], sums: Sequence[str], every_row: bool) -> None:
        """Unless `every_row` is wanted, only the dropped ones are grouped."""
        self._selection, self._schema, self._sums = selection, selection.schema, list(sums)
        self._every_row = every_row or selection.changed
        keys = dict.fromkeys([*by, *_CHANGE_KEYS * selection.changed])
        self._by = [name for name in keys if name != DOMAIN or DOMAIN in self._schema.names]
        self._amounts: dict[_Outcome, Any] = defaultdict(lambda: np.zeros(2 + len(sums)))
        """The rows, bytes and sums of each outcome."""
        self._coverage = defaultdict[str, Counter[str]](Counter)
        self._causes = defaultdict[str, Counter[str]](Counter)
        self._lacking = Counter(dict.fromkeys(["size", *sums], 0))
        self._times: list[datetime] = []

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
        columns = list(dict.fromkeys([*_COLUMNS, *self._by, *self._sums]))
        for view in self._selection.views:
            for batch in self._selection.batches(view, columns, _COLUMNS[:3]):
                distinct, places = distinct_rows(batch, ["statements"])
                outcomes = [_outcome(view.policy, text) for (text,) in distinct]
                amounts = [_amount(batch[name]) for name in ("warc_record_length", *self._sums)]
                totals = [np.bincount(places), *(np.bincount(places, column) for column in amounts)]
                for outcome, total in zip(outcomes, np.array(totals, float).T, strict=True):
                    self._amounts[outcome] += total
                self._lacking["size"] += batch["warc_record_length"].null_count * (view.settings.source != "documents")
                self._lacking.update({name: batch[name].null_count for name in self._sums})
                times = [*self._times, *filter(None, pc.min_max(batch["fetch_time"]).as_py().values())]
                self._times = [min(times), max(times)] if times else []
                flags = np.array([(bool(each.dropping), *each.presets) for each in outcomes]).T.take(places, 1)
                for name, states in (
                    ("captures", batch["robots_txt"]),
                    ("kept", batch["robots_txt"].filter(~flags[0])),
                ):
                    for row in states.value_counts().to_pylist():
                        self._coverage[row["values"]][name] += row["counts"]
                for row in batch["unchecked_cause"].drop_null().value_counts().to_pylist():
                    self._causes[row["values"]]["captures"] += row["counts"]
                rows = pa.record_batch(
                    [batch["url_host_name"], *(batch[name] for name in self._by), *flags, *amounts], schema.names
                )
                yield (rows if self._every_row else rows.filter(flags[0])).cast(schema)

    def stats(self, top: int) -> Stats:
        totals, presets = Counter[str](), {name: Counter[str]() for name in PRESETS}
        signals, agents = defaultdict[str, Counter[str]](Counter), defaultdict[str, Counter[str]](Counter)
        for outcome, amounts in self._amounts.items():
            parts = dict(zip(["", "_bytes", *(f"_{name}" for name in self._sums)], amounts.tolist(), strict=True))

            def add(counter: Counter[str], name: str, parts: dict[str, Any] = parts) -> None:
                counter.update({name + ending: amount for ending, amount in parts.items()})

            add(totals, "all")
            add(totals, "dropped" if outcome.dropping else "kept")
            for counter, is_dropped in zip(presets.values(), outcome.presets, strict=True):
                add(counter, "dropped" if is_dropped else "kept")
            for signal in outcome.found:
                add(signals[signal], "found")
            for counters, names in ((signals, outcome.dropping), (agents, outcome.agents)):
                for name in names:
                    add(counters[name], "dropped")
                    if len(names) == 1:
                        add(counters[name], "alone")
        endings = ["", "_bytes", *(f"_{name}" for name in self._sums)]
        split = [verdict + ending for verdict in ("kept", "dropped") for ending in endings]
        losses = [*split[len(endings) :], "alone", "alone_bytes"]
        overall = {"captures": totals["all"], **{name: totals[name] for name in split}}
        overall |= {ending[1:]: totals[f"all{ending}"] for ending in endings[1:]}
        overall["unchecked"] = sum(counter["captures"] for counter in self._causes.values())
        overall["cleared"] = totals["kept"] - overall["unchecked"]
        examined = totals["all"] if self._selection.is_everything else self._selection.examined().counts.captures
        first, last = self._times or (None, None)
        more = {f"captures_without_{name}": n for name, n in self._lacking.items()} | {
            "first_fetch": first,
            "last_fetch": last,
            "examined": int(examined),
        }
        sums = "".join(
            f", sum(amount{n})::{'DOUBLE' if self._is_fraction(name) else 'BIGINT'}"
            for n, name in enumerate(["bytes", *self._sums])
        )
        hosts = f"SELECT host, sum(n)::BIGINT{sums} FROM groups WHERE dropped GROUP BY host"
        by_host = self._database.sql(f"{hosts} ORDER BY 2 DESC, host LIMIT ?", params=[top]).to_arrow_table()
        changes, omitted_changes = self._changes(top) if self._selection.changed else (pa.table({}), 0)
        return Stats(
            pa.Table.from_pylist([{name: self._number(name, value) for name, value in overall.items()} | more]),
            self._table("signal", signals, ["found", *losses]).sort_by(
                [("dropped", "descending"), ("signal", "ascending")]
            ),
            self._table("agent", agents, losses).sort_by([("dropped", "descending"), ("agent", "ascending")]),
            by_host.rename_columns(["host", *split[len(endings) :]]),
            self._table("state", self._coverage, ["captures", "kept"]).sort_by(
                [("captures", "descending"), ("state", "ascending")]
            ),
            self._table("cause", self._causes, ["captures"]).sort_by(
                [("captures", "descending"), ("cause", "ascending")]
            ),
            self._table(
                "preset", {name: each for name, each in presets.items() if self._can_tell(PRESETS[name])}, split
            ),
            pa.table({}),
            changes,
            self._selection.noun,
            {"by_host": self._size_of(hosts) - len(by_host), "changes": omitted_changes, "by_value": 0},
        )

    def _can_tell(self, policy: Policy) -> bool:
        return all(view.index.can_tell(policy) for view in self._selection.views)

    def _size_of(self, query: str) -> int:
        return self._database.sql(f"SELECT count(*) FROM ({query})").fetchall()[0][0]

    def _changes(self, top: int) -> tuple[pa.Table, int]:
        """Also give the number of rows that are left out."""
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
            kind = "DOUBLE" if self._is_fraction(name) else "BIGINT"
            for verdict, condition in conditions.items():
                figures["_".join(filter(None, (verdict, name))) or "captures"] = (
                    f"coalesce(sum({amount}) FILTER ({condition}), 0)::{kind}"
                )
        place = len(by) + 1 + list(figures).index(order)
        query = f"SELECT {self._keys(by)}, {', '.join(figures.values())} FROM groups GROUP BY ALL "
        if isinstance(most, Fraction):
            most = ceil(most * self.number_of_values(by))
        query += f"ORDER BY {place} DESC, {len(by) + 1} DESC, 1 LIMIT ?"
        names = [f"by_{name}" if name in (*figures, "documents") else name for name in by]
        return self._database.sql(query, params=[most]).to_arrow_table().rename_columns([*names, *figures])

    def _is_fraction(self, name: str) -> bool:
        return any(name.endswith(each) and pa.types.is_floating(self._schema.field(each).type) for each in self._sums)

    def _number(self, name: str, value: float) -> float:
        return float(value) if self._is_fraction(name) else int(value)

    def _table(self, key: str, counters: dict[str, Counter[str]], columns: list[str]) -> pa.Table:
        numbers = {
            name: pa.array(
                [self._number(name, each[name]) for each in counters.values()],
                pa.float64() if self._is_fraction(name) else pa.int64(),
            )
            for name in columns
        }
        return pa.table({key: pa.array(list(counters), pa.string())} | numbers)


def _amount(column: pa.Array) -> Any:
    """A missing number counts as nothing, whether it is null or, as pandas writes it, NaN."""
    numbers = column.to_numpy(zero_copy_only=False).astype(float)
    return (
        np.nan_to_num(numbers, copy=False, posinf=0, neginf=0)
        if column.null_count or pa.types.is_floating(column.type)
        else numbers
    )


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
