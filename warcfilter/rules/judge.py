"""The one judge, which gives pages, index rows and dataset rows their verdicts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Protocol

from warcfilter.agents import ALWAYS_LOOKED_UP
from warcfilter.dates import as_time, parse_date
from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.model import (
    NEVER_CHECKED,
    NOTHING_SAID,
    UNMATCHED,
    AnyBatch,
    Batch,
    Findings,
    Statement,
    Verdict,
    add_up,
    map_shared,
)
from warcfilter.rules.by_url import Forgettable, UrlRules
from warcfilter.rules.deny import DenyList
from warcfilter.rules.policy import Policy
from warcfilter.rules.settings import Settings
from warcfilter.signals import SIGNALS, read_statements
from warcfilter.sites.store import NEWEST, SiteStore
from warcfilter.urls import Url, parse_typed_url, urls_in
from warcfilter.version import REVISION
from warcfilter.warc.captures import make_capture
from warcfilter.warc.records import header_lines

if TYPE_CHECKING:
    import pyarrow as pa


class _WarcioHeaders(Protocol):
    headers: Any


Headers = (
    Mapping[str, str | Sequence[str]]
    | Iterable[tuple[str, str]]
    | Iterable[tuple[bytes, bytes]]
    | _WarcioHeaders
    | None
)
Unmatched = Literal["fail", "keep", "drop"]


_DROPPED_AS_UNMATCHED = Statement(UNMATCHED, "any")


class Matcher(Protocol):
    """An index in which dataset rows can be looked up."""

    is_list: bool

    def look_up(self, batch: Batch) -> tuple[list[Findings | None], list[int]]:
        """Give the findings on each row's captures, if it has any, and the positions of those found by id."""


