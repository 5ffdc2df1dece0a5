"""Finds the captures of site files that speak for a page."""

import sqlite3
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import chain, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any

import lz4.block
import msgspec

from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.model import Coverage
from warcfilter.signals import SITE_PATHS
from warcfilter.signals.convention import ROBOTS_TXT
from warcfilter.signals.parsers.screen import Screen
from warcfilter.signals.parsers.site_file import SiteContent, SiteFile, Syntax
from warcfilter.sites.format import (
    CUT,
    NO_RULES,
    NOT_A_SITE_FILE,
    REPLIES,
    STAGING,
    Key,
    StoreFacts,
    format_version,
    open_finished,
    pending_inputs,
    site_and_twin,
    store_errors,
    stored_facts,
    unpack,
    unpack_screen,
)
from warcfilter.urls import Url, parse_url

MAX_REDIRECTS = 10
NEWEST = 1 << 62
"""A time at which the newest files are in force."""
_EMPTY = SiteContent()
_History = list[tuple[int, int, str, int]]
"""The time, status, redirect target and body of each capture of one URL, oldest first."""
_LICENCE: tuple[Syntax] = ("rsl",)


class _Answer(msgspec.Struct, gc=False):
    """What a site once replied when it was asked for a file."""

    url: str
    time: int
    status: int
    body: int
    content: SiteContent
    is_real: bool
    """Whether it is a whole file of the right kind, or says that there is none. Only that lifts a refusal."""
    is_cut: bool
    last_time: int
    is_later: bool = False


def _as_files(own: list[_Answer], borrowed: list[_Answer]) -> list[SiteFile]:
    bases = chain(["stated"] if own else [], repeat("inferred"))
    return [
        SiteFile(each.url, each.time, each.content, basis, each.is_cut, each.last_time, each.is_later)  # type: ignore[arg-type]
        for each, basis in zip(own + borrowed, bases, strict=False)
    ]


def coverage_of(own: list[_Answer], borrowed: list[_Answer], was_tried: bool) -> Coverage:
    if own and not own[0].is_real:
        first = own[0]
        if first.status >= 400 or first.status == 202 or "challenge" in (first.content.syntax or ()):
            return "blocked"
    for answer in own:
        if answer.is_real or answer.content.robots or answer.content.mended_robots:
            return "absent" if answer.status >= 400 else "found"
    if any(answer.is_real or answer.content.robots for answer in borrowed):
        return "borrowed"
    return "failing" if was_tried else "uncaptured"


def is_answer(status: int) -> bool:
    """A failure, a server's error and a request to slow down say nothing about a file."""
    return (200 <= status < 500 and status != 429) or status == NOT_A_SITE_FILE


def _unfinished(folder: Path, why: str) -> UsageError:
    return UsageError(
        f"the site store {folder} is unfinished: {why}; run the same `warcfilter sites build` again, every shard "
        f"of it, or do without the rest by `warcfilter sites build -o {folder} --give-up`"
    )


def _open_whole(folder: Path) -> tuple[sqlite3.Connection, StoreFacts]:
    if any(folder.glob(STAGING.format("*"))):
        raise _unfinished(folder, "a build is running, or was interrupted")
    database = open_finished(folder)
    with store_errors(folder):
        database.execute("BEGIN")  # Once, not for each look-up.
        count, example = pending_inputs(database)
        if count:
            raise _unfinished(folder, f"it still lacks {count:,} input(s) of its builds, such as {example}")
        return database, stored_facts(database)


