"""One visit to a site: its robots.txt first, and then whatever else is wanted and that file leaves open to us.

Each reply is archived as it comes. A visit that is cut off therefore leaves some files lacking, and the next run asks
for those. Failures are only collected here, since they may turn out to be our own.
"""

import time
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from warcfilter.fetch.addresses import literal_address
from warcfilter.fetch.archive import Archive
from warcfilter.fetch.client import (
    AGENT,
    BROKEN,
    GIVEN_UP,
    NO_ADDRESS,
    NO_CONNECTION,
    NO_LOOK_UP,
    NO_SUCH_NAME,
    OUR_CHOICE,
    TIMED_OUT,
    FetchError,
    Reply,
)
from warcfilter.fetch.connection import Connection, asks_for_a_long_pause, headers_of, is_throttling
from warcfilter.signals import SITE_PATHS, tdmrep
from warcfilter.signals.convention import ROBOTS_TXT, SiteContext, disallowing_rule
from warcfilter.signals.parsers.rule_sets import matchable_path
from warcfilter.signals.parsers.site_file import MAX_SITE_FILE_SIZE, SiteContent, glance_at, parse_site_file
from warcfilter.sites import outcomes
from warcfilter.sites.collecting import redirect_target
from warcfilter.sites.format import FAILED, UNVERIFIED
from warcfilter.sites.history import NEWEST, Answer
from warcfilter.sites.wanted import WantedFiles
from warcfilter.urls import Url, is_web_address, make_url, parse_url
from warcfilter.warc.captures import make_capture

CLOSED = "closed by robots.txt"
NOT_ASKED = "not asked"

_MAX_REDIRECTS = 5  # RFC 9309, 2.3.1.2.
_MOST_LICENCES = 10
_SECONDS_ROBOTS_TXT_HOLDS = 24 * 3600  # RFC 9309, 2.4.
_BYTES_REMEMBERED = 16 << 20
_KEPT_OF_A_PAGE = 256
_KEPT_OF_A_CHALLENGE = 20_000
_MAY_PASS = (TIMED_OUT, NO_CONNECTION, NO_LOOK_UP, BROKEN, GIVEN_UP)
_ENDS_A_VISIT = (FAILED, 429, 503)


@dataclass
class Result:
    """What came of one request."""

    status: int
    """As a store spells it."""
    cause: str = ""
    """Why there was no reply, or why the reply's status alone does not tell what it was."""
    glance: SiteContent = field(default_factory=SiteContent)
    body: bytes = b""
    location: Url | None = None
    sets_a_cookie: bool = False
    may_pass: bool = False
    """Whether it is a failure that may be over by the end of the run."""

    def outcome(self, path: str) -> str:
        """Weigh it as the answer to a request for this path, whichever URL that was redirected to."""
        return self.cause or outcomes.outcome_of(self.status, self.glance, outcomes.syntax_for(path))

    @cached_property
    def content(self) -> SiteContent:
        return parse_site_file(memoryview(self.body))


class _Rules(NamedTuple):
    """What an origin's robots.txt, or the lack of one, lets us ask for."""

    outcome: str
    contents: list[SiteContent]

    def bar_to(self, url: Url, name: str) -> str | None:
        """Tell why a URL must not be asked for on the way to the file of this name, if it must not."""
        site = SiteContext(url, matchable_path(url), frozenset(), {}, (), lambda _: [])
        for content in self.contents:
            for robots in filter(None, (content.robots, content.mended_robots)):
                if disallowing_rule(robots, robots.groups_of.get(AGENT) or robots.groups_of.get("*", ()), site):
                    return CLOSED
        if self.outcome in (*outcomes.FINAL, outcomes.NOT_VERIFIED):
            return None
        # To RFC 9309 such a site has no rules. But it may not want robots, so we ask only for files that bind us.
        is_binding = name == tdmrep.PATH or name not in SITE_PATHS
        return None if self.outcome == outcomes.BLOCKED and is_binding else NOT_ASKED


