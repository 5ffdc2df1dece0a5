"""Consecutive captures or dataset rows as columns, and the reading that yields them. Knows no format and no rule.

Thousands of rows share a few hundred distinct findings, once the evidence is left aside. So a column of findings
holds each distinct value once, and a number for each row. Whatever follows from findings is worked out for the
distinct ones. A row's evidence is fetched only when it is asked for, as the JSON text that an index stores.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field
from xxhash import xxh3_64_intdigest

from warcfilter.arrays import NO_NUMBERS, Hashes, Mask, Numbers, as_mask, as_numbers, distinct
from warcfilter.dates import UNDATED
from warcfilter.model import (
    GAPS,
    NEVER_CHECKED,
    NOTHING_SAID,
    Findings,
    Statement,
    Verdict,
    add_up,
    decode_statements,
    encode_evidence,
)
from warcfilter.subjects import Subjects

Quote = Callable[[Numbers], list[bytes | None]]
"""Gives the evidence on the values at some positions, each of which has statements."""

_POSITION = r"^.{0,15}$|[/_:#-]\d{1,9}$"
"""A short id, or a row number after a file's name, would match the rows of any other dataset."""
_URN = r"^urn:[^/#_]*$"


class FindingsColumn[Value: Findings]:
    """The findings or the verdicts of many rows, or of many subjects."""

    def __init__(self, distinct: list[Value], places: Numbers, quote: Quote | None = None) -> None:
        """Without a `quote`, the `distinct` values hold their evidence themselves."""
        self.distinct = distinct
        self.places = places
        self._quote = quote

    @classmethod
    def of(cls, values: Sequence[Value]) -> Self:
        by_identity = {id(value): value for value in values}
        place_of = {identity: place for place, identity in enumerate(by_identity)}
        places = np.fromiter(map(place_of.__getitem__, map(id, values)), np.int64, len(values))
        return cls(list(by_identity.values()), places)

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Value]:
        return iter(self.in_full(np.arange(len(self))))

    def where(self, test: Callable[[Value], object]) -> Mask:
        """Tell which values pass a test that does not look at evidence."""
        return np.array([bool(test(value)) for value in self.distinct], bool)[self.places]

    def to_arrow(self, function: Callable[[Value], object], kind: pa.DataType) -> pa.Array:
        """Make a column by a function that does not look at evidence."""
        return pa.array(list(map(function, self.distinct)), kind).take(self.places)

    def counted(self) -> Iterator[tuple[Value, int]]:
        """Give each distinct value that occurs, and how often it does."""
        counts = np.bincount(self.places, minlength=len(self.distinct)).tolist()
        return ((value, count) for value, count in zip(self.distinct, counts, strict=True) if count)

    @property
    def is_speaking(self) -> Mask:
        """Which values have any statement."""
        return self.where(attrgetter("statements"))

    def evidence(self, positions: Numbers) -> list[bytes | None]:
        """Give the evidence on values that have statements."""
        if self._quote:
            return self._quote(positions)
        places = self.places[positions].tolist()
        texts = {place: encode_evidence(self.distinct[place].statements) for place in set(places)}
        return list(map(texts.__getitem__, places))

    def in_full(self, positions: Numbers) -> list[Value]:
        """Give the values at any positions, with their evidence."""
        values = list(map(self.distinct.__getitem__, self.places[positions].tolist()))
        if self._quote and (speaking := [n for n, value in enumerate(values) if value.statements]):
            for n, evidence in zip(speaking, self._quote(positions[speaking]), strict=True):
                values[n] = values[n].with_evidence(evidence)
        return values

    def take(self, positions: Numbers) -> FindingsColumn[Value]:
        if not self._quote:
            return FindingsColumn(self.distinct, self.places[positions])
        return FindingsColumn(self.distinct, self.places[positions], lambda some: self.evidence(positions[some]))

    def map[NewValue: Findings](self, function: Callable[[Value], NewValue]) -> FindingsColumn[NewValue]:
        """Apply a function that leaves the evidence as it is."""
        return FindingsColumn(list(map(function, self.distinct)), self.places, self._quote)

    def map_where(self, mask: Mask, function: Callable[[Value], Value]) -> FindingsColumn[Value]:
        """Apply such a function only to the values under a mask."""
        if not mask.any():
            return self
        old_places = self.places[mask]
        examples, new_places = distinct(old_places)
        results = [function(self.distinct[place]) for place in old_places[examples].tolist()]
        places = self.places.copy()
        places[mask] = len(self.distinct) + new_places
        return FindingsColumn(self.distinct + results, places, self._quote)

    def map_with(self, codes: Numbers, function: Callable[[Value, int], Value]) -> FindingsColumn[Value]:
        """Apply such a function to each value and the small number at its position."""
        examples, places = distinct(self.places * (1 + codes.max(initial=0)) + codes)
        pairs = zip(self.places[examples].tolist(), codes[examples].tolist(), strict=True)
        return FindingsColumn([function(self.distinct[place], code) for place, code in pairs], places, self._quote)

    def edit(self, function: Callable[[Value], Value]) -> FindingsColumn[Value]:
        """Apply a function that needs the evidence, or changes it. Only values with statements can do either."""
        values = list(map(function, self.distinct))
        if not self._quote:
            return FindingsColumn(values, self.places)
        speaking = np.flatnonzero(self.is_speaking)
        places = self.places.copy()
        places[speaking] = len(values) + np.arange(len(speaking))
        return FindingsColumn(values + list(map(function, self.in_full(speaking))), places)