class SiteStore:
    """Several stores answer as one that holds all their captures."""

    def __init__(self, folders: Sequence[Path], expected: str | None = None) -> None:
        self.folders, self._name = folders, " or ".join(map(str, folders))
        stores = sorted(map(_open_whole, folders), key=lambda store: -store[1].revision)
        self._databases = [database for database, _ in stores]
        self._of_format_3 = [database for database, facts in stores if facts.without_text is not None]
        self._of_format_4 = [database for database in self._databases if format_version(database) >= 4]
        self.facts = reduce(StoreFacts.union, (facts for _, facts in stores))
        if expected not in (None, self.facts.digest):
            raise WarcfilterError(f"the site store {self._name} is not the one that this run began with")
        self.histories = lru_cache(maxsize=256)(self._load_histories)
        self.content = lru_cache(maxsize=32)(self._load_content)

    def __reduce__(self) -> tuple[object, ...]:
        return SiteStore, (self.folders, self.facts.digest)

    def files(self, url: Url, time: int | None) -> tuple[dict[str, list[SiteFile]], Coverage]:
        """The files that speak for a page, by path, and what is known of its robots.txt.

        A page without a time may have been fetched under any of them.
        """
        files: dict[str, list[SiteFile]] = {}
        coverage: Coverage = "uncaptured"
        if url.scheme not in ("https", "http"):
            return files, coverage
        site, own = site_and_twin(url)
        for path, twins in self.histories(site).items():
            syntax = SITE_PATHS.get(path, _LICENCE)
            answers = self.answers(Key(site, path, own), time, syntax) if own in twins else []
            borrowed: list[_Answer] = []
            if not any(answer.is_real for answer in answers):
                others = (Key(site, path, twin) for twin in twins if twin != own)
                borrowed = [answer for key in others for answer in self.answers(key, time, syntax)]
            files[path] = _as_files(answers, borrowed)
            if path == ROBOTS_TXT:
                coverage = coverage_of(answers, borrowed, was_tried=own in twins)
        return files, coverage

    def fetch(self, url: str, time: int | None) -> list[SiteFile]:
        """The captures of any URL that speak for a page of that time."""
        key = Key.of(parse_url(url), SITE_PATHS)
        return _as_files(self.answers(key, time, SITE_PATHS.get(key.path, _LICENCE)), [])

    def real_copies(self, url: str, kind: str) -> list[int]:
        """The seconds at which a file of a kind such as `robots.txt` was captured whole, or known to be gone."""
        key = Key.of(parse_url(url), SITE_PATHS)
        syntax = next((syntax for path, syntax in SITE_PATHS.items() if path.endswith(kind)), _LICENCE)
        answers = self._walk(key, NEWEST, syntax, {key.url}, 0)
        return [answer.time for answer in answers if answer.is_real and answer.time and answer.url == key.url]

    def latest_reply(self, url: str) -> _Answer | None:
        """The newest capture of a URL that says anything, at the end of its redirects."""
        key = Key.of(parse_url(url), SITE_PATHS)
        return next(self._walk(key, NEWEST, SITE_PATHS.get(key.path, _LICENCE), {key.url}, 0), None)

    def last_tried(self, url: str) -> int:
        """The second at which a URL was last asked for, with whatever result."""
        history = self.history(Key.of(parse_url(url), SITE_PATHS))
        return history[-1][0] if history else 0

    def holds(self, stamps: Collection[str]) -> bool:
        """Whether all these inputs are in it."""
        query = "SELECT stamp FROM json_each(?) CROSS JOIN inputs ON stamp = value"
        return len(set(self._select(self._databases, query, _as_json(stamps)))) == len(stamps)

    def replies(self, sites: Collection[str]) -> list[Any]:
        """The rows of `replies` for these sites. A store of an earlier format works them out from its captures."""
        query = "SELECT replies.* FROM json_each(?) CROSS JOIN replies ON site = value"
        wanted, older = _as_json(sites), [each for each in self._databases if each not in self._of_format_4]
        worked_out = REPLIES.format("site IN (SELECT value FROM json_each(?))")
        return self._select(self._of_format_4, query, wanted) + self._select(older, worked_out, wanted)

    def screens(self, bodies: Collection[int]) -> Iterator[tuple[int, Screen]]:
        """Of a body that several stores hold, the screen by the newest parsers comes last."""
        query = "SELECT value, screen FROM json_each(?) CROSS JOIN screens ON screens.id = value"
        found = reversed(self._select(self._of_format_3, query, _as_json(bodies)))
        return ((body, unpack_screen(screen)) for body, screen in found)

    def capture_times(self, sites: Collection[str]) -> dict[tuple[str, int], list[int]]:
        """The seconds at which these sites and their twins served a robots.txt."""
        query = f"""SELECT site, twin, json_group_array(time) FROM captures WHERE path = '{ROBOTS_TXT}'
                    AND status = 200 AND site IN (SELECT value FROM json_each(?)) GROUP BY site, twin"""
        times: dict[tuple[str, int], list[int]] = {}
        for site, twin, seconds in self._select(self._databases, query, _as_json(sites)):
            times[site, twin] = sorted({*msgspec.json.decode(seconds), *times.get((site, twin), ())})
        return times

    def _select(self, databases: list[sqlite3.Connection], query: str, value: object) -> list[Any]:
        try:
            return [row for database in databases for row in database.execute(query, [value]).fetchall()]
        except sqlite3.Error as error:
            raise WarcfilterError(f"the site store {self._name} is damaged: {error}") from None

    def answers(self, key: Key, time: int | None, syntax: Collection[Syntax]) -> list[_Answer]:
        """The capture that was in force, and then the others whose refusals stand.

        A bot wall is not consent. So from that capture, and from the newest, we go back to the last real answer.
        """
        history = self.history(key)
        if len(history) == 1 and history[0][1] == 200:  # By far the most common.
            return [self.answer(key, history[0][0], 200, history[0][3], syntax)]
        answers: dict[tuple[int, int], _Answer] = {}
        seconds = [time // 1000, NEWEST] if time else [NEWEST]
        if time and history and not history[0][0]:  # A capture without a date may be the newest, so it always counts.
            seconds.append(0)
        for second in seconds:
            settled, is_later = None, bool(answers)
            for answer in self._walk(key, second, syntax, {key.url}, 0):
                if settled not in (None, answer.time):  # Within a second, the order of captures is unknown.
                    break
                answer.is_later = is_later
                first = answers.setdefault((answer.status, answer.body), answer)
                first.last_time = max(first.last_time, answer.time)
                settled = answer.time if answer.is_real and time else settled
        return list(answers.values())

    def _walk(self, key: Key, second: int, syntax: Collection[Syntax], seen: set[str], hops: int) -> Iterator[_Answer]:
        """The captures that say anything, from the last before a time backwards, and then those after it."""
        history = self.history(key)
        split = bisect_right(history, second, key=itemgetter(0))
        for captured, status, target, body in map(
            history.__getitem__, chain(reversed(range(split)), range(split, len(history)))
        ):
            if target:
                url, at, keys, *_ = f"{target}\n\n".split("\n")  # A revisit also says which capture it repeats.
                if original := next(filter(None, map(self._original, keys.split())), None):
                    yield self.answer(key, captured, *original, syntax)
                elif hops < MAX_REDIRECTS and (goal := f"{url}{at}") not in seen:
                    seen.add(goal)
                    yield from self._walk(Key.of(parse_url(url), SITE_PATHS), int(at or second), syntax, seen, hops + 1)
            elif is_answer(status) and not 300 <= status < 400:
                yield self.answer(key, captured, status, body, syntax)

    def answer(self, key: Key, time: int, status: int, body: int, syntax: Collection[Syntax]) -> _Answer:
        content = self.content(body)
        is_file = content.syntax is None or any(each in syntax for each in content.syntax)
        is_real = status in (404, 410) or (status == 200 and is_file and not content.is_cut)
        is_cut = (status == CUT or content.is_cut) and (is_file or content.has_rules)
        return _Answer(key.url, time, status, body, content, is_real, is_cut, time)

    def history(self, key: Key) -> _History:
        # Formats 1 and 2 knew fewer site files, and filed the others as any URL.
        found = self.histories(key.site).get(key.path, {}).get(key.twin)
        return found or (self.history(Key(key.site + key.path, "", key.twin)) if key.path else [])

    def _original(self, key: str) -> tuple[int, int] | None:
        return next(
            iter(self._select(self._of_format_3, "SELECT status, body FROM originals WHERE key = ?", int(key))), None
        )

    def _load_histories(self, site: str) -> dict[str, dict[int, _History]]:
        histories: dict[str, dict[int, _History]] = {}
        query = "SELECT path, twin, time, status, target, body FROM captures WHERE site = ?"
        for row in sorted(set(self._select(self._databases, query, site))):
            histories.setdefault(row[0], {}).setdefault(row[1], []).append(row[2:])
        return histories

    def _load_content(self, body: int) -> SiteContent:
        if body == NO_RULES:
            return _EMPTY
        try:
            return unpack(self._select(self._databases, "SELECT content FROM bodies WHERE id = ?", body)[0][0])
        except (lz4.block.LZ4BlockError, msgspec.DecodeError, TypeError, IndexError) as error:
            raise WarcfilterError(f"the site store {self._name} is damaged: {error}") from None


def _as_json(values: Collection[Any]) -> str:
    return msgspec.json.encode(sorted(values)).decode()