class ResultCache:
    """Sites share redirect targets and licences. The latest results serve them all."""

    def __init__(self) -> None:
        self._results: OrderedDict[Url | str, Result] = OrderedDict()
        self._size = 0

    def get(self, url: Url) -> Result | None:
        for key in (url.origin, url):
            if key in self._results:
                self._results.move_to_end(key)
                return self._results[key]
        return None

    def put(self, key: Url | str, result: Result) -> None:
        """A result that is put under an origin stands for all its URLs."""
        if key in self._results:
            self._size -= _size_of(self._results[key])
        self._results[key] = result
        self._size += _size_of(result)
        while self._size > _BYTES_REMEMBERED and self._results:
            self._size -= _size_of(self._results.popitem(last=False)[1])


def _size_of(result: Result) -> int:
    return 2000 + 4 * len(result.body)  # The parsed rules may be kept too.


class Visit:
    def __init__(
        self, connection: Connection, archive: Archive, cache: ResultCache, wanted: WantedFiles, done: dict[str, str]
    ) -> None:
        """`done` has the outcomes of the files that an earlier visit of this run has got."""
        self._connection = connection
        self._archive = archive
        self._cache = cache
        self._wanted = wanted
        self._rules: dict[str, _Rules] = {}
        self._has_cookies = False
        """Once a redirect has set one, a URL may answer us otherwise than it did before."""
        self.outcomes = dict(done)
        """What came of each file, by its path or, for a licence, its URL."""
        self.failures: list[tuple[Url, str]] = []
        """The requests that got no reply, each with the cause."""
        self.stored_outcome = ""
        """That of the site's robots.txt, if the store has one that is new enough."""
        self.has_asked = False
        self.deserves_another_turn = False

    async def run(self, spellings: list[Url]) -> None:
        """Visit a site, which has two `spellings` if it lacks a scheme. A URL with a path is only a licence."""
        if spellings[0].path != "/":
            await self._ask_for_all(spellings[0], self._wanted.missing(spellings[0]))
            return
        origin = await self._find_origin(spellings)
        wanted = [url for url in self._wanted.missing(origin) if url.path != ROBOTS_TXT]
        if self._wanted.wants_licences:
            for content in self._rules[origin.origin].contents:
                wanted += self._wanted.missing_licences(origin.origin + ROBOTS_TXT, content)
        await self._ask_for_all(origin, wanted)

    async def _find_origin(self, spellings: list[Url]) -> Url:
        """Get the site's robots.txt from the first of its twins that replies, and give that twin."""
        own = spellings[0]
        twins = twins_of(own)
        # An origin that has lately given no reply need not fail again before its twin's answer is used.
        speakers = twins if self._wanted.was_silent_lately(_robots_txt(own)) else spellings
        for origin in speakers:
            if self._takes_stored_rules(origin):
                return origin
        failed: list[tuple[Url, str]] = []
        for origin in twins:
            if any(_rules_out(url, cause, origin) for url, cause in failed):
                continue
            self.failures = []
            self.deserves_another_turn = False
            rules = await self._rules_of(origin)
            if _robots_txt(origin) not in dict(self.failures[:1]):
                self.failures += failed[:1]
                self.deserves_another_turn |= rules.outcome not in outcomes.ANSWERED and _may_pass(failed)
                self.outcomes.setdefault(ROBOTS_TXT, rules.outcome)
                return origin
            failed += self.failures
        self.failures = failed[:1]
        self.outcomes.setdefault(ROBOTS_TXT, failed[0][1])
        self.deserves_another_turn = _may_pass(failed)
        return own

    def _takes_stored_rules(self, origin: Url) -> bool:
        """Rules that are too old to crawl by will do only if they leave nothing open to ask for."""
        stored = self._wanted.standing_answer(_robots_txt(origin))
        if stored is None:
            return False
        rules = self._with_earlier_rules(origin, stored.outcome, stored.content)
        if not _holds(stored):
            missing = self._wanted.missing(origin)
            if any(url.origin != origin.origin or not rules.bar_to(url, url.path) for url in missing):
                return False
        self.stored_outcome = stored.outcome
        self._rules[origin.origin] = rules
        return True

    def _with_earlier_rules(self, origin: Url, outcome: str, content: SiteContent) -> _Rules:
        """Only a real answer opens what a site had closed to us."""
        contents = [content]
        if outcome not in outcomes.REAL and self._wanted.store:
            contents += [answer.content for answer in self._wanted.store.fetch(str(_robots_txt(origin)), NEWEST)]
        return _Rules(outcome, contents)

    async def _ask_for_all(self, origin: Url, wanted: Iterable[Url]) -> None:
        names = {url: _name_of(url, origin) for url in wanted}
        waiting = [_Request(url, name) for url, name in names.items() if name not in self.outcomes]
        if store := self._wanted.store:  # A file that ends every visit must not keep the others from their turn.
            waiting.sort(key=lambda request: store.last_tried(str(request.url)))
        licences = [request for request in waiting if request.name not in SITE_PATHS]
        self.outcomes |= {request.name: NOT_ASKED for request in licences[_MOST_LICENCES:]}
        waiting = [request for request in waiting if request.name not in self.outcomes]
        has_answered = origin.origin in self._rules and self._rules[origin.origin].outcome in outcomes.FINAL
        while waiting:
            # All that one origin is to be asked goes over one connection.
            waiting.sort(key=lambda request: request.url.origin != self._connection.origin)
            request = waiting.pop(0)
            if bar := (await self._rules_of(request.url)).bar_to(request.url, request.name):
                self.outcomes[request.name] = bar
                if request.name in SITE_PATHS and has_answered:  # The rest of the site counts as checked, but not this.
                    self._archive.add_failure(request.url, bar, was_asked=False)
                continue
            result = await self._ask(request.url)
            outcome = request.note(result)
            if result.status in _ENDS_A_VISIT or result.outcome(request.name) == outcomes.CHALLENGED:
                self._rules[request.url.origin] = _Rules(NOT_ASKED, [])
            if outcome:
                self.outcomes[request.name] = outcome
            else:
                waiting.append(request)

    async def _rules_of(self, url: Url) -> _Rules:
        if url.origin not in self._rules:
            robots_txt = _robots_txt(url)
            stored = self._wanted.standing_answer(robots_txt)
            if stored and _holds(stored):
                self._rules[url.origin] = self._with_earlier_rules(url, stored.outcome, stored.content)
            else:
                self._rules[url.origin] = await self._ask_for_rules(robots_txt)
        return self._rules[url.origin]

    async def _ask_for_rules(self, robots_txt: Url) -> _Rules:
        request = _Request(robots_txt, ROBOTS_TXT)
        outcome = None
        while outcome is None:
            result = await self._ask(request.url)
            outcome = request.note(result)
        if not self._wanted.wants_more_than_robots_txt:  # Then the file need not be parsed.
            return _Rules(outcome, [])
        return self._with_earlier_rules(robots_txt, outcome, result.content)

    async def _ask(self, url: Url) -> Result:
        await self._connection.wait_for_host(url)  # Another visit may be asking for this very URL.
        result = (None if self._has_cookies else self._cache.get(url)) or await self._request(url)
        self._has_cookies |= bool(result.location and result.sets_a_cookie)
        self.has_asked = True
        self.deserves_another_turn |= result.may_pass
        return result

    async def _request(self, url: Url) -> Result:
        try:
            reply = await self._connection.get(url)
        except FetchError as error:
            self.failures.append((url, error.cause))
            return Result(FAILED, error.cause, may_pass=error.cause in _MAY_PASS)
        result = _read(reply)
        self._archive.add_reply(reply)
        if is_throttling(reply) and asks_for_a_long_pause(reply):
            self._cache.put(url.origin, result)
        elif is_throttling(reply) or reply.cut_by in ("time", "disconnect"):
            result.may_pass = True
        elif not (result.location and result.sets_a_cookie):
            self._cache.put(url, result)
        return result


