"""Writes a store's table, by asking `SiteHistory` about an ordinary path of each site in each period.

Asking for every site would take too long, and need not be. Leave out a site's name, number its captures in place of
dating them, and take of each file only what it says of an ordinary path: what is left is the site's story. Sites with
the same story get the same answers, and most share theirs with thousands of others.
"""

import re
import shutil
import sqlite3
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec import Raw, Struct, msgpack
from msgspec.structs import replace
from xxhash import xxh3_128_intdigest

from warcfilter.agents import ALWAYS_LOOKED_UP
from warcfilter.arrays import key_of
from warcfilter.dates import UNDATED
from warcfilter.model import Statement, encode_json, without_repeats
from warcfilter.signals import SITE_PATHS
from warcfilter.signals.convention import ROBOTS_TXT
from warcfilter.signals.parsers.screen import ORDINARY_PATH, Screen
from warcfilter.signals.parsers.site_file import SiteContent
from warcfilter.sites.format import CUT, NO_RULES, Key, Outline, Reply, Revisit, outline_of
from warcfilter.sites.history import SILENT, Hearing, SiteHistory
from warcfilter.sites.screens import make_filters
from warcfilter.sites.table import (
    ARRAYS,
    ASK_THE_HISTORY,
    CLASS,
    LAYOUT,
    NEVER,
    SITE,
    SITE_BLANK,
    TIME_BLANKS,
    TWINS,
    WHEN_ASKED,
    TableFile,
    checksum_of,
)
from warcfilter.storage.sorted_keys import SortedKeysWriter
from warcfilter.urls import parse_url

_MOST_URLS = 50
_MOST_TIMES = 2000
_MOST_REMEMBERED = 200_000  # Forgetting makes the table a little larger, and keeps the memory flat.
_SITES_PER_CHUNK = 20_000
_IS_PLAIN_NAME = re.compile(r"(?!www\.)[a-z0-9_.-]+").fullmatch
"""It has no port, can go into JSON as it is, and is not also another site's twin, as the site of `www.www.a` is."""
_decode_outline = msgpack.Decoder(Outline).decode

Replies = dict[Key, list[Reply]]


class _Texts(NamedTuple):
    """A record of the array `periods`."""

    findings: int
    evidence: int
    citations: int


class _Periods(NamedTuple):
    """Where the answers to one story lie in the table."""

    first: int
    varies: bool
    needs_times: bool
    answered: tuple[int, ...] = (NEVER,) * TWINS
    is_blocked: tuple[bool, ...] = (False,) * TWINS


class _Class(Struct, frozen=True):
    screen: Screen
    periods: _Periods


class _Sorted(NamedTuple):
    """What the table holds of one site."""

    site_class: _Class
    times: list[int]
    """Those of the site's captures, if its class needs them."""
    asked: int


def write_table(database: sqlite3.Connection, history: SiteHistory, scratch: Path, folder: Path) -> TableFile:
    """Write the table of a finished database into its store's folder. `scratch` is an empty folder on that disk."""
    with ExitStack() as stack:
        writer = _Writer(scratch, stack)
        sorter = _Sorter(history, writer)
        captures = database.execute("SELECT * FROM captures WHERE path != ''")
        for site, rows in groupby(captures, itemgetter(0)):
            replies: Replies = {}
            for _, path, twin, *reply in rows:
                replies.setdefault(Key(site, path, twin), []).append(Reply(*reply))
            writer.add_site(site, sorter.sort(site, replies))
        writer.finish()
    with (scratch / "table").open("wb+") as table:
        for name in ARRAYS:
            with (scratch / name).open("rb") as array:
                shutil.copyfileobj(array, table)
        table.flush()
        sizes = {name: (scratch / name).stat().st_size for name in ARRAYS}
        described = TableFile(checksum_of(table.fileno()), sizes, LAYOUT)
    (scratch / "table").replace(folder / described.name)
    return described


