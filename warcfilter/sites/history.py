"""Picks the captures of a site's files that count for a page, and reads what they say. Time is settled only here.

Two captures of a file count: the one that was in force when the page was fetched, and the newest. A bot wall is not
consent, so from each of the two we go back until we reach a real answer, which is a whole file of the right kind, or
word that there is none. All that we pass on the way counts too. If nothing real came before the page, we go forward
in the same way. A page without a date may have been fetched at any time, so for it every capture counts.

A redirect is answered by the same search among the captures of its target. Such an answer is only as new as the older
of the two, so an old copy of the target lifts nothing that the site has said since. Nor is it real if the redirect
was unverified.
"""

import sqlite3
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, get_args

import lz4.block
import msgspec

from warcfilter import upgrades
from warcfilter.dates import UNDATED
from warcfilter.errors import WarcfilterError
from warcfilter.model import UNREAD_TERMS, Coverage, Findings, Statement, without_repeats
from warcfilter.signals import SITE_PATHS, read_site_statements
from warcfilter.signals.convention import ROBOTS_TXT, SiteContext
from warcfilter.signals.parsers.rule_sets import matchable_path
from warcfilter.signals.parsers.site_file import SiteContent, SiteFile, Syntax
from warcfilter.sites.format import (
    CUT,
    FAILED,
    MISLABELLED,
    NO_RULES,
    NOT_A_SITE_FILE,
    UNASKED,
    UNVERIFIED,
    Key,
    Reply,
    Revisit,
    site_and_twin,
    unpack,
)
from warcfilter.sites.outcomes import (
    ANSWERED,
    BLOCKED,
    CHALLENGED,
    FINAL,
    NOT_VERIFIED,
    REAL,
    SENT_AS_ABSENT,
    WRONG_KIND,
    is_written_in,
    outcome_of,
    syntax_for,
)
from warcfilter.urls import Url, is_web_address, parse_url

MAX_REDIRECTS = 10
NEWEST = 1 << 62
"""A time at which the newest files are in force."""
SILENT = {coverage: Findings((), coverage, unmatched=True) for coverage in get_args(Coverage)}
"""The findings where a site's files say nothing. Those files never show the page, so they vouch for no row."""
_EMPTY = SiteContent()


class Answer(SiteFile, kw_only=True, gc=False):
    """What a site once said when it was asked for a file."""

    status: int
    body: int
    outcome: str
    as_of: int
    """The second of its capture, or that of a redirect to it if that is earlier."""

    @property
    def is_real(self) -> bool:
        """Whether it is a whole file of the right kind, or says that there is none. Only that ends a refusal."""
        return self.outcome in REAL


class Hearing(NamedTuple):
    """When an origin was last heard, and asked, in seconds. 0 is never."""

    answered: int
    asked: int
    is_blocked: bool
    """Whether the last request met a bot wall."""


NEVER_ASKED = Hearing(0, 0, False)
_CANNOT_BE_ASKED = Hearing(0, NEWEST, False)