class Testimony(NamedTuple):
    """What one source has found of some rows. A row may occur any number of times."""

    rows: Numbers
    findings: FindingsColumn[Findings]

    @classmethod
    def of_every_row(cls, findings: FindingsColumn[Findings]) -> Testimony:
        return cls(np.arange(len(findings)), findings)

    @classmethod
    def of_subjects(cls, subjects: Subjects, numbers: Numbers, findings: FindingsColumn[Findings]) -> Testimony:
        """Pass on to their rows what was found of some subjects. Where a row has several, statements name theirs."""
        if subjects.is_first.all():
            return cls(subjects.rows[numbers], findings)
        is_original = as_mask(subjects.copies.is_valid())[numbers]
        unnamed = findings.map_where(~subjects.is_page[numbers], Findings.only_statements)
        unnamed = unnamed.map_where(is_original, Findings.for_a_copy)

        def quote(positions: Numbers) -> list[bytes | None]:
            evidence = list(findings.evidence(positions))
            shared = np.flatnonzero(~subjects.is_alone[numbers[positions]])
            named = subjects.take(numbers[positions[shared]])
            places = findings.places[positions[shared]].tolist()
            for n, place, url, copy in zip(
                shared.tolist(), places, named.urls.to_pylist(), named.copies.to_pylist(), strict=True
            ):
                said = findings.distinct[place].with_evidence(evidence[n])
                evidence[n] = encode_evidence((said.for_a_copy(url, copy) if copy else said.about(url)).statements)
            return evidence

        return cls(subjects.rows[numbers], FindingsColumn(unnamed.distinct, unnamed.places, quote))


def add_up_columns(first: FindingsColumn[Findings], others: Sequence[Testimony]) -> FindingsColumn[Findings]:
    """Call `add_up` on all that was found of each row, but only once for each distinct combination."""
    others = [testimony for testimony in others if len(testimony.rows)]
    if not others:
        return first
    testimonies = [Testimony.of_every_row(first), *others]
    examples, places = distinct(_combinations(testimonies, len(first)))
    collected: list[list[Findings]] = [[] for _ in examples]
    for testimony in testimonies:
        positions, owners = _entries_of(testimony.rows, examples, len(first))
        for owner, place in zip(owners.tolist(), testimony.findings.places[positions].tolist(), strict=True):
            collected[owner].append(testimony.findings.distinct[place])
    sums = [add_up(*several) for several in collected]
    return FindingsColumn(sums, places, partial(_all_evidence, testimonies))


def _combinations(testimonies: list[Testimony], size: int) -> Hashes:
    """Give each row a code that it shares with the rows of which the same was found, in whatever order.

    It is a sum of hashes. A cheaper scrambling of small numbers would not do, since twice one may equal another.
    """
    codes = np.zeros(size, np.uint64)
    number_of: dict[Findings, int] = {}
    for rows, findings in testimonies:
        numbers = [number_of.setdefault(value, len(number_of)) for value in findings.distinct]
        hashes = np.array([xxh3_64_intdigest(b"%d" % number) for number in numbers], np.uint64)
        np.add.at(codes, rows, hashes[findings.places])
    return codes


def _entries_of(rows: Numbers, wanted: Numbers, size: int) -> tuple[Numbers, Numbers]:
    """Give the positions of the rows that are among some distinct wanted ones, and which of those each is."""
    owner_of = np.full(size, -1)
    owner_of[wanted] = np.arange(len(wanted))
    owners = owner_of[rows]
    positions = np.flatnonzero(owners >= 0)
    return positions, owners[positions]


def _all_evidence(testimonies: list[Testimony], wanted: Numbers) -> list[bytes | None]:
    """Most rows have evidence from one source, whose text then serves as it is."""
    rows, places = np.unique(wanted, return_inverse=True)
    evidence: list[bytes | None] = [None] * len(rows)
    later: dict[int, list[bytes]] = {}
    for testimony in testimonies:
        speaking = np.flatnonzero(testimony.findings.is_speaking)
        positions, owners = _entries_of(testimony.rows[speaking], rows, len(testimonies[0].rows))
        if not len(positions):
            continue
        for owner, text in zip(owners.tolist(), testimony.findings.evidence(speaking[positions]), strict=True):
            if evidence[owner] is None:
                evidence[owner] = text
            elif text and text != evidence[owner]:
                later.setdefault(owner, []).append(text)
    for owner, texts in later.items():
        several = [Findings(decode_statements(text)) for text in (evidence[owner], *texts) if text]
        evidence[owner] = encode_evidence(add_up(*several).statements)
    return list(map(evidence.__getitem__, places.tolist()))


