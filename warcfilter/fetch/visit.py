"""One visit to a site: its robots.txt first, and then whatever else is wanted and that file leaves open to us."""

import time
from collections import OrderedDict
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from warcfilter.fetch.archive import Archive
from warcfilter.fetch.client import AGENT, Connection, FetchError, Reply
from warcfilter.signals import rsl
from warcfilter.signals.convention import ROBOTS_TXT, SiteContext, disallowing_rule
from warcfilter.signals.parsers.robots import RobotsFile
from warcfilter.signals.parsers.rule_sets import matchable_path
from warcfilter.signals.parsers.site_file import MAX_SITE_FILE_SIZE, SiteContent, parse_site_file
from warcfilter.sites.collecting import redirect_target
from warcfilter.sites.store import SiteStore
from warcfilter.urls import Url, is_web_address, parse_url, resolve
from warcfilter.warc.captures import make_capture
from warcfilter.warc.records import header_lines

_MAX_REDIRECTS = 5  # RFC 9309, 2.3.1.2.
_MOST_LICENCES = 10
_SECONDS_ROBOTS_TXT_HOLDS = 24 * 3600  # RFC 9309, 2.4.
_REMEMBERED = 2000
_KEPT_OF_A_PAGE = {("page",): 256, ("challenge",): 20_000}
_BUSY = (429, 503)


class Answer(NamedTuple):
    """What matters of a reply once it is archived."""

    status: int
    location: Url | None = None
    robots: tuple[RobotsFile, ...] = ()
    is_whole: bool = True
    is_challenge: bool = False

    @property
    def welcomes_us(self) -> bool:
        """Whether a reply to the request for robots.txt lets us ask for more."""
        is_file = 200 <= self.status < 300 and self.status != 202 and self.is_whole and not self.is_challenge
        return is_file or self.status in (404, 410)

    def allows(self, url: Url) -> bool:
        site = SiteContext(url, matchable_path(url), frozenset(), {}, (), lambda _: [])
        for robots in self.robots:
            if disallowing_rule(robots, robots.groups_of.get(AGENT) or robots.groups_of.get("*", ()), site):
                return False
        return self.welcomes_us


class Memory:
    """Sites share redirect targets and licences, and a host has two schemes. The latest answers serve them all."""

    def __init__(self) -> None:
        self._answers: OrderedDict[object, Answer] = OrderedDict()

    def get(self, key: object) -> Answer | None:
        if key in self._answers:
            self._answers.move_to_end(key)
        return self._answers.get(key)

    def put(self, key: object, answer: Answer) -> None:
        self._answers[key] = answer
        if len(self._answers) > _REMEMBERED:
            self._answers.popitem(last=False)


class Visit:
    def __init__(self, connection: Connection, archive: Archive, memory: Memory, store: SiteStore | None) -> None:
        self._connection, self._archive, self._memory, self._store = connection, archive, memory, store
        self._rules: dict[str, Answer] = {}
        """The robots.txt of each origin that this visit has come by."""
        self.has_answer = False
        """Whether the network has brought any reply."""

    async def run(self, origin: Url, wanted: list[Url], wants_licence: Callable[[str], bool]) -> None:
        """Raises `FetchError` if the origin gives no reply about its robots.txt."""
        robots_txt = replace(origin, path=ROBOTS_TXT)
        rules = await self._rules_of(origin, may_be_stored=robots_txt not in wanted)
        if not rules.welcomes_us:
            return
        named = (resolve(str(robots_txt), link) for robots in rules.robots for link, _ in rsl.licences_in(robots))
        licences = islice(filter(wants_licence, dict.fromkeys(named)), _MOST_LICENCES)
        waiting = [(url, 0) for url in dict.fromkeys([*wanted, *map(parse_url, licences)]) if url != robots_txt]
        while waiting:
            # All that this origin is to be asked goes over one connection.
            waiting.sort(key=lambda each: each[0].origin != self._connection.origin)
            url, hops = waiting.pop(0)
            if (location := await self._ask_if_allowed(url)) and hops < _MAX_REDIRECTS:
                waiting.append((location, hops + 1))

    async def _ask_if_allowed(self, url: Url) -> Url | None:
        """Give the URL that it redirects to, if any. After a failure, its origin is asked for nothing more."""
        try:
            if is_web_address(url) and (await self._rules_of(url)).allows(url):
                answer = await self._ask(url)
                if answer.status >= 500 or answer.status in _BUSY or answer.is_challenge:
                    self._rules[url.origin] = Answer(0)
                return answer.location
        except FetchError as error:
            self._archive.add_failure(url, str(error))
            self._rules[url.origin] = Answer(0)
        return None

    async def _rules_of(self, url: Url, may_be_stored: bool = True) -> Answer:
        if url.origin not in self._rules:
            robots_txt = replace(url, path=ROBOTS_TXT)
            self._rules[url.origin] = (may_be_stored and self._stored(robots_txt)) or await self._follow(robots_txt)
        return self._rules[url.origin]

    async def _follow(self, url: Url) -> Answer:
        answer = await self._ask(url)
        for _ in range(_MAX_REDIRECTS):
            if answer.location and is_web_address(answer.location):
                answer = await self._ask(answer.location)
        return answer

    def _stored(self, robots_txt: Url) -> Answer | None:
        latest = self._store.latest_reply(str(robots_txt)) if self._store else None
        if not latest or latest.time < time.time() - _SECONDS_ROBOTS_TXT_HOLDS:
            return None
        return _answer_of(latest.status, latest.content, not latest.is_cut)

    async def _ask(self, url: Url) -> Answer:
        await self._connection.wait_for_turn(url)
        if answer := self._memory.get(url.host) or self._memory.get(url):
            return answer
        reply = await self._connection.get(url)
        self.has_answer = True
        answer = _read(reply)
        self._archive.add_reply(reply)
        # A host that is busy is left alone, whatever would be asked of it.
        self._memory.put(url.host if answer.status in _BUSY else url, answer)
        return answer


def _read(reply: Reply) -> Answer:
    """Also cut the reply down to what is evidence, since a store must not hold the text of a page."""
    headers = header_lines((name.decode("latin-1"), value.decode("latin-1")) for name, value in reply.headers)
    headers.pop("transfer-encoding", None)
    capture = make_capture(str(reply.url), headers, memoryview(reply.body))
    if not 200 <= reply.status < 300 or capture.content is None:
        location = redirect_target(capture) if 300 <= reply.status < 400 else ""
        _cut(reply, b"" if capture.content is not None else reply.body[:1024])
        return Answer(reply.status, parse_url(location) if location else None, is_whole=False)
    content = parse_site_file(capture.content[: MAX_SITE_FILE_SIZE + 1])
    is_whole = not (reply.cut_by or capture.is_truncated or content.is_cut)
    if not (content.robots or content.mended_robots) and (kept := _KEPT_OF_A_PAGE.get(content.syntax or ())):  # type: ignore[arg-type]
        _cut(reply, bytes(capture.content[:kept]))
        reply.headers = [line for line in reply.headers if line[0].lower() != b"content-encoding"]
    return _answer_of(reply.status, content, is_whole)


def _cut(reply: Reply, body: bytes) -> None:
    if body != reply.body:
        reply.body, reply.cut_by = body, "unspecified"


def _answer_of(status: int, content: SiteContent, is_whole: bool) -> Answer:
    robots = tuple(filter(None, (content.robots, content.mended_robots)))
    return Answer(status, None, robots, is_whole, "challenge" in (content.syntax or ()))