class SiteHistory:
    """All the captures in one store."""

    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        self._database = database
        self._name = name
        self._query = upgrades.query_for_a_site(database)
        self._replies_of_site = lru_cache(maxsize=256)(self._load_replies)
        # A URL's findings and its hearing both need these, one right after the other.
        self._own_and_borrowed = lru_cache(maxsize=8)(self._find_own_and_borrowed)
        self.content = lru_cache(maxsize=32)(self._load_content)

    def findings(
        self,
        url: Url,
        time: int | None,
        agents: frozenset[str],
        known: Sequence[Statement],
        fetch: Callable[[str, int | None], Sequence[SiteFile]],
    ) -> Findings:
        """Read what the site's files say of a URL to these agents.

        `known` is what was said of it elsewhere, and `fetch` finds the licences that it or the files link to.
        """
        files, coverage = self.files(url, time)
        if not (files or known):
            return SILENT[coverage]
        site = SiteContext(url, matchable_path(url), agents, files, known, lambda link: fetch(link, time))
        statements = read_site_statements(site)
        if len(files) > 1 or (files and ROBOTS_TXT not in files):  # There is a file beside robots.txt.
            statements += self._unread_files(url, files)
        if statements:
            return Findings(without_repeats(statements), coverage, unmatched=True)
        return SILENT[coverage]

    def files(self, url: Url, time: int | None) -> tuple[dict[str, list[Answer]], Coverage]:
        """Give the files that speak for a page, by path, and what is known of its robots.txt."""
        files: dict[str, list[Answer]] = {}
        coverage: Coverage = "uncaptured"
        if url.scheme not in ("https", "http"):
            return files, coverage
        site, own_twin = site_and_twin(url)
        for path, twins in self._replies_of_site(site).items():
            own, borrowed = self._own_and_borrowed(Key(site, path, own_twin), time)
            if path == ROBOTS_TXT:
                files[path] = own + borrowed
                coverage = _coverage(own, borrowed, was_tried=own_twin in twins)
            else:
                files[path] = [self._unless_an_echo(site, answer) for answer in own + borrowed]
        return files, coverage

    def _find_own_and_borrowed(self, key: Key, time: int | None) -> tuple[list[Answer], list[Answer]]:
        """Give an origin's own answers for a file and, if none is real or it has fallen silent, those of its twins."""
        twins = self._replies_of_site(key.site)[key.path]
        own = self.answers(key, time)
        borrowed: list[Answer] = []
        others = sorted(twins.keys() - {key.twin})
        if others and (not any(answer.is_real for answer in own) or self._is_silent(key._replace(path=ROBOTS_TXT))):
            for twin in others:
                borrowed += self.answers(key._replace(twin=twin), time)
        for answer in borrowed:
            answer.basis = "inferred"
        for answer in own + borrowed:
            if answer.outcome == SENT_AS_ABSENT:
                answer.basis = "malformed"
        return own, borrowed

    def _unread_files(self, url: Url, files: dict[str, list[Answer]]) -> Iterator[Statement]:
        """Name each file beside robots.txt that was wanted, and that never came."""
        site, _ = site_and_twin(url)
        for path, answers in files.items():
            if path != ROBOTS_TXT and not any(answer.outcome in FINAL or answer.is_cut for answer in answers):
                twin, replies = min(self._replies_of_site(site)[path].items())
                file = SiteFile(Key(site, path, twin).url, replies[-1].time, _EMPTY, "stated")
                evidence = file.evidence(path[1:], "the file was wanted, but could not be read")
                yield Statement(UNREAD_TERMS, "unknown", from_site=True, evidence=evidence)

    def hearing(self, url: Url) -> Hearing:
        """Tell when a URL's robots.txt last came, and when its site or a twin was last asked for it."""
        site, own_twin = site_and_twin(url)
        twins = self._replies_of_site(site).get(ROBOTS_TXT) if url.scheme in ("https", "http") else None
        if not twins:
            return NEVER_ASKED if is_web_address(url) else _CANNOT_BE_ASKED
        asked = max([replies[-1].time for replies in twins.values()])
        own, borrowed = self._own_and_borrowed(Key(site, ROBOTS_TXT, own_twin), NEWEST)
        answers = own + borrowed
        answered = 0
        for answer in filter(_is_heard, answers):
            answered = max(answered, answer.as_of, UNDATED)
        is_blocked = bool(answers) and answers[0].outcome in (BLOCKED, CHALLENGED) and not self.has_fallen_silent(url)
        return Hearing(answered, max(asked, UNDATED), is_blocked)

    def capture_times(self, url: Url) -> list[int]:
        """List in order the seconds at which any file of a URL's site was asked for."""
        of_each_path = self._replies_of_site(site_and_twin(url)[0]).values()
        return sorted({reply.time for twins in of_each_path for replies in twins.values() for reply in replies} - {0})

    def has_fallen_silent(self, url: Url) -> bool:
        """Whether an origin gave no reply at all when it was last asked for its robots.txt."""
        site, twin = site_and_twin(url)
        return self._is_silent(Key(site, ROBOTS_TXT, twin))

    def _is_silent(self, robots_txt: Key) -> bool:
        replies = self.replies(robots_txt)
        return bool(replies) and replies[-1].status in (FAILED, UNASKED)

    def _unless_an_echo(self, site: str, answer: Answer) -> Answer:
        """Empty an answer that only repeats the site's robots.txt, which some servers send whatever is asked for."""
        twins = self._replies_of_site(site).get(ROBOTS_TXT, ()) if answer.content.robots else ()
        for twin in twins:
            in_force = self.answers(Key(site, ROBOTS_TXT, twin), 1000 * answer.time)
            if in_force and in_force[0].body == answer.body:
                return msgspec.structs.replace(answer, content=_EMPTY, outcome=WRONG_KIND, is_cut=False)
        return answer

    def fetch(self, url: str, time: int | None) -> list[Answer]:
        """Give the captures of any URL that count for a page of that time."""
        return self.answers(Key.of(parse_url(url), SITE_PATHS), time)

    def last_answer(self, url: str) -> Answer | None:
        """Give what came of the last request for a URL, at the end of its redirects, or None if that said nothing."""
        answer = next(iter(self.fetch(url, NEWEST)), None)
        if answer is None or self._has_just_failed(url) or self._has_just_failed(answer.url):
            return None
        return answer

    def _has_just_failed(self, url: str) -> bool:
        replies = self.replies(Key.of(parse_url(url), SITE_PATHS))
        last = [reply for reply in replies if reply.time == replies[-1].time]
        return not any(reply.target or _says_something(reply.status) for reply in last)

    def last_tried(self, url: str) -> int:
        """Give the second at which a URL was last asked for, with whatever result."""
        replies = self.replies(Key.of(parse_url(url), SITE_PATHS))
        return next((reply.time for reply in reversed(replies) if reply.status != UNASKED), 0)

    def answers(self, key: Key, time: int | None) -> list[Answer]:
        """Give the capture that was in force, and then the others whose refusals stand, each body once."""
        replies = self.replies(key)
        syntax = syntax_for(key.path)
        if not replies:
            return []
        if len(replies) == 1 and replies[0].status == 200:  # By far the most common.
            return [self.answer(key, replies[0], syntax)]
        seconds = [time // 1000, NEWEST] if time else [NEWEST]
        if time and not replies[0].time:  # A capture without a date may be the newest, so it always counts.
            seconds.append(0)
        answers: dict[tuple[int, int], Answer] = {}
        for second in seconds:
            for answer in _Search(self, syntax, stops=bool(time)).around(key, second):
                answer.basis = "inferred" if answers else "stated"
                answers.setdefault((answer.status, answer.body), answer)
        if len(answers) > 1:
            newest = {(answer.status, answer.body) for answer in _Search(self, syntax, stops=True).around(key, NEWEST)}
            for version, answer in answers.items():
                answer.is_replaced = version not in newest and answer.time > 0
        return list(answers.values())

    def answer(self, key: Key, reply: Reply, syntax: Collection[Syntax]) -> Answer:
        """Weigh one capture as a file that should be written in this syntax."""
        time, status, _, body = reply
        content = self.content(body)
        is_cut = (status == CUT or content.is_cut) and (is_written_in(content, syntax) or content.has_rules)
        is_unverified = status == UNVERIFIED
        outcome = outcome_of(status, content, syntax)
        return Answer(
            key.url,
            time,
            content,
            "stated",
            is_cut,
            is_unverified,
            status=status,
            body=body,
            outcome=outcome,
            as_of=time,
        )

    def replies(self, key: Key) -> list[Reply]:
        """Give every capture of one URL, oldest first."""
        return self._replies_of_site(key.site).get(key.path, {}).get(key.twin, [])

    def original(self, revisit: Revisit) -> tuple[int, int] | None:
        """Give the status and body of the capture that a revisit names by its id or digest."""
        for name in revisit.names:
            for status, body in self.select("SELECT status, body FROM originals WHERE key = ?", name):
                return status, body
        return None

    def select(self, query: str, value: object) -> list[Any]:
        try:
            return self._database.execute(query, [value]).fetchall()
        except sqlite3.Error as error:
            raise self._damaged(error) from None

    def _load_replies(self, site: str) -> dict[str, dict[int, list[Reply]]]:
        replies: dict[str, dict[int, list[Reply]]] = {}
        for path, twin, *reply in self.select(self._query, site):
            replies.setdefault(path, {}).setdefault(twin, []).append(Reply(*reply))
        return replies

    def _load_content(self, body: int) -> SiteContent:
        if body == NO_RULES:
            return _EMPTY
        try:
            return unpack(self.select("SELECT content FROM bodies WHERE id = ?", body)[0][0])
        except (lz4.block.LZ4BlockError, msgspec.DecodeError, TypeError, IndexError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> WarcfilterError:
        return WarcfilterError(f"the site store {self._name} is damaged: {error}")


class _Search:
    """One search for the answers to a request. It follows each redirect once."""

    def __init__(self, history: SiteHistory, syntax: Collection[Syntax], stops: bool) -> None:
        """Unless it `stops` at a real answer, it goes through every capture."""
        self._history = history
        self._syntax = syntax
        self._stops = stops
        self._visited: set[tuple[Key, int]] = set()

    def around(self, key: Key, second: int, hops: int = 0) -> list[Answer]:
        """Give the answers from the last before a time backwards, and if none of those is real, the ones after it."""
        if hops > MAX_REDIRECTS or (key, second) in self._visited:
            return []
        self._visited.add((key, second))
        replies = self._history.replies(key)
        split = bisect_right(replies, second, key=attrgetter("time"))
        before: list[Answer] = []
        after: list[Answer] = []
        settled = -1
        for reply in reversed(replies[:split]):
            if reply.time < settled:  # Within one second, the order of captures is unknown.
                break
            for answer in self._answers_in(key, reply, second, hops):
                if answer.time > second:
                    after.append(answer)
                    continue
                before.append(answer)
                if answer.is_real and self._stops:
                    settled = max(settled, answer.as_of)
        before.sort(key=attrgetter("as_of"), reverse=True)
        if settled >= 0:
            return before
        return before + self._first_after(key, replies[split:], after, second, hops)

    def _first_after(
        self, key: Key, replies: list[Reply], answers: list[Answer], second: int, hops: int
    ) -> list[Answer]:
        """Go forward through later replies until an answer is real. `answers` are those that redirects have led to."""
        for reply in replies:
            if any(answer.is_real and answer.time < reply.time for answer in answers):
                break
            answers += self._answers_in(key, reply, second, hops)
        return sorted(answers, key=lambda answer: max(answer.time, second))

    def _answers_in(self, key: Key, reply: Reply, second: int, hops: int) -> Iterator[Answer]:
        """Give what one reply amounts to: itself, the capture that it repeats, or the answers that it redirects to."""
        if not reply.target:
            if _says_something(reply.status):
                yield self._history.answer(key, reply, self._syntax)
            return
        revisit = Revisit.parse(reply.target)
        original = self._history.original(revisit)
        if original:
            status, body = original
            yield self._history.answer(key, Reply(reply.time, status, "", body), self._syntax)
            return
        target = Key.of(parse_url(revisit.url), SITE_PATHS)
        for answer in self.around(target, revisit.second or second, hops + 1):
            is_repeated = bool(revisit.second) and answer.time == revisit.second
            answer.as_of = reply.time if is_repeated else min(answer.as_of, reply.time)
            if reply.status == UNVERIFIED:
                answer.outcome = NOT_VERIFIED
                answer.is_unverified = True
            yield answer


def _says_something(status: int) -> bool:
    """Whether a status tells anything about a file.

    A failure, a server's error, a request to slow down and a redirect to nowhere do not.
    """
    return (
        200 <= status < 300
        or (400 <= status < 500 and status != 429)
        or status in (NOT_A_SITE_FILE, UNVERIFIED, MISLABELLED)
    )


def _is_heard(answer: Answer) -> bool:
    """Whether a site has answered. Whole rules count even if they came in an odd wrapping, such as a web page."""
    return answer.outcome in ANSWERED or (answer.outcome == WRONG_KIND and answer.content.has_rules)


def _coverage(own: list[Answer], borrowed: list[Answer], was_tried: bool) -> Coverage:
    if own and own[0].outcome in (BLOCKED, CHALLENGED):
        return "blocked"
    own = [answer for answer in own if not answer.is_unverified]
    borrowed = [answer for answer in borrowed if not answer.is_unverified]
    for answer in own:
        if answer.is_real or answer.content.robots or answer.content.mended_robots:
            return "absent" if answer.status >= 400 else "found"
    if any(answer.is_real or answer.content.robots for answer in borrowed):
        return "borrowed"
    return "failing" if was_tried else "uncaptured"