class _Request:
    """The way to one file, through its redirects."""

    def __init__(self, url: Url, name: str) -> None:
        self.url = url
        self.name = name
        self._hops = 0
        self._asked_in_vain = set[Url]()
        self._is_verified = True

    def note(self, result: Result) -> str | None:
        """Give the outcome, or None if there is a next `url` to ask for."""
        self._is_verified &= result.status != UNVERIFIED
        if result.location is None:
            outcome = result.outcome(self.name)
            return outcomes.NOT_VERIFIED if outcome in outcomes.FINAL and not self._is_verified else outcome
        self._asked_in_vain.add(self.url)
        if result.sets_a_cookie:  # With that, the same URL may answer otherwise.
            self._asked_in_vain.clear()
        self._hops += 1
        self.url = result.location
        is_dead_end = self._hops > _MAX_REDIRECTS or self.url in self._asked_in_vain or not is_web_address(self.url)
        return outcomes.DEAD_END if is_dead_end else None


def _holds(stored: Answer) -> bool:
    return stored.as_of > time.time() - _SECONDS_ROBOTS_TXT_HOLDS


def _robots_txt(origin: Url) -> Url:
    return replace(origin, path=ROBOTS_TXT)


def _name_of(url: Url, origin: Url) -> str:
    return url.path if url.origin == origin.origin and url.path in SITE_PATHS else str(url)


