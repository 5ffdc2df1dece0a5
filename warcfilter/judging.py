"""Brings the conventions, a site store, a deny list and a policy together into verdicts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial

from warcfilter.agents import ALWAYS_LOOKED_UP
from warcfilter.deny import DenyList
from warcfilter.errors import UsageError
from warcfilter.model import DENY_LIST, Coverage, Statement, Verdict
from warcfilter.parsers.patterns import matchable_path
from warcfilter.policy import Policy
from warcfilter.settings import Settings
from warcfilter.signals import SIGNALS, read_capture_statements, read_site_statements
from warcfilter.signals.convention import Visit
from warcfilter.sites.store import SiteStore
from warcfilter.urls import Url, parse_typed_url
from warcfilter.warc.captures import make_capture, parse_date
from warcfilter.warc.headers import make_headers

Headers = Mapping[str, str | Sequence[str]] | Iterable[tuple[str, str]] | Iterable[tuple[bytes, bytes]]


class Judge:
    def __init__(self, policy: Policy, sites: SiteStore | None = None, deny: DenyList | None = None) -> None:
        self.policy = policy
        self.sites = sites
        self.deny = deny
        self.goes_by_url = bool(sites or deny)
        """Whether a capture's URL can add to what it says itself."""
        self._agents = ALWAYS_LOOKED_UP.union(policy.agents)

    @property
    def settings(self) -> Settings:
        sites = (self.sites.facts, tuple(sorted(self._agents))) if self.sites else (None, ())
        return Settings(self.policy, tuple(SIGNALS), self.deny.digest if self.deny else None, *sites)

    def response(
        self, url: str, headers: Headers = (), body: bytes | str | None = b"", fetch_time: datetime | str | None = None
    ) -> Verdict:
        """Judge one HTTP response. Give a repeated header as several pairs, or as a list of lines."""
        body = body.encode(errors="replace") if isinstance(body, str) else body
        content = None if body is None else memoryview(body)
        fields, time = make_headers(_lines(headers)), _time(fetch_time)
        captures = (make_capture(str(each), fields, content) for each in parse_typed_url(url))
        return _firmest([self.reconsider(read_capture_statements(each), each.address, time) for each in captures])

    def url(self, url: str) -> Verdict:
        """Judge by the site's newest files and the deny list alone."""
        return _firmest([self.reconsider([], each, None) for each in parse_typed_url(url)])

    def reconsider(
        self,
        statements: Sequence[Statement],
        url: Url,
        time: datetime | None,
        coverage: Coverage = "unchecked",
    ) -> Verdict:
        """Judge known statements. Our own site store and deny list replace whatever an earlier one added."""
        if self.sites:
            statements = [said for said in statements if said.inherited or not said.from_site]
            files, coverage = self.sites.files(url, time)
            if files or statements:
                fetch = partial(self.sites.fetch, fetched=time)
                visit = Visit(url, matchable_path(url), self._agents, files, statements, fetch)
                statements += read_site_statements(visit)
        if self.deny:
            statements = [said for said in statements if said.inherited or said.signal != DENY_LIST]
            if denied := self.deny.statement(url):
                statements.append(denied)
        return self.decide(statements, coverage)

    def decide(self, statements: Sequence[Statement], coverage: Coverage = "unchecked") -> Verdict:
        if not statements:
            return Verdict(False, None, (), coverage)
        deciding = self.policy.deciding(statements)
        return Verdict(deciding is not None, deciding, tuple(statements), coverage)


def _firmest(verdicts: list[Verdict]) -> Verdict:
    """A URL without a scheme has two readings."""
    return verdicts[-1] if verdicts[-1].dropped and not verdicts[0].dropped else verdicts[0]


def _lines(headers: Headers) -> Iterator[tuple[str, str]]:
    for name, value in headers.items() if hasattr(headers, "items") else headers:
        for line in value if isinstance(value, list | tuple) else [value]:
            yield _text(name), _text(line)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _time(given: datetime | str | None) -> datetime | None:
    time = parse_date(given) if isinstance(given, str) else given
    if given and not time:
        raise UsageError(f"fetch_time {given!r} is not a time such as 2026-05-18T12:00:00Z")
    return time and time.replace(tzinfo=time.tzinfo or UTC)
