"""The one judge, which gives pages, index rows and dataset rows their verdicts.

It asks `evidence.py` for all that was said of a row, and `policy.py` for what that means. It also carries out the
user's choice for rows that could not be checked. It knows no files and writes nothing.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import partial, reduce
from operator import attrgetter
from time import time as present
from typing import Any, Literal, Protocol

import numpy as np
import pyarrow as pa

from warcfilter.agents import ALWAYS_LOOKED_UP
from warcfilter.batches import SHOWN_FIELDS, Batch
from warcfilter.datasets.frames import tables_of
from warcfilter.datasets.keys import Columns, find_keys, web_urls_in
from warcfilter.datasets.pictures import statements_of_pictures
from warcfilter.datasets.table import Table
from warcfilter.dates import UNDATED, as_time, datetime_of, parse_date
from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.model import NOTHING_SAID, UNCHECKED, UNMATCHED, Capture, Findings, Statement, Verdict, add_up
from warcfilter.rules.deny import DenyList
from warcfilter.rules.evidence import Forgettable, Matcher, Sources
from warcfilter.rules.policy import Policy
from warcfilter.rules.settings import Settings
from warcfilter.signals import SIGNALS, read_statements
from warcfilter.sites.format import StoreFacts
from warcfilter.sites.history import NEWEST
from warcfilter.sites.store import SiteStore
from warcfilter.storage.locations import as_list
from warcfilter.urls import Url, parse_typed_url, urls_written_as
from warcfilter.version import REVISION
from warcfilter.warc.captures import make_capture
from warcfilter.warc.records import header_lines


class _WarcioHeaders(Protocol):
    headers: Any


Headers = (
    Mapping[str, str | Sequence[str]]
    | Iterable[tuple[str, str]]
    | Iterable[tuple[bytes, bytes]]
    | _WarcioHeaders
    | None
)
Choice = Literal["fail", "keep", "drop"]
"""What becomes of the rows that could not be checked."""

_DROPPED_AS_UNMATCHED = Statement(UNMATCHED, "any")
_DROPPED_AS_UNCHECKED = Statement(UNCHECKED, "any")
_MISTAKES = ("never asked", "too old")
"""If a store was fetched for the purpose, these mean that a fetch is missing."""


@dataclass(eq=False, repr=False)
class Judge:
    """Holds the rules, and judges any number of responses, URLs or documents by them."""

    policy: Policy
    stores: tuple[SiteStore, ...] = ()
    deny: DenyList | None = None
    forget: tuple[Forgettable, ...] = ()
    indexes: Sequence[Matcher] = ()
    unmatched: Choice = "fail"
    unchecked: Choice | None = None
    """What becomes of rows whose sites were not heard. By default they stay as they are, unless a fetch is missing."""
    max_age: float | None = None
    now: float = field(default_factory=present)
    """Ages count from here, in every process."""
    fetch_command: str = "warcfilter sites fetch DATASET -o STORE"

    def __post_init__(self) -> None:
        self.goes_by_url = bool(self.stores or self.deny or self.forget)
        oldest = 0 if self.max_age is None else max(int(self.now - self.max_age * 86400), UNDATED)
        agents = ALWAYS_LOOKED_UP.union(self.policy.agents)
        self.sources = Sources(self.indexes, self.stores, self.deny, agents, oldest)

    def __reduce__(self) -> tuple[object, ...]:
        return Judge, tuple(getattr(self, attribute.name) for attribute in fields(self))

    @property
    def goes_by_policy_alone(self) -> bool:
        """Whether a stored row's statements are all that its verdict depends on."""
        return not (self.goes_by_url or self.unchecked or self.max_age is not None)

    @property
    def settings(self) -> Settings:
        deny = self.deny.digest if self.deny else None
        sites = reduce(StoreFacts.union, [store.facts for store in self.stores]) if self.stores else None
        agents = tuple(sorted(self.sources.agents)) if sites else ()
        return Settings(
            self.policy,
            tuple(SIGNALS),
            deny,
            sites,
            agents,
            revision=REVISION,
            forgotten=self.forget,
            unchecked=self.unchecked,
            max_age=self.max_age,
        )

    def response(
        self, url: str, headers: Headers = (), body: bytes | str | None = b"", fetch_time: datetime | str | None = None
    ) -> Verdict:
        """Judge one HTTP response. Give a repeated header as several pairs, or as a list of lines."""
        if isinstance(body, str):
            body = body.encode(errors="replace")
        content = None if body is None else memoryview(body)
        lines = header_lines(_lines(headers))
        urls = parse_typed_url(url)
        page_findings = add_up(*(self.read(make_capture(str(page), lines, content)) for page in urls))
        return self.judge(page_findings, urls, _time(fetch_time))

    def url(self, url: str) -> Verdict:
        """Judge a URL by its site's newest files, the deny list, and what any index knows of it."""
        return self.judge(NOTHING_SAID, parse_typed_url(url), NEWEST)

    def document(
        self,
        id: str | int | None = None,
        url: object = None,
        date: datetime | str | None = None,
    ) -> Verdict:
        """Judge one row of a dataset as `apply` would, by its record id, its URL or URLs, and its date."""
        self._need_a_source()
        texts, is_read = web_urls_in(url)
        urls = list(dict.fromkeys(reading for text in texts for reading in urls_written_as(text)))
        row_findings = Findings(unmatched=bool(self.indexes or not urls))
        row_id = None if id is None else str(id)
        findings, answered = self.sources.add_to_row(row_findings, urls, as_time(date), row_id)
        verdict = self.decide(findings if is_read else findings.as_unmatched(), answered)
        if verdict.is_kept_unmatched:
            self._refuse_unmatched(id, url)
        if self.fails_as_unheard(verdict, is_a_document=True):
            raise self._unheard_error(urls, verdict)
        return verdict

    def documents(
        self,
        table: Any,
        *,
        id_column: str | None = None,
        url_column: str | Iterable[str] | None = None,
        date_column: str | None = None,
    ) -> pa.Table:
        """Judge the rows of any Arrow table or frame as `apply` would, and give a row of the verdict for each."""
        self._need_a_source()
        columns = Columns(id_column, tuple(as_list(url_column)), date_column)
        results = []
        for rows in tables_of(table, columns):
            batch = self.judge_rows(rows, columns)
            results.append(pa.record_batch(list(map(batch.column, SHOWN_FIELDS)), pa.schema(SHOWN_FIELDS).names))
        return pa.Table.from_batches(results, pa.schema(SHOWN_FIELDS))

    def judge_rows(self, rows: Table, columns: Columns) -> Batch:
        """Judge rows that a program has handed over, and raise an error if one must not pass unchecked."""
        batch = Batch()
        keys = find_keys(rows, columns, batch, needs_match=bool(self.indexes))
        if rows.arrow is not None:
            batch.add(statements_of_pictures(rows.arrow, self.read))
        verdicts = self.judge_batch(batch).verdicts
        for row in np.flatnonzero(verdicts.where(attrgetter("is_kept_unmatched")))[:1].tolist():
            self._refuse_unmatched(keys.ids[row].as_py(), keys.urls[row].as_py())
        self.refuse_unheard(batch, are_documents=True)
        return batch

    def fails_as_unheard(self, verdict: Verdict, is_a_document: bool) -> bool:
        """Whether a row must not pass, because one of its sites was not heard."""
        if verdict.dropped or verdict.unheard is None:
            return False
        if self.unchecked:
            return self.unchecked == "fail"
        return is_a_document and verdict.unheard in _MISTAKES and any(store.is_fetched for store in self.stores)

    def refuse_unheard(self, batch: Batch, are_documents: bool) -> None:
        """Raise an error for the first row that must not pass because one of its sites was not heard."""
        fails = batch.verdicts.where(partial(self.fails_as_unheard, is_a_document=are_documents))
        for row in np.flatnonzero(fails)[:1].tolist():
            urls = batch.subjects.parsed(np.flatnonzero(batch.subjects.rows == row))
            raise self._unheard_error(urls, batch.verdicts.distinct[batch.verdicts.places[row]])

    def _unheard_error(self, urls: Sequence[Url], verdict: Verdict) -> WarcfilterError:
        row = " with ".join(f"{url!s:.200}" for url in urls[:3]) or "a row without a URL"
        remedy = f"run `{self.fetch_command}`, or " if verdict.unheard in _MISTAKES else ""
        return WarcfilterError(f"{row} is unchecked ({verdict.unheard}); {remedy}use --unchecked keep or drop")

    def _need_a_source(self) -> None:
        if not (self.indexes or self.goes_by_url):
            raise UsageError("judging a document needs an index, a site store or a deny list")

    @property
    def unmatched_words(self) -> tuple[str, str]:
        """What is wrong with a row that cannot be checked, and what else than `unmatched` would mend that."""
        if not self.indexes:
            return "no URL that can be read, so never checked", "name another column with --url-column"
        if all(index.is_list for index in self.indexes):
            return "not on the list, which holds only opt-outs, so not known to be clean", "give a whole index"
        return "no capture in the index but for any errors or redirects, so never checked", "scan the WARC files too"

    def _refuse_unmatched(self, record_id: object, url: object) -> None:
        if self.unmatched == "fail":
            problem, remedy = self.unmatched_words
            raise WarcfilterError(
                f"the document {record_id} (URL {url}) is unmatched ({problem}); "
                f'{remedy}, or pass unmatched="keep" or "drop"'
            )

    def read(self, capture: Capture) -> Findings:
        """Give what a capture says itself."""
        return self.sources.with_unread_licences(read_statements(capture))

    def without_forgotten(self, stored: Findings) -> Findings:
        return self.sources.without(self.forget, stored) if self.forget else stored

    def judge_batch[AnyBatch: Batch](self, batch: AnyBatch) -> AnyBatch:
        """Fill in the verdicts, by what is known of each row and what the sources add to that."""
        is_unreadable = np.zeros(len(batch), bool)
        is_unreadable[list(batch.unreadable)] = True
        findings = self.sources.add_to_batch(batch).map_where(is_unreadable, Findings.as_unmatched)
        batch.verdicts = findings.map(self.decide)
        return batch

    def judge(self, known: Findings, urls: Sequence[Url], time: int | None) -> Verdict:
        """Judge one row, by what is known of it and what the sources add to that. Its first URL is its page."""
        verdict = self.decide(*self.sources.add_to_row(known, urls, time))
        if self.fails_as_unheard(verdict, is_a_document=False):
            raise self._unheard_error(urls, verdict)
        return verdict

    def decide(self, findings: Findings, answered: int = 0) -> Verdict:
        """Apply the policy to all that is known to have been said."""
        statements = findings.statements
        if findings.unmatched and self.unmatched == "drop":
            statements += (_DROPPED_AS_UNMATCHED,)
        if self.unchecked:  # This choice takes the place of an earlier run's.
            statements = tuple(statement for statement in statements if statement.signal != UNCHECKED)
        if findings.unheard and self.unchecked == "drop":
            statements += (_DROPPED_AS_UNCHECKED,)
        deciding = self.policy.deciding(statements) if statements else None
        return Verdict(
            statements,
            findings.robots_txt,
            findings.unmatched,
            findings.unheard,
            dropped=deciding is not None,
            deciding=deciding,
            site_answered=datetime_of(answered),
        )

    def drops(self, statement: Statement) -> bool:
        return bool(self.policy.dropping([statement]))


def _lines(given: Headers) -> Iterator[tuple[str, str]]:
    """Give the name and the value of each header line, from any of the shapes that `Headers` allows."""
    headers: Any = getattr(given, "headers", given) or ()
    pairs = headers.items() if hasattr(headers, "items") else headers
    for name, value in pairs:
        lines = value if isinstance(value, list | tuple) else [value]
        for line in lines:
            yield _text(name), " ".join(_text(line).split())


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _time(given: datetime | str | None) -> int | None:
    time = as_time(given)
    if isinstance(given, str) and given and not (time or parse_date(given)):
        raise UsageError(f"{given!r} is not a time such as 2026-05-18T12:00:00Z")
    return time