def twins_of(origin: Url) -> list[Url]:
    """List an origin and then its twins: the other scheme first, and then with or without `www.`."""
    schemes = [origin.scheme, "http" if origin.scheme == "https" else "https"]
    hosts = [origin.host]
    if not literal_address(origin.host):
        hosts.append(origin.host.removeprefix("www.") if origin.host.startswith("www.") else f"www.{origin.host}")
    return [make_url(scheme, host, origin.port, "/") for host in hosts for scheme in schemes]


def _may_pass(failures: list[tuple[Url, str]]) -> bool:
    return any(cause in _MAY_PASS for _, cause in failures)


def _rules_out(failed: Url, cause: str, twin: Url) -> bool:
    """Whether one origin's failure shows that a twin need not be tried."""
    if cause in (NO_SUCH_NAME, NO_LOOK_UP):  # No name exists below one that does not (RFC 8020).
        return twin.host.endswith(failed.host)
    if cause == NO_ADDRESS:
        return twin.host == failed.host
    return cause in OUR_CHOICE


def _read(reply: Reply) -> Result:
    """Also cut the reply down to what is evidence, since a store must not hold the text of a page."""
    headers = headers_of(reply)
    capture = make_capture(str(reply.url), headers, memoryview(reply.body))
    capture.is_truncated |= bool(reply.cut_by)
    result = Result(outcomes.status_to_store(capture, reply.status, reply.is_verified))
    result.sets_a_cookie = "set-cookie" in headers
    if outcomes.is_challenge(headers):
        result.cause = outcomes.CHALLENGED
    elif 300 <= reply.status < 400 and (target := redirect_target(capture)):
        result.location = parse_url(target)
    if capture.content is None:
        reply.cut_to(b"")
        return result
    if 200 <= reply.status < 300 or outcomes.is_mislabelled(capture, reply.status):
        glance = result.glance = glance_at(capture.content)
        result.body = bytes(capture.content[: MAX_SITE_FILE_SIZE + 1])
        may_be_a_page = glance.is_web_page or not (glance.syntax or reply.url.path in SITE_PATHS)
        if may_be_a_page and not (result.content.robots or result.content.mended_robots or result.content.tdmrep):
            reply.cut_to(
                result.body.lstrip()[: _KEPT_OF_A_CHALLENGE if "challenge" in glance.syntax else _KEPT_OF_A_PAGE]
            )
            result.body = b""
        return result
    reply.cut_to(b"")
    return result