class _Sorter:
    """Sorts sites into classes."""

    def __init__(self, history: SiteHistory, writer: _Writer) -> None:
        self._history = history
        self._writer = writer
        self._outline = lru_cache(_MOST_REMEMBERED // 10)(self._load_outline)
        self._periods_of_story: dict[Hashable, _Periods | None] = {}

    def sort(self, site: str, replies: Replies) -> _Sorted | None:
        """Find a site's class, or give None if the table cannot stand in for the history."""
        robots = self._reached_from([key for key in replies if key.path == ROBOTS_TXT], replies)
        others = self._reached_from([key for key in replies if key.path != ROBOTS_TXT], replies)
        if robots is None or others is None or any(map(self._may_speak, _all_replies(others))):
            return None
        screen = _joined([self._outline(body).screen for body in {reply.body for reply in _all_replies(robots)}])
        asked = max((max(replies[key][-1].time, UNDATED) for key in replies if key.path == ROBOTS_TXT), default=0)
        # A file that is plainly absent says nothing. Any other may turn out to be unread.
        story_replies = robots if all(reply.status in (404, 410) for reply in _all_replies(others)) else others | robots
        times = sorted({reply.time for reply in _all_replies(story_replies)})
        has_usual_times = len(times) <= _MOST_TIMES and all(0 <= time < 1 << 32 for time in times)
        if screen is None or not has_usual_times or not _IS_PLAIN_NAME(site):
            return None
        story = self._story(site, story_replies, times)
        if story not in self._periods_of_story:
            _remember(self._periods_of_story, story, self._ask_history(site, story_replies, times))
        periods = self._periods_of_story[story]
        if periods is None:
            return None
        return _Sorted(_Class(screen, periods), times if periods.needs_times else [], asked)

    def _reached_from(self, keys: list[Key], at_hand: Replies) -> Replies | None:
        """Give the captures of these URLs and of all that they redirect to, or None if that is too tangled."""
        reached: Replies = {}
        for key in keys:  # The targets are appended meanwhile.
            reached[key] = at_hand.get(key) or self._history.replies(key)
            for target in dict.fromkeys(reply.target for reply in reached[key] if reply.target):
                if Revisit.parse(target).url != target or len(keys) > _MOST_URLS:  # A revisit may repeat any body.
                    return None
                if _key_of(target) not in keys:
                    keys.append(_key_of(target))
        return reached

    def _may_speak(self, reply: Reply) -> bool:
        """Whether a capture of another file than robots.txt can give a statement. No screen covers those."""
        outline = self._outline(reply.body)
        return outline.has_rules or ((reply.status == CUT or outline.is_cut) and not outline.is_web_page)

    def _story(self, site: str, story_replies: Replies, times: list[int]) -> Hashable:
        """Describe a site's captures without its name and their dates, so that like sites compare equal."""
        rank_of = {time: rank for rank, time in enumerate(times)}
        number_of_body: dict[int, int] = {}
        story: list[Hashable] = [times[:1] == [0]]
        for key, replies in story_replies.items():
            story.append((tuple(key.site.split(site)), key.path, key.twin))
            for time, status, target, body in replies:
                target_number = list(story_replies).index(_key_of(target)) if target else None
                body_number = number_of_body.setdefault(body, len(number_of_body))
                story.append((rank_of[time], status, target_number, body_number, self._outline(body).voice))
        return tuple(story)

    def _ask_history(self, site: str, story_replies: Replies, times: list[int]) -> _Periods | None:
        """Ask about each twin in each period, and store the answers. Give None if one does not fit the table."""
        seconds = [times[0] - 1, *times] if times else []
        moments = [None, *(1000 * max(second, 1) for second in seconds)]
        uncaptured = [
            twin for twin in range(TWINS) if not any((key.site, key.twin) == (site, twin) for key in story_replies)
        ]
        periods: list[_Texts] = []
        for moment in moments:
            first = len(periods)
            for twin in range(TWINS):
                if twin in uncaptured[1:]:  # They all borrow the same files.
                    periods.append(periods[first + uncaptured[0]])
                    continue
                texts = self._texts_for(Key(site, ORDINARY_PATH, twin), moment, times)
                if texts is None:
                    return None
                periods.append(texts)
        varies = periods != periods[:TWINS] * len(moments)
        has_citations = {texts.citations for texts in periods} != {self._writer.text([])}
        first = self._writer.add_periods(tuple(periods if varies else periods[:TWINS]))
        hearings = [self._history.hearing(Key(site, ORDINARY_PATH, twin).address) for twin in range(TWINS)]
        answered = tuple(_citation_of_answer(hearing, times) for hearing in hearings)
        is_blocked = tuple(hearing.is_blocked for hearing in hearings)
        needs_times = varies or has_citations or max(answered) >= 0
        return _Periods(first, varies, needs_times, answered, is_blocked)

    def _texts_for(self, key: Key, moment: int | None, times: list[int]) -> _Texts | None:
        """Ask about one URL, and store the findings. Give None if their evidence has more times than blanks."""
        findings = self._history.findings(key.address, moment, ALWAYS_LOOKED_UP, (), self._history.fetch)
        evidence = [statement.evidence for statement in findings.statements if statement.evidence]
        cited = list(dict.fromkeys(quote.captured for quote in evidence if quote.captured))
        if len(cited) > len(TIME_BLANKS):
            return None
        template = encode_json([_with_blanks(statement, key.site, cited) for statement in findings.statements])
        bare = without_repeats([statement.without_evidence() for statement in findings.statements])
        citations = [times.index(int(time.timestamp())) for time in cited]
        return _Texts(*map(self._writer.text, (replace(findings, statements=bare), template, citations)))

    def _load_outline(self, body: int) -> Outline:
        if body == NO_RULES:
            return outline_of(SiteContent())
        [(encoded,)] = self._history.select("SELECT outline FROM outlines WHERE id = ?", body)
        return _decode_outline(encoded)


def _citation_of_answer(hearing: Hearing, times: list[int]) -> int:
    """Give the number of the site's time at which it last answered, or else `NEVER` or `WHEN_ASKED`."""
    if not hearing.answered:
        return NEVER
    if hearing.answered == hearing.asked:
        return WHEN_ASKED
    if hearing.answered == UNDATED:
        return 0
    return times.index(hearing.answered)


def _with_blanks(statement: Statement, site: str, cited: list[datetime]) -> Statement:
    """Put blanks for the site's name and the capture's time into a statement's evidence, as raw JSON."""
    evidence: Any = statement.evidence
    file = _key_of(evidence.url)
    pieces = file.site.split(site)
    pieces[0] = file._replace(site=pieces[0], path="").url
    pieces[-1] += file.path
    url = b'"%b"' % SITE_BLANK.join(encode_json(piece)[1:-1] for piece in pieces)
    captured = evidence.captured and Raw(TIME_BLANKS[cited.index(evidence.captured)])
    return replace(statement, evidence=replace(evidence, url=Raw(url), captured=captured))


@lru_cache(maxsize=256)
def _key_of(url: str) -> Key:
    return Key.of(parse_url(url), SITE_PATHS)


def _all_replies(replies: Replies) -> Iterator[Reply]:
    return (reply for of_one_url in replies.values() for reply in of_one_url)


def _joined(screens: list[Screen | None]) -> Screen | None:
    """Give a screen that stops whatever any of these stops."""
    if len(screens) == 1:
        return screens[0]
    prefixes = set[str]()
    words = set[str]()
    agents = set[str]()
    for screen in screens:
        if screen is None:
            return None
        prefixes.update(screen.prefixes)
        words.update(screen.words)
        agents.update(screen.agents)
    return Screen(tuple(sorted(prefixes)), tuple(sorted(words)), tuple(sorted(agents)))


def _remember(memory: dict[Any, Any], key: Hashable, value: object) -> None:
    if len(memory) >= _MOST_REMEMBERED:
        memory.clear()
    memory[key] = value


class _Writer:
    """Appends to a file for each of the table's arrays. What it has lately written, it does not write again."""

    def __init__(self, scratch: Path, stack: ExitStack) -> None:
        self._sites = SortedKeysWriter(scratch, SITE)
        names = ARRAYS.keys() - {"keys", "records"}
        self._files = {name: stack.enter_context((scratch / name).open("wb")) for name in names}
        self._texts: dict[bytes, int] = {}
        self._periods: dict[Hashable, int] = {}
        self._classes: dict[int, int] = {}
        self._class_count = 0
        self._new_classes: list[_Class] = []
        self._new_sites: list[tuple[int, int, int, int]] = []
        self._append("text_ends", [0])
        nothing = _Texts(self.text(SILENT["uncaptured"]), 0, 0)
        self._add_class(_Class(Screen(), _Periods(self.add_periods((nothing,) * TWINS), False, False)))

    def text(self, value: object) -> int:
        """Store a value, and give its number."""
        encoded = msgpack.encode(value)
        number = self._texts.get(encoded)
        if number is None:
            self._files["texts"].write(encoded)
            number = self._append("text_ends", [self._files["texts"].tell()]) - 1
            _remember(self._texts, encoded, number)
        return number

    def add_periods(self, periods: tuple[_Texts, ...]) -> int:
        first = self._periods.get(periods)
        if first is None:
            first = self._append("periods", list(periods))
            _remember(self._periods, periods, first)
        return first

    def add_site(self, site: str, result: _Sorted | None) -> None:
        number = ASK_THE_HISTORY
        first_time = self._length("times")
        if result:
            identity = xxh3_128_intdigest(msgpack.encode(result.site_class))
            number = self._classes.get(identity) or self._add_class(result.site_class)
            _remember(self._classes, identity, number)
            if result.times:
                self._append("times", [first_time << 32 | time for time in result.times])
        self._new_sites.append((key_of(site), number, first_time, result.asked if result else 0))
        if len(self._new_sites) >= _SITES_PER_CHUNK:
            self._flush()

    def finish(self) -> None:
        self._flush()
        self._sites.finish()

    def _add_class(self, site_class: _Class) -> int:
        self._new_classes.append(site_class)
        self._class_count += 1
        return self._class_count - 1

    def _flush(self) -> None:
        classes = np.zeros(len(self._new_classes), CLASS)
        screens = [site_class.screen for site_class in self._new_classes]
        classes["filter"], cells = make_filters(screens, self._length("cells"))
        classes["first_period"] = [site_class.periods.first for site_class in self._new_classes]
        classes["varies"] = [site_class.periods.varies for site_class in self._new_classes]
        classes["answered"] = np.reshape([site_class.periods.answered for site_class in self._new_classes], (-1, TWINS))
        classes["is_blocked"] = np.reshape(
            [site_class.periods.is_blocked for site_class in self._new_classes], (-1, TWINS)
        )
        classes["agents"] = [self.text(screen.agents) for screen in screens]
        self._append("classes", classes)
        self._append("cells", cells)
        sites = np.array(self._new_sites, [("key", np.int64), *SITE.descr])
        self._sites.add(sites["key"], sites[list(SITE.names or ())])
        self._new_classes = []
        self._new_sites = []

    def _append(self, name: str, records: Iterable[Any]) -> int:
        """Append records to an array's file, and give the position of the first."""
        position = self._length(name)
        self._files[name].write(np.asarray(records, ARRAYS[name]).tobytes())
        return position

    def _length(self, name: str) -> int:
        return self._files[name].tell() // ARRAYS[name].itemsize