_NO_IDS = pa.nulls(0, pa.string())
_NO_FINDINGS: FindingsColumn[Any] = FindingsColumn([], NO_NUMBERS)


class Batch(Struct, gc=False):
    """Consecutive captures or dataset rows of one input."""

    ids: pa.Array = _NO_IDS
    """The ids by which an index may know the rows."""
    subjects: Subjects = Subjects(NO_NUMBERS, _NO_IDS, _NO_IDS, _NO_IDS)
    times: Numbers = field(default_factory=NO_NUMBERS.copy)
    """When each row was fetched, in milliseconds, or 0 if that is unknown."""
    findings: FindingsColumn[Findings] = _NO_FINDINGS
    """What is known of each row before the judge asks its sources."""
    answered: Numbers = field(default_factory=NO_NUMBERS.copy)
    """The second at which each row's site last answered, or 0. It is empty until an index or the judge has told."""
    unreadable: dict[int, str] = field(default_factory=dict)
    """The rows with a value in a URL column that could not be read, each with that column and value."""
    verdicts: FindingsColumn[Verdict] = _NO_FINDINGS
    """The judge fills these in."""
    matched_by_url: int = 0

    def __len__(self) -> int:
        return len(self.times)

    def column(self, field: pa.Field) -> pa.Array:
        """Give of each row's verdict the attribute that has this field's name, unless that needs its evidence."""
        if field.name == "site_answered":
            return pa.array(1000 * self.answered, field.type, mask=self.answered <= UNDATED)
        return self.verdicts.to_arrow(attrgetter(field.name), field.type)

    def add(self, said: Mapping[int, Sequence[Statement]]) -> None:
        """Add what the format itself shows of some rows."""
        rows = [row for row, statements in said.items() if statements]
        findings = FindingsColumn.of([Findings(tuple(said[row]), unmatched=True) for row in rows])
        self.findings = add_up_columns(self.findings, [Testimony(np.array(rows, np.int64), findings)])

    def set_documents(self, ids: pa.Array, subjects: Subjects, times: Numbers, needs_match: bool) -> None:
        """Hold the rows of a dataset. One counts as checked by its URL, unless it `needs_match` in an index."""
        self.ids = _without_positions(ids)
        self.subjects = subjects
        self.times = times
        places = np.zeros(len(times), np.int64)
        if not needs_match:
            places[subjects.rows] = 1
        self.findings = FindingsColumn([NEVER_CHECKED, NOTHING_SAID], places)


OUTCOME_FIELDS = [
    pa.field("outcome", pa.string()),
    pa.field("unchecked_cause", pa.string()),
    pa.field("site_answered", pa.timestamp("ms", "UTC")),
]
SHOWN_FIELDS = [
    pa.field("dropped", pa.bool_()),
    pa.field("reason", pa.string()),
    pa.field("signals", pa.list_(pa.string())),
    *OUTCOME_FIELDS,
]
"""What a user's own table is told of each row."""


def outcome_columns(dropped: pa.Array, unmatched: pa.Array, unheard: pa.Array) -> dict[str, pa.Array]:
    """Work out the outcome of stored rows, and its cause. A row that may be unmatched counts as one."""
    cases = product(GAPS, (False, True), (False, True))
    verdicts = [
        Verdict(unheard=gap, unmatched=lacks_match, dropped=is_dropped) for gap, lacks_match, is_dropped in cases
    ]
    gaps = as_numbers(pc.index_in(unheard.cast(pa.string()), pa.array(GAPS, pa.string())))
    column = FindingsColumn(verdicts, 4 * gaps + 2 * as_mask(unmatched.fill_null(True)) + as_mask(dropped))
    return {name: column.to_arrow(attrgetter(name), pa.string()) for name in ("outcome", "unchecked_cause")}


def _without_positions(ids: pa.Array) -> pa.Array:
    is_bracketed = pc.ends_with(ids, ">")
    if not is_bracketed.false_count:
        return ids
    is_urn = as_mask(is_bracketed) | as_mask(pc.match_substring_regex(ids, _URN))
    is_position = as_mask(pc.match_substring_regex(ids, _POSITION)) & ~is_urn
    return pc.if_else(is_position, None, ids)


class Reading[AnyBatch: Batch]:
    """One pass over one input. A new kind of input is a subclass of this, and nothing else."""

    holds_documents = False
    """Whether its rows are a dataset's, and not a crawler's captures."""

    def batches(self) -> Iterator[AnyBatch]:
        raise NotImplementedError

    def link(self, judged: Iterable[AnyBatch]) -> Iterable[AnyBatch]:
        """Pass verdicts on to the records that depend on others, and keep the order."""
        return judged

    def write_kept(self, batch: AnyBatch) -> None:
        """Add what is kept to the filtered file, if one is being written."""

    def index_columns(self, batch: AnyBatch) -> dict[str, Any]:
        """Give the batch's values for those columns of the index that depend on the format."""
        raise NotImplementedError

    def let_go(self, batch: AnyBatch) -> None:
        """Free what a batch that is through still holds, before the next is read."""

    def finish(self, receipt: Any) -> None:
        """Complete the filtered file, and add to the input's receipt what only the format knows."""