@dataclass(eq=False, repr=False)
class Judge:
    """Holds the rules, and judges any number of responses, URLs or documents by them."""

    policy: Policy
    sites: SiteStore | None = None
    deny: DenyList | None = None
    forget: tuple[Forgettable, ...] = ()
    indexes: Sequence[Matcher] = ()
    unmatched: Unmatched = "fail"

    def __post_init__(self) -> None:
        self.goes_by_url = bool(self.sites or self.deny or self.forget)
        self._agents = ALWAYS_LOOKED_UP.union(self.policy.agents)
        self._by_url = UrlRules(self.sites, self.deny, self._agents, self.forget)

    def __reduce__(self) -> tuple[object, ...]:
        return Judge, (self.policy, self.sites, self.deny, self.forget, self.indexes, self.unmatched)

    @property
    def settings(self) -> Settings:
        deny, facts = self.deny.digest if self.deny else None, self.sites.facts if self.sites else None
        agents = tuple(sorted(self._agents)) if facts else ()
        return Settings(self.policy, tuple(SIGNALS), deny, facts, agents, revision=REVISION, forgotten=self.forget)

    def response(
        self, url: str, headers: Headers = (), body: bytes | str | None = b"", fetch_time: datetime | str | None = None
    ) -> Verdict:
        """Judge one HTTP response. Give a repeated header as several pairs, or as a list of lines."""
        body = body.encode(errors="replace") if isinstance(body, str) else body
        content = None if body is None else memoryview(body)
        fields, time = header_lines(_lines(headers)), _time(fetch_time)
        captures = (make_capture(str(each), fields, content) for each in parse_typed_url(url))
        return self._with_indexes(url, [self.judge(read_statements(each), each.address, time) for each in captures])

    def url(self, url: str) -> Verdict:
        """Judge a URL by its site's newest files, the deny list, and what any index knows of it."""
        return self._with_indexes(url, [self.judge(NOTHING_SAID, each, NEWEST) for each in parse_typed_url(url)])

    def _with_indexes(self, url: str, verdicts: list[Verdict]) -> Verdict:
        if len(verdicts) == 1 and not self.indexes:
            return verdicts[0]
        batch = Batch(times=[None])
        batch.identify([None], [url], {})
        return self.decide(add_up(*verdicts, *filter(None, (index.look_up(batch)[0][0] for index in self.indexes))))

    def document(
        self,
        id: str | int | None = None,
        url: object = None,
        date: datetime | str | None = None,
    ) -> Verdict:
        """Judge one row of a dataset as `apply` would, by its record id, its URL or URLs, and its date."""
        self._need_a_source()
        urls, is_read = urls_in(url)
        batch = Batch(times=[as_time(date)], unreadable={} if is_read else {0: ""})
        batch.identify([None if id is None else str(id)], urls[:1] or [None], {0: urls[1:]})
        [verdict] = self.judge_batch(batch).verdicts
        self.refuse_unchecked(verdict, id, url)
        return verdict

    def documents(
        self,
        table: Any,
        *,
        id_column: str | None = None,
        url_column: str | Iterable[str] | None = None,
        date_column: str | None = None,
    ) -> "pa.Table":
        """Judge the rows of any Arrow table or frame as `apply` would, and give `dropped`, `reason` and `signals`."""
        from warcfilter.rules.tables import judge_table

        self._need_a_source()
        urls = (url_column,) if isinstance(url_column, str) else tuple(url_column or ())
        return judge_table(table, (id_column, urls, date_column), self.judge_batch, self.refuse_unchecked)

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
        return "no capture in the index, so never checked", "scan the WARC files too"

    def refuse_unchecked(self, verdict: Verdict, record_id: object, url: object) -> None:
        if verdict.is_kept_unchecked and self.unmatched == "fail":
            problem, remedy = self.unmatched_words
            raise WarcfilterError(
                f"the document {record_id} (URL {url}) is unmatched ({problem}); "
                f'{remedy}, or pass unmatched="keep" or "drop"'
            )

    def judge_batch(self, batch: AnyBatch) -> AnyBatch:
        """Add what the indexes, the site files and the deny list know to each page's findings, and decide."""
        if self.indexes:
            self._add_indexes(batch)
        for n in batch.unreadable:
            batch.findings[n] = Findings(batch.findings[n].statements, batch.findings[n].robots_txt, unmatched=True)
        findings = self._by_url.add_to(batch) if self.goes_by_url else batch.findings
        batch.verdicts = map_shared(self.decide, findings)
        return batch

    def _add_indexes(self, batch: Batch) -> None:
        """With an index at hand, only an index can say that a row's page was checked."""
        known = [
            Findings(own.statements, unmatched=True) if own.statements else NEVER_CHECKED for own in batch.findings
        ]
        by_id: set[int] = set()
        for index in self.indexes:
            found, positions = index.look_up(batch)
            pairs = zip(known, found, strict=True)
            known = [(new if old is NEVER_CHECKED else add_up(old, new)) if new else old for old, new in pairs]
            by_id.update(positions)
        batch.findings = known
        batch.matched_by_url = sum(not each.unmatched for n, each in enumerate(known) if n not in by_id)

    def judge(self, own: Findings, url: Url | None, time: int | None) -> Verdict:
        """Judge one page by its own statements, its site's files and the deny list."""
        return self.decide(self._by_url.add(own, [url], time) if url and self.goes_by_url else own)

    def decide(self, findings: Findings) -> Verdict:
        """Apply the policy to all that is known to have been said."""
        statements = findings.statements
        if findings.unmatched and self.unmatched == "drop":
            statements += (_DROPPED_AS_UNMATCHED,)
        deciding = self.policy.deciding(statements) if statements else None
        return Verdict(statements, findings.robots_txt, findings.unmatched, deciding is not None, deciding)

    def drops(self, statement: Statement) -> bool:
        return bool(self.policy.dropping([statement]))


def _lines(given: Headers) -> Iterator[tuple[str, str]]:
    headers: Any = getattr(given, "headers", given) or ()
    for name, value in headers.items() if hasattr(headers, "items") else headers:
        for line in value if isinstance(value, list | tuple) else [value]:
            yield _text(name), " ".join(_text(line).split())


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _time(given: datetime | str | None) -> int | None:
    time = as_time(given)
    if isinstance(given, str) and given and not (time or parse_date(given)):
        raise UsageError(f"{given!r} is not a time such as 2026-05-18T12:00:00Z")
    return time
